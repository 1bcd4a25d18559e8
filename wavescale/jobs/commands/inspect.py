"""`wavescale inspect`."""

from typing import Any

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.options import format_size
from wavescale.common.resources import cache_folder
from wavescale.jobs.commands.cache import STORES, list_stores, stores_folder
from wavescale.jobs.config.schemas import InspectConfig
from wavescale.jobs.summary import Summary
from wavescale.models.config import OwnModelConfig
from wavescale.runs.run import METRICS_FILE, RUN_FILE, Run, open_run
from wavescale.store import describe_store
from wavescale.store.manifest import MANIFEST, WORK


def run(config: InspectConfig) -> dict[str, Any]:
    folder = Folder(config.path or cache_folder())
    if folder.exists(RUN_FILE):
        return _describe_run(open_run(folder.location, finished=False), config.verify)
    if folder.exists(MANIFEST) or folder.exists(WORK):
        return describe_store(folder.location, config.verify)
    if folder.exists(METRICS_FILE):
        scores = folder.read_json(METRICS_FILE)
        return {"kind": "series of runs", "location": folder.location, "metrics": scores}
    is_root = folder.exists(STORES) or folder.location == Folder(cache_folder()).location
    cache = folder / STORES if is_root else folder
    is_folder = not cache.filesystem.get_file_info(cache.path()).is_file
    stores = list_stores(cache) if is_folder else []
    if not (stores or is_root or cache.location == stores_folder(None).location):
        raise UserError(f"There is no store or run at {folder}.")
    return _describe_cache(cache, stores)


def _describe_cache(cache: Folder, stores: list[dict[str, Any]]) -> Summary:
    total = sum(store["bytes"] for store in stores)
    rows = [("store", "size", "last used (UTC)", "source")] * bool(stores)
    for store in stores:
        used = (store["last_used"] or "")[:16].replace("T", " ")
        state = f" ({store['state']})" * (store["state"] != "ready")
        name = Folder.of_file(store["store"])[1] + state
        rows.append((name, format_size(store["bytes"]), used, store["source"] or ""))
    width = max((len(row[0]) for row in rows), default=0)
    lines = [
        f"{name:<{width}}  {size:>8}  {used:<16}  {source}" for name, size, used, source in rows
    ]
    heading = f"{cache}: {len(stores)} store{'s' * (len(stores) != 1)}, {format_size(total)}"
    return Summary(
        {"kind": "cache", "location": cache.location, "bytes": total, "stores": stores},
        text="\n".join([heading, *map(str.rstrip, lines)]),
    )


def _describe_run(run: Run, verify: bool) -> dict[str, Any]:
    description = {
        "kind": "run",
        "location": run.folder.location,
        "store": run.store,
        "finished": run.finished,
    }
    if not run.finished:
        return description | {"epochs": len(run.history), "checkpoint": run.has_checkpoint}
    # Loading checks the file's checksum, and building the weights' shapes.
    if verify and not isinstance(run.model.config, OwnModelConfig):
        run.model.build()
    return description | {"verified": verify, **run.metrics}
