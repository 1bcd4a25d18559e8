"""Links on two workers."""

import numpy as np
import pytest
from pyarrow import parquet

import wavescale
from tests.links.shops import purchases, shop, train


def test_two_workers_train_and_list_as_one_does(tmp_path):
    items = {"id": np.arange(200), "price": np.arange(200) % 10 / 3}
    graph, metrics = shop(purchases(), item=items), {}
    for workers in (1, 2):
        words = f"workers={workers}", f"store={tmp_path}/store-{workers}"
        metrics[workers] = train(graph, tmp_path / str(workers), *words)
    assert metrics[2]["workers"] == 2
    assert metrics[2]["baseline"] == metrics[1]["baseline"]
    assert metrics[2]["scores"]["test"] == pytest.approx(metrics[1]["scores"]["test"], abs=0.03)

    wavescale.predict("workers=2", run=tmp_path / "2", out=tmp_path / "lists.parquet")
    shared, alone = (
        parquet.read_table(tmp_path / "lists.parquet"),
        wavescale.load(tmp_path / "2").predict(),
    )
    assert shared["id"].equals(alone["id"])
    np.testing.assert_allclose(shared["score"], alone["score"], atol=1e-4)
