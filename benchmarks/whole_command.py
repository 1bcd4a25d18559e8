"""Default `train` on products' shape as a whole command, against the usual way to the same score.

    python -m benchmarks.whole_command [--scale 1] [--device cuda] [KEY=VALUE ...]

Both start as new processes from OGB's csv.gz files in the page cache, after a run on a small graph
has compiled their kernels, and end with validation and test scores and saved weights. The baseline
is benchmarks/usual_training.py. It has the same score once it is within one standard error of
Wavescale's on validation.
"""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.datafiles import WARM_UP_SCALES, cached_files, generated, in_page_cache
from benchmarks.harness import WAVESCALE, print_hardware, run_command
from benchmarks.results import print_ratio, print_result
from wavescale.common.resources import cache_folder
from wavescale.datasets.source import VALID
from wavescale.runs.run import METRICS_FILE

TARGET = 3


class Finish(NamedTuple):
    seconds: float
    report: dict[str, Any]


class Race(NamedTuple):
    files: Path
    work: Path
    device: str

    def wavescale(self, *keys: str) -> Finish:
        data, run = ("data=ogb", f"data.path={self.files}"), self.work / "run"
        places = f"store={self.work / 'store'}", f"run={run}", f"device={self.device}"
        return self._time([*WAVESCALE, "train", *data, *places, *keys], run / METRICS_FILE)

    def baseline(self, goal: float) -> Finish:
        out = self.work / "usual"
        words = self.files, self.work / "run" / METRICS_FILE, goal, out, self.device
        command = [sys.executable, "-m", "benchmarks.usual_training", *map(str, words)]
        return self._time(command, out / "result.json")

    def _time(self, command: list[str], report: Path) -> Finish:
        os.sync()  # An earlier run's writes are not this one's cost.
        in_page_cache(self.files)
        return Finish(run_command(command).seconds, json.loads(report.read_text()))


def compare(race: Race, scale: float, keys: list[str]) -> None:
    ours = race.wavescale(*keys)
    valid, test = ours.report["valid"], ours.report["test"]
    print_result(
        f"Wavescale: valid {valid:.2%}, test {test:.2%} in {ours.seconds:.1f} s, "
        f"{ours.report['seconds']['command']:.1f} s of it after precompute"
    )
    validation_nodes = (generated("products", scale).labels().splits[0] == VALID).sum()
    goal = valid - (valid * (1 - valid) / validation_nodes) ** 0.5
    seconds, usual = race.baseline(goal)
    best = f"valid {usual['valid']:.2%} with {usual['stage']}"
    cost = f"{seconds:.1f} s, {usual['reading']:.1f} s of it reading"
    if usual["test"] is None:
        print_result(f"No ratio: the baseline never reached {goal:.2%}. Its best: {best}; {cost}")
        return
    print_result(f"Baseline: {best}, test {usual['test']:.2%} in {cost}")
    print_ratio(f"Whole command, to valid {goal:.2%}", seconds, ours.seconds, TARGET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="further keys of train")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="of products' shape")
    parser.add_argument("--files", type=Path, default=cache_folder() / "benchmarks")
    parser.add_argument("--cold", action="store_true", help="skip the run that compiles kernels")
    options = parser.parse_args()
    print_hardware(options.device)
    options.files.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.files) as work, ThreadPoolExecutor(1) as pool:
        files = pool.submit(cached_files, "csv", "products", options.scale, options.files)
        if not options.cold:
            scale = min(WARM_UP_SCALES["products"], options.scale)
            small = cached_files("csv", "products", scale, Path(work))
            warm_up = Race(small, Path(work, "small"), options.device)
            warm_up.wavescale("train.epochs=1")
            warm_up.baseline(goal=0)
        compare(Race(files.result(), Path(work), options.device), options.scale, options.keys)


if __name__ == "__main__":
    main()
