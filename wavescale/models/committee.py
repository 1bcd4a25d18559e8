"""Several trained models that answer as one."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from wavescale.models.base import StoredModel


class Committee(StoredModel):
    """The weighted sum of its members' scores. The attention and the embedding are the first's.

    It reads each group of channels once, with every channel that some member needs.
    """

    normalises = True

    def __init__(self, models: Sequence[StoredModel], shares: Sequence[float]) -> None:
        super().__init__()
        self.models, self.shares = nn.ModuleList(models), shares
        self.attended, self.attended_kinds = models[0].attended, models[0].attended_kinds
        bank = list(dict.fromkeys(channel for model in models for channel in model.inputs[0]))
        further = dict.fromkeys(tuple(group) for model in models for group in model.inputs[1:])
        self.inputs = [bank, *map(list, further)]

    @property
    def alpha(self) -> float:
        return 0.0

    @property
    def embedding_width(self) -> int:
        return self._member(0).embedding_width

    def forward(self, *groups: Tensor) -> Tensor:
        scores = [
            share * model(*self._read_by(index, groups))
            for index, (model, share) in enumerate(zip(self.models, self.shares, strict=True))
        ]
        return torch.stack(scores).sum(0)

    def embed(self, *groups: Tensor) -> Tensor:
        return self._member(0).embed(*self._read_by(0, groups))

    def attention(self, *groups: Tensor) -> Tensor:
        return self._member(0).attention(*self._read_by(0, groups))

    def _member(self, index: int) -> StoredModel:
        return cast(StoredModel, self.models[index])

    def _read_by(self, index: int, groups: Sequence[Tensor]) -> list[Tensor]:
        (channels, *further), bank = self._member(index).inputs, groups[0]
        if channels != self.inputs[0]:
            bank = bank[:, [self.inputs[0].index(channel) for channel in channels]]
        return [bank, *(groups[self.inputs.index(group)] for group in further)]
