"""Trying Correct and Smooth's settings on the validation nodes."""

from typing import Any

import xxhash

from wavescale.inference.correct_and_smooth import SETTINGS, VOTES, Setting
from wavescale.inference.smoothed_outputs import _LAYOUT, SMOOTH, _Smoother, _to_scores
from wavescale.training.stage import Fitted
from wavescale.training.trainer import Trainer


def try_smoothing(session: Trainer, fitted: Fitted) -> tuple[float, dict[str, Any]]:
    """The best setting's validation score, and the JSON by which its result is found again."""
    weights = xxhash.xxh3_64()
    for name in sorted(fitted.model.weights):
        weights.update(fitted.model.weights[name].numpy().tobytes())
    key, store = weights.hexdigest(), fitted.stage.store or session.store
    smoother = _Smoother(fitted.model, store, session.train, session.executor, session.spec.memory)
    settings = SETTINGS + VOTES * (session.task.kind == "multiclass")
    results = smoother.write(session.folder / SMOOTH / key, settings)
    scores = {
        setting: session.score(_to_scores(session.task.kind, tiles.rows(session.valid.nodes)))
        for setting, tiles in results.items()
    }
    best = (max if session.better(1, 0) else min)(scores, key=scores.__getitem__)
    return scores[best], {"key": key, "setting": best._asdict(), "layout": results[best].layout}


def discard_unused(session: Trainer, kept: dict[str, Any] | None) -> None:
    """Delete all tiles but the kept setting's."""
    parent = session.folder / SMOOTH
    for key in parent.names():
        spared = kept and kept["key"] == key and Setting(**kept["setting"]).name
        # The layout goes first: it says that the model's tiles are there.
        for name in (_LAYOUT, *(parent / key).names()):
            if name != spared:
                (parent / key).remove(name)
        if not spared:
            parent.remove(key)
