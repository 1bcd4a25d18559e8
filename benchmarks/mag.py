"""Default `train` on a generated graph of ogbn-mag's shape, within a memory budget.

    python -m benchmarks.mag [--scale SHARE] [--keep DIR] [--files-only]

Features predict a paper's class weakly. Its citations, authors and topics each say more.
The scores do not compare with those on the real graph.
"""

import argparse
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import WAVESCALE, print_hardware, run_command
from benchmarks.results import print_limit, print_result

MOST_GB, MOST_SECONDS = 6, 600

NODES = {"paper": 736_389, "author": 1_134_649, "institution": 8_740, "field_of_study": 59_965}
SPLIT = {"train": 629_571, "valid": 64_879, "test": 41_939}
FEATURES, CLASSES, AREAS = 128, 349, 20
SEPARATION = 2.0
"""The length of a class's centre, in deviations of the features' noise."""
ROW_GROUP = 2**16


class Relation(NamedTuple):
    edges: int
    tails: tuple[float, float]
    """Deviations of the logarithms of the sources' and destinations' expected degrees."""
    same_class: float
    """The share of edges drawn within a class."""
    same_area: float
    """The share drawn within a group of classes. The rest are drawn from all nodes."""


RELATIONS = {
    ("author", "writes", "paper"): Relation(7_145_660, (1.5, 1.0), 0.07, 0.22),
    ("paper", "cites", "paper"): Relation(5_416_271, (0.9, 1.4), 0.03, 0.13),
    ("paper", "has_topic", "field_of_study"): Relation(7_505_078, (0.2, 2.2), 0.025, 0.12),
    ("author", "affiliated_with", "institution"): Relation(1_043_998, (0.3, 2.0), 0.05, 0.2),
}


def draw_classes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent of the ids, so that their order says nothing."""
    shares = 1 / (np.arange(CLASSES) + 8)
    return rng.choice(CLASSES, count, p=shares / shares.sum())


def draw_within(
    groups: np.ndarray, weights: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A node of each wanted group, by weight. An empty group yields a node of the next."""
    order, totals = np.argsort(groups, kind="stable"), np.bincount(groups, weights, CLASSES)
    points = totals.cumsum()[wanted] - totals[wanted] * rng.random(len(wanted))
    return order[np.searchsorted(weights[order].cumsum(), points).clip(max=len(order) - 1)]


def draw_edges(
    relation: Relation, count: int, classes: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """So many distinct pairs between nodes of these classes, in random order."""
    sources, targets = classes
    out, into = (rng.lognormal(0, relation.tails[end], len(classes[end])) for end in (0, 1))
    shares = [relation.same_class, relation.same_area, 1 - relation.same_class - relation.same_area]
    count = min(count, len(sources) * len(targets) // 4)  # Tiny scales have no room for all.
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        draws = count - len(keys) + count // 20 + 1
        src = np.repeat(np.arange(len(sources)), rng.multinomial(draws, out / out.sum()))
        dst, kinds = np.empty_like(src), rng.choice(len(shares), draws, p=shares)
        for kind, groups in enumerate((CLASSES, AREAS, 1)):
            wanted = sources[src[kinds == kind]] % groups
            dst[kinds == kind] = draw_within(targets % groups, into, wanted, rng)
        no_loop = (src != dst) | (sources is not targets)
        keys = np.sort(np.concatenate([keys, (src * len(targets) + dst)[no_loop]]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.divmod(rng.permutation(keys)[:count], len(targets))


def paper_table(labels: np.ndarray, rng: np.random.Generator) -> pa.Table:
    centres = rng.standard_normal((CLASSES, FEATURES), np.float32) * SEPARATION / FEATURES**0.5
    x = rng.standard_normal((len(labels), FEATURES), np.float32)
    x += centres[labels]
    ends = np.cumsum(list(SPLIT.values())) * len(labels) // NODES["paper"]
    parts = np.searchsorted(ends, rng.permutation(len(labels)), side="right")
    return pa.table(
        {
            "id": np.arange(len(labels)),
            "label": labels,
            "split": pa.array(list(SPLIT)).take(parts),
            "features": pa.FixedSizeListArray.from_arrays(x.ravel(), FEATURES),
        }
    )


def write_graph(folder: Path, scale: float) -> None:
    """Every node has a hidden class. Only the papers' is written."""
    rng = np.random.default_rng(0)
    classes = {kind: draw_classes(max(round(n * scale), 8), rng) for kind, n in NODES.items()}
    for name in ("nodes", "edges"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for kind, hidden in classes.items():
        ids = pa.table({"id": np.arange(len(hidden))})
        table = paper_table(hidden, rng) if kind == "paper" else ids
        pq.write_table(table, folder / f"nodes/{kind}.parquet", ROW_GROUP, use_dictionary=False)
    for key, relation in RELATIONS.items():
        ends = [classes[kind] for kind in key[::2]]
        src, dst = draw_edges(relation, round(relation.edges * scale), ends, rng)
        path = folder / f"edges/{'__'.join(key)}.parquet"
        pq.write_table(pa.table({"src": src, "dst": dst}), path, use_dictionary=False)


def ensure_files(folder: Path, scale: float) -> None:
    """Write the graph unless it is there. Another process does it, and returns its memory."""
    if not folder.exists() or not any(folder.iterdir()):
        draft = folder.with_name(f"{folder.name}.draft")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write_graph, draft, scale).result()
        draft.rename(folder)
    papers = folder / "nodes/paper.parquet"
    if not papers.exists() or pq.read_metadata(papers).num_rows != round(NODES["paper"] * scale):
        raise SystemExit(f"{folder} does not hold the graph at scale {scale:g}: name a new folder.")


def train(folder: Path, work: Path) -> None:
    keys = {"data.path": folder, "run": work / "run", "cache": work / "cache"}
    settings = [f"{key}={value}" for key, value in keys.items()]
    cost = run_command([*WAVESCALE, "train", "data=tables", *settings, f"memory={MOST_GB}GB"])
    metrics = json.loads((work / "run/metrics.json").read_text())
    tried = [recipe["name"] for recipe in metrics["recipes"]["tried"]]
    labels = "tried" if any(name.startswith("labels") for name in tried) else "not tried"
    print_result(f"Accuracy: valid {100 * metrics['valid']:.2f}, test {100 * metrics['test']:.2f}")
    print_result(f"Label channels: {labels} (recipes: {', '.join(tried)})")
    print_limit("Memory, GB", cost.peak_bytes / 1e9, MOST_GB)
    print_limit("Wall seconds", cost.seconds, MOST_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the nodes and edges")
    parser.add_argument("--keep", type=Path, help="write the files here, or reuse them")
    parser.add_argument("--files-only", action="store_true", help="do not train; needs --keep")
    options = parser.parse_args()
    if options.scale < 0.001:
        parser.error("--scale must be at least 0.001")
    if options.files_only and not options.keep:
        parser.error("--files-only needs --keep")
    print_hardware()
    with tempfile.TemporaryDirectory() as work:
        folder = (options.keep or Path(work, "graph")).resolve()
        ensure_files(folder, options.scale)
        if not options.files_only:
            train(folder, Path(work))


if __name__ == "__main__":
    main()
