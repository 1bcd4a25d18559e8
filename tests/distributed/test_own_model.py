"""A class that no worker can import, and a callback that must stay in the caller's process."""

from contextlib import closing

import pytest
from torch import nn

import wavescale
from tests.training.problems import problem, store_of
from wavescale.distributed.private import PrivateCluster


def test_a_notebooks_class_trains_and_tunes_on_workers(tmp_path):
    class Local(nn.Sequential):
        def __init__(self, channels, features, outputs, hidden=8):
            first = nn.Linear(channels * features, hidden)
            super().__init__(
                nn.Flatten(), first, nn.BatchNorm1d(hidden), nn.Linear(hidden, outputs)
            )

    def fail(record):
        raise KeyError(record["epoch"])

    store, records = store_of(problem(), tmp_path / "store"), []
    keys = {"store": store.location, "model": Local, "workers": 2, "train.epochs": 6}
    with closing(PrivateCluster(2, 1, 0)) as cluster, cluster.joined():
        metrics = wavescale.train(run=tmp_path / "a", on_epoch=records.append, **keys)
        with pytest.raises(KeyError, match="1"):
            wavescale.train(run=tmp_path / "b", on_epoch=fail, **keys | {"train.epochs": 10**6})
        search = "search.model.hidden=choice(3,4)", "trials=2"
        tuned = wavescale.tune(*search, run=tmp_path / "c", **keys)

    assert [record["epoch"] for record in records] == [1, 2, 3, 4, 5, 6]
    # The saved model, with rank 0's running statistics, is the one that both ranks validated.
    assert metrics["valid"] == pytest.approx(max(record["valid"] for record in records))
    assert tuned["trials"]["failed"] == 0 and tuned["valid"] > 0.6
