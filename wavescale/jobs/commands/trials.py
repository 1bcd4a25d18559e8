"""The trials of `tune`: Optuna proposes them, and successive halving stops the poor ones."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection

from wavescale.common.errors import UserError
from wavescale.distributed import explaining_memory_errors
from wavescale.executor import Executor

_RANDOM_TRIALS = 8
_DIRECTIONS = {True: StudyDirection.MAXIMIZE, False: StudyDirection.MINIMIZE}

Objective = Callable[[dict[str, Any], Callable[[float, float], None]], float]
"""Scores a trial's values, telling the given function each share done and its score."""


class Outcome(NamedTuple):
    values: dict[str, Any]
    state: str
    """`complete`, `pruned` or `failed`."""
    score: float | None
    reason: str | None = None


class _Trial(NamedTuple):
    number: int | None
    """Optuna's. The baseline has none."""
    values: dict[str, Any]
    medians: dict[int, float]
    """At each rung, of the trials that had ended when this one began."""


class _PrunedError(Exception):
    pass


@dataclass(frozen=True)
class Search:
    objective: Objective
    space: Mapping[str, BaseDistribution]
    maximise: bool
    prune_after: float
    """The share of a trial at its first rung, where it is compared with the others."""
    seed: int

    def run(
        self,
        executor: Executor,
        earlier: Sequence[Outcome],
        trials: int,
        record: Callable[[Outcome], None],
    ) -> None:
        """Add `trials` to the `earlier` ones. The very first sets no value, as a baseline."""
        study, rungs = self._study(earlier), defaultdict[int, list[float]](list)

        def proposals() -> Iterator[_Trial]:
            if needs_baseline := all(outcome.values for outcome in earlier):
                yield _Trial(None, {}, {})
            for _ in range(trials - needs_baseline):
                asked = study.ask(dict(self.space))
                medians = {rung: statistics.median(scores) for rung, scores in rungs.items()}
                yield _Trial(asked.number, asked.params, medians)

        for trial, result in executor.as_completed(self._try, proposals()):
            if isinstance(result, Exception):  # Such as divergence, which other values may avoid.
                result = Outcome(trial.values, "failed", None, _reason(result)), []
            outcome, reached = result
            for rung, score in enumerate(reached):
                rungs[rung].append(score)
            if trial.number is not None:
                worst = -math.inf if self.maximise else math.inf
                study.tell(trial.number, worst if outcome.score is None else outcome.score)
            record(outcome)

    def _study(self, earlier: Sequence[Outcome]) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # A continued search must not draw its first random trials again.
        seed = self.seed + len(earlier)
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(sampler=sampler, direction=_DIRECTIONS[self.maximise])
        for values, _, score, _ in earlier:
            if score is not None:
                known = {key: self.space[key] for key in values}
                trial = optuna.create_trial(params=values, distributions=known, value=score)
                study.add_trial(trial)
        return study

    def _try(self, trial: _Trial) -> tuple[Outcome, list[float]]:
        """Also returns its best score at each rung that it reached."""
        best, scores, reached = max if self.maximise else min, list[float](), list[float]()

        def report(share: float, score: float) -> None:
            scores.append(score)
            while self.prune_after * 2 ** len(reached) <= share < 1:
                median = trial.medians.get(len(reached))
                reached.append(best(scores))
                if median is not None and best(reached[-1], median) != reached[-1]:
                    raise _PrunedError

        with suppress(_PrunedError), explaining_memory_errors():
            return Outcome(trial.values, "complete", self.objective(trial.values, report)), reached
        return Outcome(trial.values, "pruned", reached[-1]), reached


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, UserError) else f"{type(error).__name__}: {text}"
