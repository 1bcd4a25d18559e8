"""The accuracy tables: shipped presets, the defaults, and the recipes one by one.

    python -m benchmarks.accuracy [--tables …] [--graphs …] [--columns …] [--repeats N]

Each cell is the mean test score and its standard deviation over seeds 0 to 9 (0 to 2 on
arxiv_structure), which on graphs with ten splits also choose the split. Repeating the command
continues it, and `--repeats 0` prints what is there: a cell with fewer runs says how many.
"""

import json
from itertools import takewhile
from statistics import mean, stdev
from typing import Any

from benchmarks.reproduce import preset
from benchmarks.trials import Trial, run_trials, trial_parser

WITH_PRESETS = (
    "arxiv_structure", "cora", "citeseer", "pubmed", "amazon_photo", "tolokers", "minesweeper",
    "chameleon_filtered",
)  # fmt: skip
GRAPHS = (*WITH_PRESETS, "texas", "actor", "chameleon", "dblp")
NO_RECIPES = {
    "recipe.labels": False,
    "recipe.directed": False,
    "recipe.consistency": 0,
    "recipe.stages": 0,
    "recipe.smooth": False,
}

Settings = dict[str, Any]
Table = dict[str, dict[str, Settings]]
"""The settings of each graph and column."""


def presets() -> Table:
    table = {}
    for graph in WITH_PRESETS:
        ours = preset("gsan_plus", graph)
        store = {key: value for key, value in ours.items() if key.startswith(("data.", "bank."))}
        table[graph] = {"gsan_plus": ours, "sign": preset("sign", graph) | store}
    return table


def defaults() -> Table:
    models = {model: {"model.name": model} for model in ("gsan_plus", "gsan", "sign")}
    return dict.fromkeys(GRAPHS, models)


def ablation() -> Table:
    """Each preset whole, without each of the recipes that it uses, and without them all."""
    table = {}
    for graph in WITH_PRESETS:
        whole = preset("gsan_plus", graph)
        used = [key for key in NO_RECIPES if whole.get(key)]
        without = {f"no {key}": whole | {key: NO_RECIPES[key]} for key in used}
        table[graph] = {"preset": whole, **without, "no recipe": whole | NO_RECIPES}
    return table


TABLES = {"presets": presets, "defaults": defaults, "ablation": ablation}


def repeats(graph: str) -> range:
    return range(3 if graph == "arxiv_structure" else 10)


def spans_of_at_most(graph: str, settings: Settings, scores: dict[str, float]) -> list[float]:
    """Test scores in percent, up to the first run that is not done."""
    keys = (Trial(graph, repeat, settings).key for repeat in repeats(graph))
    return [100 * scores[key] for key in takewhile(scores.__contains__, keys)]


def print_table(table: Table, scores: dict[str, float]) -> None:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    columns.sort(key=lambda column: column == "no recipe")
    print("\n| Graph |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for graph, row in table.items():
        runs: dict[str, list[float]] = {column: [] for column in columns}
        runs |= {
            column: spans_of_at_most(graph, settings, scores) for column, settings in row.items()
        }
        cells = [_cell(found, len(repeats(graph))) for found in runs.values()]
        print("|", " | ".join([graph, *cells]), "|")


def _cell(runs: list[float], wanted: int) -> str:
    if not runs:
        return ""
    spread = f" ± {stdev(runs):.1f}" if len(runs) > 1 else ""
    return f"{mean(runs):.1f}{spread}" + (f" ({len(runs)})" if len(runs) < wanted else "")


def main() -> None:
    parser = trial_parser(__doc__, "runs/accuracy")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--columns", nargs="+", help="run only these")
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    tables = [TABLES[name]() for name in options.tables]
    trials = [
        Trial(graph, repeat, settings)
        for repeat in range(options.repeats)
        for table in tables
        for graph in options.graphs
        for column, settings in table.get(graph, {}).items()
        if repeat in repeats(graph) and column in (options.columns or [column])
    ]
    run_trials(trials, options)
    entries = map(json.loads, (options.out / "trials.jsonl").read_text().splitlines())
    scores = {entry["key"]: entry["test"] for entry in entries}
    for table in tables:
        print_table(table, scores)


if __name__ == "__main__":
    main()
