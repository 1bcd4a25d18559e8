"""Choose the reproduction table's presets, on validation alone, and write them.

    python -m benchmarks.search_presets [--processes N] [--candidates N]

Every model gets the same budget on every graph: seeded random candidates, run once each, of which
the best are run again on further seeds and splits. Repeating the command continues it.
"""

import argparse
import random
from collections.abc import Sequence
from statistics import mean
from typing import Any

import yaml
from omegaconf import OmegaConf

from benchmarks.reproduce import MODELS, preset_file
from benchmarks.trials import GRAPHS, ONE_SPLIT, Trial, run_trials, trial_parser

Cell = tuple[str, str]
"""A model and a graph."""
Settings = dict[str, Any]
Space = dict[str, list[Any]]

COMMON: Space = {"train.epochs": [200], "train.eval_every": [2], "train.average": [0, 0.95]}
FEW_LABELS: Space = {
    "data.normalize": ["row"],
    "train.lr": [0.01, 0.02],
    "train.weight_decay": [2e-4, 5e-4, 1e-3],
    "model.dropout": [0.5, 0.8],
    "model.input_dropout": [0.5, 0.8],
}
MANY_LABELS: Space = {
    "data.normalize": ["row", "none"],
    "train.lr": [0.01, 0.03],
    "train.weight_decay": [0, 5e-5, 5e-4],
    "train.batch_size": [16_384],
    "model.dropout": [0.2, 0.5, 0.8],
    "model.input_dropout": [0, 0.5],
}
SCATTERING: Space = {"model.alpha": [0, 0.2, 0.5, 1], "model.whole_graph": [False, True]}
SCGCN: Space = SCATTERING | {
    "model.q": [1, 1, 4],
    "model.widths": [[10, 10, 10, 13, 25], [32, 32, 32, 16, 16]],
}
GSAN: Space = SCATTERING | {"model.width": [8, 16], "model.hidden": [0]}
OWN: dict[str, tuple[Space, Space]] = {
    "gcn": ({"model.hidden": [16, 64, 128]},) * 2,
    "gat": ({"model.hidden": [64, 128], "model.attention_dropout": [0.2, 0.6]},) * 2,
    "scgcn": (SCGCN, SCGCN | {"model.paths": [[[1], [3]], [[0], [1]]]}),
    "gsan": (
        GSAN | {"train.weight_decay": [3e-5, 1e-4, 2e-4]},
        GSAN | {"model.paths": [[[1], [2], [3]], [[0], [1], [2]]]},
    ),
}
"""Each model's own ranges, with few labels and with many."""


def candidates(model: str, graph: str, count: int) -> list[dict[str, Any]]:
    many = graph not in ONE_SPLIT
    space = COMMON | (MANY_LABELS if many else FEW_LABELS) | OWN[model][many]
    draw, found = random.Random(model), []
    for _ in range(20 * count):
        settings = {key: draw.choice(values) for key, values in space.items()}
        if settings not in found:
            found.append(settings)
    return [{"model.name": model} | settings for settings in found[:count]]


def write_preset(model: str, graph: str, settings: Settings, script: str) -> None:
    nested = OmegaConf.create()
    for key, value in settings.items():
        if key != "model.name":
            OmegaConf.update(nested, key, value)
    file = preset_file(model, graph)
    file.parent.mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump(OmegaConf.to_container(nested), default_flow_style=None, width=200)
    file.write_text(f"# Chosen on validation by {script}.\n{text}")


def choose(
    cells: dict[Cell, list[Settings]],
    options: argparse.Namespace,
    rounds: Sequence[tuple[int, int]] = ((1, 5), (3, 1)),
) -> dict[Cell, Settings]:
    """Each cell's best candidate. A round is how many runs each gets, and how many survive it."""
    for repeats, survivors in rounds:
        trials = [
            Trial(graph, repeat, found[rank])
            for repeat in range(repeats)
            for rank in range(max(map(len, cells.values())))
            for (_, graph), found in cells.items()
            if rank < len(found)
        ]
        results = zip(trials, run_trials(trials, options), strict=True)
        valid = {trial.key: result["valid"] for trial, result in results}
        kept = {}
        for (model, graph), found in cells.items():
            means = [mean(valid[Trial(graph, r, s).key] for r in range(repeats)) for s in found]
            best = sorted(range(len(found)), key=means.__getitem__, reverse=True)[:survivors]
            kept[model, graph] = [found[index] for index in best]
            print(f"{model} on {graph}: {100 * means[best[0]]:.1f} on validation, over {repeats}")
        cells = kept
    return {cell: found[0] for cell, found in cells.items()}


def main() -> None:
    parser = trial_parser(__doc__, "runs/search")
    parser.add_argument("--candidates", type=int, default=24)
    options = parser.parse_args()
    cells = {(m, g): candidates(m, g, options.candidates) for m in MODELS for g in GRAPHS}
    for (model, graph), settings in choose(cells, options).items():
        write_preset(model, graph, settings, "benchmarks/search_presets.py")


if __name__ == "__main__":
    main()
