"""Default `train` and `predict` on a generated graph of arxiv's shape: the GPU against the CPU.

    python -m benchmarks.agreement [--scale 1] [KEY=VALUE ...]

Each device precomputes, trains and predicts by itself. Their dropout differs, so those runs agree
only in score. The GPU's run then predicts on the CPU too, where only rounding may differ.
A disagreement is an error, and so is a fast path that jobs on this GPU would avoid.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from benchmarks.datafiles import generated
from benchmarks.harness import WAVESCALE, print_hardware
from benchmarks.results import print_limit, print_result
from wavescale.common.resources import usable_cores
from wavescale.datasets.source import TEST
from wavescale.training.gpu_check import check_gpu

POINTS = 0.3
"""At full size. The noise of a score grows as the root of fewer nodes, and so does this."""
ROUNDING = 2e-3
"""Relative error. Outputs are computed in float32; bfloat16 would give 3e-3 or more."""


class Predictions(NamedTuple):
    """In the order of the nodes' ids."""

    classes: np.ndarray
    probabilities: np.ndarray
    embeddings: np.ndarray


def command(*words: str) -> dict[str, Any]:
    # Two commands run at a time.
    environment = os.environ | {"OMP_NUM_THREADS": str(max(usable_cores() // 2, 1))}
    return json.loads(subprocess.check_output([*WAVESCALE, *words, "--json"], env=environment))


def predict(run: Path, device: str, nodes: int) -> Predictions:
    out = run.with_name(f"{run.name}-{device}.parquet")
    # A run that keeps Correct and Smooth looks its probabilities up; embeddings need the model.
    command("predict", f"run={run}", f"out={out}", f"device={device}", "embeddings=true")
    table = pq.read_table(out).sort_by("id")
    if not np.array_equal(table["id"], np.arange(nodes)):
        raise SystemExit(f"With device={device}, predict does not give each node once.")
    columns = [table[name] for name in table.column_names if name.startswith("probability_")]
    return Predictions(
        table["prediction"].to_numpy(),
        np.stack(columns, axis=1),
        table["embedding"].combine_chunks().flatten().to_numpy(),
    )


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def compare(folder: Path, device: str, scale: float, keys: list[str]) -> bool:
    source = generated("arxiv", scale)
    nodes, labels = source.shape.nodes, source.labels()
    test = labels.splits[0] == TEST

    def job(name: str, setting: str, predicting: str) -> tuple[dict[str, Any], Predictions]:
        places = f"store={folder / name}-store", f"run={folder / name}", f"device={setting}"
        metrics = command("train", "data=synthetic", f"data.scale={scale}", *places, *keys)
        kept = [recipe["name"] for recipe in metrics["recipes"]["tried"] if recipe["kept"]]
        print_result(
            f"Trained on {metrics['device']}: valid {metrics['valid']:.2%}, "
            f"test {metrics['test']:.2%}, with {', '.join(kept)}"
        )
        return metrics, predict(folder / name, predicting, nodes)

    def accuracy(predictions: Predictions) -> float:
        return float(np.mean(predictions.classes[labels.nodes[test]] == labels.values[test]))

    with ThreadPoolExecutor(1) as pool:
        reference = pool.submit(job, "reference", "cpu", "cpu")
        # The default is what users get, and it must choose the GPU.
        metrics, found = job("checked", "auto" if device == "cuda" else device, device)
        if metrics["device"] != device:
            raise SystemExit(f"device=auto chose {metrics['device']}.")
        moved = predict(folder / "checked", "cpu", nodes)
        cpu_metrics, cpu_found = reference.result()

    print_result(
        f"Same class as the CPU's run: {np.mean(found.classes == cpu_found.classes):.2%}; "
        f"as its own weights on the CPU: {np.mean(found.classes == moved.classes):.2%}"
    )
    gaps = {f"{part} score": metrics[part] - cpu_metrics[part] for part in ("valid", "test")}
    gaps["test accuracy of predict's file"] = accuracy(found) - accuracy(cpu_found)
    errors = {
        "probabilities": relative_error(found.probabilities, moved.probabilities),
        "embeddings": relative_error(found.embeddings, moved.embeddings),
    }
    points = POINTS / scale**0.5
    verdicts = [
        *(print_limit(f"Points from the CPU's {k}", 100 * abs(v), points) for k, v in gaps.items()),
        *(print_limit(f"Error of {k}, same weights", v, ROUNDING) for k, v in errors.items()),
    ]
    return all(verdicts)


def fast_paths_pass() -> bool:
    """The trials with which a job starts. Earlier jobs have compiled their kernels."""
    started, report = time.perf_counter(), check_gpu(trains=True)
    print_limit("Seconds of a job's trials of the GPU", time.perf_counter() - started, 2)
    for path, fault in report.faults.items():
        print_result(f"Jobs avoid {path.value}: {fault}")
    return not (report.faults or report.unusable)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="further keys of train")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="of arxiv's shape")
    options = parser.parse_args()
    print_hardware(options.device)
    with tempfile.TemporaryDirectory() as folder:
        agree = compare(Path(folder), options.device, options.scale, options.keys)
    if options.device == "cuda" and not fast_paths_pass():
        raise SystemExit("The GPU fails a job's trials.")
    if not agree:
        raise SystemExit("The devices disagree.")


if __name__ == "__main__":
    main()
