"""The store that the default model makes for itself in the cache."""

import shutil

import pytest

import wavescale
from wavescale.jobs.commands import default_store

KEYS = "data=synthetic", "data.scale=0.003", "train.epochs=1", "recipe.select=false"


@pytest.fixture(autouse=True)
def large(monkeypatch, tmp_path):
    monkeypatch.setattr(default_store, "NODES_FOR_SHALLOW_BANK", 100)
    monkeypatch.chdir(tmp_path)


def trained_bank(*words):
    wavescale.train(*KEYS, *words, cache="cache", run="run")
    bank = wavescale.open_store(wavescale.open_run("run").store).bank
    return bank.low, bank.scales


def test_a_large_graph_gets_the_shallow_bank_and_so_do_its_snapshots():
    assert trained_bank() == (2, 1) == trained_bank("config=run/config.json")
    snapshot = "data=synthetic", "data.scale=0.003", "data.seed=1", "cache=cache"
    assert wavescale.predict(*snapshot, "attention=true", run="run", out="new.csv")["rows"] > 100


@pytest.mark.parametrize(
    "word", ["store=store", "recipe.effort=high", "model=gsan", "bank.walk=row", "bank.low=3"]
)
def test_other_commands_keep_the_whole_bank(word):
    assert trained_bank(word) == (3, 3)


def test_a_run_on_the_whole_bank_gets_its_store_back(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("wavescale.jobs.commands.stores.without_needless_work", lambda c, _: c)
        assert trained_bank() == (3, 3)
    shutil.rmtree("cache")
    assert trained_bank() == (3, 3)
