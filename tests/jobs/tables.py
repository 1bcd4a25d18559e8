"""Generated tables as analysts have them, and the commands on them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wavescale

QUICK = "train.epochs=12", "model.ensemble=false"


def edges_within(groups, degree, seed=0, share=0.9):
    """Edges of which `share` join two nodes of one group."""
    random, order = np.random.default_rng(seed), np.argsort(groups, kind="stable")
    src = random.integers(len(groups), size=degree * len(groups) // 2)
    counts = np.bincount(groups)
    starts = counts.cumsum() - counts
    inside = order[starts[groups[src]] + random.integers(counts[groups[src]])]
    anywhere = random.integers(len(groups), size=len(src))
    return pa.table(
        {"src": src, "dst": np.where(random.random(len(src)) < share, inside, anywhere)}
    )


def random_edges(nodes, degree=6):
    return edges_within(np.zeros(nodes, int), degree)


def thirds(nodes):
    return np.array(["train", "train", "train", "valid", "test"])[np.arange(nodes) % 5]


def graph(edges, **columns):
    return edges, pa.table({"id": np.arange(len(next(iter(columns.values())))), **columns})


def train(folder, data, *words):
    return wavescale.train(*QUICK, *words, data=data, run=folder / "run", cache=folder / "cache")


def predict(folder, data=None, *words):
    """By id, as arrays."""
    keys = {"run": folder / "run", "out": folder / "out.parquet", "cache": folder / "cache"}
    wavescale.predict(*words, "overwrite=true", **keys, **{"data": data} if data else {})
    table = pq.read_table(keys["out"]).sort_by("id")
    return {name: table[name].to_numpy() for name in table.column_names}
