"""`wavescale precompute` as a whole command, on generated graphs.

python -m benchmarks.precompute csv --scale 0.25 [--device cuda]   against the usual pipeline
python -m benchmarks.precompute bounded    memory=1500MB against no bound
python -m benchmarks.precompute npz        a tenth of papers100M's shape against a hundredth
python -m benchmarks.precompute earlier --checkout DIR             against another version's
python -m benchmarks.precompute papers --device cuda               all of papers100M's shape
python -m benchmarks.precompute generator  the generator's own share of that
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.datafiles import WARM_UP_SCALES, cached_files, generated, in_page_cache
from benchmarks.harness import WAVESCALE, CommandCost, print_hardware, run_command
from benchmarks.results import print_limit, print_ratio, print_result
from benchmarks.store_values import check_values
from wavescale.common.options import format_size
from wavescale.common.resources import cache_folder
from wavescale.store import open_store

SPLIT_ROWS = ("keep=labelled", "halo=0")


@dataclass
class Benchmark:
    files: Path
    work: Path
    device: str
    check: bool
    cold: bool
    checkout: Path | None

    def precompute(
        self, label: str, *keys: str, cores: int | None = None, folder: Path | None = None
    ) -> CommandCost:
        """Run the command into a fresh store, on the first `cores` cores, with `folder`'s code."""
        store = self.work / "store"
        shutil.rmtree(store, ignore_errors=True)
        os.sync()  # An earlier run's writes are not this one's cost.
        chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        places = f"store={store}", f"scratch={self.work}", f"device={self.device}"
        pinned = ["taskset", "-c", chosen] if cores else []
        cost = run_command([*pinned, *WAVESCALE, "precompute", *keys, *places], folder)
        stages = open_store(store).manifest["timings"]
        print(
            f"{label}: {cost.seconds:.1f} s, {format_size(cost.peak_bytes)}; {stages}", flush=True
        )
        return cost

    def source(self, kind: str, shape: str, scale: float) -> tuple[str, str]:
        """The keys of a graph's files."""
        folder = in_page_cache(cached_files(kind, shape, scale, self.files))
        return "data=ogb", f"data.path={folder}"

    def check_values(self, shape: str, scale: float) -> None:
        if self.check:
            check_values(open_store(self.work / "store"), generated(shape, scale), self.device)

    def warm_up(self, kind: str) -> None:
        """Numba and Triton compile once for each installation."""
        if self.cold:
            return
        shape, rows = ("products", ()) if kind == "csv" else ("papers100M", SPLIT_ROWS)
        scale = WARM_UP_SCALES[shape]
        generator = "data=synthetic", f"data.shape={shape}", f"data.scale={scale}"
        keys = generator if kind == "generator" else self.source(kind, shape, scale)
        self.precompute("Warming up", *keys, *rows)

    def csv(self, scale: float = 0.25) -> None:
        self.warm_up("csv")
        ours = self.precompute("Wavescale", *self.source("csv", "products", scale))
        self.check_values("products", scale)
        shutil.rmtree(self.work / "store")
        os.sync()
        self.source("csv", "products", scale)
        paths = cached_files("csv", "products", scale, self.files), self.work / "usual"
        usual = run_command(
            [sys.executable, "-m", "benchmarks.usual_pipeline", *paths, self.device]
        )
        print(f"The usual pipeline: {usual.seconds:.1f} s, {format_size(usual.peak_bytes)}")
        print_ratio(f"csv.gz to store, {scale:g} of products", usual.seconds, ours.seconds, 4)

    def bounded(self, scale: float = 0.25) -> None:
        self.warm_up("csv")
        keys = self.source("csv", "products", scale)
        free = self.precompute("Unbounded", *keys)
        bounded = self.precompute("memory=1500MB", *keys, "memory=1500MB")
        print_limit("Memory, GB", bounded.peak_bytes / 1e9, 1.5)
        print_limit("Time over the unbounded run's", bounded.seconds / free.seconds, 2)
        self.check_values("products", scale)

    def npz(self, scale: float = 0.1) -> None:
        self.warm_up("npz")
        small, large = (
            self.precompute(
                f"{share:g} of papers100M",
                *self.source("npz", "papers100M", share),
                *(*SPLIT_ROWS, "memory=4GB"),
                cores=2,
            )
            for share in (scale / 10, scale)
        )
        print_limit("Memory, GB", large.peak_bytes / 1e9, 4)
        print_limit("Time over that of a tenth of the size", large.seconds / small.seconds, 15)
        self.check_values("papers100M", scale)

    def earlier(self, share: float = 1.0) -> None:
        """A quarter of products and a tenth of papers100M, each after a run that compiles."""
        for kind, shape, scale, rows in (
            ("csv", "products", 0.25, ()),
            ("npz", "papers100M", 0.1, SPLIT_ROWS),
        ):
            seconds = []
            for name, folder in (("The checkout", self.checkout), ("This version", None)):
                for size in (WARM_UP_SCALES[shape], scale * share):
                    keys, label = self.source(kind, shape, size), f"{name}, {size:g} of {shape}"
                    cost = self.precompute(label, *keys, *rows, folder=folder)
                seconds.append(cost.seconds)
            print_ratio(f"{kind} to store, against {self.checkout}", seconds[0], seconds[1], 1.5)

    def papers(self, scale: float = 1.0) -> None:
        """Reading files is left out: the generator is asked for edges and columns as needed."""
        self.warm_up("generator")
        keys = "data=synthetic", "data.shape=papers100M", f"data.scale={scale}", *SPLIT_ROWS
        cost = self.precompute(f"{scale:g} of papers100M", *keys, "memory=32GB")
        print_limit("Seconds", cost.seconds, 300)
        print_limit("Host memory, GB", cost.peak_bytes / 1e9, 48)
        self.check_values("papers100M", scale)

    def generator(self, scale: float = 1.0) -> None:
        source, started = generated("papers100M", scale), time.perf_counter()
        for stream in (source.edges(2**23), source.features(2**18)):
            for _ in stream:
                pass
        print_result(f"The generator alone, one pass: {time.perf_counter() - started:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=("csv", "bounded", "npz", "earlier", "papers", "generator"))
    parser.add_argument("--scale", type=float, help="of the graph; by default the target's")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--files", type=Path, default=cache_folder() / "benchmarks")
    parser.add_argument("--no-check", action="store_true", help="skip recomputing the values")
    parser.add_argument("--cold", action="store_true", help="skip the run that compiles kernels")
    parser.add_argument("--checkout", type=Path, help="of the version that `earlier` times")
    options = parser.parse_args()
    if options.case == "earlier" and not options.checkout:
        parser.error("earlier needs --checkout.")
    print_hardware(options.device)
    options.files.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.files) as work:
        benchmark = Benchmark(
            options.files,
            Path(work),
            options.device,
            not options.no_check,
            options.cold,
            options.checkout,
        )
        getattr(benchmark, options.case)(*filter(None, [options.scale]))


if __name__ == "__main__":
    main()
