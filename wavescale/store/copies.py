"""Compressed copies of a store's responses. They lie inside it, and share its graph and labels."""

from wavescale.common.folders import Folder
from wavescale.datasets.fingerprints import digest
from wavescale.store.files import check_present
from wavescale.store.manifest import File, listed_files, read_sealed
from wavescale.store.reader import Store, with_added_groups

COPIES = r"compressed-[0-9a-f]{12}"
COPY_FILE = "copy.json"
"""The keys in which a copy's manifest differs from its store's. It is written last."""


def copies_name(store: Store) -> str:
    """After the responses' files, so that a rebuilt store has none of the old copies."""
    return f"compressed-{digest(store.manifest['features']['shards'])[:12]}"


def copy_folder(store: Store) -> Folder:
    return store.folder / copies_name(store)


def open_copy(store: Store, name: str) -> Store | None:
    folder = copy_folder(store) / name
    if not folder.exists(COPY_FILE):
        return None
    own = read_sealed(folder, COPY_FILE)
    copy = with_added_groups(Store(folder, store.manifest | own, base=store.base))
    check_present(folder, own_files(copy))
    return copy


def copies(store: Store) -> list[Store]:
    return [copy for name in copy_folder(store).names() if (copy := open_copy(store, name))]


def own_files(store: Store) -> list[File]:
    """Those in its own folder."""
    if store.base.location == store.folder.location:
        return list(listed_files([store.manifest, store.added]))
    manifest = store.manifest
    return list(listed_files([manifest["rows"], manifest["projection"], store.groups]))
