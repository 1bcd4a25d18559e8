"""The bank's values, error bounds and costs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import reference
from tests.filters.graphs import hub_graph, in_blocks, random_graph
from wavescale.common.errors import UserError
from wavescale.filters import BankConfig, Graph, apply_bank, bank, column_bytes, to_half

WALKS = ("column", "row", "symmetric")
BOUNDS = {"float16": 2e-3, "float32": 1e-5}


def as_stored(responses, dtype):
    if dtype == "float32":
        return responses.cpu().numpy()
    half, scale = to_half(responses)
    return (half.double() * scale).cpu().numpy()


def check_bounds(graph, w, x, config, hubs=0):
    expected = reference.bank(w, x, config.low, config.scales, config.walk, config.second_order)
    actual = {name: as_stored(r, config.dtype) for name, r in apply_bank(graph, x, config)}
    assert list(actual) == list(expected) == config.channels
    for name in expected:
        errors = reference.column_errors(w, x, expected[name], actual[name], config.walk)
        assert errors.max() < BOUNDS[config.dtype], (name, errors)
    assert not hubs or reference.hub_error(w, expected, actual, hubs) < 0.01


def hard_columns(w):
    """Tiny beside huge, constant, nearly constant, stationary, a spike on the hub, and zero."""
    noise = np.random.default_rng(0).standard_normal((w.shape[0], 3))
    degree = reference.degrees(w)
    columns = [1e-9 * noise[:, 0], 1e9 * noise[:, 1], 0.1 + 0 * degree, 1000 + noise[:, 2]]
    columns += [0.3 * degree, degree == degree.max(), 0 * degree]
    return np.stack(columns, axis=1).astype(np.float32)


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "weighted"])
def hub(request):
    return hub_graph(leaves=200_000, weighted=request.param)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("walk", WALKS)
def test_error_bounds_with_a_hub_of_200000_leaves(hub, walk, dtype, device):
    graph, w = hub
    check_bounds(graph.to(device), w, hard_columns(w), BankConfig(walk=walk, dtype=dtype), 1)


@pytest.mark.parametrize(("walk", "dtype"), [("column", "float16"), ("row", "float32")])
def test_deep_scales_with_a_hub(hub, walk, dtype, device):
    graph, w = hub
    check_bounds(graph.to(device), w, hard_columns(w), BankConfig(0, 6, walk, dtype), 1)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("scales", [4, 6, 8])
def test_deep_scales_at_every_frequency(scales, dtype, device):
    """On a ring, cosines are the eigenvectors: the series' worst case is among them."""
    nodes = np.arange(256)
    edge_index = np.stack([nodes, np.roll(nodes, 1)])
    graph = Graph.from_edges(torch.from_numpy(edge_index), 256).to(device)
    x = np.cos(np.outer(nodes, nodes[:129]) * np.pi / 128).astype(np.float32)
    w = reference.adjacency(*edge_index, 256, sparse=True)
    check_bounds(graph, w, x, BankConfig(0, scales, dtype=dtype))


def test_deep_scales_on_the_arxiv_graph(real_graphs, device):
    listed = np.loadtxt(
        real_graphs / "ogb/arxiv_structure/raw/edge.csv.gz", np.int64, delimiter=","
    )
    nodes = int(listed.max()) + 1
    one_way = reference.adjacency_as_listed(*listed.T, nodes)
    w = one_way.maximum(one_way.T)
    graph = Graph.from_edges(torch.from_numpy(listed.T), nodes).to(device)
    check_bounds(graph, w, hard_columns(w)[:, :4], BankConfig(scales=6), hubs=20)


@given(
    nodes=st.integers(1, 40),
    seed=st.integers(0, 1000),
    weighted=st.booleans(),
    config=st.builds(
        BankConfig,
        low=st.integers(0, 3),
        scales=st.integers(0, 5),
        walk=st.sampled_from(WALKS),
        dtype=st.sampled_from(list(BOUNDS)),
        second_order=st.booleans(),
    ),
)
def test_any_bank_on_any_small_graph(nodes, seed, weighted, config):
    edge_index, weight, w = random_graph(nodes, seed, weighted)
    x = np.random.default_rng(seed).standard_normal((nodes, 3), np.float32)
    check_bounds(Graph.from_edges(edge_index, nodes, weight), w, x, config)


def test_directed_channels_are_means_over_listed_edges(device):
    edge_index, weight, _ = random_graph(30, seed=0, weighted=True)
    graph, x = Graph.from_edges(edge_index, 30, weight).to(device), torch.randn(30, 4)
    actual = dict(apply_bank(graph, x, BankConfig(directed=3)))
    for name, expected in reference.directed(*edge_index, x, 3).items():
        np.testing.assert_allclose(actual[name].cpu(), expected, atol=2e-6, err_msg=name)
    unreached = np.setdiff1d(np.arange(30), edge_index[1])
    assert not actual["in1"][unreached].any()


