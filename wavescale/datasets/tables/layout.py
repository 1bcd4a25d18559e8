"""Opening a graph's tables, and finding their ids, labels and edges' ends."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from wavescale.common.errors import UserError
from wavescale.common.options import listing
from wavescale.common.progress import log
from wavescale.datasets.config import LINK, ColumnsConfig
from wavescale.datasets.fingerprints import File
from wavescale.datasets.tables.cells import column_key
from wavescale.datasets.tables.files import find_files
from wavescale.datasets.tables.parquet import ParquetPart
from wavescale.datasets.tables.parsed_copy import ParsedCopy
from wavescale.datasets.tables.reading import Part, Table, unreadable
from wavescale.datasets.tables.split_columns import splits_in_names
from wavescale.datasets.tables.text import Header, TextPart

type Given = str | pa.Table
"""A location, or a table in memory."""

ID_NAMES = ("id", "node_id", "node")
END_NAMES = (("src", "dst"), ("source", "target"), ("source", "destination"), ("from", "to"))
_OF_EDGES = ("edges", "pairs")


class Layout:
    """`types` are the node type of a table, or those at its edges' ends, which may name columns."""

    def __init__(
        self, config: ColumnsConfig, scratch: Path, memory: int, *types: str, prefix: str = "data."
    ) -> None:
        """`prefix` begins the keys that give the tables' locations, for errors to name."""
        self.config, self.scratch, self.memory, self._prefix = config, scratch, memory, prefix
        self._id_names: tuple[str, ...] = (config.id_column,) if config.id_column else ID_NAMES
        self._end_names = [(config.src_column or a, config.dst_column or b) for a, b in END_NAMES]
        # One key serves all tables of a typed graph, so each may have the usual names instead.
        named = [tuple(kind + suffix for kind in types) for suffix in ("_id", "Id", "")]
        if len(types) == 1:
            self._id_names += (*ID_NAMES, *(name for (name,) in named))
        elif types:
            self._end_names += [*END_NAMES, *((a, b) for a, b in named if a != b)]

    def open_by_node(self, key: str, location: str) -> Table:
        """A table with a row for a node."""
        header = Header(self._names_ids, _has_a_number)
        return self._open(key, location, header, ParsedCopy(self.scratch))

    def open_edges(
        self, location: str, has_node: Callable[[list[str]], bool] | None, key: str = "edges"
    ) -> Table:
        """A first row is an edge, not a header, if it has a number or a node's id in it.

        Without a node table to say whether it `has_node`, an id is a word that occurs again.
        """

        def opened(is_data: Callable[[list[str]], bool]) -> Table:
            return self._open(key, location, Header(self._names_ends, is_data), ParsedCopy(None))

        if has_node:
            return opened(lambda cells: _has_a_number(cells) or has_node(cells))
        table = opened(lambda _: True)
        if table.parts[0].has_header or _starts_with_an_edge(table):
            return table
        return opened(_has_a_number)

    def _open(self, key: str, location: str, header: Header, kept: ParsedCopy) -> Table:
        files = find_files(self._prefix + key, location)
        parts: list[Part] = []
        # Spark and Dask leave empty files for partitions without rows.
        files = [each for each in files if _start_of(each[0])] or files
        for file, constants in files:
            part = (
                ParquetPart(file, self.scratch, self.memory)
                if _is_parquet(file)
                else TextPart(file, self.config, header, kept)
            )
            part.constants = constants
            if key in _OF_EDGES and len(part.columns) == 2 and len({*part.columns} - {""}) == 1:
                part.columns = list(END_NAMES[0]) if all(part.columns) else part.columns
            parts.append(part)
        if key == "edges" and self.config.task == LINK:
            _split_by_file(parts, [file.path for file, _ in files])
        name = parts[0].name + (f" and {len(parts) - 1:,} more files" if parts[1:] else "")
        return Table(name, parts, self.memory, [file for file, _ in files])

    def _names_ids(self, keys: set[str]) -> bool:
        # pandas numbers unnamed columns from 0. Any other number is a cell.
        numbered = keys - {""} == set(map(str, range(len(keys - {""}))))
        names = (name for name in self._id_names if numbered or not name.isdigit())
        return any(column_key(name) in keys for name in names)

    def _names_ends(self, keys: set[str]) -> bool:
        names = (pair for pair in self._end_names if not "".join(pair).isdigit())
        return any({*map(column_key, pair)} <= keys for pair in names)

    def one_column(self, table: Table, key: str, default: str) -> str:
        name = getattr(self.config, key) or default
        found = table.require(f"data.{key}", name)
        if len(found) > 1:
            raise UserError(f"data.{key}={name} matches {listing(found)}: name one column.")
        return found[0]

    def id_column(self, table: Table) -> str:
        if _is_bare_pair(table) and not self.config.id_column:
            return table.columns[0]
        return table.find(*self._id_names) or self.one_column(table, "id_column", "id")

    def label_columns(self, table: Table, only_labels: bool) -> list[str]:
        """In a table that is there for its labels, one other column needs no particular name."""
        config = self.config
        pattern = config.label_column or "label"
        others = [name for name in table.columns if name != self.id_column(table)]
        others = [name for name in others if column_key(name) != "split"]
        if found := table.matching(pattern):
            return found
        if len(others) == 1 and not config.label_column and (only_labels or _is_bare_pair(table)):
            return others
        error = table.no_column("data.label_column", pattern)
        if only_labels or (config.label_column and not config.snapshot):
            raise error
        if not config.snapshot:
            log.warning("%s Without it, all nodes are unlabelled.", error)
        return []

    def has_usual_ends(self, table: Table) -> bool:
        return any(all(map(table.find, pair)) for pair in END_NAMES)

    def edge_columns(self, table: Table) -> list[str]:
        """The columns of an edge's start and end, and of its weight if it has one."""
        config = self.config
        pairs = ([table.find(name) for name in pair] for pair in self._end_names)
        ends = next(([*filter(None, pair)] for pair in pairs if all(pair)), None)
        own = {*table.columns} - ({"split"} & table.parts[0].constants.keys())
        headerless = table.columns[:2] == ["1", "2"]
        if headerless and len(own) > 2 and config.weight_column is None:
            raise UserError(
                f"{table.name} has {len(own)} columns and no header. Set "
                "data.weight_column=3 if the third holds weights, or data.weight_column='' if not."
            )
        if ends is None and not (config.src_column or config.dst_column):
            if headerless or len(own) == 2:
                ends = table.columns[:2]
            if ends and not headerless:
                log.info("Taking %s as the names of the columns of %s", listing(ends), table.name)
        ends = ends or [
            self.one_column(table, "src_column", "src"),
            self.one_column(table, "dst_column", "dst"),
        ]
        if config.weight_column:
            return [*ends, self.one_column(table, "weight_column", "")]
        weight = table.find("weight", "weights") if config.weight_column is None else None
        return [*ends, weight] if weight and weight not in ends else ends


