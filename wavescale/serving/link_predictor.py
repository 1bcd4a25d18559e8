"""What `wavescale.load` returns for a link run."""

import os
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.options import require
from wavescale.common.resources import memory_budget
from wavescale.common.spans import slices
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.pairs.roles import pair_keys
from wavescale.datasets.tables.cells import Cells
from wavescale.datasets.tables.ids import id_values
from wavescale.datasets.tables.layout import Given
from wavescale.executor import Executor, InProcess
from wavescale.links.index import Index
from wavescale.links.questions import Questions
from wavescale.links.ranking import HEADS_A_TASK, MOST_LISTED, Lists, Ranking, heads_at_once
from wavescale.models.ranking import LISTED, OFFSET
from wavescale.runs.run import Run
from wavescale.serving.given import given_nodes, given_table, wanted_ids
from wavescale.serving.link_ends import LinkReader, NewHeads
from wavescale.store import Store
from wavescale.store.files import from_vector
from wavescale.store.order import unknown_ids

_FOR_NEW = "For a new one, use predict_new or add_edges=."


class LinkPredictor:
    """A link run's answers, with its graph loaded. Threads may share one."""

    def __init__(
        self,
        run: Run,
        store: Store,
        columns: ColumnsConfig,
        memory: str | None = None,
        executor: Executor | None = None,
    ) -> None:
        """A command gives its `executor`, and makes one call."""
        _require_alike(run, store)
        self._run, self._executor, self._index = run, executor or InProcess(), Index(store)
        self._ranking = Ranking.on(self._executor, memory, self._index, run.model)
        self._tested = Lists.load(run.folder) if run.trained_on(store) else None
        self._memory = memory_budget(memory)
        self.reader = LinkReader(self._index, columns, self._memory, hashed=executor is None)

    def __repr__(self) -> str:
        return f"LinkPredictor({self._run.folder.location!r})"

    def predict(self, ids: Any = None, top_k: int | None = None, pairs: Any = None) -> pa.Table:
        """The `top_k` best new links of those stored nodes, or of all; or the scores of `pairs`."""
        if pairs is None:
            return pa.Table.from_batches(self.lists(ids, top_k))
        require("pairs", "a table", ids is None and top_k is None, "given without ids and top_k")
        return pa.Table.from_batches(self.scores(_given_pairs(pairs, "pairs"), Path()))

    def predict_new(
        self, nodes: Any = None, edges: Any = None, top_k: int | None = None, pairs: Any = None
    ) -> pa.Table:
        """The same for nodes that the graph lacks, from their edges to stored ones.

        `nodes` has their ids and raw features. Without it they are the unknown ids in `edges`;
        between two types, stored ones there get those edges on top of their own.
        """
        name, relation = self.reader.heads.stored["name"], self._run.record["links"]
        if nodes is not None:
            nodes = _only(given_nodes(nodes, self.reader.config.id_column, name), name)
        names = relation[1], "__".join(relation), tuple(relation)
        if isinstance(edges, Mapping) and len(edges) == 1 and next(iter(edges)) in names:
            (edges,) = edges.values()
        new = self.reader.new_heads(
            nodes, None if edges is None else _given_pairs(edges, "edges"), Path()
        )
        if pairs is None:
            return pa.Table.from_batches(self.new_lists(new, top_k))
        return pa.Table.from_batches(self.scores(_given_pairs(pairs, "pairs"), Path(), new))

    def lists(self, ids: Any, top_k: int | None) -> Iterator[pa.RecordBatch]:
        heads, count = self.reader.heads, _list_length(top_k)
        nodes = np.arange(heads.stored["nodes"])
        if ids is not None:
            wanted = wanted_ids(ids, self.reader.config, heads.stored["name"], self._memory)
            if (nodes := heads.lookup.find(wanted)).min() < 0:
                raise unknown_ids(wanted, np.flatnonzero(nodes < 0), f" {_FOR_NEW}")
        for own, *found in self._ranking.lists(nodes, count, self._executor, self._tested):
            yield self._listed(heads.ids(own), *found)

    def new_lists(self, new: NewHeads, top_k: int | None) -> Iterator[pa.RecordBatch]:
        count = _list_length(top_k)
        for own in slices(len(new.ids.values), heads_at_once(count)):
            yield self._listed(new.ids.values[own], *self._ranking.top(new.asked.part(own), count))

    def _listed(self, ids: pa.Array, tails: np.ndarray, scores: np.ndarray) -> pa.RecordBatch:
        rows, ranks = np.nonzero(found := tails >= 0)
        return pa.record_batch(
            {
                "id": ids.take(from_vector(rows)),
                "rank": from_vector(ranks.astype(np.int32) + 1),
                "candidate": self.reader.tails.ids(tails[found]),
                "score": from_vector(scores[found]),
            }
        )

    def scores(
        self, pairs: Given, scratch: Path, new: NewHeads | None = None
    ) -> Iterator[pa.RecordBatch]:
        """In the order of `pairs`, whose heads are the `new` ones if there are any."""
        (table, columns), reader = self.reader.edge_table(pairs, scratch, "pairs"), self.reader
        parts = [self._numbered(batch, new) for batch in table.batches(columns[:2])]
        if not parts:
            raise UserError(f"{table.name} has no pairs: give at least one.")
        heads, tails = map(np.concatenate, zip(*parts, strict=True))
        order = pair_keys(heads, tails).argsort()  # A head's walk then serves all of its pairs.
        asked, scores = Questions.grouped(pair_keys(heads, tails)[order]), np.empty(len(order), "f")
        if new:
            starts = heads[order].searchsorted(np.arange(len(new.ids.values) + 1))
            scores[order] = self._ranking.scores(new.asked, starts, asked.tails)
        else:
            scores[order] = self._ranking.stored_scores(asked, self._executor)
        for own in slices(len(order), HEADS_A_TASK * LISTED):
            ids = new.ids.values.take(heads[own]) if new else reader.heads.ids(heads[own])
            candidates = reader.tails.ids(tails[own])
            yield pa.record_batch(
                {"id": ids, "candidate": candidates, "score": from_vector(scores[own])}
            )

    def _numbered(self, batch: list[Cells], new: NewHeads | None) -> tuple[np.ndarray, np.ndarray]:
        tails = self.reader.tails.find(batch[1], "Remove the pair.")
        if not new:
            return self.reader.heads.find(batch[0], _FOR_NEW), tails
        if (heads := new.ids.find(id_values(batch[0]))).min() < 0:
            raise batch[0].error(int(heads.argmin()), "that is not a new node. Score it apart.")
        return heads, tails


