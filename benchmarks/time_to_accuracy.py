"""Time to equal validation accuracy on a generated graph, against PyG's GraphSAGE and GCN.

python -m benchmarks.time_to_accuracy --scale 0.1

Both sides start from one PyG `Data` object in the host's memory, in a warm process. A baseline
pays for symmetrising and training, but not for validating. Wavescale pays for its whole `train`
call: precompute, writing the store, training, validating and saving the run.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

import wavescale
from benchmarks.datafiles import generated
from benchmarks.harness import median_seconds, print_hardware
from benchmarks.pyg_baselines import Baseline, PreparedGraph, learning_curve
from benchmarks.results import print_ratio
from wavescale.datasets.source import TRAIN, VALID

CHECKS = 12
MARGINS = (0.002, 0.01)
SETTINGS = """
    keep=labelled model=gsan_plus model.focus=all model.concatenate=true model.heads=2
    model.width=32 model.layers=0 model.dropout=0 recipe.labels=false recipe.smooth=false
    recipe.stages=0 train.lr=0.01 train.schedule=cosine train.weight_decay=0.3
    train.decoupled_decay=true
"""
BANKS = {
    "two hops": "bank.low=2 bank.scales=0 partition.method=ranges",
    "default bank": "",
}


class Result(NamedTuple):
    seconds: float
    valid: float
    name: str


def generated_data(scale: float) -> Data:
    """Products' shape, without its test nodes, which neither side scores."""
    source = generated("products", scale)
    nodes, labels = source.shape.nodes, source.labels()
    y, split = np.zeros(nodes, np.int64), np.zeros(nodes, np.int8)
    y[labels.nodes], split[labels.nodes] = labels.values, labels.splits[0]
    edges = np.stack(source.edge_range(0, source.shape.edges)[:2]).astype(np.int64)
    x = source.feature_block(np.arange(nodes))
    arrays = {"x": x, "edge_index": edges, "y": y}
    arrays |= {"train_mask": split == TRAIN, "val_mask": split == VALID}
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def baselines(batch: int) -> list[Baseline]:
    return [
        Baseline("sage", 2, 64, 0.01, (25, 5), batch, weight_decay=0.3, average=0.9),
        Baseline("sage", 2, 64, 0.01, (25, 25), batch, weight_decay=0.3, average=0.9),
        Baseline("sage", 2, 128, 0.01, (15, 10), batch, weight_decay=0.3, average=0.95),
        Baseline("sage", 2, 64, 0.05, weight_decay=0.01),
        Baseline("gcn", 2, 64, 0.05, weight_decay=0.01),
    ]


def race_baselines(data: Data, device: str, batch: int, budget: float) -> list[Result]:
    preparing = median_seconds(
        lambda: PreparedGraph(data, device), repeats=1, warmups=device == "cuda"
    )
    graph, results = PreparedGraph(data, device), []
    print(f"Symmetrising and building CSR: {preparing:.2f} s. Then seconds:accuracy, with that:")
    for baseline in baselines(batch):
        next(learning_curve(baseline, graph, 1e-3, checks=1))
        curve = learning_curve(baseline, graph, budget, CHECKS)
        points = [Result(preparing + seconds, valid, str(baseline)) for seconds, valid in curve]
        print(f"  {baseline}:", *(f"{p.seconds:.2f}:{p.valid:.1%}" for p in points), flush=True)
        results += points
    return results


def race_wavescale(data: Data, device: str, batch: int) -> list[Result]:
    def attempt(name: str, epochs: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            metrics = wavescale.train(
                *SETTINGS.split(), *BANKS[name].split(), f"train.epochs={epochs}",
                f"train.batch_size={batch}", data=data, device=device,
                store=Path(folder, "store"), run=Path(folder, "run"),
            )  # fmt: skip
            return Result(
                time.perf_counter() - started, metrics["valid"], f"{name}, {epochs} epochs"
            )

    results = []
    for name in BANKS:
        attempt(name, 1)
        for epochs in (1, 2, 4):
            results.append(result := attempt(name, epochs))
            print(
                f"  wavescale, {result.name}: {result.seconds:.2f}:{result.valid:.1%}", flush=True
            )
    return results


def compare(theirs: list[Result], ours: list[Result]) -> None:
    """Each side's quickest way to accuracies just under the best that both reach."""
    best = min(max(result.valid for result in side) for side in (theirs, ours))
    for margin in MARGINS:
        level = best - margin
        for kind, side in (
            ("any", theirs),
            ("whole-graph", [r for r in theirs if "whole" in r.name]),
        ):
            mine = min(result for result in ours if result.valid >= level)
            if rival := min((result for result in side if result.valid >= level), default=None):
                print_ratio(f"to {level:.1%}, {rival.name}", rival.seconds, mine.seconds, target=5)
            else:
                ratio = (
                    min(max(r.seconds for r in side if r.name == n.name) for n in side)
                    / mine.seconds
                )
                print(f"to {level:.1%}: no {kind} baseline gets there in {ratio:.1f}x the time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.1, help="of products' shape")
    parser.add_argument("--budget", type=float, default=8, help="seconds for each baseline")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    print_hardware(arguments.device)
    if arguments.device == "cuda":
        torch.set_float32_matmul_precision("high")
    race = generated_data(arguments.scale), arguments.device, arguments.batch
    ours = race_wavescale(*race)
    compare(race_baselines(*race, arguments.budget), ours)
