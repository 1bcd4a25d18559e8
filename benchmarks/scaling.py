"""What a second worker gains, as whole commands on generated graphs.

python -m benchmarks.scaling parts    precompute a tenth of papers100M's shape from Parquet parts
python -m benchmarks.scaling train    default train at half of products' shape, from csv.gz

Each compares two one-core workers with one process on one core, after a small run of the same kind
has compiled Numba's kernels.
"""

import argparse
import os
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.datafiles import WARM_UP_SCALES, cached_files, in_page_cache
from benchmarks.harness import WAVESCALE, CommandCost, print_hardware, run_command
from benchmarks.results import print_limit, print_ratio
from wavescale.common.resources import cache_folder
from wavescale.distributed.private import PrivateCluster
from wavescale.store import open_store
from wavescale.store.manifest import listed_files


@dataclass
class Scaling:
    files: Path
    work: Path

    def _timed(self, workers: int, graph: Path, *words: str) -> CommandCost:
        """With nothing remembered from an earlier command."""
        shutil.rmtree(self.work, ignore_errors=True)
        os.sync()
        in_page_cache(graph)
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
        confined = "taskset", "--cpu-list", cores, "env", f"XDG_CACHE_HOME={self.work}"
        cost = run_command([*confined, *WAVESCALE, *words, f"workers={workers}", "device=cpu"])
        print(
            f"workers={workers}: {cost.seconds:.1f} s, {cost.peak_bytes / 1e9:.1f} GB", flush=True
        )
        return cost

    def _precompute(self, workers: int, scale: float) -> tuple[CommandCost, list[str]]:
        graph, store = cached_files("parts", "papers100M", scale, self.files), self.work / "store"
        tables = "data=tables", f"data.edges={graph / 'edges'}", f"data.nodes={graph / 'nodes'}"
        words = "precompute", *tables, f"store={store}", "keep=labelled", "halo=0"
        cost, manifest = self._timed(workers, graph, *words), open_store(store).manifest
        return cost, [file["xxh3_128"] for file in listed_files(manifest)]

    def parts(self, scale: float = 0.1) -> None:
        self._precompute(1, WARM_UP_SCALES["papers100M"])
        (one, alone), (two, shared) = (self._precompute(workers, scale) for workers in (1, 2))
        if alone != shared:
            raise SystemExit("The stores differ.")
        print_ratio("Two workers against one", one.seconds, two.seconds, 1.7)
        print_limit("The driver's share of the CPU time", two.own_share, 0.15)

    def _train(self, workers: int, scale: float, *more: str) -> float:
        graph = cached_files("csv", "products", scale, self.files)
        words = "train", "data=ogb", f"data.path={graph}", f"run={self.work / 'run'}", *more
        return self._timed(workers, graph, *words).seconds

    def train(self, scale: float = 0.5) -> None:
        self._train(1, WARM_UP_SCALES["products"])
        one = self._train(1, scale)
        print_ratio("With a private cluster's start", one, self._train(2, scale), 1.3)
        with closing(PrivateCluster(2, 1, 0)) as cluster:
            two = self._train(2, scale, f"address={cluster.address}")
        print_ratio("On a running cluster", one, two, 1.6)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=("parts", "train"))
    parser.add_argument("--scale", type=float, help="of the graph's shape")
    parser.add_argument("--files", type=Path, default=cache_folder() / "benchmarks")
    options = parser.parse_args()
    print_hardware()
    options.files.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.files) as work:
        scaling = Scaling(options.files, Path(work, "work"))
        getattr(scaling, options.case)(*filter(None, [options.scale]))


if __name__ == "__main__":
    main()
