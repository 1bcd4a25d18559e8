"""Choose the reproduction table's presets, on validation alone, and write them.

    python -m benchmarks.search_presets [--processes N] [--graphs cora …]

On a graph every model gets the same budget: eight candidates where labels are few, otherwise four.
The better half goes on to more seeds or splits, until one is left. Repeating continues.
"""

import argparse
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
Rounds = Sequence[tuple[int, int]]
"""For each round, how many runs a candidate gets, and how many candidates survive it."""

FEW_LABELS: Settings = {"data.normalize": "row", "train.epochs": 200, "train.lr": 0.01}
MANY_LABELS: Settings = {"train.epochs": 150, "train.patience": 40, "train.lr": 0.03}
ROUNDS = {False: ((1, 4), (3, 2), (5, 1)), True: ((1, 2), (3, 1))}
"""With few labels and with many."""

# A list is repeated to give a value to each candidate.
REGULARISATION: dict[bool, Space] = {
    False: {
        "model.dropout": [0.5, 0.8, 0.8, 0.8] * 2,
        "model.input_dropout": [0.5, 0.5, 0.8, 0.5],
        "train.weight_decay": [5e-4, 5e-4, 2e-4, 2e-4],
        "train.label_smoothing": [0.0, 0.0, 0.0, 0.3],
    },
    True: {
        "data.normalize": ["none", "none", "row", "row"],
        "model.dropout": [0.5, 0.8, 0.5, 0.2],
        "model.input_dropout": [0.5, 0.0, 0.5, 0.0],
        "train.weight_decay": [5e-4, 0.0, 5e-5, 0.0],
    },
}
DEEPER: Space = {
    "model.layers": [2] * 4 + [3] * 4,
    "train.weight_decay": [1e-3, 5e-4, 2e-4, 2e-4, 5e-4, 5e-4, 2e-4, 2e-4],
}
FURTHER: Space = {"model.low": [[1, 2, 3]] * 4 + [[2, 4, 6], [2, 3, 4], [2, 3, 4], [2, 4, 6]]}
OWN: dict[str, tuple[Space, Space]] = {
    "gcn": (DEEPER, {}),
    "gat": (
        DEEPER | {"model.attention_dropout": [0.6, 0.3, 0.3, 0.6]},
        {"model.attention_dropout": [0.2]},
    ),
    "scgcn": (
        FURTHER
        | {
            "model.q": [1, 1, 4, 1, 1, 1, 1, 1],
            "model.alpha": [1.0, 0.5, 0.5, 1.0],
            "model.paths": [[[1], [3]]] * 4 + [[[1], [3]], [[2], [3]], [[2], [3]], [[1], [3]]],
        },
        {"model.q": [1], "model.alpha": [0.5, 0.0], "model.paths": [[[0], [1]], [[1], [3]]]},
    ),
    "gsan": (
        FURTHER
        | {
            "model.width": [8],
            "model.alpha": [1.0, 0.5, 0.2, 1.0, 0.5, 0.5, 0.2, 1.0],
            "model.paths": [[[1], [2], [3]]] * 5 + [[[2], [3]]] * 2 + [[[1], [2], [3]]],
            "train.lr": [0.02],
            "train.weight_decay": [1e-4, 1e-4, 1e-4, 3e-5],
        },
        {
            "model.width": [8],
            "model.hidden": [0],
            "model.alpha": [0.5, 0.0],
            "model.paths": [[[0], [1], [2]], [[1], [2], [3]]],
        },
    ),
}
"""Each model's own values, with few labels and with many."""


def candidates(model: str, graph: str) -> list[Settings]:
    many = graph not in ONE_SPLIT
    shared = {"model.name": model, "train.eval_every": 5} | (MANY_LABELS if many else FEW_LABELS)
    space = REGULARISATION[many] | OWN[model][many]
    found = [
        shared | {key: values[index % len(values)] for key, values in space.items()}
        for index in range(max(map(len, space.values())))
    ]
    for settings in found if model in ("scgcn", "gsan") else ():
        # The cheaper form: stored responses are dense, and only PubMed's features nearly are.
        settings["model.whole_graph"] = graph != "pubmed"
        if graph == "pubmed":
            settings["bank.low"] = max(settings["model.low"])
    return found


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
    rounds: Rounds,
) -> dict[Cell, Settings]:
    """Each cell's best candidate."""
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
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    for graph in options.graphs:
        cells = {(model, graph): candidates(model, graph) for model in options.models}
        for (model, _), settings in choose(cells, options, ROUNDS[graph not in ONE_SPLIT]).items():
            write_preset(model, graph, settings, "benchmarks/search_presets.py")


if __name__ == "__main__":
    main()
