"""How close `predict_new` is to recomputing the whole graph, on the real graphs and on `fraud`.

    python -m benchmarks.new_nodes [--graphs …] [--shares 0.01 0.05 0.2] [--keep DIR]

Test nodes are held out with their edges, a share of all target nodes at a time, until 1,000 are
pooled. Each time, the rest is precomputed like the run's graph and the held-out nodes are added.
The reference is `predict data=` on the whole graph.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from sklearn.metrics import average_precision_score, roc_auc_score

import wavescale
from benchmarks.results import print_floor, print_limit, print_result

GRAPHS = {
    "amazon_photo": "tables/amazon_photo",
    "tolokers": "pyg/tolokers",
    "arxiv_guesses": "tables/arxiv_guesses",
    "fraud": "tables/fraud",
    "dblp": "typed/dblp",
}
POOLED, USUAL_SHARE = 1000, 0.01
PLAIN = "node", "edge", "node"


class Tables:
    """A graph's tables by relation and type, of which `target` has the labels."""

    def __init__(self, edges: dict[Any, pa.Table], nodes: dict[str, pa.Table]) -> None:
        self.edges, self.nodes = edges, nodes
        self.target = next(kind for kind, own in nodes.items() if "label" in own.column_names)

    def split(self, ids: pa.Array) -> tuple["Tables", "Tables"]:
        """Without these target nodes, and they alone with their edges."""
        own = self.nodes[self.target]
        held = pc.is_in(own["id"], ids)
        touches = {}
        for key, table in self.edges.items():
            ends = [table[at] for at, kind in enumerate(key[::2]) if kind == self.target]
            touches[key] = np.any(
                [np.zeros(len(table), bool), *(pc.is_in(e, ids) for e in ends)], 0
            )
        rest = Tables(
            {key: table.filter(~touches[key]) for key, table in self.edges.items()},
            self.nodes | {self.target: own.filter(pc.invert(held))},
        )
        edges = {key: table.filter(touches[key]) for key, table in self.edges.items()}
        return rest, Tables(edges, {self.target: own.filter(held)})

    @property
    def pair(self) -> tuple[Any, Any]:
        """As `data=` takes them."""
        if PLAIN in self.edges:
            return self.edges[PLAIN], self.nodes[self.target]
        return self.edges, self.nodes


def read_graph(name: str, scratch: Path) -> Tables:
    folder = Path(os.environ["WAVESCALE_TEST_DATA"]) / GRAPHS[name]
    if folder.parent.name == "pyg":
        return _from_pyg(folder, scratch)
    if folder.parent.name == "tables":
        edges, nodes = (parquet.read_table(folder / f"{n}.parquet") for n in ("edges", "nodes"))
        return Tables({PLAIN: edges}, {"node": nodes})
    return Tables(
        {tuple(f.stem.split("__")): parquet.read_table(f) for f in (folder / "edges").iterdir()},
        {file.stem: parquet.read_table(file) for file in (folder / "nodes").iterdir()},
    )


def _from_pyg(folder: Path, scratch: Path) -> Tables:
    from torch_geometric.datasets import HeterophilousGraphDataset

    shutil.copytree(folder, scratch / folder.name, dirs_exist_ok=True)
    data = HeterophilousGraphDataset(str(scratch), folder.name)[0]
    part = (data.val_mask[:, 0] + 2 * data.test_mask[:, 0]).numpy()
    nodes = {f"x{at}": column for at, column in enumerate(data.x.T.numpy())}
    nodes |= {"id": np.arange(len(part)), "label": data.y.numpy()}
    nodes["split"] = np.array(["train", "valid", "test"])[part]
    src, dst = data.edge_index.numpy()
    return Tables({PLAIN: pa.table({"src": src, "dst": dst})}, {"node": pa.table(nodes)})


def rounds(graph: Tables, share: float) -> Iterator[pa.Array]:
    nodes = graph.nodes[graph.target]
    test = nodes.filter(pc.field("split") == "test")["id"].combine_chunks()
    test, size = (
        test.take(np.random.default_rng(0).permutation(len(test))),
        round(share * len(nodes)),
    )
    return (test[start : start + size] for start in range(0, min(POOLED, len(test)), size))


def score(answers: pa.Table, truth: pa.ChunkedArray, metric: str) -> float:
    """In percent."""
    if metric == "accuracy":
        return 100 * pc.mean(pc.equal(answers["prediction"], truth)).as_py()
    rare = min(pc.value_counts(truth).to_pylist(), key=lambda each: each["counts"])["values"]
    measure = {"ap": average_precision_score, "rocauc": roc_auc_score}[metric]
    return 100 * measure(pc.equal(truth, rare), answers[f"probability_{rare}"])


def compare(name: str, shares: list[float], folder: Path) -> None:
    graph, run = read_graph(name, folder), folder / "run"
    keys = {"run": run, "cache": folder / "cache"}
    metric = {"data.metric": "rocauc"} if name == "tolokers" else {}  # That of its authors.
    trained = wavescale.train(
        data=graph.split(next(rounds(graph, USUAL_SHARE)))[0].pair, **keys, **metric
    )
    wavescale.predict(data=graph.pair, out=folder / "whole.parquet", overwrite=True, **keys)
    whole, nodes = parquet.read_table(folder / "whole.parquet"), graph.nodes[graph.target]
    for share in shares:
        parts = []
        for at, ids in enumerate(rounds(graph, share)):
            (rest, new), store = graph.split(ids), folder / f"store-{share}-{at}"
            if not store.exists() and (at or share != USUAL_SHARE):
                out = folder / "rest.parquet"
                wavescale.predict(data=rest.pair, store=store, out=out, overwrite=True, **keys)
            predictor = wavescale.load(run, store=store if store.exists() else None)
            parts.append(predictor.predict_new(*new.pair[::-1]))
        added = pa.concat_tables(parts)
        recomputed = whole.take(pc.index_in(added["id"], whole["id"].cast(added["id"].type)))
        truth = nodes["label"].take(pc.index_in(added["id"].cast(nodes["id"].type), nodes["id"]))
        _print(f"{name}, {share:.0%} new", added, recomputed, truth, trained["metric"], share)


def _print(
    what: str, added: pa.Table, whole: pa.Table, truth: pa.ChunkedArray, metric: str, share: float
) -> None:
    same = 100 * pc.mean(pc.equal(added["prediction"], whole["prediction"])).as_py()
    ours, theirs = score(added, truth, metric), score(whole, truth, metric)
    names = [name for name in added.column_names if name.startswith("probability_")]
    gaps = abs(np.array([added[n].to_numpy() - whole[n].to_numpy() for n in names])).max(0)
    print_result(
        f"{what}, {len(added):,} nodes: {same:.1f}% the same; {metric} {ours:.2f} against "
        f"{theirs:.2f}; change of the probabilities: mean {gaps.mean():.4f}, most {gaps.max():.3f}"
    )
    if share == USUAL_SHARE:
        print_floor(f"{what}: percent the same", same, 99)
        print_limit(f"{what}: change of the score", abs(ours - theirs), 0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS), choices=GRAPHS)
    parser.add_argument("--shares", nargs="+", type=float, default=[USUAL_SHARE, 0.05, 0.2])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs and stores")
    options = parser.parse_args()
    if "WAVESCALE_TEST_DATA" not in os.environ:
        raise SystemExit("Skipped: set WAVESCALE_TEST_DATA to the folder of real graphs.")
    for name in options.graphs:
        with tempfile.TemporaryDirectory() as temporary:
            compare(name, options.shares, (options.keep or Path(temporary)) / name)


if __name__ == "__main__":
    main()
