"""The report's plots, each as the `data:` address of an SVG image."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wavescale.filters.config import BankConfig
from wavescale.jobs.report.findings import Findings
from wavescale.models.units import has_heavy_tail, log_scales

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # The browser draws the text, so it can show any script.
    "svg.hashsalt": "wavescale",
    "text.parse_math": False,
    "font.size": 9,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_COLOURS = {"low-pass": "#2a6fb0", "band-pass": "#e08a2c", "own features": "#9aa5b1"}
_WIDE, _HALF = (10, 3), (5, 3)
_MOST_TICKS, _MOST_ANNOTATED, _MOST_CLASSES, _LONGEST_NAME, _MOST_POINTS = 25, 12, 2000, 16, 5000


def _image[**P](draw: Callable[P, Figure | None]) -> Callable[P, str | None]:
    @wraps(draw)
    def address(*arguments: P.args, **keywords: P.kwargs) -> str | None:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            if (figure := draw(*arguments, **keywords)) is None:
                return None
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return address


@_image
def learning_curves(history: Sequence[Mapping[str, Any]], metric: str, best_epoch: int) -> Figure:
    figure = Figure(_WIDE)
    titles = {"loss": "Training loss", "valid": f"Validation {metric}"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        points = [(record["epoch"], record[key]) for record in history if record[key] is not None]
        axes.plot(*zip(*points, strict=True), marker="." if len(points) < 30 else None)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="chosen epoch")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


@_image
def errors(findings: Findings) -> Figure | None:
    """The confusion matrix, or what takes its place for the task."""
    task, figure = findings.task, Figure((5.4, 4.4))
    axes = figure.subplots()
    if not findings.objective.classifies:
        truth, predicted = (v.ravel()[:_MOST_POINTS] for v in (findings.truth, findings.predicted))
        axes.scatter(truth, predicted, s=6, alpha=0.4, linewidths=0, rasterized=True)
        ends = [np.nanmin([truth, predicted]), np.nanmax([truth, predicted])]
        axes.plot(ends, ends, color="grey", linestyle=":")
        if has_heavy_tail(truth[:, None]).any():
            (linear,) = log_scales(truth[:, None])
            for set_scale in (axes.set_xscale, axes.set_yscale):
                set_scale("symlog", linthresh=10 ** np.floor(np.log10(linear)), linscale=0.4)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:,.10g}")
            shown = ends[0] - 0.3 * max(abs(ends[0]), linear), 1.3 * ends[1]
            axes.set(xlim=shown, ylim=shown)
        axes.set(xlabel="true value", ylabel="predicted value")
    elif not findings.objective.exclusive:
        axes.bar(range(task.outputs), findings.roc_auc_by_output())
        axes.set(ylabel="ROC AUC", ylim=(0, 1))
        _name_ticks(axes.xaxis, task.names)
    elif task.outputs <= _MOST_CLASSES:
        _confusion(figure, axes, findings.confusion(), task.names)
    else:
        return None
    return figure


@_image
def decision_curves(findings: Findings) -> Figure | None:
    """For two classes: precision against recall, and how well probabilities come true."""
    if not len(findings.chances) or not findings.positives.any():
        return None
    figure, threshold = Figure((10, 3.8)), findings.objective.threshold
    tradeoff, reliability = figure.subplots(1, 2)
    precision, recall = (v[:: len(v) // _MOST_POINTS + 1] for v in findings.precision_and_recall())
    tradeoff.plot(recall, precision, drawstyle="steps-pre")
    tradeoff.axhline(findings.positives.mean(), color="grey", linestyle=":", label="constant guess")
    if len(flagged := findings.positives[findings.chances > threshold]):
        point = flagged.sum() / findings.positives.sum(), flagged.mean()
        label = f"threshold {threshold:.2g}: recall {point[0]:.0%}, precision {point[1]:.0%}"
        tradeoff.plot(*point, "o", label=label)
    tradeoff.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    tradeoff.set(xlim=(0, 1), ylim=(0, 1.02))
    predicted, observed = findings.reliability()
    top = min(1.05 * max(*predicted, *observed, 0.01), 1.02)
    reliability.plot([0, top], [0, top], color="grey", linestyle=":", label="perfect")
    reliability.plot(predicted, observed, marker="o", markersize=4)
    reliability.set(title="Calibration", xlabel="mean probability", ylabel="share that is positive")
    for axes in (tradeoff, reliability):
        axes.legend()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _confusion(figure: Figure, axes: Axes, counts: np.ndarray, names: Sequence[Any]) -> None:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    figure.colorbar(image, label="share of the true class", format=PercentFormatter(1))
    axes.set(xlabel="predicted class", ylabel="true class")
    _name_ticks(axes.xaxis, names)
    _name_ticks(axes.yaxis, names)
    for (row, column), count in np.ndenumerate(counts) if len(names) <= _MOST_ANNOTATED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)


@_image
def attention(findings: Findings) -> Figure | None:
    if len(findings.attention) < 2:
        return None
    figure = Figure((10, 3.4))
    if findings.homophily is None:
        everyone = np.zeros(len(findings.truth), np.int64)
        _stacked_shares(figure.subplots(), findings.attention, everyone, ["all nodes"], "")
    else:
        by_class, by_homophily = figure.subplots(1, 2, width_ratios=(3, 2))
        names = findings.task.names
        _stacked_shares(by_class, findings.attention, findings.truth, names, "true class")
        fifths = np.minimum(np.nan_to_num(findings.homophily, nan=-1) * 5, 4).astype(np.int64)
        ranges = [f"{start}–{start + 20}%" for start in range(0, 100, 20)]
        label = "labelled neighbours of the same class"
        _stacked_shares(by_homophily, findings.attention, fifths, ranges, label)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    return figure


def _stacked_shares(
    axes: Axes,
    shares: Mapping[str, np.ndarray],
    groups: np.ndarray,
    names: Sequence[Any],
    label: str,
) -> None:
    """The mean shares within each group; a negative group means none."""
    known, below = groups >= 0, np.zeros(len(names))
    sizes = np.bincount(groups[known], minlength=len(names)).clip(1)
    for kind, share in shares.items():
        above = below + np.bincount(groups[known], share[known], len(names)) / sizes
        if len(names) <= _MOST_TICKS:
            axes.bar(
                range(len(names)), above - below, bottom=below, color=_COLOURS[kind], label=kind
            )
        else:
            edges = np.arange(len(names) + 1) - 0.5
            axes.stairs(above, edges, baseline=below, fill=True, color=_COLOURS[kind], label=kind)
        below = above
    axes.set(xlabel=label, ylabel="share of attention", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _name_ticks(axes.xaxis, names)


@_image
def frequency_responses(bank: BankConfig) -> Figure:
    figure, frequency = Figure(_WIDE), np.linspace(0, 2**0.5, 400) ** 2
    wavelets, low = figure.subplots(1, 2)
    powers = [1, *((1 - frequency / 2) ** 2**scale for scale in range(bank.scales + 1)), 0]
    for name, finer, coarser in zip(bank.wavelets, powers[:-1], powers[1:], strict=True):
        wavelets.plot(frequency, finer - coarser, label=name)
    for power in range(1, bank.low + 1):
        low.plot(frequency, (1 - frequency) ** power, label=f"low{power}")
    wavelets.set(title="Wavelets", xlabel="eigenvalue of the normalised Laplacian", ylabel="gain")
    low.set(title="Low-pass channels", xlabel="the same, of the graph with self-loops")
    for axes in figure.axes:
        if axes.lines:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


@_image
def partition_loads(loads: Mapping[str, Sequence[int]]) -> Figure | None:
    if len(loads["nodes"]) == 1:
        return None
    figure = Figure(_HALF)
    axes = figure.subplots()
    for kind, load in loads.items():
        if kind != "halo" and any(load):
            axes.plot(np.divide(load, np.mean(load)), marker=".", label=kind)
    axes.set(xlabel="shard", ylabel="load over the mean")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper left", ncols=3)
    return figure


@_image
def time_spent(seconds: Mapping[str, float]) -> Figure:
    figure = Figure(_HALF)
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(seconds), list(seconds.values())), fmt="%.1f", padding=3)
    axes.set(xlabel="seconds", xmargin=0.15)
    axes.invert_yaxis()
    return figure


def _name_ticks(axis: Axis, names: Sequence[Any]) -> None:
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    texts = ["".join(filter(str.isprintable, str(names[place]))) for place in places]
    texts = [t if len(t) <= _LONGEST_NAME else t[: _LONGEST_NAME - 1] + "…" for t in texts]
    crowded = getattr(axis, "axis_name", "") == "x" and sum(map(len, texts)) > 40
    axis.set_ticks(places, texts, rotation=90 if crowded else 0)
