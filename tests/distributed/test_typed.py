"""A typed graph on two workers."""

import wavescale
from tests.typed.shop import QUICK, assert_same, save, shop
from wavescale.datasets import sharing


def test_two_workers_make_the_same_store(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "FEWEST_VALUES", 0)
    keys, stores = save(tmp_path / "in", shop(), "csv"), []
    for workers in (1, 2):
        folder = tmp_path / str(workers)
        words = *QUICK, f"workers={workers}", "recipe.select=false", "recipe.labels=true"
        metrics = wavescale.train(*words, run=folder / "run", store=folder / "store", **keys)
        assert metrics["workers"] == workers and metrics["test"] > 0.6
        stores.append(wavescale.open_store(folder / "store"))
    assert_same(*stores)
