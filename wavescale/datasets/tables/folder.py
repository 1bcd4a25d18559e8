"""Where a graph's tables are: named one by one, or in the folder that `data.path` names."""

import re
from collections.abc import Callable, Collection, Iterable

from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.options import listing
from wavescale.datasets.config import TablesConfig
from wavescale.datasets.tables.litter import LITTER, NOTES

type Triple = tuple[str, str, str]

_SUFFIX = r"(?i)(\.(csv|tsv|tab|txt|parquet|pq|mtx|gz|bz2|xz|zst|lz4|zip))+$"
_FORMS = "nodes.* and edges.*, or nodes/TYPE.* and edges/SRC__RELATION__DST.*"


def table_locations(
    config: TablesConfig,
) -> tuple[str, str | None] | tuple[dict[Triple, str], dict[str, str]]:
    """Of the edges and the nodes: one table each, or one for each relation and type."""
    if not config.path:
        if not config.edges:
            raise UserError(
                "data=tables needs data.edges=FILE, and usually data.nodes=FILE; or data.path=DIR."
            )
        return config.edges, config.nodes or None
    if config.edges or config.nodes:
        raise UserError("Give either data.path, or data.edges and data.nodes.")
    folder = Folder(config.path)
    if not (is_folder(folder) and (edges := _entry(folder, "edges"))):
        raise UserError(f"data.path={folder} has no edges. It must be a folder with {_FORMS}.")
    nodes = _entry(folder, "nodes")
    if not _names_relations(edges):
        return str(edges), str(nodes) if nodes else None
    if nodes and not is_folder(nodes):
        raise UserError(f"The edges have types, so {nodes} must be a folder: nodes/TYPE.*.")
    types = _by_key(nodes, _tables(nodes), _stem) if nodes else {}
    return _by_relation(edges, types), types


def added_locations(
    nodes: str, edges: str | None, types: Collection[str]
) -> tuple[str | dict[str, str], str | dict[Triple, str] | None]:
    """Of new nodes and edges: a table each, or folders with one for each of `types` or relation."""
    by_type = {}
    if types and any(
        _stem(name).casefold() in map(str.casefold, types) for name in _tables(Folder(nodes))
    ):
        by_type = _by_key(Folder(nodes), _tables(Folder(nodes)), _stem)
    if edges and _names_relations(Folder(edges)):
        return by_type or nodes, _by_relation(Folder(edges), types)
    return by_type or nodes, edges


def named_relation(location: str) -> Triple | None:
    """That of a table whose name is SRC__RELATION__DST."""
    words = _segments(Folder.of_file(location)[1])
    return (words[0], "_".join(words[1:-1]), words[-1]) if words[2:] and all(words) else None


def _names_relations(edges: Folder) -> bool:
    return any(len(_segments(name)) > 1 for name in _tables(edges))


def _by_relation(edges: Folder, types: Iterable[str]) -> dict[Triple, str]:
    spelling = {kind.casefold(): kind for kind in types}

    def triple(name: str) -> Triple:
        head, *relation, tail = segments if len(segments := _segments(name)) > 1 else ("", "")
        if not (head and relation and tail):
            raise UserError(f"{edges / name} is not named SRC__RELATION__DST: rename or move it.")
        head, tail = (spelling.setdefault(kind.casefold(), kind) for kind in (head, tail))
        return head, "_".join(relation), tail

    return _by_key(edges, _tables(edges), triple)


def is_folder(folder: Folder) -> bool:
    return not folder.filesystem.get_file_info(folder.path()).is_file


def _tables(folder: Folder) -> list[str]:
    names = folder.names() if is_folder(folder) else []
    return [name for name in names if not (name.startswith(LITTER) or re.fullmatch(NOTES, name))]


def _stem(name: str) -> str:
    """Without its suffixes, even one of a format that is then refused."""
    return re.sub(r"(?i)\.(xlsx?|ods|jsonl?|feather)$", "", re.sub(_SUFFIX, "", name)).strip()


def _segments(name: str) -> list[str]:
    return [] if "=" in name else re.split("_{2,}", _stem(name))


def _entry(folder: Folder, stem: str) -> Folder | None:
    names = [name for name in _tables(folder) if _stem(name).casefold() == stem]
    return Folder(_by_key(folder, names, lambda _: stem)[stem]) if names else None


def _by_key[Key](folder: Folder, names: Iterable[str], key: Callable[[str], Key]) -> dict[Key, str]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(str(key(name)).casefold(), []).append(name)
    if twice := next((same for same in found.values() if same[1:]), None):
        raise UserError(
            f"{folder} has the same table more than once: {listing(twice)}. Keep one, or put the "
            "parts of one table in a folder of that name."
        )
    return {key(name): str(folder / name) for (name,) in found.values()}
