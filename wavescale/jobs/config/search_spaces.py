"""What `tune` searches: each model's own ranges, and how a range is written."""

import json
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, RangeSweep
from hydra.errors import HydraException
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from wavescale.common.errors import UserError

_EVERY_MODEL = {"train.lr": "log(0.001,0.03)", "train.weight_decay": "log(1e-7,0.005)"}
_DROPOUT = {"model.dropout": "interval(0,0.8)"}
_INPUT_DROPOUT = {"model.input_dropout": "interval(0,0.7)"}
_ALPHA = {"model.alpha": "choice(0,0.1,0.2,0.5,1)"}
_GSAN = _INPUT_DROPOUT | {
    "model.heads": "choice(2,4,8)",
    "model.width": "choice(8,16,32,64)",
    "model.hidden": "choice(0,128,512)",
}
_WHOLE_GRAPH = _INPUT_DROPOUT | {"model.hidden": "choice(16,64,128)", "model.layers": "range(2,4)"}
_RANKER = {
    "train.lr": "log(0.003,0.1)",
    "train.weight_decay": "log(1e-7,0.005)",
    "model.hidden": "choice(16,32,64)",
    "model.layers": "range(1,3)",
}
_BUILT_IN: dict[str, dict[str, str]] = {
    "gsan_plus": _INPUT_DROPOUT
    | {
        "model.layers": "range(0,3)",
        "model.heads": "choice(2,4,8)",
        "model.width": "choice(8,16,32)",
        "model.hidden": "choice(32,64,128,256)",
    },
    "gsan": _GSAN | _ALPHA,
    "benchmark": _INPUT_DROPOUT,
    "scgcn": _INPUT_DROPOUT | _ALPHA | {"model.q": "choice(1,2,4)"},
    "sign": _INPUT_DROPOUT
    | {
        "model.width": "choice(32,64,128)",
        "model.hidden": "choice(64,128,256,512)",
        "model.layers": "range(0,3)",
    },
    "gcn": _WHOLE_GRAPH,
    "gat": _WHOLE_GRAPH | {"model.attention_dropout": "interval(0,0.7)"},
    "chebnet": _WHOLE_GRAPH | {"model.order": "range(1,4)"},
    "spectral": _WHOLE_GRAPH | {"model.knots": "choice(4,8,16,32)"},
}


def default_ranges(model: str, has_halo: bool) -> dict[str, str]:
    """`model.alpha` is searched only on a store that has the neighbours which it needs."""
    if model == "ranker":
        return _RANKER
    ranges = _EVERY_MODEL | (_DROPOUT | _BUILT_IN[model] if model in _BUILT_IN else {})
    if model == "gsan_plus":  # Its forms decay in different ways, so no one value suits them.
        del ranges["train.weight_decay"]
    return {key: text for key, text in ranges.items() if has_halo or key not in _ALPHA}


def parse_range(key: str, text: str) -> BaseDistribution:
    """Hydra's sweep syntax, with `log(a,b)` short for `tag(log,interval(a,b))`.

    A choice's values are kept as JSON text, since Optuna takes no lists.
    """
    spelled = f"tag(log,interval{text[3:]})" if text.startswith("log(") else text
    try:
        return _distribution(OverridesParser.create().parse_override(f"key={spelled}").value())
    except (HydraException, ValueError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise UserError(
            f"search.{key}={text} is not a range ({reason}). Write choice(a,b,…), "
            "interval(low,high), log(low,high), or range(start,stop) for whole numbers."
        ) from None


def _distribution(sweep: Any) -> BaseDistribution:
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None and sweep.end is not None
        return FloatDistribution(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep):
        values = list(sweep.range())
        if values and all(isinstance(value, int) for value in values):
            return IntDistribution(min(values), max(values), step=abs(int(sweep.step)))
    else:
        values = sweep.list if isinstance(sweep, ChoiceSweep) else [sweep]
    return CategoricalDistribution([json.dumps(value, default=_quoted_text) for value in values])


def _quoted_text(value: Any) -> str:
    if not hasattr(value, "text"):
        raise ValueError("it holds neither numbers, words nor lists")
    return value.text


def extremes(distribution: Any) -> list[Any]:
    """Values as a trial draws them, which are all valid only if the whole range is."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    return [distribution.low, distribution.high]


def decoded(drawn: dict[str, Any]) -> dict[str, Any]:
    """The settings that a trial's values stand for, to three significant digits."""
    return {key: _decoded(value) for key, value in drawn.items()}


def _decoded(value: Any) -> Any:
    if isinstance(value, str):
        return json.loads(value)
    return float(f"{value:.3g}") if isinstance(value, float) else value
