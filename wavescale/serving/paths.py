"""Responses along paths of means, at a patch's new nodes."""

from collections.abc import Callable, Mapping

import numpy as np

from wavescale.common.errors import UserError
from wavescale.filters.schema import Path
from wavescale.serving.patch import Patch


class _NotStoredError(UserError):
    """A response that the stored nodes of a type do not have."""


class PathWalk:
    """A new node's response is the mean of its neighbours' to the rest of the path."""

    def __init__(
        self,
        patch: Patch,
        signal: Mapping[str, np.ndarray],
        stored: Callable[[str, Path], np.ndarray | None],
    ) -> None:
        """`signal` is that of each type's new nodes, and `stored` gives the others' responses."""
        self._patch, self._signal, self._stored = patch, signal, stored
        self._new: dict[Path, np.ndarray] = {}

    def at_new(self, kind: str, path: Path) -> np.ndarray:
        if not path:
            return self._signal[kind]
        if path not in self._new:
            edges = self._patch.edges(path[0])
            if len(edges.rows) and edges.rows[0] < edges.new:
                far = self._patch.graph.far(path[0]), path[1:]
                self._new[path] = edges.mean_at_new(self.at_new(*far), self._at_stored(*far))
            else:
                self._new[path] = np.zeros((edges.new, self._width), np.float32)
        return self._new[path]

    @property
    def _width(self) -> int:
        return self._signal[self._patch.graph.target].shape[1]

    def _at_stored(self, kind: str, path: Path) -> np.ndarray:
        patch = self._patch
        if not len(patch.stored[kind]):
            return np.empty((0, self._width), np.float32)
        if (before := self._stored(kind, path)) is None:
            raise _NotStoredError(
                f"The store lacks the responses of the type {kind} that new nodes of other types "
                f"than {patch.graph.target} need. Recompute the whole graph with predict data=."
            )
        edges = patch.edges(path[0]) if path else None
        if edges is None or not len(edges.rows) or edges.rows[-1] < edges.new:
            return before
        try:
            return edges.mean_at_stored(before, self.at_new(patch.graph.far(path[0]), path[1:]))
        except _NotStoredError:  # Only the new nodes' echo is lost.
            return before
