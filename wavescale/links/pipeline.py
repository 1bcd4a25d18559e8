"""From a relation to a link store.

No edge may help to score itself, so there are several graphs, each of which goes through the
usual pipeline and is then indexed: one without each fold, for the training rows; one without the
validation edges; one without the test edges; and the one to predict from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wavescale.common.spans import spans
from wavescale.datasets import Labels
from wavescale.datasets.pairs.roles import KEPT, TEST, VALID
from wavescale.datasets.pairs.source import LinkSource, View
from wavescale.links.evaluation import baseline_scores
from wavescale.links.index import Index
from wavescale.links.indexing import add_index, require_room
from wavescale.links.keys import KeyLayout
from wavescale.links.questions import Questions, linked, to_score
from wavescale.links.reach import Reach
from wavescale.links.rows import ROWS_A_SHARD, RowWriter, Shard, row_manifest
from wavescale.partitioning.attempt import Attempt
from wavescale.partitioning.layout import write_ids
from wavescale.partitioning.pipeline import Pipeline
from wavescale.partitioning.spill import Spill
from wavescale.store import Store
from wavescale.store.files import write_projection
from wavescale.store.manifest import LinkEnd, Links, Manifest, listed_files

_TRAINING_ROWS, _VALIDATION_ROWS = 16_384, 4_096
_TESTED_HEADS, _TESTED_EDGES = 100_000, 20_000
_PAIRS_TO_SHARE_A_GRAPH = 200_000
"""From this many on, validation uses the graph without the first fold, which saves building one."""


@dataclass
class LinkPipeline(Pipeline):
    source: LinkSource
    reach: Reach | None = None
    """That of a run, for a later snapshot of its graph."""

    def run(self, settings: dict[str, Any], labels: Labels | None, old: Store | None) -> Manifest:
        source, pairs, shape = self.source, self.source.pairs, self.source.shape
        tails = shape.nodes - source.first_tail
        self._settings = settings
        self._reach = self.reach or Reach.of(shape.nodes, source.first_tail)
        layout, entry_bytes = KeyLayout(self._reach.rank, shape.features), 8 + 8 * shape.weighted
        self._threads = require_room(
            self.plan.capacity, shape.nodes, tails, entry_bytes * shape.edges, layout, self._reach
        )
        counts = np.bincount(pairs.roles, minlength=TEST + 1).tolist()
        links = Links(
            relation=list(source.triple),
            ends=self.attempt.once("ends", self._write_ends),
            split=pairs.split,
            edges={"train": sum(counts[:VALID]), "valid": counts[VALID], "test": counts[TEST]},
            typical_weight=pairs.typical_weight,
        )
        if pairs.folds:
            links.update(self.attempt.once("rows", self._write_rows))
        served = self._index(source.view).store.manifest
        if pairs.folds and counts[TEST]:
            links["test"] = self.attempt.once("test", self._write_test)
            if source.view != View(VALID):
                links["tested"] = self._index(View(VALID)).store.manifest
        return served | Manifest(links=links, timings=self.attempt.timings)

    def _attempt(self, view: View) -> Attempt:
        attempt, name = self.attempt, "graph-{}-{}".format(*view)
        spill = Spill(attempt.spill.folder / name)
        spill.limit(self.plan.hold)
        return Attempt(attempt.folder, attempt.receipts / name, spill, attempt.timings)

    def _index(self, view: View) -> Index:
        attempt, source = self._attempt(view), self.source.seen_as(view)

        def build() -> Manifest:
            plain = Pipeline(attempt, source, self.config, self.plan, self.executor, None)
            store = Store(attempt.folder, plain.run(self._settings, None, None))
            attempt.spill.drop(attempt.spill.names())
            return store.manifest

        store = Store(attempt.folder, attempt.once("graph", build))
        add_index(attempt, store, source.first_tail, self._reach, self.executor, self._threads)
        return Index(store)

    def _write_ends(self) -> list[LinkEnd]:
        return [
            LinkEnd(
                name=kind,
                nodes=own.shape.nodes,
                ids=write_ids(self.attempt, own),
                encoding={
                    "source": own.encoding(),
                    "features": own.inner.shape.features,
                    "normalize": own.normalize,
                    "moments": own.moments if own.shape.features else None,
                },
                projection=write_projection(self.attempt.folder, own.projection)
                if own.shape.features
                else None,
            )
            for kind, own in self.source.ends.items()
        ]

    def _write_test(self) -> Any:
        most = _TESTED_HEADS if self.source.first_tail else _TESTED_EDGES
        return to_score(self.source, TEST, most, self.source.seed).write(self.attempt.folder)

    def _write_rows(self) -> Any:
        source, pairs, shards = self.source, self.source.pairs, list[Shard]()
        shares = len(pairs.keys) >= _PAIRS_TO_SHARE_A_GRAPH and not pairs.first_times
        views = [View(KEPT, fold) for fold in reversed(range(pairs.folds))]
        views += [] if shares else [View(KEPT)]  # The last one is validation's.
        stored = []
        for view in views:
            index = self._index(view)
            stored.append(index.store.manifest)
            writer = RowWriter(index, pairs.keys[pairs.roles == view.hidden])
            if view.hidden >= 0:
                random = np.random.default_rng([source.seed, view.hidden])
                edges = linked(source, view.hidden).sample(_TRAINING_ROWS // pairs.folds, random)
                shards += self._shards(view, writer.training, edges)
        edges = to_score(source, VALID, _VALIDATION_ROWS, source.seed)
        shards += self._shards(view, writer.validation, edges)
        baseline = baseline_scores(index, edges, writer.hidden)
        result = self.attempt.record(
            "rows", {"rows": row_manifest(index, shards), "baseline": baseline}
        )
        for file in listed_files([stored, [shard.labels for shard in shards]]):
            self.attempt.folder.remove(file["path"])
        return result

    def _shards(
        self, view: View, write: Callable[[Questions], Shard], edges: Questions
    ) -> list[Shard]:
        pieces = [(span.start, edges.take(span)) for span in spans(len(edges.heads), ROWS_A_SHARD)]
        task = partial(_shard_once, self._attempt(view), write)
        return self.attempt.run("candidates", self.executor, task, pieces, self._threads)


def _shard_once(
    attempt: Attempt, write: Callable[[Questions], Shard], piece: tuple[int, Questions]
) -> Shard:
    start, edges = piece
    receipt: Any = attempt.once(f"{write.__name__}-{start}", lambda: list(write(edges)))
    return Shard(*receipt)
