"""The store's format: what its JSON files hold. docs/store.md describes it for readers.

Stores must open in every later release. Keys may be added; any other change needs a new VERSION.
"""

import json
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict, cast

from wavescale.common.errors import UnreadableError
from wavescale.common.folders import Folder
from wavescale.datasets.fingerprints import digest

FORMAT = "wavescale-store"
VERSION, TYPED_VERSION, LINK_VERSION = 1, 2, 3
"""Only a store with `related` has the second, and one with `links` the third."""
MANIFEST = "manifest.json"
CHANNELS = "channels"
GROUP_SUFFIX = ".group.json"
WORK = ".wavescale-work"
LOCK = ".wavescale-lock"
FEATURES = "features"
REBUILD = "Build the store again with overwrite=true."


class File(TypedDict):
    path: str
    bytes: int
    xxh3_128: str
    parts: NotRequired[list[list[Any]]]
    """Each record batch, and then the footer: where it ends, and its xxh3_64."""


class Block(TypedDict):
    """Consecutive rows of the adjacency."""

    start: int
    entries: int
    one_way: int
    """Entries whose edge the source lists in one direction only."""
    file: File


class Group(TypedDict):
    """Channels of one width that share a file in each shard."""

    width: int
    batch_rows: int
    exponents: dict[str, list[int]]
    """For each channel and column, the true value is the stored one times 2 to this power."""
    shards: list[File]


class Rows(TypedDict):
    """Which nodes have stored responses."""

    keep: str
    halo: int
    unlabelled: int
    count: int
    file: File | None


class StoredLabels(TypedDict):
    task: dict[str, Any]
    file: File
    drawn: NotRequired[bool]


class Related(TypedDict):
    """What a typed graph has beyond the target type's nodes."""

    schema: dict[str, Any]
    sides: list[list[list[Block]]]
    """For each relation, the rows of its head and, if that is another type, of its tail."""
    types: list["Manifest"]
    """The other types, each as a store without edges. Some have `features`."""


class LinkIndex(TypedDict):
    """What the channels of a graph's pairs are looked up in."""

    reach: dict[str, int]
    first_tail: int
    """The nodes before it are the heads. If it is 0, every node is both."""
    keys: File
    centre: list[float]
    """The heads' mean features."""
    shortlists: list[File]
    similar: list[File]


class LinkEnd(TypedDict):
    """The heads' type, or the tails'."""

    name: str
    nodes: int
    ids: File | None
    encoding: dict[str, Any]
    projection: File | None


class Links(TypedDict, total=False):
    """What a store has if its edges are to be predicted. A snapshot's lacks the last four keys."""

    relation: list[str]
    ends: list[LinkEnd]
    split: str
    edges: dict[str, int]
    typical_weight: float
    rows: "Manifest"
    """The ranker's training and validation rows, as a store without edges."""
    baseline: dict[str, float]
    """The simpler answer's validation metrics."""
    test: File
    tested: "Manifest"
    """The graph without the test edges, unless that is the store's own."""


class Manifest(TypedDict, total=False):
    """A job fills this in stage by stage; a published one has every key."""

    name: str
    settings: dict[str, Any]
    """The source's fingerprint and everything else that the responses depend on."""
    num_nodes: int
    bounds: list[int]
    """Shard i has the nodes bounds[i] … bounds[i + 1] − 1."""
    order: File
    ids: File | None
    adjacency: list[Block]
    rows: Rows
    label_fingerprint: str
    labels: StoredLabels | None
    earlier_labels: dict[str, StoredLabels | None]
    """Those that it had before, by fingerprint, for the runs that trained on them. Optional."""
    encoding: dict[str, Any]
    projection: File
    """Only where the features are compressed: the map from the encoded columns to the stored."""
    features: Group
    related: Related
    index: LinkIndex
    links: Links
    timings: dict[str, float]


def version_of(content: Any) -> int:
    if "links" in content:
        return LINK_VERSION
    return TYPED_VERSION if "related" in content else VERSION


def write_sealed(folder: Folder, name: str, content: Any) -> None:
    """Write a manifest, of the store or of an added group, with its version and checksum."""
    content = json.loads(json.dumps(content))  # As a reader will see it, for the checksum.
    header = {"format": FORMAT, "version": version_of(content), "checksum": digest(content)}
    folder.write_json(name, {**header, **content}, indent=None)


def read_sealed(folder: Folder, name: str) -> Any:
    content = folder.read_json(name)
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise UnreadableError(f"{folder / name} does not belong to a Wavescale store.")
    version = content.pop("version", None)
    if isinstance(version, int) and version > LINK_VERSION:
        raise UnreadableError(
            f"{folder} was written by a newer Wavescale (store version {version}; "
            f"this one reads up to {LINK_VERSION}). Upgrade Wavescale to open it."
        )
    if content.pop("checksum", None) != digest(content) or version != version_of(content):
        raise UnreadableError(f"{folder / name} has been altered or damaged. {REBUILD}")
    return content


def listed_files(content: Any) -> Iterator[File]:
    """Every file that a manifest, or a part of one, refers to."""
    if isinstance(content, list):
        for part in content:
            yield from listed_files(part)
    elif isinstance(content, dict) and "xxh3_128" in content:
        yield cast(File, content)
    elif isinstance(content, dict):
        # These hold the user's own names, and many numbers.
        plain = ("encoding", "exponents", "task", "centre")
        yield from listed_files([part for key, part in content.items() if key not in plain])
