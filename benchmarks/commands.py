"""Every command of the main job with its default settings, on a generated graph and a larger one.

python -m benchmarks.commands --scales 0.1 1
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import WAVESCALE, print_hardware, run_command
from wavescale.common.options import format_size


def commands(scale: float, folder: Path) -> dict[str, list[str]]:
    store, run = folder / "store", folder / "run"
    return {
        "--help": [],
        "precompute": ["data=synthetic", f"data.scale={scale}", f"store={store}"],
        "inspect": [str(store)],
        "train": [f"store={store}", f"run={run}"],
        "predict": [f"run={run}", f"out={folder / 'predictions.parquet'}"],
        "report": [f"run={run}"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0], help="of arxiv")
    print_hardware()
    for scale in parser.parse_args().scales:
        with tempfile.TemporaryDirectory() as folder:
            for name, words in commands(scale, Path(folder)).items():
                seconds, peak = run_command([*WAVESCALE, name, *words])
                print(f"scale {scale:g}, {name}: {seconds:.2f} s, {format_size(peak)}", flush=True)


if __name__ == "__main__":
    main()
