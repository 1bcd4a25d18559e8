"""Default `embed` beside the `fastrp` package, on real graphs: scores, and times from files.

    python -m benchmarks.embedding [CASE …] --peer-python PYTHON [--tune] [--repeats N]

WAVESCALE_TEST_DATA names the graphs' folder. The peer runs at the setting in `TUNED`, which
`--tune` searches for again on validation. The two programs are timed in turns.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
from pyarrow import parquet

import wavescale
from benchmarks.embedding_graphs import CASES, Case
from benchmarks.harness import WAVESCALE, median_seconds, print_hardware, run_command
from benchmarks.results import print_floor, print_limit, print_result
from wavescale.common.options import format_size
from wavescale.store.files import to_matrix

PEER = Path(__file__).with_name("embedding_peer.py")
RANGES = (1, 4), (3, 4), (3, 6), (5, 6), (9, 16)
POWERS = {
    "default": [0, 1, 1],
    **{f"power {last}": [0] * last + [1] for last in (2, 3, 4, 6, 8, 10, 12, 14, 17, 20)},
    **{f"powers {a}-{b}": [0] * a + [1] * (b - a + 1) for a, b in RANGES},
}
"""The peer's weights."""
WITH_FEATURES = [(f"power {last}", weight, True) for last in (2, 4, 10, 17) for weight in (1, 100)]
"""Fewer, since features take it several times as long."""

type Setting = tuple[str, float, bool]
"""One of `POWERS`, the weight of the features, and whether rows are scaled to length 1."""

TUNED: dict[str, Setting] = {
    "arxiv": ("power 14", 0, True),
    "cora": ("power 10", 100, True),
    "photo": ("power 4", 1, True),
    "photo_edges": ("powers 5-6", 0, True),
    "dblp": ("power 10", 1, True),
    "dblp_edges": ("power 17", 0, True),
    "typed_dblp": ("power 14", 0, False),
    "gowalla": ("powers 3-6", 0, True),
}
LEAD, TIME_LIMIT = 2.0, 3.0
"""On arxiv: in points of test accuracy, and in multiples of the peer's time."""


class Peer:
    def __init__(self, python: str, case: Case, work: Path) -> None:
        self.case, self.work, edges = case, work, case.edges
        if not isinstance(edges, Path):
            np.savetxt(edges := work / "listed.csv", case.edges, "%d", ",")
        if case.features is not None:
            np.save(work / "features.npy", case.features.astype(np.float64))
        self.out = work / "peer.parquet"
        self._start = [python, PEER, edges, case.nodes, self.out]

    def run(self, setting: Setting) -> tuple[float, float]:
        """The seconds of the whole program, and those after its imports."""
        powers, features, unit_rows = setting
        words = [*self._start, "--weights", *POWERS[powers], *["--raw-rows"] * (not unit_rows)]
        if features:
            words += ["--features", self.work / "features.npy", "--feature-weight", features]
        started = time.perf_counter()
        inside = float(subprocess.check_output([*map(str, words)]))
        return time.perf_counter() - started, inside

    def tuned(self) -> Setting:
        """Every mix of weights with unit rows, and then the best one without."""
        valid: dict[Setting, float] = {}

        def best_after(settings: list[Setting]) -> Setting:
            for setting in settings:
                self.run(setting)
                valid[setting] = self.case.score(read_vectors(self.out)).valid
                print(f"fastrp {setting}: valid {valid[setting]:.2f}", flush=True)
            return max(valid, key=valid.__getitem__)

        more = [] if self.case.features is None else WITH_FEATURES
        best = best_after([(powers, 0, True) for powers in POWERS] + more)
        return best_after([(*best[:2], False)])


def read_vectors(file: Path) -> np.ndarray:
    return to_matrix(parquet.read_table(file)["embedding"].combine_chunks())


def compare(name: str, work: Path, options: argparse.Namespace) -> None:
    case = CASES[name](Path(os.environ["WAVESCALE_TEST_DATA"]), work)
    peer, out = Peer(options.peer_python, case, work), work / "ours.parquet"
    setting = peer.tuned() if options.tune else TUNED[name]
    words, times = [*case.words, f"out={out}", "overwrite=true"], defaultdict(list)
    for repeat in range(options.repeats):
        cost = run_command([*WAVESCALE, "embed", *words])
        inside = median_seconds(lambda: wavescale.embed(*words), 1, warmups=not repeat)
        times["wavescale"].append((cost.seconds, inside))
        times["fastrp"].append(peer.run(setting))
    scores = {"wavescale": case.score(read_vectors(out))}
    scores["fastrp"], whole = case.score(read_vectors(peer.out)), {}
    for program, note in (("wavescale", format_size(cost.peak_bytes)), ("fastrp", setting)):
        whole[program], inside = map(median, zip(*times[program], strict=True))
        print_result(
            f"{name}, {program}: valid {scores[program].valid:.2f}, test "
            f"{scores[program].test:.2f}, {whole[program]:.1f} s, in process {inside:.1f} s; {note}"
        )
    if name == "arxiv":
        print_floor("arxiv, lead in points", scores["wavescale"].test - scores["fastrp"].test, LEAD)
        print_limit("arxiv, time over fastrp's", whole["wavescale"] / whole["fastrp"], TIME_LIMIT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES], help="by default all")
    parser.add_argument("--peer-python", required=True, help="one that has fastrp")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_hardware()
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory() as work:
            compare(name, Path(work), options)


if __name__ == "__main__":
    main()
