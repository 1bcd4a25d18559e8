"""More than 2³¹ adjacency entries and feature values, for real. Needs 40 GB of disk."""

from functools import partial

import numpy as np
import pytest

from wavescale.datasets import Edges, Fragment, GraphShape, Labels, Source, Task
from wavescale.filters import BankConfig

NODES, REACH, COLUMNS = 17_000_000, 64, 128
KEPT = np.r_[0:100, NODES // 2 : NODES // 2 + 100, NODES - 100 : NODES]


def features(nodes):
    return (nodes % 1009).astype(np.float32)[..., None] * np.arange(
        1, COLUMNS + 1, dtype=np.float32
    )


class Ring(Source):
    """Each node is joined to the next REACH, so that any row's response has a closed form."""

    name, normalize, duplicates = "ring", "none", "max"
    shape = GraphShape(NODES, NODES * REACH, COLUMNS, weighted=False)

    def graph_fingerprint(self):
        return "ring"

    label_fingerprint = graph_fingerprint

    def edge_fragments(self, size):
        return [Fragment(range(self.shape.edges), partial(self._edges, size))]

    def feature_fragments(self, size):
        return [Fragment(range(NODES), partial(self._features, size))]

    def _edges(self, chunk):
        for start in range(0, self.shape.edges, chunk):
            edges = np.arange(start, min(start + chunk, self.shape.edges), dtype=np.int32)
            src = edges // REACH
            yield Edges(src, (src + edges % REACH + 1) % NODES, None)

    def _features(self, chunk):
        return (features(np.arange(at, min(at + chunk, NODES))) for at in range(0, NODES, chunk))

    def labels(self):
        task = Task("multiclass", 2, "accuracy", [0, 1])
        return Labels(task, KEPT, KEPT % 2, np.ones((1, len(KEPT)), np.int8))


@pytest.mark.large
def test_beyond_two_to_the_31(build):
    bank = BankConfig(low=0, scales=0, dtype="float32")
    store = build(Ring(), parts=8, method="ranges", bank=bank, keep="labelled", memory="9GB")
    assert sum(block["entries"] for block in store.manifest["adjacency"]) == NODES * 128 > 2**31
    assert (store.degrees() == 2 * REACH).all()
    around = (KEPT[:, None] + np.r_[-REACH:0, 1 : REACH + 1]) % NODES
    expected = (features(KEPT) + features(around).mean(1, np.float64)) / 2
    assert np.array_equal(store.responses("x", KEPT), features(KEPT))
    np.testing.assert_allclose(store.responses("phi", KEPT), expected, rtol=1e-5)
