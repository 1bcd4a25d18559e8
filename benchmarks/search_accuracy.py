"""Choose the accuracy table's presets for `sign`, on validation alone.

    python -m benchmarks.search_accuracy [--graphs …] [--processes N]

Repeating the command continues it.
"""

from dataclasses import fields
from typing import Any, NamedTuple

from benchmarks.accuracy import WITH_PRESETS
from benchmarks.search_presets import Rounds, Settings, choose, write_preset
from benchmarks.trials import trial_parser
from wavescale.filters.config import BankConfig
from wavescale.models.config import SignConfig
from wavescale.training.config import TrainConfig
from wavescale.training.recipes.config import RecipeConfig

SECTIONS = {
    "model": SignConfig,
    "train": TrainConfig,
    "recipe": RecipeConfig,
    "bank": BankConfig,
}
KEYS = {f.name: f"{section}.{f.name}" for section, kind in SECTIONS.items() for f in fields(kind)}


class Search(NamedTuple):
    """Keys go without their section. A candidate is `shared`, the model's own, then a variant."""

    shared: dict[str, Any]
    sign: dict[str, Any]
    variants: list[dict[str, Any]]
    rounds: Rounds = ((1, 2), (3, 1))


SCHEDULE = {"batch_size": 256, "schedule": "cosine", "average": 0.9, "eval_every": 2}
FEW_SIGN = SCHEDULE | {"width": 16, "layers": 0, "epochs": 30, "lr": 0.03, "eval_every": 5}
NARROW_SIGN = SCHEDULE | {"width": 32, "hidden": 128, "lr": 0.01, "weight_decay": 0}
LONGER = {"epochs": 40, "confident": 0.55, "unlabelled": 3000}
LABELS = {"effort": "high", "labels": True, "select": False}
SEARCHES = {
    "arxiv_structure": Search(
        LABELS | {"smooth": True, "batch_size": 1024, "lr": 0.005, "dropout": 0.1},
        SCHEDULE | {"width": 32, "hidden": 256, "batch_size": 1024, "weight_decay": 0},
        [{"layers": layers, "epochs": 6, "label_smoothing": 0.05} for layers in (0, 1)],
        ((1, 1),),
    ),
    "cora": Search(
        {"low": 5, "scales": 4, "stages": 3, "confident": 0.7, "smooth": True},
        FEW_SIGN,
        [
            {"input_dropout": 0.5},
            {"input_dropout": 0.5, "confident": 0.5, "dropout": 0.6},
            {"input_dropout": 0.3, "label_smoothing": 0.2, "dropout": 0.6},
            {"input_dropout": 0.5, "consistency": 1.5, "unlabelled": 2600, "stages": 2},
            LONGER | {"low": 3, "scales": 5, "lr": 0.015, "input_dropout": 0.4},
        ],
        ((2, 2), (5, 1)),
    ),
    "citeseer": Search(
        {"stages": 1, "confident": 0.7, "unlabelled": 3300, "smooth": True},
        FEW_SIGN | {"epochs": 20},
        [
            {"input_dropout": 0.5, "consistency": 3},
            {"input_dropout": 0.2, "consistency": 5},
            {"input_dropout": 0.5, "label_smoothing": 0.2, "stages": 2},
        ],
    ),
    "pubmed": Search(
        {"stages": 2, "smooth": True},
        FEW_SIGN,
        [
            {"input_dropout": 0.5, "confident": 0.5},
            {"input_dropout": 0.2, "confident": 1},
            {"input_dropout": 0.2, "confident": 0.7, "dropout": 0.6},
            {"input_dropout": 0.2, "confident": 0.9, "unlabelled": 5000},
            LONGER | {"width": 32, "weight_decay": 2e-4, "input_dropout": 0.25, "dropout": 0.4},
        ],
        ((2, 2), (5, 1)),
    ),
    "amazon_photo": Search(
        {"labels": False, "smooth": True, "epochs": 15},
        SCHEDULE | {"lr": 0.003},
        [{"input_dropout": 0.2}, {"input_dropout": 0.5}],
        ((3, 1),),
    ),
    "tolokers": Search(
        LABELS | {"smooth": True, "epochs": 30},
        NARROW_SIGN,
        [
            {"dropout": 0.1, "input_dropout": 0.1},
            {"dropout": 0.0, "input_dropout": 0.0, "relay": False},
            {"dropout": 0.3, "input_dropout": 0.1, "layers": 2},
        ],
    ),
    "minesweeper": Search(
        LABELS | {"epochs": 30},
        NARROW_SIGN,
        [
            {"dropout": 0.2, "input_dropout": 0.0},
            {"dropout": 0.3, "input_dropout": 0.1, "layers": 2},
        ],
        ((3, 1),),
    ),
    "chameleon_filtered": Search(
        {"labels": False, "smooth": False, "epochs": 20},
        SCHEDULE | {"lr": 0.003},
        [
            {"input_dropout": 0.2, "width": 16},
            {"input_dropout": 0.7, "width": 32},
            {"input_dropout": 0.85, "width": 32},
        ],
        ((5, 2), (10, 1)),
    ),
}


def candidates(search: Search) -> list[Settings]:
    merged = (search.shared | search.sign | variant for variant in search.variants)
    return [{"model.name": "sign"} | {KEYS[k]: v for k, v in each.items()} for each in merged]


def main() -> None:
    parser = trial_parser(__doc__, "runs/accuracy")
    parser.add_argument("--graphs", nargs="+", choices=WITH_PRESETS, default=list(WITH_PRESETS))
    options = parser.parse_args()
    for graph in options.graphs:
        search = SEARCHES[graph]
        cells = {("sign", graph): candidates(search)}
        for (model, _), settings in choose(cells, options, search.rounds).items():
            write_preset(model, graph, settings, "benchmarks/search_accuracy.py")


if __name__ == "__main__":
    main()
