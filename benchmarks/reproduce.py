"""The reproduction table: four models on six real graphs, from the shipped presets.

    python -m benchmarks.reproduce [--processes N] [--out DIR]

Each cell is the mean test accuracy and its standard deviation over seeds 0 to 9, which on graphs
with ten splits also choose the split. Repeating the command continues it.
"""

import statistics
from pathlib import Path
from typing import Any

import yaml

import wavescale
from benchmarks.trials import GRAPHS, Trial, run_trials, trial_parser
from wavescale.jobs.config.compose import flatten

MODELS = {"gcn": "GCN", "gat": "GAT", "scgcn": "Sc-GCN", "gsan": "GSAN"}
NAMES = dict(zip(GRAPHS, ("Cora", "CiteSeer", "PubMed", "DBLP", "Texas", "Chameleon"), strict=True))
PUBLISHED = {
    "GCN, published": {"cora": "81.5", "citeseer": "70.3", "pubmed": "79.0"},
    "Sc-GCN, published": {"cora": "83.6"},
}


def preset_file(model: str, graph: str) -> Path:
    return Path(wavescale.__file__).parent / "jobs" / "presets" / model / f"{graph}.yaml"


def preset(model: str, graph: str) -> dict[str, Any]:
    """The settings themselves, so that a result is not reused once its preset has changed."""
    return {"model.name": model} | flatten(yaml.safe_load(preset_file(model, graph).read_text()))


def main() -> None:
    parser = trial_parser(__doc__, "runs/reproduce")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    cells = [(model, graph) for model in options.models for graph in options.graphs]
    trials = [Trial(g, seed, preset(m, g)) for seed in range(options.repeats) for m, g in cells]
    results = run_trials(trials, options)
    rows: dict[str, dict[str, str]] = {MODELS[model]: {} for model in options.models}
    for index, (model, graph) in enumerate(cells):
        scores = [100 * result["test"] for result in results[index :: len(cells)]]
        rows[MODELS[model]][graph] = (
            f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"
        )
    for index, (name, values) in enumerate(({"": NAMES} | rows | PUBLISHED).items()):
        print("|", " | ".join([name, *(values.get(graph, "") for graph in options.graphs)]), "|")
        if not index:
            print("|---|" + "--:|" * len(options.graphs))


if __name__ == "__main__":
    main()
