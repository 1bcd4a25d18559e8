"""Small generated graphs with groups, for the tests of links."""

import numpy as np
import pyarrow as pa

import wavescale

BUYS = "user", "buys", "item"
QUICK = ("data.task=link", "train.epochs=4")


def purchases(users=300, items=200, each=12, groups=10, seed=0, split=True):
    """User u buys from the items i with i % groups == u % groups. With one group it is noise."""
    random = np.random.default_rng(seed)
    src = np.arange(users).repeat(each)
    picks = [random.choice(items // groups, each, replace=False) for _ in range(users)]
    edges = {"src": src, "dst": np.concatenate(picks) * groups + src % groups}
    if split:
        edges["split"] = random.choice(["train", "valid", "test"], len(src), p=[0.7, 0.1, 0.2])
    return edges


def friendships(nodes=400, each=5, groups=20, seed=0):
    random = np.random.default_rng(seed)
    src = np.arange(nodes).repeat(each)
    dst = random.integers(nodes // groups, size=len(src)) * groups + src % groups
    src, dst = np.unique(np.sort([src, dst], axis=0)[:, src != dst], axis=1)
    parts = random.choice(["train", "valid", "test"], len(src), p=[0.7, 0.1, 0.2])
    return {"src": src, "dst": dst, "split": parts}


def shop(edges, **nodes):
    return {BUYS: pa.table(edges)}, {kind: pa.table(own) for kind, own in nodes.items()}


def train(graph, run, *words):
    return wavescale.train(*QUICK, *words, data=graph, run=run)


def by_id(table):
    lists = {}
    for row in table.to_pylist():
        lists.setdefault(row["id"], []).append(row["candidate"])
    return lists
