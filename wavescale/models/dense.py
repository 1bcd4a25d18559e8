"""Dense layers, dropout and the cross-entropy, each fused where that pays."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wavescale.models.fusion import compute_dtype, is_traced, should_fuse


def output_layer(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x Wᵀ + b`, which autocast does not round: bfloat16 has too few values for an answer."""
    if not torch.is_autocast_enabled(x.device.type):
        return F.linear(x, weight, bias)
    if not (x.is_cuda and x.dim() == 2 and should_fuse(x, x.numel())):
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.to(weight.dtype), weight, bias)
    from wavescale.models.kernels.layers_gpu import Scores

    # cuBLAS keeps its fast kernels for rows that are multiples of 16 bytes.
    padded = F.pad(weight, (0, 0, 0, -len(weight) % 8))
    scores = Scores.apply(x.to(compute_dtype(x)), padded)[:, : len(weight)]
    return scores if bias is None else scores + bias


def cross_entropy(scores: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The loss summed over the rows; a target of -1 is ignored."""
    fits = scores.is_cuda and scores.stride(1) == 1 and scores.shape[1] <= 8192
    if fits and not smoothing and should_fuse(scores, scores.numel()):
        from wavescale.models.kernels.layers_gpu import CrossEntropy

        return CrossEntropy.apply(scores, targets)
    return F.cross_entropy(
        scores.float(), targets, ignore_index=-1, reduction="sum", label_smoothing=smoothing
    )


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout that follows torch's seed; on a CPU its masks come several times faster."""
    if not (rate and training):
        return x
    if not x.is_cpu or is_traced():
        return F.dropout(x, rate)
    return x * _keep_mask(x, rate).to(x.dtype).mul_(1 / (1 - rate))


def _keep_mask(x: Tensor, rate: float) -> Tensor:
    """Bytes that are 0 with probability `rate`, from 16 random bits each."""
    words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
    kept = words.view(np.uint16)[: x.numel()] >= int(rate * 2**16)
    return torch.from_numpy(kept.view(np.uint8)).view(x.shape)


class Dropout(nn.Dropout):
    """`nn.Dropout` on the faster masks of `dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class HiddenLayer(nn.Linear):
    """`dropout(ReLU(x Wᵀ + b))`."""

    def __init__(self, in_channels: int, out_channels: int, dropout: float = 0.0) -> None:
        super().__init__(in_channels, out_channels)
        self.dropout = dropout
        self.activations = out_channels

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda and x.dim() == 2 and should_fuse(x, x.shape[0] * self.activations):
            from wavescale.models.kernels.layers_gpu import Hidden

            rate = float(self.dropout * self.training)
            return Hidden.apply(x.to(compute_dtype(x)), self.weight, self.bias, rate)
        return dropout(super().forward(x).relu_(), self.dropout, self.training)
