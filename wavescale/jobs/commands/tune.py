"""`wavescale tune`: a search on the validation nodes, of which only the scores are kept."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import yaml

from wavescale.common.claims import Claim, Output, differences
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.leftovers import temporary_folder
from wavescale.common.progress import EpochListener, Progress, log
from wavescale.distributed import open_executor
from wavescale.jobs.commands import series
from wavescale.jobs.commands.stores import STORE_KEYS, training_store
from wavescale.jobs.commands.submission_form import SEARCH_FILE
from wavescale.jobs.commands.train import run_spec
from wavescale.jobs.commands.trials import Outcome, Search
from wavescale.jobs.config import search_spaces
from wavescale.jobs.config.compose import compose, nested
from wavescale.jobs.config.paths import with_absolute_paths
from wavescale.jobs.config.schemas import TrainCommandConfig, TuneConfig
from wavescale.jobs.config.words import as_words, changed_settings, command_line
from wavescale.models.config import OwnModelConfig
from wavescale.models.objectives import Objective, objective_of
from wavescale.runs.run import Run
from wavescale.store import Store

_TRIALS, _BEST = "trials.json", "best.yaml"
_SEARCH = Output("search", SEARCH_FILE)
_SEARCHABLE = ("model", "train", "recipe")


def run(config: TuneConfig) -> dict[str, Any]:
    folder = Folder(str(config.run))
    base = changed_settings(config, TrainCommandConfig)
    demanding = _most_demanding(config, base)
    with _SEARCH.reserve(folder):
        return _search(folder, config, base, demanding)


def _search(
    folder: Folder, config: TuneConfig, base: dict[str, Any], demanding: TuneConfig
) -> dict[str, Any]:
    with open_executor(config, config.memory) as executor:
        store = training_store(demanding, executor)
        ranges = _ranges(config, base, store)
        identity = _identity(config, base, store)
        outcomes = _earlier_trials(folder, config, identity, ranges)
        claim, labels = Claim.take(folder), series.training_labels(store)
        objective = objective_of(labels.task)
        trial = partial(
            _score,
            series.Slot.of(executor),
            _to_compose(config, base),
            str(store.location),
            config.seeds,
            len(labels.splits),
        )
        space = {key: search_spaces.parse_range(key, text) for key, text in ranges.items()}
        search = Search(trial, space, objective.better(1, 0), config.prune_after, config.seed)
        with Progress("Trials", config.trials, "trial", len(outcomes)) as progress:

            def record(outcome: Outcome) -> None:
                claim.check()
                outcomes.append(outcome)
                # An earlier search stays until this one has something to put in its place.
                if any(each.state == "complete" for each in outcomes):
                    folder.write_json(SEARCH_FILE, {"settings": identity, "ranges": ranges})
                    folder.write_json(_TRIALS, [each._asdict() for each in outcomes])
                log.info(f"Trial {len(outcomes)} {_described(outcome)}")
                progress.advance()

            if len(outcomes) < config.trials:
                search.run(executor, outcomes, config.trials - len(outcomes), record)
    return _conclude(folder, base, outcomes, objective)


def _to_compose(config: TuneConfig, base: dict[str, Any]) -> dict[str, Any]:
    """`base`, with a user's class in place of its name, by which a notebook's cannot be found."""
    own = config.model
    return base | {"model.name": own.given} if isinstance(own, OwnModelConfig) else base


def _with(base: dict[str, Any], drawn: dict[str, Any]) -> TrainCommandConfig:
    return compose(TrainCommandConfig, values=base | search_spaces.decoded(drawn))


def _most_demanding(config: TuneConfig, base: dict[str, Any]) -> TuneConfig:
    """Check the user's ranges, and return a config whose store serves every trial."""
    models = [config.model]
    for key, text in config.search.items():
        if key.partition(".")[0] not in _SEARCHABLE or key in (*_SEARCHABLE, "model.name"):
            raise UserError(
                f"search.{key} cannot be searched: the trials share one store and one kind of "
                "model, so only keys below model, train and recipe can."
            )
        for value in search_spaces.extremes(search_spaces.parse_range(key, text)):
            try:
                models.append(_with(_to_compose(config, base), {key: value}).model)
            except UserError as error:
                raise UserError(f"In search.{key}={text}: {error}") from None
    demanding = replace(config, model=max(models, key=lambda m: (not m.from_store, m.needs_halo)))
    demanding.graph = config.graph
    return demanding


