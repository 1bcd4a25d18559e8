"""Parquet tables with string ids against OGB's files, as whole `wavescale precompute` commands."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.datafiles import cached_files
from benchmarks.harness import WAVESCALE, print_hardware, run_command
from benchmarks.results import print_ratio

MOST_SLOWDOWN = 1.5


def sources(scale: float, root: Path) -> dict[str, list[str]]:
    ogb, tables = (cached_files(kind, "products", scale, root) for kind in ("csv", "tables"))
    files = [f"data.{name}={tables / name}.parquet" for name in ("edges", "nodes")]
    return {"ogb": ["data=ogb", f"data.path={ogb}"], "tables": ["data=tables", *files]}


def precompute_seconds(data: list[str], root: Path) -> float:
    """With an empty cache, so that nothing is known of the files."""
    with tempfile.TemporaryDirectory(dir=root) as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        command = [*WAVESCALE, "precompute", *data, f"store={folder}/store", "device=cpu"]
        return run_command(command).seconds


def main(scale: float, repeats: int, files: Path | None) -> None:
    print_hardware()
    with tempfile.TemporaryDirectory(dir=files) as folder:
        root = files or Path(folder)
        for data in sources(0.002, root).values():  # Numba compiles once for each installation.
            precompute_seconds(data, root)
        commands = sources(scale, root).values()
        rounds = [[precompute_seconds(data, root) for data in commands] for _ in range(repeats)]
    ogb, tables = map(statistics.median, zip(*rounds, strict=True))
    work = f"{scale:g} of products' shape, generated: Parquet tables against OGB's csv.gz"
    print_ratio(work, ogb, tables, target=1 / MOST_SLOWDOWN)
    print(f"The tables take {tables / ogb:.2f}x the time (at most {MOST_SLOWDOWN}x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.25)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--files", type=Path, help="a folder that keeps the generated files")
    main(**vars(parser.parse_args()))
