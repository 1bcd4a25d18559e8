"""Keeping a compressed source's projection in its store."""

from wavescale.common.folders import Folder
from wavescale.datasets import CompressedSource, Source
from wavescale.partitioning.attempt import Attempt
from wavescale.store.files import read_projection, write_projection
from wavescale.store.manifest import Manifest


def settle_projection(
    attempt: Attempt, source: Source, folder: Folder, manifest: Manifest, scope: str = ""
) -> None:
    """Work that is continued keeps its projection, which another CPU might round otherwise."""
    if isinstance(source, CompressedSource):
        with attempt.stage("compression"):
            manifest["projection"] = manifest.get("projection") or attempt.once(
                f"{scope}projection", lambda: write_projection(folder, source.projection)
            )
        source.projection = read_projection(folder, manifest["projection"])
