"""What earlier releases wrote and documented still works.

`format1/` is the work of commit 8d399be on a generated graph, with its paths made relative: a
store with label channels, a run that reads them and smooths, and that run's predictions.
`cached/` there is a run whose store was in the cache, on tables that are now encoded and split in
another way.
"""

import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

import wavescale

TABLES = "data=tables", "data.edges=edges.csv", "data.nodes=nodes.csv"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format1", tmp_path / "copy"))
    for file in map(Path, ("run/run.json", "run/config.json")):
        absolute = rf': "{Path.cwd()}/\1"'
        file.write_text(re.sub(r': "(store|run|\w+\.csv)"', absolute, file.read_text()))


def assert_predicts_as_then(*words, tolerance=1e-6):
    wavescale.predict("run=run", "out=now.csv", *words)
    now, then = (csv.read_csv(name).sort_by("id") for name in ("now.csv", "predictions.csv"))
    assert now.select(["id", "prediction"]) == then.select(["id", "prediction"])
    for name in then.column_names[2:]:
        np.testing.assert_allclose(now[name], then[name], atol=tolerance)


def test_the_run_gives_its_old_predictions():
    run = wavescale.open_run("run")
    assert run.record["format"] == 1 and run.report["smooth"] and run.report["channels"]["hops"]
    assert_predicts_as_then()
    assert wavescale.inspect("run")["verified"] and wavescale.inspect("store")["verified"]
    assert Path(wavescale.report("run=run")["out"]).exists()


def test_it_gives_them_on_a_store_that_is_made_again():
    shutil.rmtree("store")
    assert_predicts_as_then(*TABLES, "cache=cache", tolerance=1e-3)


def test_a_cached_store_is_rebuilt_with_its_old_encoding_and_split(tmp_path, monkeypatch):
    monkeypatch.chdir("cached")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert_predicts_as_then(tolerance=1e-3)
    run = wavescale.open_run("run")
    wavescale.predict("run=run", "out=test.csv", "split=test", "labels=true")
    rows = csv.read_csv("test.csv").to_pandas()
    assert (rows.label == rows.prediction).mean() == pytest.approx(run.metrics["test"])


def test_its_command_reuses_both_and_more_epochs_extend_the_run():
    stored, records = wavescale.open_store("store"), []
    assert wavescale.train("config=run/config.json", on_epoch=records.append)["epochs"] == 20
    wavescale.train("config=run/config.json", "train.epochs=22", on_epoch=records.append)
    # The model's defaults have changed since, so the longer run starts from its first epoch.
    assert [record["epoch"] for record in records] == [*range(1, 23)]
    assert len(wavescale.open_run("run").history) == 22
    assert wavescale.open_store("store").manifest == stored.manifest


def test_a_run_of_default_length_is_reused_although_the_default_has_changed():
    for file, key in (("config", "null"), ("run", "170")):
        path = Path(f"run/{file}.json")
        path.write_text(path.read_text().replace('"epochs": 20', f'"epochs": {key}'))
    records, before = [], wavescale.open_run("run").metrics
    assert wavescale.train("config=run/config.json", on_epoch=records.append) == before
    assert not records


def test_edited_tables_do_not_get_the_old_run():
    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace("ant", "bee", 1))
    with pytest.raises(wavescale.UserError, match="overwrite=true"):
        wavescale.train("config=run/config.json")


def test_the_same_tables_give_the_same_values():
    """Their columns have no long tails, so they are still standardised."""
    wavescale.precompute(*TABLES, "store=again", "partition.parts=2")
    old, new = map(wavescale.open_store, ("store", "again"))
    values = (store.true_values(new.channels, new.nodes) for store in (new, old))
    np.testing.assert_allclose(*values, rtol=1e-3, atol=1e-6)


def test_a_damaged_file_of_the_store_is_found():
    shard = min(Path("store/channels/features").iterdir())
    shard.write_bytes(shard.read_bytes()[:3000] + bytes(100) + shard.read_bytes()[3100:])
    with pytest.raises(wavescale.UserError, match=f"{shard.name} is damaged"):
        wavescale.predict("run=run", "out=now.csv", "embeddings=true")


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("executor", "InProcess"),
        ("filters", "AddResponses BankConfig Operator ScatteringMoments hop"),
        ("models", "DataShape GSANConv Gsan MODELS ResidualConv WholeGraphGsan build_model"),
        ("models.config", "GsanConfig"),
        ("models.fusion", "fusion"),
        ("partitioning", "add_channels"),
        ("training", "open_run predict_rows"),
    ],
)
def test_documented_names_keep_their_places(module, names):
    assert all(pkgutil.resolve_name(f"wavescale.{module}:{name}") for name in names.split())


def test_it_loads_and_takes_new_nodes():
    predictor, then = wavescale.load("run"), csv.read_csv("predictions.csv")
    stored = predictor.explain(then["id"])
    assert stored["prediction"].to_pylist() == then["prediction"].to_pylist()
    nodes, edges = csv.read_csv("nodes.csv"), csv.read_csv("edges.csv")
    new = nodes[:1].set_column(0, "id", [[9999]])
    assert new.column_names == nodes.column_names
    links = edges[:3].set_column(0, edges.column_names[0], [[9999] * 3])
    assert predictor.predict_new(new, links).schema == predictor.predict(then["id"][:1]).schema
