"""From tables, in files or in memory, to a plain or a typed source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.source import Source
from wavescale.datasets.tables.edges import EdgeTable
from wavescale.datasets.tables.folder import Triple, named_relation
from wavescale.datasets.tables.ids import IdIndex, distinct_ids
from wavescale.datasets.tables.layout import Given, Layout
from wavescale.datasets.tables.leaks import remedies
from wavescale.datasets.tables.nodes import LabelColumns, NodeTable
from wavescale.datasets.tables.reading import Table
from wavescale.datasets.tables.source import TableSource
from wavescale.datasets.tables.two_types import two_types
from wavescale.datasets.typed.edge_leaks import refuse_edge_copies
from wavescale.datasets.typed.links import PLAIN, GraphParts, Links
from wavescale.datasets.typed.matching import TYPED, choose_target, given_to_links, given_to_nodes
from wavescale.datasets.typed.source import TypedSource
from wavescale.executor import Executor, InProcess

_PATTERN_KEYS = ("feature_columns", "categorical_columns", "ignored_columns", "text_columns")


def open_tables(
    config: ColumnsConfig,
    edges: Given | Mapping[Triple, Given],
    nodes: Any,
    scratch: Path,
    memory: int,
    encoding: dict[str, Any] | None,
    executor: Executor | None = None,
) -> Source:
    """One table of each, or a mapping from each relation and type to its table."""
    executor, is_named = executor or InProcess(), isinstance(edges, Mapping)
    tables = _Tables(config, scratch, memory, edges, nodes)
    is_typed = is_named or TYPED in (encoding or {})
    target = PLAIN[0]
    if is_typed:
        target = choose_target(config, tables.types, tables.labelled(), encoding)
    labels = tables.target_labels(target)
    tables.require_patterns(target)
    sources = {}
    for kind in sorted(tables.types, key=lambda kind: (kind != target, kind)):
        given = given_to_nodes(encoding, kind) if is_typed else encoding
        own = labels if kind == target else None
        settings, index = tables.scoped(kind, target), tables.index(kind, own)
        sources[kind] = NodeTable(settings, index, own or LabelColumns([]), given, executor)
    links = [
        EdgeTable(_scoped(config, table), triple, table, columns, sources, given, executor)
        for triple, (table, columns) in tables.edges.items()
        for given in [given_to_links(encoding, "__".join(triple))]
    ]
    _check_text_model(
        config, [*map(NodeTable.encoding, sources.values()), *map(EdgeTable.encoding, links)]
    )
    if not is_typed and links[0].is_plain:
        return TableSource(sources[target], links[0])
    source = TypedSource(config, sources, links, memory, encoding)
    if not config.snapshot:
        named = (*(config.feature_columns or ()), config.type_column or "")
        exempt = {found for each in links for found in map(each.table.find, named) if found}
        refuse_edge_copies(source, exempt, remedies)
    return source


def table_parts(
    config: ColumnsConfig,
    edges: Given | Mapping[Triple, Given],
    nodes: Any,
    scratch: Path,
    memory: int,
    executor: Executor,
) -> GraphParts:
    """Neither labels nor the edges' other columns are read."""
    if nodes is None and isinstance(edges, str) and (triple := named_relation(edges)):
        edges = {triple: edges}
    if nodes is None and not isinstance(edges, Mapping):
        layout = Layout(config, scratch, memory)
        table = layout.open_edges(edges, None) if isinstance(edges, str) else None
        if types := two_types(layout, table or Table.in_memory(edges, "the edge table", memory)):
            (head, src), (tail, dst) = types.items()
            log.info("The columns %s and %s are two node types, whose ids count apart.", src, dst)
            config = replace(config, src_column=src, dst_column=dst)
            edges = {(head, PLAIN[1], tail): edges}
    tables = _Tables(config, scratch, memory, edges, nodes)
    tables.require_patterns(None)
    if config.label_column and not config.labels:  # A misspelt one would leave the labels in.
        node_tables = [index.table for index in tables.nodes.values()]
        _require_somewhere("data.label_column", config.label_column, node_tables, several=True)
    sources = {
        kind: NodeTable(
            tables.scoped(kind, None), tables.index(kind, None), LabelColumns([]), None, executor
        )
        for kind in tables.types
    }
    bare = replace(config, feature_columns=[])
    links: list[Links] = [
        EdgeTable(_scoped(bare, table), triple, table, columns, sources, None, executor)
        for triple, (table, columns) in tables.edges.items()
    ]
    _check_text_model(config, [*map(NodeTable.encoding, sources.values())])
    return GraphParts(dict(sources), links)


def _check_text_model(config: ColumnsConfig, encodings: list[dict[str, Any]]) -> None:
    columns = (column for each in encodings for column in each["columns"])
    models = [column["model"] for column in columns if column["kind"] == "embedding"]
    if config.text_model and config.snapshot:
        log.info("Text is read as the run read it: %s.", models[0] if models else "with no model")
    elif config.text_model and not models:
        raise UserError(
            "data.text_model is set, but no column looks like free text. Name the columns with "
            "data.text_columns, or leave the model out."
        )


