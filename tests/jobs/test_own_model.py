"""`model=package.module:Class`, `on_epoch=` and `store.torch_dataset`."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import wavescale
from tests.jobs import own_models
from tests.jobs.own_models import Mlp
from tests.training.problems import problem, store_of
from wavescale import UserError

NAME = "tests.jobs.own_models:{}".format
QUICK = "train.epochs=8", "train.batch_size=32"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(problem(), tmp_path_factory.mktemp("own") / "store", dtype="float16")


def train(store, run, *words, **keys):
    return wavescale.train(*QUICK, *words, store=store.location, run=run, **keys)


def weights(run):
    return wavescale.open_run(run).model.weights


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_predictions_are_the_modules_own_on_the_stored_rows(store, tmp_path, device):
    run, out = tmp_path / "run", tmp_path / "out.parquet"
    metrics = train(store, run, f"model={NAME('Mlp')}", "model.hidden=7", device=device)
    assert metrics["test"] > 0.8 and metrics["model"] == {"name": NAME("Mlp"), "hidden": 7}
    wavescale.predict(run=run, out=out, model=Mlp, embeddings=True, device=device)

    table, plain = pq.read_table(out), Mlp(len(store.channels), 6, 3, hidden=7)
    plain.load_state_dict({k.removeprefix("module."): v for k, v in weights(run).items()})
    rows = np.stack([store.responses(name, table["id"]) for name in store.channels], 1)
    expected = plain(torch.tensor(rows)).softmax(1)[:, 1].detach()
    np.testing.assert_allclose(table["probability_bee"], expected, atol=1e-5)
    assert len(table["embedding"][0]) == 7


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_module_may_change_its_input_and_wait_for_its_device(store, tmp_path, device):
    for name in ("Tidy", "Untidy"):
        train(store, tmp_path / name, "train.batch_size=500", model=NAME(name), device=device)
    torch.testing.assert_close(weights(tmp_path / "Untidy"), weights(tmp_path / "Tidy"))


def test_streaming_and_resuming_give_the_same_weights(store, tmp_path):
    def interrupt(record):
        if record["epoch"] == 3:
            raise KeyboardInterrupt

    keys = {"model": Mlp, "model.norm": True, "train.checkpoint_seconds": 0}
    train(store, tmp_path / "whole", **keys)
    with pytest.raises(KeyboardInterrupt):
        train(store, tmp_path / "broken", "train.feed=disk", on_epoch=interrupt, **keys)
    records = []
    train(store, tmp_path / "broken", "train.feed=disk", on_epoch=records.append, **keys)
    assert [record["epoch"] for record in records] == [4, 5, 6, 7, 8]
    assert records[-1] == {"stage": "base", **wavescale.open_run(tmp_path / "broken").history[-1]}
    torch.testing.assert_close(*map(weights, tmp_path.iterdir()), rtol=0, atol=0)


def test_a_run_with_other_keys_is_refused_and_its_config_repeats_it(store, tmp_path):
    first = train(store, tmp_path / "a", model=Mlp, **{"model.hidden": 5})
    with pytest.raises(UserError, match=r"model\.norm=its default, not True"):
        train(store, tmp_path / "a", "model.norm=true", "model.hidden=5", model=Mlp)
    again = wavescale.train(config=tmp_path / "a" / "config.json", run=tmp_path / "b")
    assert (again["model"], again["valid"]) == (first["model"], first["valid"])


def test_opening_a_run_imports_nothing_that_only_it_names(store, tmp_path):
    """With the module in the working folder, which -P keeps off the path as a script does."""

    def command(*words):
        line = [sys.executable, "-P", "-m", "wavescale", *words]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    shutil.copy(own_models.__file__, tmp_path / "mine.py")
    assert command("train", f"store={store.location}", "run=run", "model=mine:Mlp").returncode == 0
    assert command("predict", "run=run", "out=a.csv", "model=mine:Mlp").returncode == 0
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')")
    assert json.loads(command("inspect", "run", "--json").stdout)["verified"]
    refused = command("predict", "run=run", "out=b.csv")
    assert refused.returncode == 2 and "add model=mine:Mlp" in refused.stderr

    for build in (wavescale.report, lambda run: wavescale.open_run(run).model.build()):
        with pytest.raises(UserError, match="add model=mine:Mlp"):
            build(run=tmp_path / "run")
    assert "mine" not in sys.modules
    assert wavescale.report(run=tmp_path / "run", model=Mlp)["out"].endswith("report.html")
    with pytest.raises(UserError, match="do not fit"):
        wavescale.predict(run=tmp_path / "run", out=tmp_path / "c.csv", model=NAME("Tidy"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model=nowhere.at_all:Net"], "Cannot import model=nowhere.at_all:Net"),
        ([f"model={NAME('Absent')}"], "no attribute 'Absent'"),
        ([f"model={NAME('NotAModule')}"], "subclass of torch.nn.Module"),
        ([f"model={NAME('Mlp')}", "model.hiden=3"], "unexpected keyword argument 'hiden'"),
        ([f"model={NAME('Mlp')}", "model.outputs=3"], "follows from the data"),
        ([f"model={NAME('KeepsChannels')}"], r"gave \[2, 9, 3\]"),
        ([f"model={NAME('Mlp')}", "recipe.labels=true"], "does not read"),
        (["model=own_models.Mlp"], "or package.module:Class"),
    ],
)
def test_mistakes_are_named(store, tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        train(store, tmp_path / "run", *words)


def test_what_a_module_draws_for_itself_is_drawn_again(store, tmp_path):
    metrics = train(store, tmp_path, "seed=3", model=NAME("Drawn"))
    best = max(record["valid"] for record in wavescale.open_run(tmp_path).history)
    assert metrics["valid"] == pytest.approx(best) and best > 0.8


def test_an_edited_class_does_not_get_the_old_run(store, tmp_path):
    train(store, tmp_path, model=Mlp)
    with (
        mock.patch("inspect.getsource", lambda _: "class Mlp: edited"),
        pytest.raises(UserError, match="made with code="),
    ):
        train(store, tmp_path, model=Mlp)


def test_a_built_in_run_takes_no_other_model(store, tmp_path):
    train(store, tmp_path / "run", "model=sign")
    with pytest.raises(UserError, match="leave model= out"):
        wavescale.predict(run=tmp_path / "run", out=tmp_path / "out.csv", model=Mlp)


def test_a_leaderboard_with_recipes(store, tmp_path):
    words = (*QUICK, "recipe.smooth=true", "recipe.stages=1", "model.hidden=5", "seeds=2")
    result = wavescale.leaderboard(*words, store=store.location, run=tmp_path, model=Mlp)
    assert result["test"] > 0.8
    assert f"model={NAME('Mlp')}" in (text := (tmp_path / "results.md").read_text())
    assert "model.hidden=5" in text


@pytest.mark.parametrize("workers", [0, 2])
def test_torch_dataset_gives_each_node_once_with_its_label(store, workers):
    source, dataset = problem(), store.torch_dataset(channels=["x", "psi1"], batch_size=32)
    loader = DataLoader(dataset, None, num_workers=workers, persistent_workers=bool(workers))
    chosen, orders = np.flatnonzero(source.split == 1), []
    for _ in range(2):
        rows, labels = map(torch.cat, zip(*(batches := list(loader)), strict=True))
        nodes = torch.cdist(rows[:, 0], torch.tensor(source.x)).argmin(1).numpy()
        assert sorted(nodes) == chosen.tolist() and len(batches) == len(dataset)
        np.testing.assert_array_equal(labels, source.classes[nodes])
        ids = np.array(source.names)[nodes]
        np.testing.assert_array_equal(rows[:, 1], store.responses("psi1", ids))
        orders.append(nodes.tolist())
    assert orders[0] != orders[1]


def test_torch_dataset_refuses_what_the_store_lacks(store):
    assert next(iter(store.torch_dataset("test")))[0].shape == ((problem().split == 3).sum(), 9, 6)
    for keys, message in (({"split": "val"}, "train, valid"), ({"channels": ["y"]}, "no channel")):
        with pytest.raises(UserError, match=message):
            store.torch_dataset(**keys)
