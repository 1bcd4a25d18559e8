"""Reading a store."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wavescale.common.ascending import locate
from wavescale.common.errors import UserError
from wavescale.common.folders import Folder
from wavescale.common.options import require
from wavescale.datasets.fingerprints import digest
from wavescale.datasets.source import Labels, Source, Task
from wavescale.filters.config import BankConfig, ChannelKind
from wavescale.filters.graph import Graph
from wavescale.filters.relations import TypedGraph
from wavescale.filters.schema import Schema, channel_kinds
from wavescale.store.files import (
    check_present,
    from_matrix,
    from_vector,
    map_batch,
    map_table,
    read_projection,
    to_matrix,
    to_vector,
    verify,
)
from wavescale.store.manifest import (
    CHANNELS,
    FEATURES,
    GROUP_SUFFIX,
    MANIFEST,
    WORK,
    Block,
    Group,
    Manifest,
    StoredLabels,
    listed_files,
    read_sealed,
)
from wavescale.store.mapped_adjacency import MappedBlocks
from wavescale.store.order import NodeOrder, locate_ids
from wavescale.store.torch_dataset import Batches


class Store:
    """Filter responses in shards, with the graph that they came from.

    A *node* is a position in the partition's order; `ids` and `find` translate to and from the
    user's own ids. Nothing that is read keeps a file's pages in memory, except `graph`'s blocks.
    """

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        added: dict[str, Group] | None = None,
        base: Folder | None = None,
    ) -> None:
        self.folder, self.manifest, self.added = folder, manifest, added or {}
        self.base = base or folder
        """Where the graph is: another store's folder, if this one is temporary."""
        self.location, self.name = folder.location, manifest["name"]
        self.num_nodes = manifest["num_nodes"]
        self.bank = BankConfig(**manifest["settings"]["bank"])
        self.dtype: torch.dtype = getattr(torch, self.bank.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.manifest, self.added, self.base)

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    @property
    def fingerprint(self) -> str:
        """Identifies the graph, the settings, the nodes' order and the stored rows."""
        files = listed_files([self.manifest["order"], self.manifest["rows"]])
        return digest(self.manifest["settings"], [file["xxh3_128"] for file in files])

    @property
    def label_fingerprint(self) -> str:
        return self.manifest["label_fingerprint"]

    @property
    def labellings(self) -> dict[str, StoredLabels | None]:
        """The present labels and all earlier ones, by fingerprint."""
        earlier = self.manifest.get("earlier_labels", {})
        return earlier | {self.label_fingerprint: self.manifest["labels"]}

    def with_labels(self, fingerprint: str) -> "Store":
        """This store as it is under one of its `labellings`."""
        manifest = self.manifest.copy()
        manifest.update({"labels": self.labellings[fingerprint], "label_fingerprint": fingerprint})
        return with_added_groups(Store(self.folder, manifest, base=self.base))

    def is_made_from(self, source: Source) -> bool:
        """Whether this holds the graph of `source` as it now is, labels apart."""
        data = self.manifest["settings"]["data"]
        return (data["graph"], data["duplicates"]) == (
            source.graph_fingerprint(),
            source.duplicates,
        )

    @property
    def encoding(self) -> dict[str, Any]:
        return self.manifest["encoding"]

    @property
    def compressed(self) -> bool:
        """Whether the bank's channels are those of the features times a `projection`."""
        return "projection" in self.manifest

    @property
    def projection(self) -> np.ndarray | None:
        """float32 [encoded columns, stored columns], read-only; None for exact responses."""
        file = self.manifest.get("projection")
        return None if file is None else read_projection(self.folder, file)

    @cached_property
    def schema(self) -> Schema | None:
        """None for a graph of one type and one relation."""
        related = self.manifest.get("related")
        return Schema.load(related["schema"]) if related else None

    @property
    def kinds(self) -> dict[str, ChannelKind]:
        """Of the channels that precompute made: the bank's, and those of paths of relations."""
        return channel_kinds(self.bank, self.schema)

    @cached_property
    def types(self) -> dict[str, "Store"]:
        """The node types besides the target. Those next to it may have responses."""
        others = self.manifest["related"]["types"] if self.schema else []
        return {each["name"]: Store(self.base, each) for each in others}

    @property
    def type_projections(self) -> dict[str, np.ndarray]:
        """The `projection` of each of `types` that has one."""
        pairs = ((kind, each.projection) for kind, each in self.types.items())
        return {kind: projection for kind, projection in pairs if projection is not None}

    @property
    def relation_blocks(self) -> list[Block]:
        sides = self.manifest["related"]["sides"] if self.schema else []
        return [block for relation in sides for side in relation for block in side]

    @property
    def groups(self) -> dict[str, Group]:
        own = {FEATURES: self.manifest["features"]} if "features" in self.manifest else {}
        return own | self.added

    @property
    def channels(self) -> list[str]:
        """The bank's channels, and then those that were added."""
        return [channel for group in self.groups.values() for channel in group["exponents"]]

    @property
    def parts(self) -> int:
        return len(self.manifest["bounds"]) - 1

    @property
    def num_rows(self) -> int:
        return self.manifest["rows"]["count"]

    @property
    def complete(self) -> bool:
        """Whether every node is stored, and is a target."""
        return self.manifest["rows"]["file"] is None

    @property
    def has_halo(self) -> bool:
        """Whether the targets' neighbours are stored."""
        return self.complete or bool(self.manifest["rows"]["halo"])

    @property
    def entries(self) -> int:
        """The adjacency's entries: two for each edge."""
        return sum(block["entries"] for block in self.manifest["adjacency"])

    @property
    def block_bytes(self) -> list[int]:
        """The size of each of the adjacency's blocks."""
        return [block["file"]["bytes"] for block in self.manifest["adjacency"]]

    @cached_property
    def order(self) -> NodeOrder:
        return NodeOrder(self.base, self.manifest["order"])

    @cached_property
    def nodes(self) -> np.ndarray:
        """The stored nodes, ascending."""
        return np.arange(self.num_nodes) if self.complete else self._rows("node").astype(np.int64)

    @cached_property
    def targets(self) -> np.ndarray:
        """The stored nodes that are more than another's halo."""
        return self.nodes if self.complete else self.nodes[self._rows("target")]

    def _rows(self, column: str) -> np.ndarray:
        file = self.manifest["rows"]["file"]
        assert file is not None
        return to_vector(map_table(self.folder, file)[column].combine_chunks())

    def shard_rows(self, shard: int) -> range:
        """A shard's place among the stored nodes."""
        bounds = self.manifest["bounds"][shard : shard + 2]
        return range(*(bounds if self.complete else np.searchsorted(self.nodes, bounds).tolist()))

    def nodes_at(self, rows: range) -> np.ndarray:
        """A slice of `nodes`, without listing all of them."""
        whole = self.complete
        return np.arange(rows.start, rows.stop) if whole else self.nodes[rows.start : rows.stop]

    def labels(self) -> Labels | None:
        """Every labelled node, whether it is stored or not; the split nodes always are."""
        stored = self.manifest["labels"]
        if stored is None:
            return None
        table = map_table(self.base, stored["file"])
        nodes, label, splits = (
            table[name].combine_chunks() for name in ("node", "label", "splits")
        )
        values = to_vector(label) if pa.types.is_integer(label.type) else to_matrix(label)
        task = Task(**stored["task"])
        nodes = to_vector(nodes).astype(np.int64)
        return Labels(
            task, nodes, values.copy(), to_matrix(splits).T.copy(), stored.get("drawn", False)
        )

    def required_labels(self) -> Labels:
        if "links" in self.manifest:
            raise UserError(f"{self.location} is a store of links: add data.task=link.")
        if (labels := self.labels()) is None:
            raise UserError(f"{self.name} has no labels to train on: see data.label_column.")
        return labels

    def source_order(self, nodes: ArrayLike) -> np.ndarray:
        """Each node's index in the source."""
        return self.order.sources()[np.asarray(nodes, np.int64)].astype(np.int64)

    def ids(self, nodes: ArrayLike) -> pa.Array:
        """The user's own ids."""
        indices, file = from_vector(self.source_order(nodes)), self.manifest["ids"]
        if file is None:
            return indices
        return map_table(self.base, file)["id"].take(indices).combine_chunks()

    def find(self, ids: Any) -> np.ndarray:
        """The nodes that have the user's `ids`, which must all be in the graph."""
        file = self.manifest["ids"]
        known = None if file is None else map_table(self.base, file)["id"]
        indices = locate_ids(ids, known, self.num_nodes)
        return NodeOrder(self.base, self.manifest["order"]).positions()[indices].astype(np.int64)

    def graph(self, device: torch.device | str = "cpu", directions: bool = False) -> Graph:
        """The adjacency, mapped a block at a time; `.to(device)` keeps all of it resident."""
        blocks = MappedBlocks(self.base, self.manifest["adjacency"], directions)
        graph = Graph(self.num_nodes, blocks, device, self.degrees())
        if not self.schema:
            return graph
        return TypedGraph(graph, self.schema, self.counts, self._side_blocks)

    @property
    def counts(self) -> dict[str, int]:
        """The nodes of each type of a typed graph."""
        assert self.schema
        return {self.schema.target: self.num_nodes} | {
            k: s.num_nodes for k, s in self.types.items()
        }

    def _side_blocks(self, relation: int, of_tail: bool) -> MappedBlocks:
        assert self.schema
        blocks = self.manifest["related"]["sides"][relation][of_tail]
        return MappedBlocks(self.base, blocks, self.schema.relations[relation].one_way)

    def degrees(self) -> Tensor:
        """float32 [n]: weighted degrees, 0 at an isolated node."""
        degrees = np.empty(self.num_nodes, np.float32)
        for block in self.manifest["adjacency"]:
            part = np.from_dlpack(map_batch(self.base, block["file"])["degree"])
            degrees[block["start"] : block["start"] + len(part)] = part
        return torch.from_numpy(degrees)

    def count_entries(self, nodes: np.ndarray) -> int:
        """In the adjacency's rows for the ascending `nodes`."""
        total = 0
        for block in MappedBlocks(self.base, self.manifest["adjacency"], False):
            rows = nodes[slice(*np.searchsorted(nodes, [block.start, block.stop]))] - block.start
            total += int(np.diff(block.offsets.numpy())[rows].sum())
        return total

    def group_of(self, channel: str) -> Group:
        for group in self.groups.values():
            if channel in group["exponents"]:
                return group
        raise UserError(f"The store has no channel {channel}: it has {', '.join(self.channels)}.")

    def width(self, channel: str) -> int:
        return self.group_of(channel)["width"]

    def scales(self, channels: Sequence[str]) -> Tensor:
        """float32 [C, F]: what the values of `read` are multiplied by to give true ones."""
        exponents = np.array(
            [self.group_of(name)["exponents"][name] for name in channels], np.int32
        )
        return torch.from_numpy(np.ldexp(np.float32(1), exponents))

    def read(self, channels: Sequence[str], nodes: ArrayLike) -> Tensor:
        """[len(nodes), C, F] in the stored precision, for channels of one width."""
        widths = {self.width(channel) for channel in channels}
        if len(widths) != 1:
            raise UserError(f"The channels {', '.join(channels)} differ in width: read them apart.")
        rows = self.rows_of(np.asarray(nodes, np.int64))
        ascending = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows)
        rows = rows if ascending is None else rows[ascending]
        result = torch.from_numpy(np.empty((len(rows), len(channels), *widths), self.bank.dtype))
        for group in self.groups.values():
            slots = [slot for slot, name in enumerate(channels) if name in group["exponents"]]
            for batch, picks, found in self._batches_with(group, rows) if slots else ():
                places = found if ascending is None else torch.from_numpy(ascending[found])
                for slot in slots:
                    values = torch.from_dlpack(batch[channels[slot]].flatten()).view(len(batch), -1)
                    picked = (
                        values[picks] if isinstance(picks, slice) else values.index_select(0, picks)
                    )
                    result[places, slot] = picked
        return result

    def rows_of(self, nodes: np.ndarray) -> np.ndarray:
        """Their places among the stored nodes."""
        if self.complete:
            rows, stored = nodes, (nodes >= 0) & (nodes < self.num_nodes)
        else:
            rows, stored = locate(nodes, self.nodes)
        if not stored.all():
            node = int(nodes[~stored][0])
            if not 0 <= node < self.num_nodes:
                raise UserError(f"There is no node {node}: the graph has {self.num_nodes:,}.")
            raise UserError(
                f"The node with the id {self.ids([node])[0]} is not among the stored rows of "
                f"{self.location}. Precompute with keep=all to store every node."
            )
        return rows

    def _batches_with(
        self, group: Group, rows: np.ndarray
    ) -> Iterator[tuple[pa.RecordBatch, slice | Tensor, slice]]:
        """The batches that have the ascending `rows`, with their places in it and in `rows`."""
        starts = [self.shard_rows(shard).start for shard in range(self.parts)]
        done = 0
        while done < len(rows):
            shard = int(np.searchsorted(starts, rows[done], "right")) - 1
            index = (int(rows[done]) - starts[shard]) // group["batch_rows"]
            batch = map_batch(self.folder, group["shards"][shard], index)
            first = starts[shard] + index * group["batch_rows"]
            found = slice(done, int(np.searchsorted(rows, first + len(batch))))
            picks, done = rows[found] - first, found.stop
            is_run = (np.diff(picks) == 1).all()
            yield (
                batch,
                slice(picks[0], picks[-1] + 1) if is_run else torch.from_numpy(picks),
                found,
            )

    def responses(self, channel: str, ids: Any) -> np.ndarray:
        """float32 [len(ids), F]: a channel's true values, a row for each of the user's own ids."""
        return self.true_values([channel], self.find(ids))[:, 0].numpy()

    def true_values(self, channels: Sequence[str], nodes: ArrayLike) -> Tensor:
        """As `read`, in float32 and unscaled."""
        return self.read(channels, nodes).float().mul_(self.scales(channels))

    def torch_dataset(
        self,
        split: str = "train",
        channels: Sequence[str] | None = None,
        batch_size: int = 1024,
        shuffle: bool | None = None,
        index: int = 0,
    ) -> Batches:
        """Batches of the `train`, `valid` or `test` nodes' true values and labels.

        By default of the bank's channels, and shuffled for `train`. `index` is `data.split`.
        """
        require("batch_size", batch_size, batch_size >= 1, "at least 1")
        names = [channels] if isinstance(channels, str) else list(channels or self.kinds)
        self.read(names, [])  # Refuses unknown channels now, not in the middle of a loop.
        examples = self.required_labels().part(split, index)
        shuffle = split == "train" if shuffle is None else shuffle
        return Batches(partial(self.true_values, names), examples, batch_size, shuffle)

    def batches(
        self, shard: int, channels: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """A shard's `node`, `id` and channels, by default the bank's, as true float32 values."""
        rows, step = self.shard_rows(shard), self.manifest["features"]["batch_rows"]
        for start in range(0, len(rows), step):
            nodes = self.nodes_at(rows[start : start + step])
            columns = {
                channel: from_matrix(self.true_values([channel], nodes)[:, 0].numpy())
                for channel in (self.kinds if channels is None else channels)
            }
            yield pa.record_batch(
                {"node": nodes.astype(np.int32), "id": self.ids(nodes), **columns}
            )

    def dataset(self, group: str = FEATURES) -> Any:
        """A group's shards as a `pyarrow.dataset.Dataset`, with values as stored: see `scales`."""
        from pyarrow import dataset

        files = self.groups[group]["shards"]
        for file in files if self.folder.local else ():
            verify(self.folder, file)
        paths = [self.folder.path(file["path"]) for file in files]
        return dataset.dataset(paths, format="arrow", filesystem=self.folder.filesystem)


def open_store(location: str | os.PathLike[str]) -> Store:
    """The finished store at a path or URI."""
    folder = Folder(location)
    if not folder.exists(MANIFEST):
        if folder.exists(WORK):
            raise UserError(f"The store {folder} is unfinished: repeat its precompute to continue.")
        raise UserError(f"There is no store at {folder}. `wavescale precompute` makes one.")
    store = with_added_groups(Store(folder, read_sealed(folder, MANIFEST)))
    check_present(folder, listed_files([store.manifest, store.added]))
    return store


def with_added_groups(store: Store) -> Store:
    """The store with those groups in its folder that were made from its present rows and labels."""
    folder = store.folder / CHANNELS
    names = [name for name in folder.names() if name.endswith(GROUP_SUFFIX)]
    added = {
        name.removesuffix(GROUP_SUFFIX): content["group"]
        for name in names
        if (content := read_sealed(folder, name))["made_from"] == made_from(store)
    }
    return Store(store.folder, store.manifest, added, store.base)


def made_from(store: Store) -> list[str]:
    return [store.fingerprint, store.label_fingerprint]