def _require_alike(run: Run, store: Store) -> None:
    trained = run.record["links"], run.record["described"], [*run.model.shape.kinds]
    if links := store.manifest.get("links"):
        index = Index(store)
        if (links["relation"], index.described, [*index.channels, OFFSET]) == trained:
            return
    raise UserError(
        f"The graph differs in kind from that of {run.folder}. It must have the relation "
        f"{'__'.join(trained[0])}, and features for the same types. Or train again."
    )


def _list_length(top_k: int | None) -> int:
    is_valid = top_k is None or (isinstance(top_k, Integral) and 1 <= top_k <= MOST_LISTED)
    require("top_k", repr(top_k), is_valid, f"a whole number from 1 to {MOST_LISTED:,}")
    return top_k or LISTED


def _given_pairs(pairs: Any, name: str) -> Given:
    """A table, a file's path, or a sequence of (id, candidate)."""
    if isinstance(pairs, str | os.PathLike):
        return os.fspath(pairs)
    if isinstance(pairs, list | tuple) and pairs and not isinstance(pairs[0], Mapping):
        pairs = np.array(pairs, object)
    if hasattr(pairs, "ndim") and not hasattr(pairs, "columns"):
        if pairs.shape[1:] != (2,):
            raise UserError(f"Each of the {name} must be a pair (id, candidate), or give a table.")
        pairs = dict(zip(("id", "candidate"), pairs.T, strict=True))
    if isinstance(pairs, Mapping) and any(
        isinstance(key, tuple) or hasattr(own, "columns") for key, own in pairs.items()
    ):
        raise UserError(f"A link run reads only its own relation: give the {name} as one table.")
    return given_table(pairs, name)


def _only(given: Any, key: Any) -> Any:
    """The one table that a link run reads, which may be given under its name."""
    if isinstance(given, Mapping) and list(given) != [key]:
        raise UserError(f"A link run reads only {key}: give just that table.")
    return given[key] if isinstance(given, Mapping) else given
