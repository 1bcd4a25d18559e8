"""What `wavescale.load` returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from wavescale.common.options import require
from wavescale.common.resources import memory_budget
from wavescale.common.spans import slices
from wavescale.common.threads import shared_property
from wavescale.datasets.config import ColumnsConfig
from wavescale.inference.label_inputs import Inputs
from wavescale.inference.predict import check_top_k, output_columns, require_attention
from wavescale.models.objectives import Columns
from wavescale.runs.run import Run
from wavescale.serving.explanations import Explainer, Subjects
from wavescale.serving.features import TypeFeatures
from wavescale.serving.given import given_edges, given_nodes, wanted_ids
from wavescale.serving.loaded_run import LoadedRun
from wavescale.serving.patch import PatchMaker
from wavescale.serving.reasons import Reasons
from wavescale.serving.request import EdgeForm, Request, RequestReader, edge_forms
from wavescale.store import Store
from wavescale.store.order import unknown_ids

_EXPLAINED_AT_ONCE = 1024


class Predictor:
    """A run's answers, with its store mapped and its model built. Threads may share one."""

    def __init__(
        self,
        run: Run,
        store: Store | Inputs,
        columns: ColumnsConfig,
        memory: str | None = None,
        many_calls: bool = True,
    ) -> None:
        """`columns` names those of the tables. `many_calls` repays an index of the ids."""
        self.loaded = LoadedRun(run, store, memory, many_calls)
        self._columns, self._memory = columns, memory_budget(memory)

    def __repr__(self) -> str:
        return f"Predictor({self.loaded.run.folder.location!r})"

    def predict(self, ids: Any, top_k: int | None = None) -> pa.Table:
        """Predictions for stored nodes, in the order of `ids`: a sequence, or a table of them."""
        return self._of_stored(ids, top_k, None, None)

    def explain(
        self, ids: Any, reasons: int = 5, outcome: object = None, top_k: int | None = None
    ) -> pa.Table:
        """The same, with the strongest `reasons` and neighbours behind each.

        They explain the class or target `outcome`; by default the positive or the likeliest one.
        """
        require("reasons", reasons, reasons >= 1, "at least 1")
        return self._of_stored(ids, top_k, reasons, outcome)

    def predict_new(
        self,
        nodes: Any,
        edges: Any = None,
        top_k: int | None = None,
        explain: int | None = None,
        outcome: object = None,
    ) -> pa.Table:
        """Predictions for nodes that the store lacks, from their raw rows and their edges.

        For a typed graph, `edges` maps `(src, relation, dst)` to tables, and `nodes` may map types
        to tables. `explain` asks for so many reasons.
        """
        nodes = given_nodes(nodes, self._columns.id_column, self.loaded.graph.target)
        request = self._reader(nodes, given_edges(edges))
        return pa.table(self.answer(request, top_k, explain, outcome))

    def reader(self, scratch: Path | None = None) -> RequestReader:
        return RequestReader(self.loaded.graph, self._forms, self._columns, self._memory, scratch)

    def answer(
        self,
        request: Request,
        top_k: int | None,
        explain: int | None,
        outcome: object,
        methods: tuple[str, ...] = (),
    ) -> Columns:
        """`methods` are those of the model to report too: `embed` and `attention`."""
        loaded, model = self.loaded, self.loaded.model
        check_top_k(loaded.objective, top_k)
        if "attention" in methods:
            require_attention(model.trained, model.module)
        require("explain", explain, explain is None or explain >= 1, "at least 1")
        require("outcome", outcome, outcome is None or bool(explain), "given only with explain")
        with torch.inference_mode():
            patch = self.patch(request)
            shares = loaded.new_shares(patch)
            scores = loaded.new_scores(patch, shares)
            more = {name: model.at_new(name, patch, shares[0].groups) for name in methods}
            columns = {"id": request.nodes[loaded.graph.target].ids.values}
            columns |= output_columns(loaded.objective, scores, top_k, more, model.module.attended)
        if explain:
            with _without_gradients():
                columns |= self._explainer(Subjects.new(patch, shares), scores, explain, outcome)
        return columns

    def explanations(
        self, nodes: np.ndarray, scores: Tensor, count: int, outcome: object
    ) -> Columns:
        """For stored `nodes` with these final `scores`."""
        with _without_gradients():
            parts = [
                self._explainer(
                    Subjects.stored(self.loaded, nodes[rows]), scores[rows], count, outcome
                )
                for rows in slices(len(nodes), _EXPLAINED_AT_ONCE)
            ]
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}

    def contributions(self, nodes: np.ndarray) -> list[tuple[np.ndarray, Reasons]]:
        """All reasons for stored `nodes`, a few rows at a time: see `Explainer.reasons`."""
        with _without_gradients():
            scores, explainer = self.loaded.stored_scores(nodes), self._explainer
            subjects, outputs = Subjects.stored(self.loaded, nodes), explainer.outputs(scores, None)
            return [
                (rows, found) for rows, _, found in explainer.reasons(subjects, scores, outputs)
            ]

    def _of_stored(
        self, ids: Any, top_k: int | None, reasons: int | None, outcome: object
    ) -> pa.Table:
        loaded, stored = self.loaded, self.loaded.graph.types[self.loaded.graph.target]
        check_top_k(loaded.objective, top_k)
        wanted = wanted_ids(ids, self._columns, loaded.graph.target, self._memory)
        if (nodes := stored.find(wanted)).min() < 0:
            raise unknown_ids(wanted, np.flatnonzero(nodes < 0), " For new nodes, use predict_new.")
        with torch.inference_mode():
            scores = loaded.stored_scores(nodes)
            columns = {"id": stored.ids(nodes), **loaded.objective.columns(scores, top_k)}
        if reasons:
            columns |= self.explanations(nodes, scores, reasons, outcome)
        return pa.table(columns)

    @shared_property
    def features(self) -> dict[str, TypeFeatures]:
        graph = self.loaded.graph
        return {kind: TypeFeatures(graph, kind, self._forms) for kind in graph.types}

    @shared_property
    def _forms(self) -> list[EdgeForm]:
        return edge_forms(self.loaded.graph)

    @shared_property
    def _reader(self) -> RequestReader:
        return self.reader()

    @shared_property
    def patch(self) -> PatchMaker:
        return PatchMaker(self.loaded.graph, self.features)

    @shared_property
    def _explainer(self) -> Explainer:
        return Explainer(self.loaded, self.features)


@contextmanager
def _without_gradients() -> Iterator[None]:
    """Whatever the caller's mode: an explanation takes gradients through what is held."""
    with torch.inference_mode(False), torch.no_grad():
        yield
