"""One optimiser step: forward, backward, one all-reduce, Adam."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adam import adam


def precision(device: torch.device) -> torch.autocast:
    """The context in which models run: bfloat16 on a GPU, float32 on a CPU."""
    return torch.autocast(device.type, torch.bfloat16, device.type == "cuda", cache_enabled=False)


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """Summed over the rows; a target of -1 is ignored."""
    return nn.functional.cross_entropy(scores, targets, ignore_index=-1, reduction="sum")


def captured(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return function


class Step:
    """Trains `model`, already on its device, on the sum of `objective` over all workers."""

    def __init__(
        self,
        model: nn.Module,
        objective: Callable[..., Tensor],
        weight_decay: float = 0.0,
        decoupled: bool = False,
        average: float = 0.0,
        capture: bool = True,
        rowwise: bool = False,
    ) -> None:
        self.objective, self.weight_decay, self.decoupled = objective, weight_decay, decoupled
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.gradient = self.weights.new_zeros(len(self.weights) + 1)
        self.loss = self.weights.new_zeros(())
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = self.weights.new_zeros(())
        self.decay, self.average = average, self.weights.clone()

    def accumulate(self, *batch: Tensor) -> None:
        with precision(self.weights.device):
            loss = self.objective(*batch)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        self.gradient += torch.cat([g.flatten() for g in (*gradients, loss.detach())])

    def __call__(self, *batch: Tensor, count: float, lr: float) -> None:
        if batch:
            self.accumulate(*batch)
        if dist.is_initialized():
            dist.all_reduce(self.gradient)
        self.loss += self.gradient[-1]
        adam(
            [self.weights],
            [self.gradient[:-1] / count],
            [self.mean],
            [self.square],
            [],
            [self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            eps=1e-8,
            weight_decay=self.weight_decay,
            decoupled_weight_decay=self.decoupled,
            maximize=False,
        )
        self.gradient.zero_()
        if self.decay:
            self.average.lerp_(self.weights, max(1 - self.decay, 9 / (9 + self.steps.item())))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        current = self.weights.clone()
        if self.decay:
            self.weights.copy_(self.average)
        try:
            yield
        finally:
            self.weights.copy_(current)

    def take_loss(self) -> float:
        total = self.loss.item()
        self.loss.zero_()
        return total

    def state_dict(self) -> dict[str, Tensor]:
        return {
            "mean": self.mean,
            "square": self.square,
            "steps": self.steps,
            "average": self.average,
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