def _ranges(config: TuneConfig, base: dict[str, Any], store: Store) -> dict[str, str]:
    """A key that the user has set is left out of the model's own ranges."""
    own = search_spaces.default_ranges(config.model.name, store.has_halo or store.complete)
    free = {key: text for key, text in own.items() if config.default_search and key not in base}
    if not (ranges := free | config.search):
        raise UserError(
            "Nothing is left to search: add a range, as search.train.lr='log(1e-3,0.1)'."
        )
    return ranges


def _identity(config: TuneConfig, base: dict[str, Any], store: Store) -> dict[str, Any]:
    """What makes the scores of two commands comparable."""
    return series.pick(base, (*_SEARCHABLE, "seed")) | {
        "data.split": config.split,
        "seeds": config.seeds,
        "store": f"{store.fingerprint}/{store.label_fingerprint}",
    }


def _earlier_trials(
    folder: Folder, config: TuneConfig, identity: dict[str, Any], ranges: dict[str, str]
) -> list[Outcome]:
    """Those that an earlier command finished, unless they are to be replaced."""
    if config.overwrite:
        return []
    if folder.exists(SEARCH_FILE):
        before = folder.read_json(SEARCH_FILE)
        saved, now = (
            before["settings"] | {"search": before["ranges"]},
            identity | {"search": ranges},
        )
        _SEARCH.refuse(folder, differences(saved, now, absent="its default"))
    return (
        [Outcome(**trial) for trial in folder.read_json(_TRIALS)] if folder.exists(_TRIALS) else []
    )


def _score(
    slot: series.Slot,
    base: dict[str, Any],
    store: str,
    seeds: int,
    splits: int,
    drawn: dict[str, Any],
    report: Callable[[float, float], None],
) -> float:
    """A trial's mean validation score. Its runs are temporary, and never see the test nodes."""
    config, scores = _with(base, drawn), []
    for index in range(seeds):
        with temporary_folder(config.scratch) as folder:
            spec = run_spec(series.repetition(config, index, splits), store)
            on_epoch = None if index else _first_stage(Run(Folder(folder)), report)
            scores.append(slot.train(replace(spec, run=str(folder), test=False), on_epoch)["valid"])
    return statistics.fmean(scores)


def _first_stage(run: Run, report: Callable[[float, float], None]) -> EpochListener:
    """Reports on the stage that every trial has."""
    stages: list[str] = []

    def on_epoch(record: dict[str, Any]) -> None:
        stages.append(record["stage"])
        if record["stage"] == stages[0] and record["valid"] is not None:
            report(record["epoch"] / run.record["epochs"], record["valid"])

    return on_epoch


def _described(outcome: Outcome) -> str:
    settings = " ".join(as_words(search_spaces.decoded(outcome.values))) or "the settings as given"
    result = outcome.reason if outcome.score is None else f"valid {outcome.score:.4f}"
    return f"{outcome.state}, with {settings}: {result}"


def _conclude(
    folder: Folder, base: dict[str, Any], outcomes: list[Outcome], objective: Objective
) -> dict[str, Any]:
    scores = {
        i: o.score for i, o in enumerate(outcomes) if o.state == "complete" and o.score is not None
    }
    if not scores:
        raise UserError(f"No trial finished. The first was {_described(outcomes[0])}")
    best = outcomes[objective.best(scores)]
    chosen = search_spaces.decoded(best.values)
    settings = with_absolute_paths(series.pick(base, (*_SEARCHABLE, *STORE_KEYS))) | chosen
    folder.write_bytes(_BEST, yaml.safe_dump(nested(settings), sort_keys=False).encode())
    states = [outcome.state for outcome in outcomes]
    result = {
        "metric": objective.task.metric,
        "valid": best.score,
        "test": None,
        "trials": {state: states.count(state) for state in ("complete", "pruned", "failed")},
        "best": chosen,
        "config": str(folder / _BEST),
    }
    folder.write_json("metrics.json", result)
    next_keys = {"config": result["config"], "tuning": str(folder), "run": "DIR"}
    log.info(f"To score these settings: {command_line('leaderboard', next_keys)}")
    return result