@pytest.mark.parametrize("scales", [3, 5])
def test_width_blocks_rows_and_channels_do_not_change_a_bit(scales, device):
    graph = hub_graph(leaves=700, weighted=True)[0].to(device)
    config = BankConfig(scales=scales, directed=1, second_order=True)
    x, rows = torch.randn(graph.num_nodes, 53), torch.tensor([750, 0, 17, 400])
    whole = dict(apply_bank(graph, x, config))
    for columns in (slice(0, 1), slice(5, 21), slice(16, 53)):
        pieces = apply_bank(
            in_blocks(graph, [1, 300]), x.numpy()[:, columns], config, rows, None, True
        )
        for name, part in pieces:
            assert torch.equal(part, whole[name][rows, columns]), name
    for name in ("low2", "psi1", "phi", "out1", "psi1_2"):
        ((found, alone),) = apply_bank(graph, x, config, channels=[name])
        assert found == name
        assert torch.equal(alone, whole[name])


class CountedBlocks(list):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return super().__iter__()


@pytest.mark.parametrize(
    ("config", "channels", "most"),
    [
        (BankConfig(), None, 11),
        (BankConfig(low=0, scales=6), None, 25),
        (BankConfig(), ["psi1"], 2),
    ],
)
def test_number_of_products(config, channels, most):
    graph = Graph.from_edges(random_graph(20, seed=0)[0], 20)
    blocks = CountedBlocks(graph.blocks)
    list(
        apply_bank(
            Graph(20, blocks, degree=graph.degree), torch.randn(20, 2), config, None, channels
        )
    )
    assert 0 < blocks.passes <= most


@pytest.mark.parametrize("kept", [None, 5])
@pytest.mark.parametrize(
    "config",
    [
        BankConfig(),
        BankConfig(scales=5),
        BankConfig(walk="row", dtype="float32"),
        BankConfig(scales=4, second_order=True),
    ],
)
def test_column_bytes_covers_what_is_allocated(config, kept, monkeypatch):
    made, allocate = [], bank.allocate
    monkeypatch.setattr(bank, "allocate", lambda *args: made.append(allocate(*args)) or made[-1])
    graph = Graph.from_edges(random_graph(100, seed=0)[0], 100)
    rows = None if kept is None else torch.arange(kept)
    list(apply_bank(graph, torch.randn(100, 3), config, rows, reuse=True))
    planned = 3 * column_bytes(config, 100, kept or 100)
    assert 0.75 * planned <= sum(tensor.nbytes for tensor in made) <= planned


def test_half_precision_refuses_an_overflow():
    with pytest.raises(UserError, match="overflow"):
        to_half(torch.tensor([[1.0, -torch.inf]]))


def test_no_rows_no_columns_and_no_edges():
    graph = Graph.from_edges(torch.empty(2, 0, dtype=torch.long), 4)
    x = torch.randn(4, 2)
    responses = dict(apply_bank(graph, x, BankConfig()))
    assert all(torch.equal(responses[name], x) for name in ("low3", "phi"))
    assert dict(apply_bank(graph, x, BankConfig(), torch.arange(0)))["phi"].shape == (0, 2)
    assert dict(apply_bank(graph, x[:, :0], BankConfig()))["phi"].shape == (4, 0)


@pytest.mark.parametrize("rows", [0, 1, 64, 30_001, 40_001])
def test_half_precision_keeps_each_columns_own_range(rows, device):
    x = torch.randn(rows, 37, device=device) * torch.logspace(-30, 30, 37, device=device)
    x[1:] *= torch.logspace(0, -14, rows, device=device)[1:, None]
    half, scale = to_half(x)
    assert half.dtype == torch.float16
    assert torch.equal(half, (x / scale).half())
    assert not rows or ((half.abs().amax(0) >= 2**14) & (half.abs().amax(0) <= 2**15)).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": torch.zeros(3, 2)}, r"shape \[4, features\]"),
        ({"rows": torch.tensor([4])}, "0 to 3"),
        ({"rows": torch.tensor([1, 1])}, "twice"),
        ({"channels": ["psi9"]}, "no channel psi9"),
        ({"bank": BankConfig(directed=1)}, "directions"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    graph = Graph.from_csr(torch.tensor([0, 1, 2, 2, 2]), torch.tensor([1, 0], dtype=torch.int32))
    with pytest.raises(UserError, match=cause):
        list(apply_bank(graph, **{"x": torch.zeros(4, 2), "bank": BankConfig(), **arguments}))


@pytest.mark.parametrize(
    "setting", [{"low": -1}, {"scales": 11}, {"walk": "lazy"}, {"dtype": "int8"}, {"directed": -1}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(UserError, match=f"bank.{next(iter(setting))}="):
        BankConfig(**setting)
