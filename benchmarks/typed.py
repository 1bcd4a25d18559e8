"""Default `train` on typed graphs as a whole command, beside R-GCN and HGT in PyG.

    python -m benchmarks.typed [CASE …] [--seeds N] [--peers]

Each command starts with an empty cache of stores. Scores are in percent: micro-F1, or average
precision on `fraud`. The usual peers are in typed_usual.py, and the lean ones in typed_peers.py. A
peer's time runs from its start to its best validation score, imports and reading included.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from benchmarks.default_command import timed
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
MODULES = {"usual": "benchmarks.typed_usual", "lean": "benchmarks.typed_peers"}
PEERS = [(kind, model) for kind in MODULES for model in ("rgcn", "hgt")]
CORES = 2


def train(folder: Path, settings: tuple[str, ...], seed: int) -> Outcome:
    with tempfile.TemporaryDirectory() as work:
        keys = [f"data.path={folder}", f"run={work}/run", f"cache={work}/cache", f"seed={seed}"]
        command = [*WAVESCALE, "train", "--json", "data=tables", *keys, *settings]
        seconds, output = timed(command, CORES)
    metrics = json.loads(output)
    return Outcome(100 * metrics["valid"], 100 * metrics["test"], seconds)


def peer(kind: str, model: str, folder: Path, seed: int) -> Outcome:
    command = [sys.executable, "-m", MODULES[kind], model, folder, "--seed", seed]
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
    peers = PEERS if with_peers and name in PEER_TARGETS else []
    # Seed by seed, so that a change in the host's load falls on all of them.
    rounds = [
        [train(folder, settings, seed), *(peer(*each, folder, seed) for each in peers)]
        for seed in seeds
    ]
    own, *others = map(list, zip(*rounds, strict=True))
    ours = summarise(name, own)
    print_floor(f"{name}, test", ours.test, SCORE_TARGETS[name])
    for (kind, model), runs in zip(peers, others, strict=True):
        theirs = summarise(what := f"{name}, {kind} {model}", runs)
        print_ratio(what, theirs.seconds, ours.seconds, PEER_TARGETS[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--seeds", type=int, default=5, help="how many, counting from 0")
    parser.add_argument("--peers", action="store_true", help="also run R-GCN and HGT, twice each")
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
