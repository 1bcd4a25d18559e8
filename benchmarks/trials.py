"""Many `wavescale.train` runs on the real graphs, side by side, remembered in a JSON Lines file."""

import argparse
import json
import math
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

import wavescale
from wavescale.common.errors import UserError
from wavescale.common.resources import set_threads, usable_cores

Result = dict[str, Any]

GRAPHS = ("cora", "citeseer", "pubmed", "dblp", "texas", "chameleon")
ONE_SPLIT = ("cora", "citeseer", "pubmed")
_ALSO_ONE_SPLIT = ("amazon_photo", "arxiv_structure", "arxiv_guesses", "coauthor_physics", "fraud")


class Trial(NamedTuple):
    graph: str
    repeat: int
    """The seed and, on a graph with several splits, the split."""
    settings: dict[str, Any]

    @property
    def key(self) -> str:
        return json.dumps(self, sort_keys=True)


def trial_parser(description: str | None, out: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path(out), help="results so far are kept here")
    parser.add_argument("--processes", type=int, default=usable_cores())
    parser.add_argument("--device", default="auto")
    return parser


def run_trials(
    trials: Sequence[Trial],
    options: argparse.Namespace,
    measure: Callable[[Path], Result] | None = None,
) -> list[Result]:
    """Each trial's `valid` and `test`, and what `measure` finds in its run. Repeating continues."""
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit("Skipped: set WAVESCALE_TEST_DATA to the folder of real graphs.")
    options.out.mkdir(parents=True, exist_ok=True)
    record = options.out / "trials.jsonl"
    record.touch()
    done = {entry["key"]: entry for entry in map(json.loads, record.read_text().splitlines())}
    waiting = {trial.key: trial for trial in trials if trial.key not in done}
    print(f"{len(waiting)} of {len(trials)} runs to do", flush=True)
    context, threads = multiprocessing.get_context("spawn"), usable_cores() // options.processes
    with (
        tempfile.TemporaryDirectory() as work,
        ProcessPoolExecutor(options.processes, context, set_threads, [max(threads, 1)]) as pool,
        record.open("a", buffering=1) as lines,
    ):
        shared = Path(work), options.device, measure
        futures = {pool.submit(_run, trial, *shared): key for key, trial in waiting.items()}
        for future in as_completed(futures):
            if error := future.exception():
                print(f"{futures[future]} failed: {error!r}", flush=True)
                continue
            done[futures[future]] = entry = {"key": futures[future], **future.result()}
            print(json.dumps(entry), file=lines)
    if failed := waiting.keys() - done.keys():
        raise SystemExit(f"{len(failed)} runs failed.")
    return [done[trial.key] for trial in trials]


def source_settings(graph: str) -> dict[str, Any]:
    root = Path(os.environ["WAVESCALE_TEST_DATA"]).resolve()
    if (root / "tables" / graph).exists():
        files = {f"data.{t}": root / "tables" / graph / f"{t}.parquet" for t in ("edges", "nodes")}
        return {"data": "tables", **files}
    if graph == "arxiv_structure":
        return {"data": "ogb", "data.path": root / "ogb" / graph}
    return {"data": graph, "data.root": root / "pyg"}


def _with_store(trial: Trial, work: Path) -> dict[str, Any]:
    """The default model takes its own store from the cache. The others share an exact one."""
    if trial.settings.get("model.name", "gsan_plus") == "gsan_plus":
        return trial.settings | source_settings(trial.graph) | {"cache": work / str(os.getpid())}
    store = {k: v for k, v in trial.settings.items() if k.startswith(("data.", "bank."))}
    location = work / f"{trial.graph}-{'-'.join(f'{k}={v}' for k, v in sorted(store.items()))}"
    with FileLock(f"{location}.lock"):
        if not location.exists():
            source = source_settings(trial.graph) | store
            wavescale.precompute(**source, store=location, keep="all", device="cpu")
    return {k: v for k, v in trial.settings.items() if k not in store} | {"store": location}


def _run(trial: Trial, work: Path, device: str, measure: Callable[[Path], Result] | None) -> Result:
    started, run = time.perf_counter(), Path(tempfile.mkdtemp(dir=work))
    settings = _with_store(trial, work)
    settings["data.split"] = 0 if trial.graph in ONE_SPLIT + _ALSO_ONE_SPLIT else trial.repeat
    try:
        metrics = wavescale.train(**settings, run=run, seed=trial.repeat, device=device)
    except UserError as error:
        if not str(error).startswith("Training diverged"):
            raise
        return {"valid": 0.0, "test": math.nan}
    result = {name: metrics[name] for name in ("valid", "test")} | (measure(run) if measure else {})
    shutil.rmtree(run)
    return result | {"seconds": round(time.perf_counter() - started, 2)}
