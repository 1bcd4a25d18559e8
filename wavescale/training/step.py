"""One optimiser step: forward, backward, one all-reduce, Adam."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adam import adam

from wavescale.common.cuda_graphs import captured
from wavescale.executor import in_gang
from wavescale.models.attention import TILE_ACTIVATIONS
from wavescale.training.precision import products_in

ADAM_CHUNKS = {"cpu": 1, "cuda": 32}
"""Fused Adam gives a GPU block to each tensor, or to each 65,536 values; so cut the buffer up."""


class Step:
    """Trains a model with Adam on a loss summed over all workers.

    The parameters become views of one buffer, so a step has one all-reduce and one update.
    On a GPU, the gradient replays from a CUDA graph for each shape of batch. The all-reduce and
    the update share another, because NCCL needs all workers to capture at the same step.

    Args:
        model: On its device, with the same weights on every worker.
        summed_loss: From a batch of tensors to its summed loss; see `Captured` for its limits.
        weight_decay: Adam's L2 penalty.
        decoupled: Decay the weights as AdamW does instead.
        average: Decay of a moving average of the weights, for `averaged`; 0 for none.
        capture: Whether a GPU may capture `summed_loss`.
        rowwise: Whether a batch may be cut along its tensors' first axis.
        dtype: Of the matrix products.
    """

    def __init__(
        self,
        model: nn.Module,
        summed_loss: Callable[..., Tensor],
        weight_decay: float = 0.0,
        decoupled: bool = False,
        average: float = 0.0,
        capture: bool = True,
        rowwise: bool = False,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.summed_loss, self.weight_decay, self.decoupled = summed_loss, weight_decay, decoupled
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.spans = _spans(self.parameters)
        example = next(iter(self.parameters.values()))
        self.device, self.dtype = example.device, dtype
        chunks = ADAM_CHUNKS[self.device.type]
        size = max(span.stop for span in self.spans.values())
        self.weights = example.new_zeros(size + -size % (chunks * 4))
        for name, parameter in self.parameters.items():
            parameter.data = self._view(self.weights, name).copy_(parameter.detach())
        self.state = {"mean": torch.zeros_like(self.weights)}
        self.state["square"] = torch.zeros_like(self.weights)
        if average:
            self.state["average"] = self.weights.clone()
        self.decay = average
        self.steps = torch.zeros(chunks, device=self.device)
        # The loss rides at the end, to be summed over the workers with the gradient.
        self.gradient = example.new_zeros(len(self.weights) + 1)
        self.loss, self.padding = example.new_zeros(()), example.new_zeros(chunks * 4)
        self.count, self.lr = _Scalar(self.device), _Scalar(self.device)

        widest = sum(getattr(layer, "activations", 0) for layer in model.modules())
        tiled = rowwise and example.is_cpu and widest
        self.tile_rows = max(512, TILE_ACTIVATIONS // widest) if tiled else None
        self._add = captured(self._add_gradient, self.device) if capture else self._add_gradient
        gloo = in_gang.get() and "nccl" not in dist.get_backend()
        self._update = self._apply_gradient if gloo else captured(self._apply_gradient, self.device)

    def accumulate(self, *batch: Tensor) -> None:
        """Add a piece of the next step's batch."""
        if self.tile_rows is None or not batch:
            self._add(*batch)
            return
        tiles = max(1, round(len(batch[0]) / self.tile_rows))
        for tile in zip(*(tensor.tensor_split(tiles) for tensor in batch), strict=True):
            self._add(*tile)

    def __call__(self, *batch: Tensor, count: float, lr: float) -> None:
        """Add `batch`, if any, and step on the loss divided by `count`, the rows of all workers."""
        if batch:
            self.accumulate(*batch)
        self.count.set(count)
        self.lr.set(lr)
        self._update()

    def take_loss(self) -> float:
        """The loss summed over all workers and steps since the last call. Waits for the GPU."""
        total = self.loss.item()
        self.loss.zero_()
        return total

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the model its averaged weights for a while, if it has any."""
        current = self.weights.clone()
        self.weights.copy_(self.state.get("average", current))
        try:
            yield
        finally:
            self.weights.copy_(current)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the optimiser's state, by parameter name."""
        state = {"steps": self.steps[0].clone()}
        for kind, flat in self.state.items():
            state |= {f"{kind}.{name}": self._view(flat, name).clone() for name in self.spans}
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.steps.copy_(state["steps"])
        for kind, flat in self.state.items():
            for name in self.spans:
                self._view(flat, name).copy_(state[f"{kind}.{name}"])

    def close(self) -> None:
        """Free the CUDA graphs. NCCL cannot shut down while one holds its all-reduce."""
        self._add, self._update = self._add_gradient, self._apply_gradient

    def _view(self, flat: Tensor, name: str) -> Tensor:
        return flat[self.spans[name]].view(self.parameters[name].shape)

    def _add_gradient(self, *batch: Tensor) -> None:
        with products_in(self.dtype, self.device):
            loss = self.summed_loss(*batch)
        gradients = torch.autograd.grad(loss, [*self.parameters.values()], materialize_grads=True)
        # Two kernels, however many parameters there are.
        pieces, end = [], 0
        for span, gradient in zip(self.spans.values(), gradients, strict=True):
            pieces += [self.padding[: span.start - end], gradient.flatten()]
            end = span.stop
        pieces += [self.padding[: len(self.weights) - end], loss.detach().float().view(1)]
        self.gradient += torch.cat(pieces)

    def _apply_gradient(self) -> None:
        if in_gang.get():
            dist.all_reduce(self.gradient)
        self.loss += self.gradient[-1]
        flats = self.weights, self.gradient[:-1], self.state["mean"], self.state["square"]
        weights, gradient, mean, square = (list(flat.chunk(len(self.steps))) for flat in flats)
        adam(
            weights, gradient, mean, square, [], list(self.steps), fused=True,
            grad_scale=self.count.tensor, lr=self.lr.tensor, beta1=0.9, beta2=0.999, eps=1e-8,
            weight_decay=self.weight_decay, decoupled_weight_decay=self.decoupled,
            amsgrad=False, maximize=False,
        )  # fmt: skip
        self.gradient.zero_()
        if self.decay:
            # A short memory at first, so that the initial weights do not linger.
            share = (9 / (9 + self.steps[0])).clamp(min=1 - self.decay)
            self.state["average"].lerp_(self.weights, share)


class _Scalar:
    """A number that a captured graph reads from the device, written only when it changes."""

    def __init__(self, device: torch.device) -> None:
        self.tensor, self.value = torch.zeros((), device=device), 0.0

    def set(self, value: float) -> None:
        if value != self.value:
            self.value = value
            self.tensor.fill_(value)


def _spans(parameters: dict[str, nn.Parameter]) -> dict[str, slice]:
    """Places in one buffer, each at a multiple of 16 bytes, as the fast GPU kernels need."""
    spans, start = {}, 0
    for name, parameter in parameters.items():
        spans[name] = slice(start, start + parameter.numel())
        start += parameter.numel() + -parameter.numel() % 4
    return spans
