"""The fast heads against the plain module in float64: values and every gradient."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from wavescale.models import ScatteringAttention, attention
from wavescale.models.fusion import fusion
from wavescale.models.kernels import head_gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PAPER = (False, False, False, True, True, True)
EXTRAS = {"attend_self": True, "channel_bias": True, "relu": False}
SIZES = [
    (70, 104, 2, 64, PAPER, {}),
    (1, 3, 1, 1, (True,), {}),
    (67, 21, 5, 7, (True, False), EXTRAS),
    (33, 100, 3, 40, (False, True, True), {"channel_bias": True}),
    (9, 131, 3, 16, (False, True), {"attend_self": True}),
]
GPU_SIZES = [
    (4099, 104, 8, 64, PAPER, {}),
    (20_001, 100, 4, 128, (*PAPER, True, False), EXTRAS),
    (333, 1433, 9, 24, PAPER, {}),
    (130, 64, 2, 300, (True, False), {}),
]


def make_head(rows, features, heads, width, modulus, options):
    torch.manual_seed(rows)
    head = ScatteringAttention(features, heads, width, modulus, **options)
    if head.prior is not None:
        torch.nn.init.normal_(head.prior)
    x = torch.randn(rows, 1 + len(modulus), features)
    x[1::5, 1:] = 0  # An isolated node's wavelet responses.
    return head, x


def errors(head, x, run, input_gradient):
    """Relative errors of `run(head, x)` and of its gradients."""
    exact, exact_x = copy.deepcopy(head).double(), x.double().requires_grad_(input_gradient)
    expected = exact.plain(exact_x @ exact.theta)[0]
    x = x.detach().requires_grad_(input_gradient)
    out = run(head, x)
    slope = torch.randn_like(out)
    wanted = [[*h.parameters(), *[v][:input_gradient]] for h, v in ((head, x), (exact, exact_x))]
    ours = out, *torch.autograd.grad(out, wanted[0], slope)
    theirs = expected, *torch.autograd.grad(expected, wanted[1], slope.double())
    return [
        ((a.double() - b).norm() / b.norm().clamp(min=0.1)).item()
        for a, b in zip(ours, theirs, strict=True)
    ]


def triton_whole(head, x):
    return head_gpu.attend(x, head.theta, head.a, head.prior, head.channels)


def triton_projected(head, x):
    by_channel = head.project(x.transpose(0, 1).contiguous()).transpose(0, 1)
    return head_gpu.attend(by_channel, None, head.a, head.prior, head.channels)


def fused_module(head, x):
    with fusion(True):
        return head(x)


@pytest.mark.triton
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("run", "input_gradient"),
    [(triton_whole, False), (triton_whole, True), (triton_projected, True)],
)
def test_triton_head_equals_plain(size, run, input_gradient):
    head, x = make_head(*size)
    assert all(e < 1e-4 for e in errors(head.to(DEVICE), x.to(DEVICE), run, input_gradient))


@pytest.mark.triton
def test_triton_head_sums_half_precision_in_float32():
    head, x = make_head(*SIZES[0])
    head.theta.data = head.theta.data.half().float()
    assert all(e < 3e-3 for e in errors(head.to(DEVICE), x.half().to(DEVICE), triton_whole, False))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "size", SIZES + [pytest.param(size, marks=pytest.mark.real_gpu) for size in GPU_SIZES]
)
@pytest.mark.parametrize("input_gradient", [False, True])
def test_bfloat16_head_equals_plain(size, input_gradient):
    head, x = make_head(*size)
    head.theta.data = head.theta.data.bfloat16().float()

    def run(head, x):
        with torch.autocast("cuda", torch.bfloat16):
            return fused_module(head, x)

    # A head too wide for the chip rounds Z, which flips some ReLUs.
    bound = 0.02 if head.width <= 128 else 0.1
    assert all(e < bound for e in errors(head.cuda(), x.bfloat16().cuda(), run, input_gradient))


@pytest.mark.real_gpu
def test_head_never_stores_its_activations():
    head, x = make_head(65_536, 104, 8, 64, PAPER, {})
    head, x = head.cuda(), x.bfloat16().cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fused_module(head, x).sum().backward()
    activations = 2 * len(x) * head.activations
    assert torch.cuda.max_memory_allocated() - before < activations / 2


@settings(max_examples=60)
@given(
    rows=st.integers(1, 150),
    heads=st.integers(1, 4),
    modulus=st.lists(st.booleans(), min_size=1, max_size=8),
    options=st.fixed_dictionaries(dict.fromkeys(EXTRAS, st.booleans())),
    projected=st.booleans(),
)
def test_cpu_head_equals_plain(rows, heads, modulus, options, projected):
    def run(head, x):
        with mock.patch.object(attention, "TILE_ACTIVATIONS", 40 * head.activations):
            return head.combine(head.project(x)) if projected else head(x)

    head, x = make_head(rows, 5, heads, 37, modulus, options)
    assert all(e < 1e-4 for e in errors(head, x, run, input_gradient=True))


@pytest.mark.triton
@pytest.mark.parametrize("run", [ScatteringAttention.forward, triton_whole])
def test_nan_reaches_the_output(run):
    head, x = make_head(4, 8, 1, 37, (False, True), {})
    x[2, 1, 3] = torch.nan
    device = DEVICE if run is triton_whole else "cpu"
    out = run(head.to(device), x.to(device))
    assert out.isnan().any(1).tolist() == [False, False, True, False]
