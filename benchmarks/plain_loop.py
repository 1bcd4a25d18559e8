"""The baselines' training loop: unfused modules, and on a GPU bfloat16 and fused Adam."""

from collections.abc import Callable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wavescale.models.fusion import fusion


def train_epoch(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    inputs: Sequence[Tensor],
    y: Tensor,
    batches: Iterable[Tensor],
    after_step: Callable[[], object] = lambda: None,
) -> None:
    model.train()
    with fusion(False):
        for index in batches:
            optimiser.zero_grad()
            with _precision(y):
                # An ensemble gives a row of scores for each member.
                scores = model(*(rows[index] for rows in inputs)).flatten(0, -2)
                loss = F.cross_entropy(
                    scores, y[index].repeat_interleave(len(scores) // len(index))
                )
            loss.backward()
            optimiser.step()
            after_step()


@torch.no_grad()
def evaluate(
    model: nn.Module, inputs: Sequence[Tensor], batches: Iterable[Tensor | slice]
) -> Tensor:
    model.eval()
    with fusion(False), _precision(inputs[0]):
        return torch.cat([model(*(rows[index] for rows in inputs)).float() for index in batches])


def _precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, torch.bfloat16, enabled=like.is_cuda)
