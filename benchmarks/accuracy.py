"""The accuracy table: the default command, `recipe.effort=high`, and other models.

    python -m benchmarks.accuracy [--graphs …] [--columns …] [--repeats N]

Each cell is the mean test score and its standard deviation over seeds 0 to 9 (0 to 2 on
the arxiv graphs), which on graphs with ten splits also choose the split. Repeating the command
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
TWELVE = (*WITH_PRESETS, "texas", "actor", "chameleon", "dblp")
GRAPHS = (*TWELVE, "arxiv_guesses", "coauthor_physics", "fraud")
COLUMNS = {
    "default": {},
    "high": {"recipe.effort": "high"},
    "gsan": {"model.name": "gsan"},
    "sign": {"model.name": "sign"},
}

Settings = dict[str, Any]
Table = dict[str, dict[str, Settings]]
"""The settings of each graph and column."""


def settings_table() -> Table:
    table = {graph: dict(COLUMNS) for graph in GRAPHS}
    for graph in WITH_PRESETS:
        table[graph]["sign, preset"] = preset("sign", graph)
    return table


def repeats(graph: str) -> range:
    return range(3 if graph.startswith("arxiv") else 10)


def test_scores(graph: str, settings: Settings, scores: dict[str, float]) -> list[float]:
    """Test scores in percent, up to the first run that is not done."""
    keys = (Trial(graph, repeat, settings).key for repeat in repeats(graph))
    return [100 * scores[key] for key in takewhile(scores.__contains__, keys)]


def print_table(table: Table, scores: dict[str, float]) -> None:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    print("\n| Graph |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for graph, row in table.items():
        runs: dict[str, list[float]] = {column: [] for column in columns}
        runs |= {column: test_scores(graph, settings, scores) for column, settings in row.items()}
        cells = [_cell(found, len(repeats(graph))) for found in runs.values()]
        print("|", " | ".join([graph, *cells]), "|")


def _cell(runs: list[float], wanted: int) -> str:
    if not runs:
        return ""
    spread = f" ± {stdev(runs):.1f}" if len(runs) > 1 else ""
    return f"{mean(runs):.1f}{spread}" + (f" ({len(runs)})" if len(runs) < wanted else "")


def main() -> None:
    parser = trial_parser(__doc__, "runs/accuracy")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--columns", nargs="+", help="run only these")
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    table = settings_table()
    trials = [
        Trial(graph, repeat, settings)
        for repeat in range(options.repeats)
        for graph in options.graphs
        for column, settings in table[graph].items()
        if repeat in repeats(graph) and column in (options.columns or [column])
    ]
    run_trials(trials, options)
    entries = map(json.loads, (options.out / "trials.jsonl").read_text().splitlines())
    scores = {entry["key"]: entry["test"] for entry in entries}
    print_table(table, scores)


if __name__ == "__main__":
    main()
