"""Every command of the main job with its default settings, on a generated graph and a larger one.

python -m benchmarks.commands --scales 0.1 1
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import wavescale
from benchmarks.harness import WAVESCALE, median_seconds, print_hardware, run_command
from wavescale.common.options import format_size

FROM_PYTHON = ("predict", "report", "tune", "leaderboard", "embed")
"""Also timed as calls in this process, which has imported torch."""


def commands(scale: float, folder: Path) -> dict[str, list[str]]:
    store, run, links = folder / "store", folder / "run", folder / "links"
    graph = ["data=synthetic", f"data.scale={scale}"]
    return {
        "--help": [],
        "precompute": [*graph, f"store={store}"],
        "inspect": [str(store)],
        "train": [f"store={store}", f"run={run}"],
        "predict": [f"run={run}", f"out={folder / 'predictions.parquet'}"],
        "report": [f"run={run}"],
        "tune": [f"store={store}", f"run={folder / 'search'}", "trials=4"],
        "leaderboard": [f"store={store}", f"run={folder / 'board'}", "seeds=3"],
        "embed": [*graph, f"out={folder / 'vectors.parquet'}"],
        "train on links": [*graph, "data.task=link", f"run={links}", f"cache={folder / 'cache'}"],
        "predict on links": [f"run={links}", f"out={folder / 'lists.parquet'}"],
        "report on links": [f"run={links}"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0], help="of arxiv")
    print_hardware()
    for scale in parser.parse_args().scales:
        with tempfile.TemporaryDirectory() as folder:
            for name, words in commands(scale, Path(folder)).items():
                command = name.split()[0]
                seconds, peak, _ = run_command([*WAVESCALE, command, *words])
                cost = f"{seconds:.2f} s, {format_size(peak)}"
                if command in FROM_PYTHON:
                    call = partial(getattr(wavescale, command), *words, "overwrite=true")
                    cost += f"; from Python {median_seconds(call, 1, warmups=0):.2f} s"
                print(f"scale {scale:g}, {name}: {cost}", flush=True)


if __name__ == "__main__":
    main()
