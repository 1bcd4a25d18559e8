"""`train` and `predict` on planted graphs, as a user calls them."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import wavescale
from tests.training.recipes.graphs import planted
from wavescale.training import open_run

TASKS = "multiclass", "binary", "multilabel", "regression"


def tables(task, x=None, **fields):
    """The keys of a graph with that task; `x` changes its features."""
    graph = planted("multiclass" if task == "binary" else task, **fields)
    y = np.minimum(graph.y, 1) if task == "binary" else graph.y
    nodes = {
        "id": np.arange(len(y)),
        "label": y if y.ndim == 1 else pa.array(list(y)),
        "split": graph.split.tolist(),
        "x": pa.array(list(x(graph) if x else graph.x)),
    }
    edges = pa.table({"src": graph.src, "dst": graph.dst})
    return {"data": (edges, pa.table(nodes)), "data.task": task}


def train(folder, device, *words, **keys):
    """A run with a store of its own, so that the device makes that too."""
    places = {"run": folder / device / "run", "store": folder / device / "store"}
    wavescale.train(*words, device=device, **places, **keys)
    return open_run(places["run"])


def predict(run, device, *words, **keys):
    """The numbers that `predict` writes, a row for each id."""
    out = run.folder.local.with_name("predictions.parquet")
    wavescale.predict(*words, run=run.folder.local, out=out, device=device, overwrite=True, **keys)
    table = parquet.read_table(out).sort_by("id")
    return np.column_stack([c.to_numpy() for c in table.columns if pa.types.is_floating(c.type)])


def assert_predicts_alike(run, **keys):
    on_gpu, on_cpu = (predict(run, device, **keys) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)
