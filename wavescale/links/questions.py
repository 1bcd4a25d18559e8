"""Held-out edges as lists of tails for their heads, to learn from or to be scored on."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from wavescale.common.ascending import locate
from wavescale.common.folders import Folder
from wavescale.datasets.pairs.roles import ends_of, pair_keys
from wavescale.datasets.pairs.source import LinkSource
from wavescale.links.index import entries_of
from wavescale.models.ranking import NEGATIVES
from wavescale.store.files import from_vector, map_batch, to_vector, write_table
from wavescale.store.manifest import File

_REDRAWS = 20


class Questions(NamedTuple):
    """Head i has `tails[starts[i] : starts[i + 1]]`."""

    heads: np.ndarray
    starts: np.ndarray
    tails: np.ndarray

    @classmethod
    def grouped(cls, keys: np.ndarray) -> Self:
        """From the ascending keys of pairs."""
        heads, tails = ends_of(keys)
        firsts = np.flatnonzero(np.diff(heads, prepend=-1))
        return cls(heads[firsts], np.append(firsts, len(keys)), tails)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """For each of `tails`, its head's place."""
        return np.arange(len(self.heads)).repeat(self.counts)

    def take(self, rows: np.ndarray | range) -> "Questions":
        rows = np.asarray(rows)
        starts, entries = entries_of(self.starts, rows)
        return Questions(self.heads[rows], starts, self.tails[entries])

    def sample(self, most: int, random: np.random.Generator) -> "Questions":
        return self.take(np.sort(random.permutation(len(self.heads))[:most]))

    def has(self, tails: np.ndarray) -> np.ndarray:
        """Whether each of `tails` [heads, any] is among its head's, which must be ascending."""
        asked = pair_keys(np.arange(len(tails))[:, None], tails).ravel()
        return locate(asked, pair_keys(self.rows, self.tails))[1].reshape(tails.shape)

    def write(self, folder: Folder) -> File:
        tails = pa.LargeListArray.from_arrays(from_vector(self.starts), from_vector(self.tails))
        return write_table(folder, "graph/test", {"head": self.heads, "tails": tails})

    @classmethod
    def read(cls, folder: Folder, file: File) -> Self:
        batch = map_batch(folder, file)
        return cls(*map(to_vector, (batch["head"], batch["tails"].offsets, batch["tails"].values)))


def linked(source: LinkSource, role: int) -> Questions:
    """The pairs of a role. Within one type each is there from both ends."""
    keys = source.pairs.keys[source.pairs.roles == role]
    if not source.first_tail:
        keys = np.sort(np.concatenate([keys, pair_keys(*ends_of(keys)[::-1])]))
    return Questions.grouped(keys)


def to_score(source: LinkSource, role: int, most: int, seed: int) -> Questions:
    """Between two types, up to `most` heads with their tails.

    Within one, up to `most` edges, each from a random end. Its other end is followed by
    `NEGATIVES` nodes that the first has no edge to up to that role, or by −1 if few are left.
    """
    random, pairs, nodes = np.random.default_rng([seed, role]), source.pairs, source.shape.nodes
    if source.first_tail:
        return linked(source, role).sample(most, random)
    ends = np.stack(ends_of(random.permutation(pairs.keys[pairs.roles == role])[:most]))
    heads, positives = np.where(random.random(ends.shape[1]) < 0.5, ends, ends[::-1])
    tails = np.full((len(heads), 1 + NEGATIVES), -1, np.int32)
    tails[:, 0] = positives
    for _ in range(_REDRAWS):
        rows, places = np.nonzero(tails < 0)
        drawn, own = random.integers(nodes, size=len(rows), dtype=np.int32), heads[rows]
        at, there = locate(pair_keys(np.minimum(own, drawn), np.maximum(own, drawn)), pairs.keys)
        known = there & (pairs.roles.take(at, mode="clip") <= role)
        tails[rows, places] = np.where(known | (drawn == own), -1, drawn)
    return Questions(heads, np.arange(len(heads) + 1) * tails.shape[1], tails.ravel())
