"""The fused layers against the plain ones, on the device that is to run them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wavescale.common.fast_paths import require_close
from wavescale.models.kernels import head_plain

_ROWS, _FEATURES, _HEADS, _WIDTH, _CLASSES = 70, 32, 2, 32, 8
_CHANNELS = head_plain.Channels((False, False, True), first=0, relu=False)
_TOLERANCE = 0.05
"""Several times what bfloat16 costs."""


def try_fused_layers(device: torch.device) -> None:
    """Each kernel's values and gradients. Both sides start from numbers that bfloat16 holds."""
    from wavescale.models.kernels import head_gpu, layers_gpu

    def drawn(*shape: int) -> Tensor:
        return (torch.randn(shape, device=device) * shape[-1] ** -0.5).bfloat16().float()

    torch.cuda.manual_seed(0)
    columns, count = _HEADS * _WIDTH, len(_CHANNELS.modulus)
    table, scales = drawn(_ROWS, count, _FEATURES).half(), drawn(count, _FEATURES).sign() * 8
    index = torch.arange(_ROWS, device=device).flip(0)
    x = layers_gpu.gather(table, index, scales, torch.bfloat16)
    require_close("a gathered batch", x, table[index] * scales, _TOLERANCE)

    head = drawn(_FEATURES, columns), drawn(2, _HEADS, _WIDTH), drawn(count, _HEADS)
    dense = drawn(_CLASSES, columns), drawn(_CLASSES)
    theta, a, prior, weight, bias = (part.requires_grad_() for part in (*head, *dense))
    plain = head_plain.attend(x.float() @ theta, a, prior, _CHANNELS)[0]
    _compare("the attention", head_gpu.attend(x, theta, a, prior, _CHANNELS), plain, *head)

    h, targets = drawn(_ROWS, columns), index % _CLASSES
    hidden = layers_gpu.Hidden.apply(h.bfloat16(), weight, bias, 0.0)
    _compare("a hidden layer", hidden, F.linear(h, weight, bias) * (hidden > 0), weight, bias)
    loss = layers_gpu.CrossEntropy.apply(layers_gpu.Scores.apply(h.bfloat16(), weight), targets)
    _compare("the loss", loss, F.cross_entropy(h @ weight.T, targets, reduction="sum"), weight)


def _compare(what: str, fused: Tensor, plain: Tensor, *weights: Tensor) -> None:
    require_close(what, fused, plain, _TOLERANCE)
    slope = torch.randn_like(fused)
    gradients = (torch.autograd.grad((y * slope).sum(), weights) for y in (fused, plain))
    for actual, expected in zip(*gradients, strict=True):
        require_close(f"the gradient of {what}", actual, expected, _TOLERANCE)
