"""The kernels around the head, and the choice to use them."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from wavescale.models import ScatteringAttention, gather_rows
from wavescale.models.dense import dropout, output_layer
from wavescale.models.fusion import fusion, fusion_for, should_fuse
from wavescale.models.kernels import layers_gpu

pytestmark = pytest.mark.triton
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
sizes = given(rows=st.integers(1, 140), width=st.sampled_from([1, 47, 300]))
few = settings(max_examples=6)


def random(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def assert_same_with_gradients(ours, expected, inputs):
    slope = torch.randn_like(expected)
    results = [(y, *torch.autograd.grad(y, inputs, slope)) for y in (ours, expected)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@few
@sizes
def test_gather_equals_indexing(rows, width):
    torch.manual_seed(rows)
    table, scales = random(50, 3, width).detach().half(), random(3, width).detach() * 1e9
    index = torch.randint(50, (2 * rows,), device=DEVICE)[::2]
    before = table.clone()
    for chosen, expected in ((index, table[index] * scales), (None, table * scales)):
        assert torch.equal(layers_gpu.gather(table, chosen, scales, torch.float32), expected)
        assert torch.equal(gather_rows(table, chosen, scales), expected)
    assert torch.equal(table, before)


@pytest.mark.real_gpu
def test_gather_reaches_past_two_billion_values():
    table = torch.empty(2**21 + 9, 8, 128, dtype=torch.half, device="cuda")
    table[-1].normal_()
    index = torch.tensor([len(table) - 1], dtype=torch.int32, device="cuda")
    row = layers_gpu.gather(table, index, torch.ones(8, 128, device="cuda"), torch.half)
    assert torch.equal(row[0], table[-1])


@few
@sizes
def test_hidden_layer_equals_plain_under_its_mask(rows, width):
    torch.manual_seed(rows)
    inputs = random(rows, 9), random(width, 9), random(width)
    plain = F.linear(*inputs).relu()
    dropped = layers_gpu.Hidden.apply(*inputs, 0.25)
    assert_same_with_gradients(dropped, plain * (dropped > 0) / 0.75, inputs)
    whole = layers_gpu.Hidden.apply(*inputs, 0.0)
    assert_same_with_gradients(whole, F.linear(*inputs).relu(), inputs)


def triton_dropout(ones, rate):
    zero = torch.zeros(ones.shape[1], ones.shape[1], device=DEVICE)
    return layers_gpu.Hidden.apply(ones.to(DEVICE), zero, ones[0].to(DEVICE), rate).cpu()


@pytest.mark.parametrize("drop", [triton_dropout, lambda x, rate: dropout(x, rate, True)])
def test_dropout_is_seeded_unbiased_and_independent(drop):
    ones = torch.ones(400, 256)
    torch.manual_seed(0)
    first, second = drop(ones, 0.3), drop(ones, 0.3)
    torch.manual_seed(0)
    assert torch.equal(drop(ones, 0.3), first)
    assert (first == 0).float().mean().item() == pytest.approx(0.3, abs=0.006)
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < 0.012


@few
@sizes
def test_cross_entropy_equals_torch(rows, width):
    torch.manual_seed(rows)
    padded, targets = random(rows, width + 1), torch.randint(-1, width, (rows,), device=DEVICE)
    ours = layers_gpu.CrossEntropy.apply((padded * 50)[:, :-1], targets)
    expected = F.cross_entropy(padded[:, :-1] * 50, targets, ignore_index=-1, reduction="sum")
    assert_same_with_gradients(ours / 50, expected / 50, [padded])


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_autocast_does_not_round_the_scores(fused):
    x, weight, bias = inputs = [
        random(*shape).detach().bfloat16().float().requires_grad_()
        for shape in ((33, 16), (47, 16), (47,))
    ]
    with fusion(fused), torch.autocast("cuda", torch.bfloat16):
        scores = output_layer(x.bfloat16(), weight, bias)
    expected = F.linear(*inputs)
    torch.testing.assert_close(scores, expected)
    slope = torch.randn_like(expected)
    gradients = (torch.autograd.grad(y, inputs, slope) for y in (scores, expected))
    for ours, exact in zip(*gradients, strict=True):
        assert (ours - exact).norm() < 0.01 * exact.norm()


@pytest.mark.gpu
def test_only_long_jobs_compile():
    head, x = ScatteringAttention(100, 8, 64, [True] * 6).cuda(), torch.zeros(1).cuda()
    with fusion_for(head, rows=2_000):
        assert not should_fuse(x, 10**12)
    with fusion_for(head, rows=20_000_000):
        assert should_fuse(x, 1)
        assert not should_fuse(x.double(), 1)
    with fusion(False), fusion_for(head, rows=20_000_000):
        assert not should_fuse(x, 1)
    assert should_fuse(x, 10**8)
    assert not should_fuse(x, 10**4)
