"""Small planted graphs whose labels the recipes' tests can change."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from wavescale.datasets import SOURCES, from_memory
from wavescale.datasets.source import Examples
from wavescale.executor import InProcess
from wavescale.filters import BankConfig
from wavescale.partitioning import StoreConfig, build_store

NODES = 240


@dataclass(frozen=True)
class Planted:
    src: np.ndarray
    dst: np.ndarray
    x: np.ndarray
    y: np.ndarray
    """Classes `[n]`, or `[n, outputs]` with NaN for a missing label."""
    split: np.ndarray
    kind: str

    def part(self, name):
        return np.flatnonzero(self.split == name)

    def relabelled(self, ids):
        """The same graph with other labels at these nodes."""
        y = self.y.copy()
        y[ids] = (y[ids] + 1) % 3 if self.kind == "multiclass" else 1 - y[ids]
        return replace(self, y=y)

    def store(self, folder: Path, **settings):
        label = self.y if self.y.ndim == 1 else pa.array(list(self.y))
        nodes = {"id": np.arange(len(self.y)), "label": label, "split": self.split.tolist()}
        tables = (
            pa.table({"src": self.src, "dst": self.dst}),
            pa.table(nodes | {"x": pa.array(list(self.x))}),
        )
        data = replace(SOURCES["memory"], task=self.kind, normalize="none")
        source = from_memory(tables, data, folder.parent, 10**9)
        config = StoreConfig(**{"bank": BankConfig(dtype="float32")} | settings)
        return build_store(source, config, str(folder), InProcess())

    def examples(self, store, name):
        nodes = np.sort(store.find(self.part(name)))
        return Examples(nodes, self.y[store.source_order(nodes)])


def planted(kind="multiclass", seed=0, nodes=NODES, features=4, noise=2.0, homophily=0.85):
    """Three communities with weak features. The first two nodes are isolated."""
    random = np.random.default_rng(seed)
    community = np.arange(nodes) % 3
    src, dst = random.integers(3, nodes, (2, 4 * nodes))
    dst = np.where(random.random(len(src)) < homophily, dst // 3 * 3 + src % 3, dst)
    one_hot = np.eye(3, dtype=np.float32)[community]
    x = one_hot @ random.normal(size=(3, features)) + noise * random.normal(size=(nodes, features))
    y = community
    if kind != "multiclass":
        y = one_hot[:, :2] * (1 if kind == "multilabel" else 50)
        y += (kind == "regression") * (100 + random.normal(size=y.shape).astype(np.float32))
        y[random.random(nodes) < 0.1, 1] = np.nan
    split = random.choice(["train", "valid", "test", ""], nodes, p=[0.4, 0.2, 0.2, 0.2])
    split[:2] = "train", "test"
    return Planted(src, dst, x.astype(np.float32), y, split, kind)
