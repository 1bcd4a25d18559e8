"""Real graphs for the benchmark of `embed`, each with a way to score its vectors."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from wavescale.store.files import to_matrix

PARTS = "train", "valid", "test"
PENALTIES = 100.0, 1.0
RANKED_USERS, TOP = 3000, 20


class Scores(NamedTuple):
    valid: float
    test: float


class Case(NamedTuple):
    words: list[str]
    """`embed`'s keys. It writes the nodes in the order in which the other fields number them."""
    nodes: int
    edges: Path | np.ndarray
    """A CSV file, or [edges, 2]."""
    score: Callable[[np.ndarray], Scores]
    features: np.ndarray | None = None


def accuracy(labels: np.ndarray, parts: list[np.ndarray], vectors: np.ndarray) -> Scores:
    """Of logistic regression on standardised columns, with the penalty that validates best."""
    rows = StandardScaler().fit(vectors[parts[0]]).transform(vectors)
    model, found = LogisticRegression(max_iter=200, tol=1e-3, warm_start=True), []
    for penalty in PENALTIES:
        model.set_params(alpha=penalty).fit(rows[parts[0]], labels[parts[0]])
        found.append(Scores(*(100 * model.score(rows[own], labels[own]) for own in parts[1:])))
    return max(found, key=lambda scores: scores.valid)


def recall(pairs: list[sparse.csr_array], vectors: np.ndarray) -> Scores:
    """Recall@20 of dot products, for a sample of users, among the items that they have not met."""
    users, found = pairs[0].shape[0], []
    for wanted, known in ((pairs[1], pairs[0]), (pairs[2], pairs[0] + pairs[1])):
        asking = np.random.default_rng(0).permutation(np.flatnonzero(wanted.sum(1)))[:RANKED_USERS]
        products = vectors[asking] @ vectors[users:].T
        products[known[asking].nonzero()] = -np.inf
        best = np.argpartition(products, -TOP)[:, -TOP:]
        hits = np.take_along_axis(wanted[asking].toarray(), best, 1).sum(1)
        found.append(100 * float(np.mean(hits / wanted[asking].sum(1))))
    return Scores(*found)


def ogb(name: str, data: Path, work: Path) -> Case:
    def column(file: str) -> np.ndarray:
        return np.loadtxt(data / name / f"{file}.csv.gz", np.int64)

    labels, parts = column("raw/node-label"), [column(f"split/time/{part}") for part in PARTS]
    words = ["data=ogb", f"data.path={data / name}"]
    return Case(
        words, len(labels), data / name / "raw/edge.csv.gz", partial(accuracy, labels, parts)
    )


def cora(data: Path, work: Path) -> Case:
    from torch_geometric.datasets import Planetoid

    (raw := work / "Cora/raw").mkdir(parents=True)
    for file in (data / "pyg/Cora/raw").iterdir():
        shutil.copyfile(file, raw / file.name)
    graph = Planetoid(work, "Cora")[0]
    parts = [np.flatnonzero(graph[f"{part}_mask"]) for part in ("train", "val", "test")]
    score, edges = partial(accuracy, graph.y.numpy(), parts), graph.edge_index.numpy().T
    return Case(["data=cora", f"data.root={work}"], graph.num_nodes, edges, score, graph.x.numpy())


def tables(name: str, with_features: bool, data: Path, work: Path) -> Case:
    nodes = parquet.read_table(data / name / "nodes.parquet")
    words = ["data=tables", f"data.path={data / name}"]
    words += [] if with_features else ["data.feature_columns=[]"]
    features = to_matrix(nodes["features"].combine_chunks()) if with_features else None
    edges = _ends(parquet.read_table(data / name / "edges.parquet"))
    return Case(words, len(nodes), edges, _classifying(nodes), features)


def typed(name: str, data: Path, work: Path) -> Case:
    """The labelled type comes first by its name. The peer gets neither types nor features."""
    types = {file.stem: parquet.read_table(file) for file in sorted(data.glob(f"{name}/nodes/*"))}
    firsts = np.cumsum([0, *map(len, types.values())])
    first = dict(zip(types, firsts, strict=False))
    edges = [
        _ends(parquet.read_table(file)) + [first[kind] for kind in file.stem.split("__")[::2]]
        for file in sorted(data.glob(f"{name}/edges/*"))
    ]
    score = _classifying(next(iter(types.values())))
    return Case(["data=tables", f"data.path={data / name}"], firsts[-1], np.vstack(edges), score)


def links(name: str, data: Path, work: Path) -> Case:
    """Only the training pairs are embedded."""
    table = parquet.read_table(data / name / "edges/user__likes__item.parquet")
    ends, split = _ends(table), table["split"].to_numpy()
    users, items = ends.max(0) + 1
    pairs = [
        sparse.csr_array((np.ones(len(own), np.float32), tuple(own.T)), (users, items))
        for own in (ends[split == part] for part in PARTS)
    ]
    edges = ends[split == "train"] + [0, users]
    parquet.write_table(pa.table({"src": edges[:, 0], "dst": edges[:, 1]}), work / "edges.parquet")
    parquet.write_table(pa.table({"id": np.arange(users + items)}), work / "nodes.parquet")
    return Case(["data=tables", f"data.path={work}"], users + items, edges, partial(recall, pairs))


def _ends(edges: pa.Table) -> np.ndarray:
    return np.stack([edges["src"].to_numpy(), edges["dst"].to_numpy()], 1)


def _classifying(nodes: pa.Table) -> Callable[[np.ndarray], Scores]:
    split = nodes["split" if "split" in nodes.column_names else "split_0"].to_numpy()
    parts = [np.flatnonzero(split == part) for part in PARTS]
    return partial(accuracy, nodes["label"].fill_null(-1).to_numpy(), parts)


CASES: dict[str, Callable[[Path, Path], Case]] = {
    "arxiv": partial(ogb, "ogb/arxiv_structure"),
    "cora": cora,
    "photo": partial(tables, "tables/amazon_photo", True),
    "photo_edges": partial(tables, "tables/amazon_photo", False),
    "dblp": partial(tables, "tables/dblp", True),
    "dblp_edges": partial(tables, "tables/dblp", False),
    "typed_dblp": partial(typed, "typed/dblp"),
    "gowalla": partial(links, "links/gowalla"),
}
"""Each is made from the folder of real graphs and an empty one."""
