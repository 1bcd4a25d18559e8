"""Generated tables, and taking nodes out of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

import wavescale

QUICK = "train.epochs=8", "model.ensemble=false"


def communities(nodes=400, degree=8, seed=0, width=4, weighted=False):
    """Three classes, which both the features and the edges hint at. Ids are text."""
    random = np.random.default_rng(seed)
    label, ids = np.arange(nodes) % 3, np.array([f"n{at}" for at in range(nodes)])
    src, dst = random.integers(nodes - 3, size=(2, nodes * degree // 2))
    dst = np.where(random.random(len(src)) < 0.7, dst - dst % 3 + label[src], dst)
    edges = {"src": ids[src], "dst": ids[dst]}
    if weighted:
        edges["weight"] = random.uniform(0.5, 3, len(src))
    columns = {
        "id": ids,
        "v": list(random.standard_normal((nodes, width)) + np.eye(3, width)[label]),
        "colour": random.choice(["red", "green", None], nodes),
        "label": np.array(["a", "b", "c"])[label],
        "split": random.choice(["train", "valid", "test"], nodes, p=[0.6, 0.2, 0.2]),
    }
    return pa.table(edges), pa.table(columns)


def held_out(graph, count=4, target="user"):
    """The graph without some test nodes, and the arguments of `predict_new` that add them."""
    edges, nodes = graph
    if isinstance(edges, pa.Table):
        key = target, "edge", target
        (rest, others), (new, links) = held_out(({key: edges}, {target: nodes}), count)
        return (rest[key], others[target]), (new, links[key])
    own = nodes[target]
    ids = own.filter(pc.field("split") == "test")["id"].combine_chunks()[:count]
    rest, links = {}, {}
    for key, table in edges.items():
        touches = np.zeros(len(table), bool)
        for at in (at for at, kind in enumerate(key[::2]) if kind == target):
            touches |= pc.is_in(table[at], ids).to_numpy()
        rest[key], links[key] = table.filter(~touches), table.filter(touches)
    is_new = pc.is_in(own["id"], ids)
    return (rest, nodes | {target: own.filter(pc.invert(is_new))}), (own.filter(is_new), links)


def train(folder, graph, *words, **keys):
    wavescale.train(*words, data=graph, run=folder / "run", **keys)
    return folder / "run"


def predicted(run, **keys):
    out = run.parent / "out.parquet"
    wavescale.predict(run=run, out=out, overwrite=True, **keys)
    return parquet.read_table(out)


def numbers(table):
    """The columns of floats."""
    return np.array([own for own in table.columns if pa.types.is_floating(own.type)]).T


def rows_like(table, other):
    return table.take(pc.index_in(other["id"], table["id"].cast(other["id"].type)))


def assert_close(table, reference, tolerance):
    assert table.column_names == reference.column_names
    np.testing.assert_allclose(numbers(table), numbers(rows_like(reference, table)), atol=tolerance)
