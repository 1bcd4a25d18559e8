"""The rows that the ranker trains and validates on: a head's candidates, with their channels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from wavescale.common.ascending import locate
from wavescale.common.errors import UserError
from wavescale.datasets.pairs.roles import pair_keys
from wavescale.datasets.source import TRAIN, VALID, Task
from wavescale.filters.config import ChannelKind
from wavescale.links.index import Index
from wavescale.links.questions import Questions
from wavescale.models.ranking import ABSENT, MISSED, NEGATIVES, OFFSET, RANDOM, RANKING
from wavescale.store import Store
from wavescale.store.files import from_matrix, from_vector, map_table, write_file, write_table
from wavescale.store.manifest import File, Group, Manifest, Rows, StoredLabels

ROWS_A_SHARD = 512


class RowStore(Store):
    """Its nodes are rows, and a channel's columns are a row's candidates."""

    @property
    def kinds(self) -> dict[str, ChannelKind]:
        return dict.fromkeys(self.channels, ChannelKind.OWN)


def ranker_rows(store: Store) -> RowStore:
    if "rows" not in store.manifest.get("links", {}):
        raise UserError(
            f"{store.location} has no held-out links to train on. Precompute another store with "
            "data.task=link."
        )
    return RowStore(store.folder, store.manifest["links"]["rows"])


class Shard(NamedTuple):
    file: File
    labels: File
    rows: int
    part: int


def row_width(index: Index) -> int:
    return index.reach.candidates + MISSED + RANDOM


@dataclass
class RowWriter:
    """`index` must be of a graph that lacks the edges that are asked about."""

    index: Index
    hidden: np.ndarray
    """Ascending keys of known pairs that it lacks too, which are no candidates."""

    def training(self, edges: Questions) -> Shard:
        index, count, retrieved = self.index, len(edges.heads), self.index.reach.candidates
        random = np.random.default_rng(edges.heads[0])
        shape, counts = (count, row_width(index)), edges.counts[:, None]
        tails = random.integers(index.first_tail, index.store.num_nodes, shape, np.int32)
        missed = slice(retrieved, retrieved + MISSED)
        picks = (random.integers(counts) + np.arange(MISSED)) % counts + edges.starts[:-1, None]
        tails[:, missed] = edges.tails[picks]
        channels = self._responses(edges, tails, retrieved)
        labels = (edges.has(tails) & ~index.unknown[tails]) / counts
        labels[:, missed] *= np.maximum(counts / MISSED, 1)
        labels[:, missed.stop :] = 0
        return self._write(channels, tails, labels, TRAIN)

    def validation(self, edges: Questions) -> Shard:
        tails = np.full((len(edges.heads), row_width(self.index)), -1, np.int32)
        if self.index.first_tail:
            channels = self._responses(edges, tails, self.index.reach.candidates)
            labels = edges.has(tails) / edges.counts[:, None]
            is_known = locate(pair_keys(edges.heads[:, None], tails).ravel(), self.hidden)[1]
            tails[is_known.reshape(tails.shape)] = -1
        else:
            tails[:, : 1 + NEGATIVES] = edges.tails.reshape(len(tails), -1)
            channels, labels = self._responses(edges, tails, 0), np.zeros(tails.shape)
            labels[:, 0] = 1
        return self._write(channels, tails, labels, VALID)

    def _responses(self, edges: Questions, tails: np.ndarray, retrieved: int) -> np.ndarray:
        starts = np.arange(len(tails) + 1) * tails.shape[1]
        asked = self.index.stored(edges.heads)
        return self.index.responses(asked, starts, tails.reshape(-1), retrieved)

    def _write(
        self, channels: np.ndarray, tails: np.ndarray, labels: np.ndarray, part: int
    ) -> Shard:
        halves = torch.from_numpy(channels).half().numpy().reshape(-1, *tails.shape)
        absent = (tails < 0) | self.index.unknown[tails]
        matrices = [*halves, np.where(absent, ABSENT, 0).astype(np.float16)]
        batch = pa.record_batch([*map(from_matrix, matrices)], [*self.index.channels, OFFSET])
        folder = self.index.store.folder
        file = write_file(folder, "channels/pairs/shard", batch.schema, [batch])
        own = write_table(folder, "graph/labels", {"label": from_matrix(labels.astype(np.float32))})
        return Shard(file, own, len(labels), part)


def row_manifest(index: Index, shards: list[Shard]) -> Manifest:
    """Of the `RowStore` that has these shards."""
    folder, width = index.store.folder, row_width(index)
    counts = [shard.rows for shard in shards]
    rows, parts = sum(counts), np.array([shard.part for shard in shards], np.int8).repeat(counts)
    labels = pa.concat_tables(map_table(folder, shard.labels) for shard in shards)["label"]
    columns: dict[str, Any] = {
        "node": from_vector(np.arange(rows, dtype=np.int32)),
        "label": labels,
        "splits": from_matrix(parts[:, None]),
    }
    task = Task(RANKING, width, "recall@20" if index.first_tail else "mrr", [])
    return Manifest(
        name=index.store.name,
        settings={"bank": {}},
        num_nodes=rows,
        bounds=np.cumsum([0, *counts]).tolist(),
        adjacency=[],
        rows=Rows(keep="all", halo=0, unlabelled=0, count=rows, file=None),
        labels=StoredLabels(task=task.saved(), file=write_table(folder, "graph/labels", columns)),
        features=Group(
            width=width,
            batch_rows=ROWS_A_SHARD,
            exponents={channel: [0] * width for channel in (*index.channels, OFFSET)},
            shards=[shard.file for shard in shards],
        ),
    )
