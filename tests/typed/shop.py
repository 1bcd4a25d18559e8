"""A generated graph of users, items, brands and devices, and plain means along its relations."""

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import wavescale

QUICK = "train.epochs=10", "model.ensemble=false"
BUYS, MADE_BY = ("user", "buys", "item"), ("item", "made_by", "brand")
USES, FOLLOWS = ("user", "uses", "device"), ("user", "follows", "user")


def shop(users=300, seed=0, classes=3):
    """Only what a user buys tells the class. The ids of all types overlap, and have gaps."""
    random, items = np.random.default_rng(seed), users // 2
    label, style = random.integers(classes, size=users), np.arange(items) % classes
    buyer = random.integers(users - 1, size=4 * users)
    bought = random.integers(items // classes, size=len(buyer)) * classes + label[buyer]
    nodes = {
        "user": {
            "id": 2 * np.arange(users),
            "v": list(random.standard_normal((users, 2))),
            "label": label,
            "split": np.array(["train", "train", "train", "valid", "test"])[np.arange(users) % 5],
        },
        "item": {
            "id": np.arange(items),
            "v": list(np.eye(classes)[style] + 0.3 * random.standard_normal((items, classes))),
        },
        "brand": {"id": np.arange(7), "v": list(random.standard_normal((7, 1)))},
    }
    edges = {
        BUYS: {"src": 2 * buyer, "dst": bought, "weight": random.uniform(1, 3, len(buyer))},
        MADE_BY: {"src": np.arange(items), "dst": random.integers(7, size=items)},
        USES: {"src": 2 * np.arange(users), "dst": random.integers(40, size=users)},
        FOLLOWS: dict(
            zip(("src", "dst"), 2 * random.integers(users, size=(2, users)), strict=True)
        ),
    }
    return tuple({key: pa.table(own) for key, own in part.items()} for part in (edges, nodes))


def with_column(table, name, values):
    return table.drop_columns([name] * (name in table.column_names)).append_column(name, [values])


def save(folder, graph, suffix="parquet"):
    edges, nodes = graph
    tables = {f"edges/{'__'.join(key)}": own for key, own in edges.items()}
    for name, table in (tables | {f"nodes/{kind}": own for kind, own in nodes.items()}).items():
        (path := folder / f"{name}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        if suffix == "parquet":
            parquet.write_table(table, path)
            continue
        if "v" in table.column_names:
            table = with_column(table, "v", [str(cell) for cell in table["v"].to_pylist()])
        with pa.output_stream(path) as stream:
            csv.write_csv(table, stream)
    return {"data": "tables", "data.path": folder}


def precompute(folder, *words, **keys):
    wavescale.precompute("bank.dtype=float32", *words, store=folder, **keys)
    return wavescale.open_store(folder)


def everything(store):
    """Each channel of each type, by id."""
    stores = {"": store} | {kind: own for kind, own in store.types.items() if own.channels}
    return {
        (kind, channel): own.responses(channel, own.ids(own.nodes).sort())
        for kind, own in stores.items()
        for channel in own.channels
    }


def assert_same(store, other):
    np.testing.assert_equal(everything(store), everything(other))


def ids_of(graph, kind):
    edges, nodes = graph
    return (
        nodes[kind]["id"].to_pylist()
        if kind in nodes
        else sorted({*edges[USES]["dst"].to_pylist()})
    )


def step_matrix(graph, near, word, far):
    """The dense mean over the neighbours that one step of a channel's name stands for."""
    name = word.removeprefix("rev_").removesuffix("_out").removesuffix("_in")
    turned = word.startswith("rev_") or word.endswith("_in")
    table = graph[0][(far, name, near) if word.startswith("rev_") else (near, name, far)]
    rows, columns = ids_of(graph, near), ids_of(graph, far)
    matrix = np.zeros((len(rows), len(columns)))
    for edge in table.to_pylist():
        ends = (edge["dst"], edge["src"]) if turned else (edge["src"], edge["dst"])
        place = rows.index(ends[0]), columns.index(ends[1])
        matrix[place] = max(matrix[place], edge.get("weight", 1))
    if near == far:
        np.fill_diagonal(matrix, 0)
        matrix = np.maximum(matrix, matrix.T) if word == name else matrix
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-30)


def along(graph, name, values):
    words = name.split("-")
    for at in range(len(words) - 3, -1, -2):
        values = step_matrix(graph, *words[at : at + 3]) @ values
    return values