class _Tables:
    def __init__(
        self,
        config: ColumnsConfig,
        scratch: Path,
        memory: int,
        edges: Given | Mapping[Triple, Given],
        nodes: Any,
    ) -> None:
        is_named, nodes = isinstance(edges, Mapping), {} if nodes is None else nodes
        if not isinstance(edges, Mapping):
            edges, nodes = {PLAIN: edges}, nodes if isinstance(nodes, dict) else {PLAIN[0]: nodes}
        self.config, self._memory, self._is_named = config, memory, is_named
        self._layout = lambda *types: Layout(config, scratch, memory, *types * is_named)
        self.nodes = {kind: self._open_nodes(kind, given) for kind, given in nodes.items()}
        self.edges = {triple: self._open_edges(triple, given) for triple, given in edges.items()}
        self.types = sorted({*nodes, *(kind for triple in edges for kind in triple[::2])})
        self._require_linked()

    def _open_nodes(self, kind: str, given: Given) -> IdIndex:
        layout = self._layout(kind)
        if isinstance(given, str):
            table = layout.open_by_node("nodes", given)
        else:
            table = Table.in_memory(given, f"the {kind} table", self._memory)
        return IdIndex(table, layout.id_column(table))

    def _open_edges(self, triple: Triple, given: Given) -> tuple[Table, list[str]]:
        layout, ends = self._layout(*triple[::2]), [self.nodes.get(kind) for kind in triple[::2]]

        def has_node(cells: list[str]) -> bool:
            return any(index and index.ids.has_any(cells) for index in ends)

        if isinstance(given, str):
            table = layout.open_edges(given, has_node if any(ends) else None)
        else:
            table = Table.in_memory(given, f"the {triple[1]} table", self._memory)
        weights = self.config.weight_column
        if self._is_named and weights and not table.matching(weights):
            layout.config = replace(self.config, weight_column=None)
        return table, layout.edge_columns(table)

    def _label_columns(self, kind: str) -> list[str]:
        pattern = self.config.label_column or "label"
        return self.nodes[kind].table.matching(pattern) if kind in self.nodes else []

    def labelled(self) -> list[str]:
        """The ids in a table of labels might be those of any type."""
        return [kind for kind in self.types if self._label_columns(kind) and not self.config.labels]

    def target_labels(self, kind: str) -> LabelColumns:
        layout = self._layout(kind)
        if self.config.labels:
            table = layout.open_by_node("labels", self.config.labels)
            return LabelColumns(layout.label_columns(table, True), (table, layout.id_column(table)))
        index = self.nodes.get(kind)
        return LabelColumns(layout.label_columns(index.table, False) if index else [])

    def index(self, kind: str, labels: LabelColumns | None) -> IdIndex:
        """A type without a table has the nodes that the edges or the labels mention."""
        if kind in self.nodes:
            return self.nodes[kind]
        mentions = [
            (table, names)
            for triple, (table, columns) in self.edges.items()
            if (
                names := [
                    name for name, own in zip(columns, triple[::2], strict=False) if own == kind
                ]
            )
        ]
        apart = [(labels.apart[0], [labels.apart[1]])] if labels and labels.apart else []
        ids = pa.table({"id": distinct_ids(mentions + apart)})
        if labels is None and not len(ids):  # Its relations are empty; no edge reaches this node.
            ids = pa.table({"id": [0]})
        name = f"the type {kind}" if self._is_named else mentions[0][0].name
        return IdIndex(Table.in_memory(ids, name, self._memory), "id")

    def scoped(self, kind: str, target: str | None) -> ColumnsConfig:
        """Labels of another type may copy the target's, so they are no features either."""
        index = self.nodes.get(kind)
        config = _scoped(self.config, index.table if index else None)
        if kind == target:
            return config
        usual = index.table.matching("label") if index else []
        ignored = [*config.ignored_columns, *self._label_columns(kind), *usual]
        return replace(config, ignored_columns=ignored, time_column=None)

    def require_patterns(self, target: str | None) -> None:
        """Each column that a key names must be in some table."""
        if self.config.snapshot:
            return
        edges = [table for table, _ in self.edges.values()]
        own_first = sorted(self.nodes, key=lambda kind: kind != target)
        tables = [*(self.nodes[kind].table for kind in own_first), *edges]
        for key in _PATTERN_KEYS:
            for pattern in getattr(self.config, key) or ():
                _require_somewhere(f"data.{key}", pattern, tables, self._is_named)
        for key in ("type_column", "weight_column"):
            if pattern := getattr(self.config, key):
                _require_somewhere(f"data.{key}", pattern, edges, self._is_named)

    def _require_linked(self) -> None:
        """A table that no edges name, beside a type without one, is most likely misspelt."""
        linked = {kind for triple in self.edges for kind in triple[::2]}
        unlinked, bare = sorted(set(self.nodes) - linked), sorted(linked - set(self.nodes))
        if unlinked and bare and not self.config.snapshot:
            raise UserError(
                f"No edge table names the type {listing(unlinked)}, and {listing(bare)} has no "
                "node table. Give them the same name, or move the unused table away."
            )
        if unlinked:
            log.warning("No edge table names the type %s, so it is not used.", listing(unlinked))


def _require_somewhere(key: str, pattern: str, tables: Sequence[Table], several: bool) -> None:
    if any(table.matching(pattern) for table in tables):
        return
    if not several:
        raise tables[0].no_column(key, pattern)
    columns = dict.fromkeys(name for table in tables for name in table.columns)
    raise UserError(
        f"No table has the column {pattern} that {key} names: they have {listing([*columns], 40)}."
    )


def _scoped(config: ColumnsConfig, table: Table | None) -> ColumnsConfig:
    """With only the patterns that name some of this table's columns."""
    changes: dict[str, Any] = {
        key: [pattern for pattern in patterns if table and table.matching(pattern)]
        for key in _PATTERN_KEYS
        if (patterns := getattr(config, key))
    }
    return replace(config, **changes)
