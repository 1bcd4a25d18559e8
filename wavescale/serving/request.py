"""The tables of new nodes and their edges, checked against the stored graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.datasets.checks import checked_weights
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.tables.cells import Cells, numbers
from wavescale.datasets.tables.edges import relation_codes
from wavescale.datasets.tables.ids import (
    IdLookup,
    filled_ids,
    id_values,
    joined_ids,
    refuse_totals,
    repeated_ids,
)
from wavescale.datasets.tables.layout import Given, Layout
from wavescale.datasets.tables.reading import Table
from wavescale.serving.columns import ColumnReader
from wavescale.serving.stored_graph import StoredGraph


class NewNodes(NamedTuple):
    table: Table
    id_column: str
    ids: IdLookup


class Listed(NamedTuple):
    """One relation's edges. Of a type's m new nodes, k is k, and a stored node v is m + v."""

    src: np.ndarray
    dst: np.ndarray
    weight: np.ndarray
    features: np.ndarray


class Request(NamedTuple):
    nodes: dict[str, NewNodes]
    edges: dict[int, Listed]
    """By relation."""

    def count(self, kind: str) -> int:
        return len(self.nodes[kind].ids.values) if kind in self.nodes else 0


@dataclass(frozen=True)
class EdgeForm:
    """How the run read one table of edges."""

    key: str
    relations: range
    weighted: bool
    types: dict[str, Any] | None
    """The column that gives the relations, if there are several."""
    features: ColumnReader


def edge_forms(graph: StoredGraph) -> list[EdgeForm]:
    if not graph.typed:
        weighted = next(iter(graph.whole)).weights is not None
        return [EdgeForm("edges", range(1), weighted, None, ColumnReader({}, 0))]
    forms, first, sizes = [], 0, graph.typed["sizes"]["links"]
    for (key, own), (count, width, weighted) in zip(graph.typed["links"], sizes, strict=True):
        relations = range(first, first := first + count)
        forms.append(EdgeForm(key, relations, weighted, own.get("types"), ColumnReader(own, width)))
    return forms


class RequestReader:
    def __init__(
        self,
        graph: StoredGraph,
        forms: list[EdgeForm],
        config: ColumnsConfig,
        memory: int,
        scratch: Path | None = None,
    ) -> None:
        """Only files need a `scratch` folder."""
        self.graph, self.config, self._memory, self._scratch = graph, config, memory, scratch
        self.forms = forms
        self._layouts: dict[tuple[bool, tuple[str, ...]], Layout] = {}

    def __call__(
        self,
        nodes: Given | Mapping[str, Given],
        edges: Given | Mapping[tuple[str, str, str], Given] | None,
    ) -> Request:
        graph, request = self.graph, Request({}, {})
        for name, given in nodes.items() if isinstance(nodes, Mapping) else [(graph.target, nodes)]:
            kind = _spelt(str(name), list(graph.types), "node type")
            if new := self._read_nodes(kind, given):
                request.nodes[kind] = new
        if graph.target not in request.nodes:
            of_type = f" of the type {graph.target}" * bool(graph.store.types)
            raise UserError(f"There are no new nodes{of_type}: give each a row with its id.")
        for form, given in self._by_form(edges):
            request.edges.update(self._read_edges(request, form, given))
        return request

    def _layout(self, weighted: bool, *types: str) -> Layout:
        if (key := (weighted, types)) not in self._layouts:
            config = self.config if weighted else replace(self.config, weight_column="")
            named = types * bool(self.graph.typed)
            scratch = self._scratch or Path()
            self._layouts[key] = Layout(config, scratch, self._memory, *named, prefix="add_")
        return self._layouts[key]

    def _read_nodes(self, kind: str, given: Given) -> NewNodes | None:
        layout, stored = self._layout(False, kind), self.graph.types[kind]
        if isinstance(given, str):
            table = layout.open_by_node("nodes", given)
        else:
            table = Table.in_memory(given, f"the new {kind} table", self._memory)
        column, pieces = layout.id_column(table), []
        for batch in table.batches([column]):
            pieces.append(filled_ids(batch))
            if (known := stored.find(pieces[-1]) >= 0).any():
                raise batch[0].error(
                    int(known.argmax()),
                    "the graph already has that node. Give the new one another id, or ask for "
                    "the stored one's prediction.",
                )
        if not pieces:
            return None
        refuse_totals(table, pieces[-1])
        ids = IdLookup(joined_ids(pieces, stored.id_type), self.graph.many_calls)
        if ids.has_repeats:
            raise repeated_ids(table, column, ids)
        return NewNodes(table, column, ids)

    def _by_form(self, edges: Given | Mapping[Any, Given] | None) -> list[tuple[EdgeForm, Given]]:
        forms = {form.key: form for form in self.forms}
        if isinstance(edges, Mapping):
            types, asked = self.forms[0].types, {"__".join(key) for key in edges}
            if types and len(forms) == 1 and asked - forms.keys():
                raise UserError(f"Give the edges as one table, with the column {types['name']}.")
            keys = (_spelt("__".join(key), list(forms), "table of edges") for key in edges)
            return [(forms[key], given) for key, given in zip(keys, edges.values(), strict=True)]
        if edges is not None and len(forms) > 1:
            raise UserError(
                f"The run reads several tables of edges: {listing(list(forms))}. Give a folder of "
                "files with those names or, in Python, a dict from (src, relation, dst) to a table."
            )
        return [] if edges is None else [(self.forms[0], edges)]

    def _read_edges(self, request: Request, form: EdgeForm, given: Given) -> dict[int, Listed]:
        head, name, tail, _ = self.graph.schema.relations[form.relations[0]]
        layout = self._layout(form.weighted, head, tail)
        if isinstance(given, str):
            ends = [request.nodes[kind].ids for kind in (head, tail) if kind in request.nodes]
            table = layout.open_edges(given, lambda cells: any(i.has_any(cells) for i in ends))
        elif not len(given):
            return {}
        else:
            table = Table.in_memory(given, f"the new {name} table", self._memory)
        columns = layout.edge_columns(table)
        # Repeated edges that were summed have weights too.
        if form.weighted and len(columns) < 3 and not self.graph.sums_repeats:
            raise UserError(f"The graph's edges have weights: add a column weight to {table.name}.")
        if form.types:
            table.require("data.type_column", form.types["name"])
        batches = table.batches([*columns, form.types["name"]] if form.types else columns)
        parts = [self._numbered(request, form, batch, len(columns) == 3) for batch in batches]
        if not parts:
            return {}
        src, dst, weight, codes = map(np.concatenate, zip(*parts, strict=True))
        features = np.empty((len(src), 0), np.float32)
        if form.features.width:
            features = np.concatenate([*form.features.read(table, columns)])
        if head == tail:
            codes[src == dst] = -1  # Self-loops are dropped, as in training.
        return {
            relation: Listed(src[rows], dst[rows], weight[rows], features[rows])
            for code, relation in enumerate(form.relations)
            if len(rows := np.flatnonzero(codes == code))
        }

    def _numbered(
        self, request: Request, form: EdgeForm, batch: list[Cells], weighted: bool
    ) -> tuple[np.ndarray, ...]:
        head, _, tail, _ = self.graph.schema.relations[form.relations[0]]
        src, dst = self._find(request, head, batch[0]), self._find(request, tail, batch[1])
        if (stored := (src >= request.count(head)) & (dst >= request.count(tail))).any():
            raise UserError(
                f"{batch[0].where(int(stored.argmax()))} joins two stored nodes. Give only the new "
                "nodes' edges, or recompute the whole graph with predict data=."
            )
        weight, codes = np.ones(len(src), np.float32), np.zeros(len(src), np.int64)
        if weighted:
            weight = checked_weights(numbers(batch[2]), batch[0].where)
        if types := form.types:
            codes = relation_codes(batch[-1], types)
            if codes.min() < 0:
                known = listing(types["categories"])
                raise batch[-1].error(int(codes.argmin()), f"the run's relations are {known}.")
        return src, dst, weight, codes

    def _find(self, request: Request, kind: str, cells: Cells) -> np.ndarray:
        ids, count = id_values(cells), request.count(kind)
        new = request.nodes[kind].ids if count else None
        nodes = new.find_exactly(ids).astype(np.int64) if new else np.full(len(ids), -1)
        if nodes.min() < 0:
            stored = self.graph.types[kind].find(ids, exactly=bool(nodes.max() >= 0))
            nodes = np.where((nodes < 0) & (stored >= 0), stored + count, nodes)
        if new and nodes.min() < 0:  # Such as 2.0 for 2, which takes longer to look for.
            stored = self.graph.types[kind].find(ids)
            nodes = np.where(nodes >= 0, nodes, np.where(stored < 0, new.find(ids), stored + count))
        if nodes.min() < 0:
            what = kind if self.graph.store.types else "node"
            raise cells.error(
                int(nodes.argmin()),
                f"that is neither a stored {what} nor a new one. Add it to the new nodes, or "
                "remove the edge.",
            )
        return nodes


def _spelt(name: str, known: list[str], what: str) -> str:
    for each in [name] if name in known else known:
        if each.casefold() == name.casefold():
            return each
    raise UserError(f"The run has no {what} {name}: it reads {listing(known)}. Leave that one out.")
