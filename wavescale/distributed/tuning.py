"""A hyperparameter search: Ray Tune runs and stops the trials, and Optuna proposes them.

Tune's own state is pickled, so it goes to a temporary folder and is never read back. A search
continues from the outcomes that its caller has kept.
"""

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from wavescale.common.errors import UserError
from wavescale.common.progress import log
from wavescale.distributed import environment, failures, losses, relay, worker
from wavescale.distributed.executors import RayExecutor
from wavescale.distributed.layout import Layout

_REDUCTION = 2
_RANDOM_TRIALS = 8
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}

Objective = Callable[[dict[str, Any], Callable[[float, float], None]], float]
"""Scores a trial's values, telling the given function each share done and its score."""


class Outcome(NamedTuple):
    values: dict[str, Any]
    state: str
    """`complete`, `pruned` or `failed`."""
    score: float | None
    reason: str | None = None


@dataclass(frozen=True)
class Search:
    objective: Objective
    space: Mapping[str, BaseDistribution]
    maximise: bool
    prune_after: float
    """The share of a trial after which it is first compared with the others."""
    seed: int

    def run(
        self,
        executor: RayExecutor,
        earlier: Sequence[Outcome],
        trials: int,
        record: Callable[[Outcome], None],
    ) -> None:
        """Add `trials` to the `earlier` ones. The very first sets no value, as a baseline."""
        executor.connect()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        layout, mode = executor.layout, "max" if self.maximise else "min"
        with (
            tempfile.TemporaryDirectory(prefix="wavescale-") as folder,
            relay.Receiver() as receiver,
            environment.variables(_TUNE_SETTINGS),
        ):
            trial = partial(_trial, search=self, layout=layout, mailbox=receiver.mailbox)
            tuner = tune.Tuner(
                tune.with_resources(trial, {"CPU": layout.cpus, "GPU": layout.gpus}),
                tune_config=tune.TuneConfig(
                    metric="score",
                    mode=mode,
                    num_samples=trials,
                    max_concurrent_trials=layout.workers,
                    search_alg=self._searcher(earlier, mode),
                    scheduler=ASHAScheduler("step", max_t=2**30, reduction_factor=_REDUCTION),
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=folder,
                    verbose=0,
                    callbacks=[_Recorder(record)],
                    failure_config=tune.FailureConfig(max_failures=failures.RETRIES),
                ),
            )
            tuner.fit()

    def _searcher(self, earlier: Sequence[Outcome], mode: str) -> OptunaSearch:
        direction = StudyDirection.MAXIMIZE if self.maximise else StudyDirection.MINIMIZE
        storage = optuna.storages.InMemoryStorage()
        study = optuna.create_study(storage=storage, study_name="search", direction=direction)
        for outcome in earlier:
            if outcome.score is not None:
                known = {key: self.space[key] for key in outcome.values}
                study.add_trial(
                    optuna.create_trial(
                        params=outcome.values, distributions=known, value=outcome.score
                    )
                )
        has_baseline = any(not outcome.values for outcome in earlier)
        baseline = None if has_baseline else len(study.trials)
        # A continued search must not draw its first random trials again.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=self.seed + len(earlier)
        )
        return OptunaSearch(
            partial(_suggest, self.space, baseline),
            "score",
            mode,
            sampler=sampler,
            storage=storage,
            study_name=study.study_name,
        )


def _suggest(space: Mapping[str, Any], baseline: int | None, trial: Any) -> dict[str, Any]:
    chosen = {} if trial.number == baseline else space
    return {"values": {key: _draw(trial, key, kind) for key, kind in chosen.items()}}


def _draw(trial: Any, key: str, kind: Any) -> Any:
    if isinstance(kind, optuna.distributions.CategoricalDistribution):
        return trial.suggest_categorical(key, kind.choices)
    is_whole = isinstance(kind, optuna.distributions.IntDistribution)
    suggest = trial.suggest_int if is_whole else trial.suggest_float
    return suggest(key, kind.low, kind.high, step=kind.step, log=kind.log)


class _TrialError(Exception):
    """A trial's unforeseen error in one line, since Tune hands on only a traceback's text."""


def _trial(config: dict[str, Any], search: Search, layout: Layout, mailbox: relay.Mailbox) -> None:
    scores: list[float] = []
    # The baseline runs to its end.
    step, first_rung = 1, search.prune_after if config["values"] else 1

    def report(share: float, score: float) -> None:
        """Tune is asked only where it decides: each report waits for its answer."""
        nonlocal step
        scores.append(score)
        if step * first_rung <= share < 1:
            tune.report({"score": (max if search.maximise else min)(scores), "step": step})
            step *= _REDUCTION

    try:
        with relay.sending(mailbox), worker.working(layout), failures.explaining_memory_errors():
            score = search.objective(config["values"], report)
    except UserError as error:  # Such as a diverging loss, which other values may avoid.
        worst = -math.inf if search.maximise else math.inf
        tune.report({"score": worst, "state": "failed", "reason": str(error), "done": True})
    except Exception as error:  # Tune replaces the process, whose GPU may now be unusable.
        raise _TrialError(f"{type(error).__name__}: {failures.one_line(error)}") from error
    else:
        tune.report({"score": score, "state": "complete", "done": True})


class _Recorder(tune.Callback):
    def __init__(self, record: Callable[[Outcome], None]) -> None:
        self._record = record

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        result = trial.last_result
        state = result.get("state", "pruned")
        score = None if state == "failed" else result["score"]
        self._record(Outcome(trial.config.get("values", {}), state, score, result.get("reason")))

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        log.warning("A trial failed: %s. Starting it again.", _last_cause(trial))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._record(Outcome(trial.config.get("values", {}), "failed", None, _last_cause(trial)))


def _last_cause(trial: Any) -> str:
    """`trial.get_error()` reads a copy of this file, which Tune makes only later."""
    text = Path(trial.error_file).read_text().rpartition("Failure # ")[2].partition("\n")[2]
    _, raised, cause = text.rpartition(f"{_TrialError.__name__}: ")
    return cause.strip() if raised else losses.described(text, "its worker").cause
