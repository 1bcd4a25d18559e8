"""The projection of wide features, against NumPy's SVD and dense products."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from tests.jobs.tables import graph, random_edges
from wavescale.common.errors import NoRoomError, UserError
from wavescale.datasets import CompressedSource, compressed, compressed_like
from wavescale.datasets.compression import fitting, policy
from wavescale.datasets.config import ColumnsConfig, TablesConfig
from wavescale.datasets.opening import from_memory, open_source
from wavescale.datasets.tables.parquet import ParquetPart
from wavescale.store.files import from_matrix

NODES = 900
RANDOM = partial(np.random.default_rng, 0)


def words(columns=400, topics=8):
    """Bags of words from a few topics of unequal sizes."""
    random = RANDOM()
    topic = (topics * random.random(NODES) ** 1.5).astype(int)
    own = np.arange(columns) % topics == topic[:, None]
    return (random.random((NODES, columns)) < np.where(own, 0.4, 0.005)).astype(np.float32)


@pytest.fixture
def source(tmp_path):
    def of(normalize=None, encoding=None, memory=2**30, **columns):
        columns = {k: from_matrix(v) if np.ndim(v) == 2 else v for k, v in columns.items()}
        tables = graph(random_edges(len(next(iter(columns.values())))), **columns)
        config = ColumnsConfig("memory", normalize=normalize)
        return from_memory(tables, config, tmp_path, memory, encoding)

    return of


def features(source):
    return np.concatenate(list(source.features(250)))


def test_components_are_the_leading_singular_vectors(source):
    x = words()
    projection = compressed(source(x=x), 16).projection
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    _, values, vectors = np.linalg.svd(unit.astype(np.float64), full_matrices=False)
    found = np.linalg.norm(unit @ projection, axis=0)
    np.testing.assert_allclose(projection.T @ projection, np.eye(16), atol=1e-4)
    np.testing.assert_allclose(abs((vectors[:8].T * projection[:, :8]).sum(0)), 1, atol=1e-2)
    np.testing.assert_allclose(found, values[:16], rtol=0.1)
    assert (np.diff(found) <= 0).all()


@pytest.mark.parametrize("normalize", ["none", "row", "standard"])
def test_features_are_normalised_and_then_projected(source, normalize):
    x = words() * RANDOM().integers(1, 4, (NODES, 400)).astype(np.float32)
    narrow = compressed(source(normalize, x=x), 16)
    plain = {"none": x, "row": x / x.sum(1)[:, None], "standard": (x - x.mean(0)) / x.std(0)}
    np.testing.assert_allclose(features(narrow), plain[normalize] @ narrow.projection, atol=2e-4)


@pytest.mark.parametrize("noise", [0, 0.1], ids=["sparse", "dense"])
def test_bits_depend_on_neither_threads_nor_memory(source, noise):
    x = words(700) + noise * RANDOM().random((NODES, 700), np.float32)
    results = []
    for threads, memory in ((1, 2**30), (2, 2**20)):
        with threadpool_limits(threads):
            narrow = compressed(source(x=x, memory=memory), 64)
            results.append((narrow.projection, features(narrow)))
    np.testing.assert_equal(*results)


def test_what_is_compressed_unasked(source):
    random = RANDOM()
    flat = random.standard_normal((NODES, 300), np.float32)
    steep = flat[:, :20] @ flat[:20] + 0.1 * flat
    large_units = flat * np.where(np.arange(300) < 5, 1e4, 1).astype(np.float32)
    for x, width in (
        (words(128), 128),
        (words(129), 128),
        (steep, 128),
        (steep[:, :256], 256),
        (flat, 300),
        (flat[:150], 300),
        (large_units, 300),
    ):
        result = compressed(source(x=x), None)
        assert result.shape.features == width
        assert isinstance(result, CompressedSource) == (width < x.shape[1])
    for components in (0, 400):
        assert compressed(exact := source(x=words()), components) is exact


@pytest.mark.parametrize(("dense", "width"), [(3, 128), (64, 128), (300, 364)])
def test_dense_columns_beside_sparse_ones_pass_through(source, dense, width):
    numbers = RANDOM().standard_normal((NODES, dense), np.float32)
    result = features(compressed(source(numbers=numbers, x=words()), None))
    assert result.shape[1] == width
    np.testing.assert_array_equal(result[:, -dense:], numbers)


def test_columns_beyond_the_rank_are_zero(source):
    x = words()[np.arange(NODES) % 5]
    narrow = compressed(source(x=x), 16)
    assert not narrow.projection[:, 5:].any()
    np.testing.assert_allclose(features(narrow) @ narrow.projection.T, x, atol=1e-4)
    assert not features(compressed(source(x=0 * x), 16)).any()


def test_sparse_batches_are_the_encoded_features(source):
    random, x = RANDOM(), words()
    gaps = random.random(NODES) < 0.1
    columns = {
        "age": pa.array(random.random(NODES), mask=gaps),
        "city": pa.array(np.char.add("c", random.integers(150, size=NODES).astype(str)), mask=gaps),
        "x": x,
        "gappy": pa.array([None if gap else row for gap, row in zip(gaps, x, strict=True)]),
        "height": random.random(NODES),
    }
    plain = features(source(memory=2**20, **columns))
    batches = list(source(**columns).feature_batches())
    np.testing.assert_array_equal(sparse.vstack(batches).toarray(), plain)
    np.testing.assert_array_equal(features(source(**columns)), plain)


def test_a_sparse_list_is_decoded_once(tmp_path, monkeypatch):
    edges, nodes = graph(random_edges(NODES), x=from_matrix(words()))
    pq.write_table(edges, tmp_path / "edges.parquet")
    pq.write_table(nodes, tmp_path / "nodes.parquet")
    decoded, read = [], ParquetPart._read

    def counted(self, parquet, fields, *rest):
        for batch in read(self, parquet, fields, *rest):
            decoded.append(len(batch) * ("x" in fields))
            yield batch

    monkeypatch.setattr(ParquetPart, "_read", counted)
    files = {name: str(tmp_path / f"{name}.parquet") for name in ("edges", "nodes")}
    exact = open_source(TablesConfig("tables", **files), tmp_path, 2**30)
    assert exact.shape.features == 400
    decoded.clear()
    features(compressed(exact, None))
    assert not sum(decoded)


def test_the_sample_is_thinned_alike_however_it_arrives(monkeypatch):
    monkeypatch.setattr(policy, "SAMPLED_VALUES", 6000)
    x = words()
    shuffled = np.array_split(RANDOM().permutation(NODES), 7)
    sample = fitting._thinned((places, x[places]) for places in shuffled)
    np.testing.assert_array_equal(sample.toarray(), x[::4])


def cells_of(x, form):
    rows = [(np.flatnonzero(row).tolist(), row[row != 0].tolist()) for row in x]
    if form == "map":
        return pa.array([[*zip(*row, strict=True)] for row in rows], pa.map_("int32", "float32"))
    cells = [{"indices": indices[::-1], "values": values[::-1]} for indices, values in rows]
    if form == "spark":
        cells = [{"type": 0, "size": x.shape[1], **cell} for cell in cells]
        cells[3] = {"type": 1, "size": None, "indices": None, "values": x[3].tolist()}
    return pa.array(cells)


@pytest.mark.parametrize("form", ["map", "struct", "spark"])
def test_sparse_cells_are_read_as_their_vectors(source, form):
    x = words() * RANDOM().random((NODES, 400), np.float32)
    cells = cells_of(x, form)
    table = source(x=pa.chunked_array([cells[:100], cells[100:]]))
    np.testing.assert_array_equal(features(table), x)
    assert table.graph_fingerprint() == source(x=cells).graph_fingerprint()
    assert table.graph_fingerprint() != source(x=cells_of(x[::-1], form)).graph_fingerprint()
    narrow = compressed(table, 16)
    np.testing.assert_array_equal(features(narrow), features(compressed(source(x=x), 16)))
    # A snapshot's new indices mean nothing to the run, and an empty cell is all zeros.
    later = pa.concat_arrays([cells_of(np.hstack([x, x])[1:], form), pa.nulls(1, cells.type)])
    snapshot = source(encoding=table.encoding(), x=later)
    like = compressed_like(snapshot, {"normalize": "none", "moments": None}, narrow.projection)
    np.testing.assert_array_equal(features(like), [*features(narrow)[1:], np.zeros(16)])


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ({"indices": [-1], "values": [1.0]}, "indices must be 0 to"),
        ({"indices": [2**40], "values": [1.0]}, "indices must be 0 to"),
        ({"indices": [1], "values": [np.inf]}, "values must be finite"),
        ({"indices": [1, 2], "values": [1.0]}, "as many indices as values"),
    ],
)
def test_faulty_sparse_cells_are_named(source, cell, problem):
    cells = pa.array([{"indices": [0, 3], "values": [1.0, 2.0]}] * 9 + [cell])
    with pytest.raises(UserError, match=f"Row 10 of the node table .*{problem}"):
        source(x=cells).graph_fingerprint()


def test_a_projection_that_cannot_fit_is_refused(source):
    cells = pa.array([{"indices": [0, 10_000_000], "values": [1.0, 2.0]}] * 10)
    with pytest.raises(NoRoomError, match=r"lower data\.components"):
        compressed(source(x=cells), None, "2GB")


def test_every_category_is_kept_unasked(source):
    exact = source(city=[f"city {index}" for index in RANDOM().integers(200, size=NODES)])
    (before,), (after,) = (each.features(NODES) for each in (exact, compressed(exact, None, None)))
    assert before.shape[1] > 190
    np.testing.assert_array_equal(after, before)
