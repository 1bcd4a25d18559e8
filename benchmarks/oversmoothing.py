"""Accuracy and Dirichlet energy against reach on Cora, for GCN and GSAN.

    python -m benchmarks.oversmoothing [--figure docs/images/oversmoothing.png]

Every point keeps the model's Cora preset and changes only the depth or the wavelets. The energy
is `tr(Hᵀ (I − A) H) / ‖H‖²` for the trained last hidden layer H and GCN's operator A. It is 0
where every column is proportional to √(degree + 1), which is where powers of A lead.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from matplotlib.figure import Figure

from benchmarks.reproduce import preset
from benchmarks.trials import Result, Trial, run_trials, trial_parser
from wavescale.executor import InProcess
from wavescale.filters import Operator, hop
from wavescale.store import open_store
from wavescale.training import open_run, predict_rows

Curve = dict[int, dict[str, Any]]
"""Settings by the hops that they reach, the residual convolution aside."""


def curves() -> dict[str, Curve]:
    gcn, gsan = preset("gcn", "cora"), preset("gsan", "cora") | {"model.whole_graph": True}
    return {
        "GCN, 2 to 32 layers": {n: gcn | {"model.layers": n} for n in (2, 4, 8, 16, 32)},
        "GSAN, 1 to 8 layers": {8 * n: gsan | {"model.layers": n} for n in (1, 2, 4, 8)},
        "GSAN, one layer, Ψ₁ … Ψₖ for k = 2 to 6": {
            2**k: gsan | {"model.paths": [[scale] for scale in range(1, k + 1)]}
            for k in range(2, 7)
        },
    }


def dirichlet_energy(location: Path) -> Result:
    run = open_run(str(location))
    store = open_store(run.store)
    rows = pa.Table.from_batches(predict_rows(run, store, InProcess(), embeddings=True))
    hidden = torch.tensor(rows["embedding"].to_pylist(), dtype=torch.float64)
    hidden = hidden[np.argsort(store.find(rows["id"]))]
    rough = hidden - hop(store.graph(), hidden, Operator.low_pass())
    size = float(hidden.square().sum())
    return {"energy": float((hidden * rough).sum()) / size if size else 0.0}


def draw(measured: dict[str, dict[int, np.ndarray]], file: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for column, (axes, label) in enumerate(zip(figure.subplots(1, 2), LABELS, strict=True)):
        for (name, points), marker in zip(measured.items(), "os^", strict=True):
            values = np.array(list(points.values()))[:, :, column]
            (line,) = axes.plot(list(points), values.mean(1), marker=marker, label=name)
            spread = values.min(1), values.max(1)
            axes.fill_between(list(points), *spread, color=line.get_color(), alpha=0.15, lw=0)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="Reach (hops)", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=110)


LABELS = ("Test accuracy on Cora (%)", "Dirichlet energy of the last hidden layer")


def main() -> None:
    parser = trial_parser(__doc__, "runs/oversmoothing")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--figure", type=Path, default=Path("docs/images/oversmoothing.png"))
    options = parser.parse_args()
    points = [(name, *point) for name, curve in curves().items() for point in curve.items()]
    trials = [Trial("cora", seed, point[2]) for point in points for seed in range(options.repeats)]
    results = run_trials(trials, options, dirichlet_energy)
    values = np.reshape([(100 * r["test"], r["energy"]) for r in results], (len(points), -1, 2))
    measured: dict[str, dict[int, np.ndarray]] = {}
    for (name, reach, _), repeats in zip(points, values, strict=True):
        measured.setdefault(name, {})[reach] = repeats
        accuracy, energy = repeats.mean(0)
        print(f"{name}: reach {reach}, accuracy {accuracy:.1f}, energy {energy:.4f}")
    draw(measured, options.figure)


if __name__ == "__main__":
    main()
