"""Choose the accuracy table's presets for `gsan_plus` and `sign`, on validation alone.

    python -m benchmarks.search_accuracy [--graphs …] [--repeats N] [--processes N]

Both models get the same store and as many candidates, each run as often. `sign` gets the same
recipes too, but for self-training. Repeating the command continues it.
"""

from benchmarks.accuracy import TARGETS, Settings
from benchmarks.search_presets import choose, write_preset
from benchmarks.trials import trial_parser

SELF_TRAINING = {"recipe.stages": 2, "recipe.confident": 0.7, "recipe.smooth": True}
LABELS = {"recipe.labels": True, "recipe.select": False}
RECIPES: dict[str, Settings] = {
    "arxiv_structure": LABELS | {"recipe.smooth": True},
    "cora": SELF_TRAINING,
    "citeseer": SELF_TRAINING,
    "pubmed": SELF_TRAINING | {"recipe.confident": 0.5},
    "amazon_photo": {"recipe.labels": False, "recipe.smooth": True},
    "tolokers": LABELS | {"recipe.smooth": True},
    "minesweeper": LABELS,
    "chameleon_filtered": {"recipe.labels": False, "recipe.smooth": True},
}


def plus(focus: str, **settings: float) -> Settings:
    return {"model.focus": focus} | _qualified(settings)


def sign(epochs: int, **settings: float) -> Settings:
    """With the schedule that `gsan_plus` has by default."""
    shared = {"batch_size": 256, "schedule": "cosine", "average": 0.9, "lr": 0.003}
    return _qualified(shared | {"epochs": epochs, "eval_every": max(epochs // 10, 1)} | settings)


def _qualified(settings: Settings) -> Settings:
    model = ("width", "hidden", "layers", "dropout", "input_dropout", "concatenate")
    return {f"{'model' if key in model else 'train'}.{key}": v for key, v in settings.items()}


FEW_LABELS = (
    [plus("low"), plus("low", weight_decay=0.2)],
    [
        sign(100, lr=0.01, input_dropout=rate, dropout=0.7) | {"recipe.stages": 0}
        for rate in (0.2, 0.6)
    ],
)
DEEP = {"bank.low": 6, "bank.scales": 4}
CONSISTENCY = {"recipe.consistency": 1, "recipe.unlabelled": 2600}
FEW_LABELS_OR_DEEP = (
    [*FEW_LABELS[0], plus("low", weight_decay=0.15) | DEEP | CONSISTENCY],
    [*FEW_LABELS[1], FEW_LABELS[1][0] | DEEP],
)
NARROW = (
    [plus("all", weight_decay=1), plus("all", epochs=30, layers=2, dropout=0.3, input_dropout=0.1)],
    [
        sign(20, width=32, hidden=128, lr=0.01, dropout=0.2, input_dropout=0, weight_decay=0),
        sign(
            30,
            width=32,
            hidden=128,
            layers=2,
            lr=0.01,
            dropout=0.3,
            input_dropout=0.1,
            weight_decay=0,
        ),
    ],
)
CANDIDATES = {
    "arxiv_structure": (
        [plus("all", epochs=10)],
        [sign(10, width=32, hidden=256, batch_size=1024, dropout=0.1)],
    ),
    "cora": FEW_LABELS_OR_DEEP,
    "citeseer": FEW_LABELS,
    "pubmed": FEW_LABELS_OR_DEEP,
    "amazon_photo": (
        [
            plus("all", epochs=20, lr=0.006),
            plus("all", epochs=15, concatenate=True, weight_decay=3),
        ],
        [sign(15), sign(15, weight_decay=0, input_dropout=0.4)],
    ),
    "tolokers": NARROW,
    "minesweeper": NARROW,
    "chameleon_filtered": (
        [plus("all", epochs=20), plus("all", epochs=20, decoupled_decay=False, weight_decay=0.02)],
        [sign(20), sign(20, lr=0.001, input_dropout=0.5)],
    ),
}


def main() -> None:
    parser = trial_parser(__doc__, "runs/accuracy")
    parser.add_argument("--graphs", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    cells = {
        (model, graph): [{"model.name": model} | RECIPES[graph] | settings for settings in found]
        for graph in options.graphs
        for model, found in zip(("gsan_plus", "sign"), CANDIDATES[graph], strict=True)
    }
    for (model, graph), settings in choose(cells, options, [(options.repeats, 1)]).items():
        write_preset(model, graph, settings, "benchmarks/search_accuracy.py")


if __name__ == "__main__":
    main()
