"""Text that a sentence-transformers model embeds. The model is downloaded once."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import wavescale
from tests.datasets.graphs import MEMORY, read_whole
from tests.jobs.tables import graph, predict, random_edges, thirds, train
from wavescale.common.errors import UserError
from wavescale.datasets.config import ColumnsConfig
from wavescale.datasets.free_text import embedding, model_files
from wavescale.datasets.free_text.model import TextModel
from wavescale.datasets.free_text.vector_cache import VectorCache, text_key
from wavescale.datasets.tables import text_columns
from wavescale.datasets.tables.opening import open_tables
from wavescale.executor import InProcess

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [f"the parcel came {n} days late" for n in range(10)]


class Workers(InProcess):
    """Sends its task as bytes, and records what it is given."""

    def __init__(self, fail_after=None):
        super().__init__()
        self.texts, self.fail_after = [], fail_after

    def as_completed(self, task, items):
        for outcome in super().as_completed(pickle.loads(pickle.dumps(task)), items):
            if len(self.texts) == self.fail_after:
                raise KeyboardInterrupt
            self.texts += outcome[0]
            yield outcome


@pytest.fixture(scope="module")
def pinned():
    return model_files.pin(NAME)


@pytest.fixture(scope="module")
def reference(pinned):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        str(model_files.locate(pinned)), device="cpu", local_files_only=True
    )
    return lambda texts: 2 * model.encode(texts, normalize_embeddings=True)


@pytest.fixture(autouse=True)
def offline_with_an_empty_cache(pinned, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(embedding.CHUNK, "cpu", 4)


@pytest.fixture
def folder(pinned, tmp_path):
    """The model, with links for its large files."""
    source, target = model_files.locate(pinned), tmp_path / "model"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.safetensors"))
    (target / "model.safetensors").symlink_to(source / "model.safetensors")
    return target


def wrap(texts, model=None, encoding=None, executor=None):
    tables = pa.table({"src": [0], "dst": [0]}), pa.table({"id": range(len(texts)), "t": texts})
    config = ColumnsConfig("memory", text_model=model and str(model))
    return open_tables(config, *tables, None, MEMORY, encoding, executor)


def edit(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def test_features_are_the_models_at_a_pinned_commit(pinned, reference):
    source = wrap([*TEXTS, None], NAME)
    (column,) = source.encoding()["columns"]
    assert (column["model"], len(column["revision"])) == (NAME, 40)
    expected = np.pad(reference(TEXTS), [(0, 1), (0, 1)])
    expected[-1, -1] = 1
    np.testing.assert_allclose(read_whole(source).features, expected, atol=1e-3)
    np.testing.assert_allclose(next(source.feature_batches()), expected, atol=1e-3)
    with pytest.raises(UserError, match=f"needs its revision {'0' * 40}"):
        wrap(TEXTS, encoding={"columns": [column | {"revision": "0" * 40}]}).encoding()


def test_each_text_is_embedded_once_even_if_the_job_is_killed(monkeypatch):
    monkeypatch.setattr(text_columns, "TEXT_CELLS", 2**19)  # Batches of four rows.
    with pytest.raises(KeyboardInterrupt):
        wrap(TEXTS, NAME, executor=(killed := Workers(fail_after=4))).encoding()
    encoding = wrap(TEXTS, NAME, executor=(resumed := Workers())).encoding()
    assert len(killed.texts) == 4 and sorted(killed.texts + resumed.texts) == TEXTS
    snapshot = wrap(["new", *TEXTS[::-1], "new"], None, encoding, later := Workers())
    assert snapshot.encoding() == encoding and later.texts == ["new"]
    monkeypatch.delattr(TextModel, "__call__")
    assert read_whole(snapshot).features.any(1).all()


@pytest.mark.parametrize("loss", ["file", "header", "vector"])
def test_a_process_without_the_vectors_computes_them(loss, pinned, reference):
    (fragment,) = pickle.loads(pickle.dumps(wrap(TEXTS, NAME).feature_fragments(100)))
    file = VectorCache(pinned.revision).file
    if loss == "vector":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE vectors SET vector = zeroblob(772) WHERE rowid < 4")
    elif loss == "header":
        file.write_bytes(b"?" * 5000)
    else:
        file.unlink()
    np.testing.assert_allclose(np.vstack([*fragment.read()]), reference(TEXTS), atol=1e-3)


def test_the_driver_embeds_for_hosts_that_lack_the_folder(folder, reference):
    class Elsewhere(InProcess):
        local, workers = False, 2

        def as_completed(self, task, items):
            return ((item, UserError("The folder is gone.")) for item in items)

    features = read_whole(wrap(TEXTS, folder, executor=Elsewhere())).features
    np.testing.assert_allclose(features, reference(TEXTS), atol=1e-3)


def test_a_changed_folder_is_refused(folder):
    encoding = wrap(TEXTS, folder).encoding()
    edit(folder / "sentence_bert_config.json", max_seq_length=4)
    with pytest.raises(UserError, match=r"has changed.*train again"):
        wrap(TEXTS, encoding=encoding).encoding()
    features = read_whole(wrap(TEXTS, folder)).features
    np.testing.assert_allclose(features, features[[0] * 10], atol=1e-3)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("modules.json", None, "names the module own.Model"),
        ("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.Model"}}, "load"),
        ("config.json", {"_attn_implementation": "some/kernel"}, "sets _attn"),
        ("sentence_bert_config.json", {"tokenizer_name_or_path": "some/other"}, "sets token"),
        ("config.json", {"weight_map": {"a": "../weights.bin"}}, "names ../weights.bin"),
        ("model.safetensors", None, "no safetensors"),
    ],
)
def test_code_that_comes_with_a_model_is_not_run(file, settings, message, folder, monkeypatch):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nclass Model: pass")
    monkeypatch.syspath_prepend(folder)
    if settings:
        edit(folder / file, **settings)
    elif file == "modules.json":
        (folder / file).write_text('[{"name": "0", "path": "", "type": "own.Model"}]')
    else:
        (folder / file).rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match=message):
        wrap(TEXTS, folder).encoding()
    assert not (folder / "ran").exists()


def test_what_is_missing_is_named(monkeypatch):
    for model, message in (("nobody/nothing", "Check the name"), ("./nothing", "not a folder")):
        with pytest.raises(UserError, match=message):
            wrap(TEXTS, model).encoding()
    monkeypatch.setattr(model_files, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install sentence-transformers"):
        wrap(TEXTS, NAME).encoding()


def test_a_snapshots_new_texts_are_embedded_by_the_runs_model(tmp_path):
    labels, edges = np.arange(120) % 2, random_edges(120)

    def texts(*topics):
        return [f"{topics[label]}, number {n}" for n, label in enumerate(labels)]

    topics = "my dog barks at the cat", "the bank raised its interest rates"
    seen = texts(*topics)
    train(
        tmp_path, graph(edges, t=seen, label=labels, split=thirds(120)), f"data.text_model={NAME}"
    )
    later = graph(edges, t=texts(*topics[::-1]))
    assert (predict(tmp_path, later)["prediction"] == 1 - labels).mean() > 0.9


def test_a_loaded_run_embeds_new_texts_and_keeps_none(tmp_path, pinned):
    label, texts = np.arange(60) % 2, ["lovely service, thank you", "a rude and late courier"]
    notes = [f"{texts[own]}, order {at}" for at, own in enumerate(label)]
    data = graph(random_edges(60), label=label, split=thirds(60), note=notes)
    train(tmp_path, data, f"data.text_model={NAME}", "data.text_columns=[note]")
    new = {"id": [100, 101], "note": ["thank you, what lovely service", "the courier was rude"]}
    answer = wavescale.load(tmp_path / "run").predict_new(new, explain=1)
    assert answer["prediction"].to_pylist() == [0, 1]
    assert VectorCache(pinned.revision).get([*map(text_key, new["note"])]) == {}
