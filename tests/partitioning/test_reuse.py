"""A store is reused exactly when it is right, and nothing is replaced or deleted unasked."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.partitioning import graphs
from tests.partitioning.graphs import random_graph
from wavescale.common.errors import UserError
from wavescale.filters import BankConfig
from wavescale.partitioning import store_key
from wavescale.store import describe_store, open_store
from wavescale.store.manifest import listed_files


def test_the_same_request_reads_nothing(build):
    first, again = build(random_graph()), random_graph()
    assert build(again, memory="9GB", halo=1).manifest == first.manifest
    assert not again.reads


@pytest.mark.parametrize(
    ("graph", "changes", "cause"),
    [
        ({"seed": 1}, {}, "other edges or features"),
        ({"normalize": "row"}, {}, "data.normalize=none, not row"),
        ({"duplicates": "sum"}, {}, "data.duplicates=max, not sum"),
        ({}, {"bank": BankConfig(scales=2)}, "bank.scales=3, not 2"),
        ({}, {"parts": 2}, "partition.parts=3, not 2"),
        ({}, {"keep": "all"}, "keep=labelled, not all"),
        ({}, {"halo": 1}, "halo=0, not 1"),
        ({}, {"unlabelled": 5}, "unlabelled=0, not 5"),
    ],
)
def test_another_request_needs_overwrite(build, graph, changes, cause):
    first = build(random_graph(), keep="labelled")
    source, fields = random_graph(**graph), {"keep": "labelled", **changes}
    with pytest.raises(UserError, match=f"{cause}.*overwrite=true"):
        build(source, **fields)
    assert open_store(first.location).manifest == first.manifest
    keys = [store_key(source, graphs.settings(**fields))]
    assert store_key(random_graph(), graphs.settings(keep="labelled")) not in keys
    replaced = build(source, overwrite=True, **fields)
    assert replaced.fingerprint != first.fingerprint
    assert not graphs.stray_files(replaced)


def test_new_labels_and_splits_leave_the_features_alone(build):
    source = random_graph()
    first = build(source)
    changed = source.but(classes=source.classes[::-1], split=source.split[::-1])
    assert store_key(changed, graphs.settings(halo=1)) == store_key(source, graphs.settings())
    store = open_store(build(changed).location)
    assert not changed.reads
    assert (store.groups, store.fingerprint) == (first.groups, first.fingerprint)
    assert store.label_fingerprint != first.label_fingerprint
    assert np.array_equal(store.labels().values[store.find(range(120))], changed.classes)
    earlier = store.with_labels(first.label_fingerprint)
    assert np.array_equal(earlier.labels().values[store.find(range(120))], source.classes)
    assert build(source).labellings == store.labellings


def test_a_split_with_new_nodes_gets_its_rows_on_the_same_graph(build):
    source = random_graph()
    first = build(source, keep="labelled")
    changed = source.but(split=source.split[::-1])
    store = build(changed)
    assert changed.reads == {"features": 1}
    assert store.manifest["adjacency"] == first.manifest["adjacency"]
    nodes = np.flatnonzero(changed.split)
    np.testing.assert_allclose(store.responses("x", nodes), source.x[nodes], rtol=1e-3)


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "graph/mine.arrow"])
def test_another_folder_is_never_touched(build, tmp_path, name):
    file = tmp_path / "store" / name
    file.parent.mkdir(parents=True)
    file.write_text("{}")
    with pytest.raises(UserError, match="is not a store"):
        build(random_graph(), overwrite=True)
    assert [path for path in (tmp_path / "store").rglob("*") if path.is_file()] == [file]


def test_a_job_that_died_before_its_first_receipt(build, tmp_path):
    (tmp_path / "store" / "graph").mkdir(parents=True)
    (tmp_path / "store" / "graph" / "order-0123456789ab.arrow").touch()
    assert not graphs.stray_files(build(random_graph()))


def test_overwriting_spares_what_the_user_put_into_a_store(build, tmp_path):
    build(random_graph())
    own = {"notes.txt", "graph/mine.arrow", "channels/features/plot.png", "channels/members.json"}
    for name in own:
        (tmp_path / "store" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "store" / name).write_text("{}")
    store = build(random_graph(seed=1), overwrite=True)
    assert graphs.stray_files(open_store(store.location)) == own


def test_a_failed_overwrite_keeps_the_old_store(build, tmp_path):
    first, bad = build(random_graph()), random_graph(seed=1)

    def refuse(chunk):
        raise UserError("An infinite feature.")

    bad.feature_fragments = refuse
    with graphs.in_pieces(), pytest.raises(UserError, match="infinite"):
        build(bad, overwrite=True)
    assert open_store(first.location).manifest == first.manifest
    assert describe_store(first.location)["verified"]
    assert not list(tmp_path.glob("scratch/*/*"))


def test_damage_to_any_file_is_found(build):
    store = build(random_graph(names=[*map(str, range(120))]), keep="labelled")
    for file in listed_files(store.manifest):
        path = Path(store.folder.path(file["path"]))
        whole, middle = path.read_bytes(), file["bytes"] // 2
        path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        with pytest.raises(UserError, match=f"{path.name} fails its checksum"):
            describe_store(store.location)
        path.write_bytes(whole[:-1])
        with pytest.raises(UserError, match=f"{path.name} is truncated"):
            open_store(store.location)
        path.unlink()
        with pytest.raises(UserError, match=f"{path.name} is missing"):
            open_store(store.location)
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: json.dumps({**manifest, "version": 4}), "newer Wavescale .* version 4"),
        (lambda manifest: json.dumps({**manifest, "num_nodes": 7}), "altered"),
        (lambda manifest: json.dumps(manifest)[:10], "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted(build, tmp_path, edit, message):
    build(random_graph())
    path = tmp_path / "store" / "manifest.json"
    path.write_text(edit(json.loads(path.read_text())))
    with pytest.raises(UserError, match=message):
        build(random_graph())
    assert describe_store(build(random_graph(), overwrite=True).location)["verified"]
