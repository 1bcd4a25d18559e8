"""Default `train` on typed graphs as a whole command, beside R-GCN and HGT in PyG.

    python -m benchmarks.typed [CASE …] [--seeds N] [--peers]

Each command starts with an empty cache of stores. Scores are in percent: micro-F1, or average
precision on `fraud`. The peers are benchmarks/typed_peers.py. A peer's time runs from its start to
its best validation score, imports and reading included.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from benchmarks.default_command import ROOT, timed
from benchmarks.harness import WAVESCALE, print_hardware
from benchmarks.results import print_floor, print_ratio, print_result


class Case(NamedTuple):
    folder: str
    settings: tuple[str, ...] = ()


class Outcome(NamedTuple):
    valid: float
    test: float
    seconds: float


CASES = {
    "dblp": Case("typed/dblp"),
    "acm": Case("typed/acm", ("data.ignored_columns=[text]",)),
    "acm_text": Case("typed/acm", ("data.ignored_columns=[features]",)),
    "fraud": Case("tables/fraud", ("data.metric=ap",)),
}
SCORE_TARGETS = {"dblp": 95.4, "acm": 94.0, "acm_text": 94.0, "fraud": 72.0}
PEER_TARGETS = {"dblp": 5, "acm": 5}
"""The peers read neither text nor mixed columns."""
PEERS = ("rgcn", "hgt")
CORES = 2


def train(folder: Path, settings: tuple[str, ...], seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as work:
        keys = [f"data.path={folder}", f"run={work}/run", f"cache={work}/cache", f"seed={seed}"]
        command = [*WAVESCALE, "train", "--json", "data=tables", *keys, *settings]
        seconds, output = timed(command, CORES)
    metrics = json.loads(output)
    return Outcome(100 * metrics["valid"], 100 * metrics["test"], seconds)


def peer(model: str, folder: Path, seed: int) -> Outcome:
    command = [sys.executable, ROOT / "benchmarks/typed_peers.py", model, folder, "--seed", seed]
    best = json.loads(timed(command, CORES)[1])
    return Outcome(100 * best["valid"], 100 * best["test"], best["best_seconds"])


def summarise(what: str, runs: list[Outcome]) -> Outcome:
    """Prints each mean and deviation, and returns the means."""
    columns = dict(zip(Outcome._fields, zip(*runs, strict=True), strict=True))
    cells = (
        f"{name} {mean(values):.2f}" + (f" ± {stdev(values):.2f}" if len(runs) > 1 else "")
        for name, values in columns.items()
    )
    print_result(f"{what}: {', '.join(cells)}")
    return Outcome(*map(mean, columns.values()))


def compare(name: str, root: Path, seeds: range, with_peers: bool) -> None:
    folder, settings = root / CASES[name].folder, CASES[name].settings
    ours = summarise(name, [train(folder, settings, seed) for seed in seeds])
    print_floor(f"{name}, test", ours.test, SCORE_TARGETS[name])
    if with_peers and name in PEER_TARGETS:
        for model in PEERS:
            theirs = summarise(f"{name}, {model}", [peer(model, folder, seed) for seed in seeds])
            print_ratio(f"{name}, {model}", theirs.seconds, ours.seconds, PEER_TARGETS[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--seeds", type=int, default=5, help="how many, counting from 0")
    parser.add_argument("--peers", action="store_true", help="also run R-GCN and HGT")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit("Skipped: set WAVESCALE_TEST_DATA to the folder of real graphs.")
    root = Path(os.environ["WAVESCALE_TEST_DATA"]).resolve()
    print_hardware()
    for name in options.cases or CASES:
        compare(name, root, range(options.seeds), options.peers)


if __name__ == "__main__":
    main()
