"""`embed` on a GPU, against the CPU's vectors."""

import numpy as np
import pytest

from tests.embedding.graphs import communities, embed, vectors

pytestmark = pytest.mark.gpu


def test_vectors_are_the_cpus_but_for_rounding(tmp_path):
    graph = communities(40, features=3, weighted=True)
    ours, expected = (vectors(embed(tmp_path, graph, device=each)) for each in ("cuda", "cpu"))
    np.testing.assert_allclose(ours, expected, atol=2e-3)
