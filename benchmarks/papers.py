"""All of papers100M's shape, generated, on the CPU: precompute, default train, and predict.

python -m benchmarks.papers [--scale 0.1]

At full scale it needs 20 GB of memory and 35 GB of disk. The store's values are checked last.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.datafiles import generated
from benchmarks.harness import WAVESCALE, print_hardware, run_command
from benchmarks.results import print_limit, print_result
from benchmarks.store_values import check_values
from wavescale.common.resources import cache_folder
from wavescale.store import open_store


def timed(command: str, minutes: float | None, *keys: str) -> None:
    cost = run_command([*WAVESCALE, command, *keys, "device=cpu", "memory=20GB"])
    if minutes:
        print_limit(f"Minutes of {command}", cost.seconds / 60, minutes)
    else:
        print_result(f"Seconds of {command}: {cost.seconds:.1f}")
    print_limit(f"Memory of {command}, GB", cost.peak_bytes / 1e9, 20)


def measure(scale: float, work: Path) -> None:
    store, run, out = work / "store", work / "run", work / "predictions.parquet"
    graph = "data=synthetic", "data.shape=papers100M", f"data.scale={scale}"
    timed("precompute", 15, *graph, f"store={store}", "keep=labelled", "halo=0")
    print_result(f"Stages: {open_store(store).manifest['timings']}")
    timed("train", 20, f"store={store}", f"run={run}")
    metrics = json.loads((run / "metrics.json").read_text())
    print_result(f"Accuracy: valid {metrics['valid']:.2%}, test {metrics['test']:.2%}")
    timed("predict", None, f"run={run}", f"out={out}")
    print_result(f"Predicted nodes: {pq.read_metadata(out).num_rows:,}")
    check_values(open_store(store), generated("papers100M", scale))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of the graph's shape")
    parser.add_argument("--files", type=Path, default=cache_folder() / "benchmarks")
    options = parser.parse_args()
    print_hardware()
    options.files.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.files) as work:
        measure(options.scale, Path(work))


if __name__ == "__main__":
    main()
