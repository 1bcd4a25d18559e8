"""Each hop kernel against the dense operators."""

import numpy as np
import pytest
import torch

from tests import reference
from tests.filters.graphs import hub_graph, in_blocks, random_graph
from wavescale.filters import BankConfig, Graph, Operator, RowBlock, apply_bank, hop, to_half
from wavescale.filters.hops import step
from wavescale.filters.operators import Outputs


@pytest.mark.parametrize(("width", "weighted"), [(1, False), (6, True), (61, False), (132, True)])
def test_one_hop_at_odd_widths(kernel_device, width, weighted):
    edge_index, weight, w = random_graph(11, seed=width, weighted=weighted)
    graph = in_blocks(Graph.from_edges(edge_index, 11, weight).to(kernel_device), [4, 4])
    x = torch.randn(width, 11).T
    actual = hop(graph, x, Operator.low_pass()).cpu()
    np.testing.assert_allclose(actual, reference.low_pass(w) @ x.numpy(), atol=2e-6)


def test_every_fused_output(kernel_device):
    edge_index, weight, w = random_graph(14, seed=0, weighted=True)
    graph = Graph.from_edges(edge_index, 14, weight).to(kernel_device)
    x, rows = torch.randn(14, 3), torch.tensor([13, 2, 7])
    bank = BankConfig(low=1, scales=4, directed=1)
    expected = reference.bank(w, x, 1, 4) | reference.directed(*edge_index, x, 1)
    walked = apply_bank(graph, x, BankConfig(low=1, scales=2), rows)
    from_series = apply_bank(graph, x, bank, rows, ["psi2", "in1", "out1"])
    for name, actual in [*walked, *from_series]:
        if name != "phi":
            np.testing.assert_allclose(actual.cpu(), expected[name][rows], atol=3e-6, err_msg=name)


@pytest.mark.parametrize("rows", [None, [3, 0], [60]])
def test_rows_longer_than_a_segment(kernel_device, rows):
    graph, w = hub_graph(leaves=520, weighted=True)
    x = torch.randn(graph.num_nodes, 2)
    expected = reference.lazy_walk(w) @ x.numpy()
    chosen = None if rows is None else torch.tensor(rows)
    actual = hop(graph.to(kernel_device), x, Operator.lazy_walk(), chosen).cpu()
    np.testing.assert_allclose(actual, expected[rows or slice(None)], rtol=1e-5, atol=1e-5)


def untouched(folder, name, shape, dtype, device):
    """A huge tensor that costs only the pages which are used."""
    if device == "cuda":
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    return torch.from_numpy(np.memmap(folder / name, dtype, "w+", shape=shape))


def test_offsets_past_2_to_the_31(kernel_device, tmp_path):
    """A short and a long row whose entries, neighbours' values and outputs all lie past 2³¹."""
    width, used, first_entry = 128, 300, 2**31 + 5
    nodes = 2**31 // width + 2 * used
    start = nodes - used
    y, out = (untouched(tmp_path, name, (nodes, width), "float32", kernel_device) for name in "yo")
    columns, weights = (
        untouched(tmp_path, dtype, (first_entry + used + 1,), dtype, kernel_device)
        for dtype in ("int32", "float32")
    )
    values, listed = torch.randn(used, width), torch.rand(used + 1) + 0.5
    neighbours = torch.cat([torch.tensor([7, 9, 299]), torch.arange(2, used)])
    y[start:], columns[first_entry:], weights[first_entry:] = values, start + neighbours, listed
    offsets = first_entry + torch.tensor([0, 3, used + 1], device=kernel_device)
    block = RowBlock(start, offsets, columns, weights)
    degree = untouched(tmp_path, "degree", (nodes,), "float32", kernel_device)
    degree[start : start + 2] = torch.stack([listed[:3].sum(), listed[3:].sum()])

    step(Graph(nodes, [block], kernel_device, degree), Operator.mean(), y, Outputs(power=out))

    for row, entries in enumerate([slice(0, 3), slice(3, None)]):
        expected = listed[entries] @ values[neighbours[entries]] / listed[entries].sum()
        torch.testing.assert_close(out[start + row].cpu(), expected)


def test_threads_do_not_change_a_bit(monkeypatch):
    graph, _ = hub_graph(leaves=3_000, weighted=True)
    x = torch.randn(graph.num_nodes, 20)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    alone = hop(graph, x, Operator.lazy_walk())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("wavescale.common.threads.SMALLEST_TASK", 1_000)
    assert torch.equal(hop(in_blocks(graph, [1, 9, 2_000]), x, Operator.lazy_walk()), alone)
    half, scale = to_half(alone)
    assert torch.equal(half, (alone / scale).half())


@pytest.mark.real_gpu
@pytest.mark.large
def test_a_whole_graph_past_2_to_the_31_entries_and_values(kernel_device, monkeypatch):
    """Each node of a ring is joined to the 64 on either side. Takes 50 GB on the GPU."""
    if kernel_device == "cpu":
        pytest.skip("tests/partitioning/test_large.py does this on the CPU")
    monkeypatch.setattr("wavescale.filters.kernels.plain_hop.VALUES_AT_ONCE", 1 << 27)
    nodes, width, reach = 17_000_000, 128, 64
    shifts = torch.cat([torch.arange(-reach, 0), torch.arange(1, reach + 1)]).int().cuda()
    columns = (torch.arange(nodes, dtype=torch.int32, device="cuda")[:, None] + shifts).flatten()
    graph = Graph.from_csr(torch.arange(nodes + 1).cuda() * len(shifts), columns.remainder_(nodes))
    x = torch.randn(nodes, width, device="cuda")
    assert min(len(columns), x.numel()) > 2**31
    checked = x[:, [0, -1]].double()
    mean = sum(checked.roll(shift, 0) for shift in shifts.tolist()) / len(shifts)
    bank = apply_bank(graph, x, BankConfig(low=0, scales=1), channels=["psi0", "phi"], reuse=True)
    walked = (checked + mean) / 2
    twice = (walked + sum(walked.roll(s, 0) for s in shifts.tolist()) / len(shifts)) / 2
    for (_, actual), expected in zip(bank, (checked - walked, twice), strict=True):
        assert (actual[:, [0, -1]] - expected).abs().max() < 1e-5
