"""Default `train` as a whole command from files, beside PyG's sampled GraphSAGE.

    python -m benchmarks.default_command [GRAPH …] [--peer PYTHON] [--earlier CHECKOUT]

A GRAPH is a real one of benchmarks/accuracy.py, or `products:SCALE`, generated as csv.gz files.
Each command starts with an empty cache of stores, on one core for CPU time and on two for wall
time. The peer is benchmarks/sampled_sage.py, under a PYTHON that has pyg-lib. Its time runs until
it is first within 0.2 points of its best validation score.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.accuracy import TWELVE
from benchmarks.datafiles import cached_files
from benchmarks.harness import WAVESCALE, print_hardware
from benchmarks.results import print_floor, print_limit, print_ratio, print_result
from benchmarks.trials import source_settings
from wavescale.common.resources import cache_folder

CLOCKS = {1: "cpu", 2: "wall"}
"""By the number of cores."""
PEER_TARGETS = {"arxiv_guesses": 2, "products": 3}
SCORE_TARGETS = {"arxiv_guesses": 75.6, "coauthor_physics": 97.0}
LARGE = (*PEER_TARGETS, *SCORE_TARGETS, "arxiv_structure", "fraud")
ROOT = Path(__file__).parents[1]


def timed(command: list[Any], cores: int, folder: Path = ROOT) -> tuple[float, str]:
    """Its seconds by the clock for so many cores, and its output."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    os.sync()  # An earlier command's writes are not this one's cost.
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    words = ["taskset", "--cpu-list", allowed, *map(str, command)]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise SystemExit(done.stderr)
    return sum(after[:2]) - sum(before[:2]) if cores == 1 else wall, done.stdout


def train(source: dict[str, Any], cores: int, checkout: Path = ROOT) -> tuple[float, float, int]:
    """The seconds, the test score in percent, and the bytes of the store."""
    with tempfile.TemporaryDirectory() as work:
        keys = source | {"run": Path(work, "run"), "cache": Path(work, "cache")}
        command = [*WAVESCALE, "train", "--json", *(f"{k}={v}" for k, v in keys.items())]
        seconds, output = timed(command, cores, checkout)
        size = sum(file.stat().st_size for file in keys["cache"].rglob("*"))
    return seconds, 100 * json.loads(output)["test"], size


def peer(python: str, folder: Path, cores: int) -> tuple[float, float]:
    """Its seconds to its best, and the test score of that in percent."""
    output = timed([python, ROOT / "benchmarks/sampled_sage.py", folder], cores)[1]
    *epochs, last = map(json.loads, output.splitlines())
    best = max(epoch["valid"] for epoch in epochs)
    first = next(epoch for epoch in epochs if epoch["valid"] >= best - 0.002)
    return first[CLOCKS[cores]], 100 * last["test"]


def compare(graph: str, cores: int, importing: float, options: argparse.Namespace) -> list[float]:
    """Returns the seconds of this checkout and, if one is named, of the earlier."""
    name, _, scale = graph.partition(":")
    if scale:
        folder = cached_files("csv", name, float(scale), options.files)
        source: dict[str, Any] = {"data": "ogb", "data.path": folder}
    else:
        source = source_settings(graph)
        folder = Path(source.get("data.nodes", "")).parent
    what, (seconds, score, size) = f"{graph}, {CLOCKS[cores]}", train(source, cores)
    print_result(f"{what}: {seconds:.1f} s, test {score:.2f}, store {size / 1e6:.0f} MB")
    if name in SCORE_TARGETS:
        print_floor(f"{what}, test", score, SCORE_TARGETS[name])
    if name not in LARGE:
        print_limit(f"{what}, times `import torch`", seconds / importing, 6)
    if options.peer and name in PEER_TARGETS:
        theirs, their_score = peer(options.peer, folder, cores)
        print_ratio(f"{what}, peer at {their_score:.2f}", theirs, seconds, PEER_TARGETS[name])
    return [seconds, *([train(source, cores, options.earlier)[0]] if options.earlier else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [*TWELVE, *SCORE_TARGETS, "products:0.25"]
    parser.add_argument("graphs", nargs="*", default=usual)
    parser.add_argument("--peer", help="a Python with PyG and pyg-lib")
    parser.add_argument("--earlier", type=Path, help="a checkout of another commit")
    parser.add_argument("--cores", type=int, nargs="+", choices=CLOCKS, default=list(CLOCKS))
    parser.add_argument("--files", type=Path, default=cache_folder() / "benchmarks")
    options = parser.parse_args()
    print_hardware()
    options.files.mkdir(parents=True, exist_ok=True)
    for cores in options.cores:
        importing = min(timed([sys.executable, "-c", "import torch"], cores)[0] for _ in range(3))
        print_result(f"`import torch`, {CLOCKS[cores]}: {importing:.2f} s")
        times = {graph: compare(graph, cores, importing, options) for graph in options.graphs}
        if times.keys() >= set(TWELVE):
            ours, *earlier = map(sum, zip(*map(times.get, TWELVE), strict=True))
            print_result(f"The twelve graphs, {CLOCKS[cores]}: {ours:.1f} s")
            for total in earlier:
                print_ratio(f"The twelve graphs, {CLOCKS[cores]}", total, ours, 8)


if __name__ == "__main__":
    main()
