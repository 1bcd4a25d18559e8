"""The speed of a loaded run, on generated graphs of ogbn-products' shape.

    python -m benchmarks.serving [--scale 0.25] [--peer PYTHON] [--keep DIR]

Single requests are timed warm on one thread, on a graph of that scale and on one of a hundredth of
it. The peer is benchmarks/sampled_request.py, under a PYTHON that has pyg-lib. The commands add 1%
of the nodes to the larger graph, against predicting on the whole of it from its Parquet files.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import parquet

import wavescale
from benchmarks.datafiles import generated, write_tables
from benchmarks.harness import WAVESCALE, print_hardware, run_command
from benchmarks.new_nodes import PLAIN, USUAL_SHARE, Tables
from benchmarks.results import print_limit, print_ratio, print_result

REQUESTS, NEIGHBOURS = 1000, 20


def tables(folder: Path) -> list[str]:
    return ["data=tables", f"data.path={folder}"]


def prepare(folder: Path, scale: float) -> None:
    """The graph `whole`, the `new` hundredth of it, the `rest`, and a run on that."""
    if not (folder / "rest").exists():
        write_tables(generated("products", scale), folder / "whole")
        edges, nodes = (
            parquet.read_table(folder / "whole" / f"{name}.parquet") for name in ("edges", "nodes")
        )
        test = nodes.filter(pc.field("split") == "test")["id"].to_numpy()
        ids = np.random.default_rng(0).choice(test, round(USUAL_SHARE * len(nodes)), replace=False)
        parts = Tables({PLAIN: edges}, {"node": nodes}).split(pa.array(ids))
        for name, part in zip(("new", "rest"), parts[::-1], strict=True):
            (folder / name).mkdir()
            for stem, table in zip(("edges", "nodes"), part.pair, strict=True):
                parquet.write_table(table, folder / name / f"{stem}.parquet")
    run_command(
        [
            *WAVESCALE,
            "train",
            *tables(folder / "rest"),
            f"run={folder}/run",
            f"cache={folder}/cache",
        ]
    )


def milliseconds(
    work: Callable[[Any], object], warming: Iterable[Any], requests: Iterable[Any]
) -> np.ndarray:
    """The median and the 99th percentile."""
    for request in warming:
        work(request)
    times = []
    for request in requests:
        started = time.perf_counter()
        work(request)
        times.append(time.perf_counter() - started)
    return 1000 * np.percentile(times, [50, 99])


def single_requests(folder: Path) -> np.ndarray:
    """Each has other neighbours, drawn from all over the graph."""
    predictor, random = wavescale.load(folder / "run"), np.random.default_rng(0)
    stored = parquet.read_table(folder / "rest/nodes.parquet", columns=["id"])["id"].to_numpy()
    nodes, what = parquet.read_table(folder / "new/nodes.parquet"), f"{len(stored):,} nodes"

    def new(at: int) -> tuple[pa.Table, pa.Table]:
        node = nodes.take([at % len(nodes)])
        ends = np.repeat(node["id"].to_numpy(), NEIGHBOURS), random.choice(stored, NEIGHBOURS)
        return node, pa.table(ends, names=["src", "dst"])

    warming, requests = ([*map(new, range(count))] for count in (REQUESTS // 5, REQUESTS))
    added = milliseconds(lambda request: predictor.predict_new(*request), warming, requests)
    print_limit(f"{what}, a new node, median ms", added[0], 2)
    print_limit(f"{what}, a new node, 99th percentile ms", added[1], 10)
    ids = random.choice(stored, (REQUESTS, 1)).tolist()
    for name, work, limit in (
        ("a stored node", predictor.predict, 1),
        ("explaining", predictor.explain, 50),
    ):
        median, slow = milliseconds(work, ids[:20], ids[20:])
        print_limit(f"{what}, {name}, median ms", median, limit)
        print_result(f"{what}, {name}, 99th percentile ms: {slow:.3g}")
    return added


def commands(folder: Path) -> None:
    predict = [
        *WAVESCALE,
        "predict",
        f"run={folder}/run",
        f"out={folder}/out.parquet",
        "overwrite=true",
    ]
    added = [f"add_{name}={folder}/new/{name}.parquet" for name in ("nodes", "edges")]
    costs = [
        [run_command([*predict, *words]) for words in (tables(folder / "whole"), added)]
        for _ in range(3)
    ]
    whole, new = np.median([[each.seconds for each in pair] for pair in costs], 0)
    print_ratio("1% new nodes against predict data=", whole, new, 10)
    print_result(f"Their peak GB: {[round(each.peak_bytes / 1e9, 2) for each in costs[-1]]}")


def measure(folder: Path, scale: float, peer: str | None) -> None:
    small, large = folder / "small", folder / "large"
    prepare(small, scale / 100)
    prepare(large, scale)
    commands(large)
    torch.set_num_threads(1)
    on_small, on_large = single_requests(small), single_requests(large)
    print_limit(
        "A new node's median on a graph 100 times larger, times", on_large[0] / on_small[0], 2
    )
    print_limit("Its 99th percentile, times", on_large[1] / on_small[1], 2)
    if peer:
        script = Path(__file__).with_name("sampled_request.py")
        done = subprocess.run([peer, script, large / "whole"], check=True, stdout=subprocess.PIPE)
        for way, median in json.loads(done.stdout).items():
            print_ratio(f"A new node against GraphSAGE {way}", median / 1000, on_large[0] / 1000, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.25)
    parser.add_argument("--peer", help="a Python with PyG and pyg-lib")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the graphs and runs")
    options = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as temporary:
        measure(options.keep or Path(temporary), options.scale, options.peer)


if __name__ == "__main__":
    main()