def _split_by_file(parts: list[Part], paths: list[str]) -> None:
    named = (name for part in parts for name in (*part.columns, *part.constants))
    if (words := splits_in_names(paths)) and "split" not in map(column_key, named):
        for part, word in zip(parts, words, strict=True):
            part.constants = part.constants | {"split": word}


def _is_bare_pair(table: Table) -> bool:
    """Two columns without a header are an id and a label."""
    return not table.parts[0].has_header and len(table.columns) == 2


def _has_a_number(cells: list[str]) -> bool:
    return any(cell.lstrip("-").replace(".", "", 1).isdigit() for cell in cells)


def _starts_with_an_edge(table: Table) -> bool:
    """For a table that is read as if it had no header. Each of its files may repeat one."""
    first, seen = None, 0
    for batch in table.map(list, table.columns[:2]):
        ends = [pc.utf8_trim_whitespace(cells.values) for cells in batch]
        first = first or pa.array([end[0].as_py() for end in ends])
        seen += sum(pc.is_in(end, first).true_count for end in ends)
        if seen > 2 * len(table.parts) or _has_a_number(first.to_pylist()):
            return True
    return False


def _start_of(file: File) -> bytes:
    try:
        with file.filesystem.open_input_file(file.path) as stream:
            return stream.read(4)
    except OSError as error:
        raise unreadable(file.name, error) from error


def _is_parquet(file: File) -> bool:
    suffixes = PurePosixPath(file.path.lower()).suffixes
    if _start_of(file) == b"PAR1" or suffixes[-1:] == [".parquet"]:
        return True
    if {".parquet", ".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather"} & {*suffixes[-2:]}:
        raise UserError(f"{file.name} is not CSV, TSV or plain Parquet. Save it as one of those.")
    return False
