"""Node types without labels as one plain graph."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from wavescale.datasets.checks import check_node_count
from wavescale.datasets.fingerprints import File
from wavescale.datasets.fragments import Fragment
from wavescale.datasets.source import Labels, Source
from wavescale.datasets.sparse_rows import BATCH_CELLS


class Stacked(Source):
    """One type's nodes follow another's, and each type has feature columns of its own.

    The types' features must be normalised already. A subclass adds the edges.
    """

    normalize = "none"

    def __init__(self, name: str, types: Sequence[Source]) -> None:
        self.name, self.types = name, list(types)
        self.first_nodes = [0, *accumulate(each.shape.nodes for each in types)]
        self.first_columns = [0, *accumulate(each.shape.features for each in types)]
        check_node_count(self.first_nodes[-1], "The graph")

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the features from the spill."""
        return vars(self) | {"types": []}

    def feature_fragments(self, size: int) -> list[Fragment[np.ndarray]]:
        return [Fragment(range(self.first_nodes[-1]), self._rows)] * bool(self.first_columns[-1])

    def _rows(self) -> Iterator[np.ndarray]:
        width = self.first_columns[-1]
        size = max(BATCH_CELLS // width, 1)
        for own, first in zip(self.types, self.first_columns, strict=False):
            nodes, columns = own.shape.nodes, own.shape.features
            absent = (np.empty((min(size, nodes - at), 0), "f") for at in range(0, nodes, size))
            for rows in own.features(size) if columns else absent:
                yield np.pad(rows, [(0, 0), (first, width - first - columns)])

    def label_fingerprint(self) -> str:
        return ""

    def labels(self) -> Labels | None:
        return None

    def files(self) -> list[File]:
        return [file for own in self.types for file in own.files()]

    def working_bytes(self) -> int:
        return sum(own.working_bytes() for own in self.types)
