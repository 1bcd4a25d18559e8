"""`predict split=` and `labels=true`."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import wavescale
from tests.jobs.tables import graph, random_edges, thirds
from wavescale import UserError

NODES = 200
NUMBERS = np.arange(NODES)
EDGES, UNLABELLED, SPLITS = random_edges(NODES), NUMBERS % 7 == 0, thirds(NODES)
NAMES = np.array(["ant", "bee", "cat"])[NUMBERS % 3]
QUICK = "train.epochs=2", "recipe.select=false", "partition.parts=2"


def labelled(values, missing=UNLABELLED):
    return pa.array(list(values), mask=missing)


def tables(**columns):
    return graph(EDGES, x=np.sin(NUMBERS), **columns)


def predict(run, *words, **keys):
    wavescale.predict(*words, run=run, out=run / "out.parquet", overwrite=True, **keys)
    return parquet.read_table(run / "out.parquet").sort_by("id")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run, data = tmp_path_factory.mktemp("run"), tables(label=labelled(NAMES), split=SPLITS)
    wavescale.train(*QUICK, "recipe.labels=false", "recipe.smooth=false", data=data, run=run)
    return run


@pytest.mark.parametrize("part", ["train", "valid", "test"])
def test_a_split_picks_its_labelled_nodes(run, part):
    assert predict(run, f"split={part}") == predict(run).filter((part == SPLITS) & ~UNLABELLED)


def test_the_columns_give_the_runs_score(run):
    rows = predict(run, "labels=true")
    assert rows["label"].to_pylist() == labelled(NAMES).to_pylist()
    assert rows["split"].to_pylist() == labelled(SPLITS).to_pylist()
    test = predict(run, "labels=true", "split=test").to_pandas()
    score = wavescale.open_run(run).metrics["test"]
    assert (test.label == test.prediction).mean() == pytest.approx(score)


def test_a_snapshot_gives_its_own_even_from_the_runs_store(run):
    names, splits = np.where(NAMES == "ant", "doe", NAMES), np.roll(SPLITS, 1)
    rows = predict(run, "split=test", "labels=true", data=tables(label=names, split=splits))
    assert rows["label"].to_pylist() == names[splits == "test"].tolist()
    for data, unlabelled in ((tables(label=names), 0), (tables(), NODES)):
        rows = predict(run, "labels=true", data=data)
        assert (rows["split"].null_count, rows["label"].null_count) == (NODES, unlabelled)
        with pytest.raises(UserError, match="split=test picks no node"):
            predict(run, "split=test", data=data)


@pytest.mark.parametrize(
    ("words", "message"), [(["split=0"], "train, valid, test"), (["split=test", "ids=[1]"], "both")]
)
def test_mistakes_are_refused(run, words, message):
    with pytest.raises(UserError, match=message):
        predict(run, *words)


@pytest.mark.parametrize(
    "columns",
    [
        {"label": labelled(1e9 + NUMBERS / 4)},
        {"label_a": labelled(NUMBERS / 4), "label_b": labelled(NUMBERS / 8, NUMBERS % 2 == 0)},
        {"label": labelled([["a"], ["b"], ["a", "b"]][n % 3] for n in NUMBERS)},
    ],
    ids=["regression", "several targets", "several labels"],
)
def test_other_tasks(columns, tmp_path):
    data = tables(**columns, split=SPLITS)
    wavescale.train(*QUICK, "data.label_column=label*", data=data, run=tmp_path)
    rows = predict(tmp_path, "labels=true")
    for name, column in columns.items():
        header = f"label_{name}" if len(columns) > 1 else "label"
        assert rows[header].to_pylist() == column.to_pylist()
    wavescale.predict("labels=true", "ids=[0,2]", run=tmp_path, out=tmp_path / "out.csv")
    assert csv.read_csv(tmp_path / "out.csv")["split"].to_pylist() == ["", "train"]
