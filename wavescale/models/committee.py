"""Several trained models that answer as one."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from wavescale.models.base import StoredModel


class Committee(StoredModel):
    """The weighted sum of its members' scores.

    Its embedding joins theirs, and its attention is that of the first to weigh the most channels.
    It reads each group of channels once, with every channel that some member needs.
    """

    normalises = True

    def __init__(self, models: Sequence[StoredModel], shares: Sequence[float]) -> None:
        super().__init__()
        self.models, self.shares = nn.ModuleList(models), shares
        self.attentive = max(range(len(models)), key=lambda index: len(models[index].attended))
        self.attended = models[self.attentive].attended
        self.attended_kinds = models[self.attentive].attended_kinds
        bank = list(dict.fromkeys(channel for model in models for channel in model.inputs[0]))
        further = dict.fromkeys(tuple(group) for model in models for group in model.inputs[1:])
        self.inputs = [bank, *map(list, further)]

    @property
    def alpha(self) -> float:
        return 0.0

    @property
    def embedding_width(self) -> int:
        return sum(model.embedding_width for model in self.voters)

    def forward(self, *groups: Tensor) -> Tensor:
        pairs = zip(self.voters, self.shares, strict=True)
        return torch.stack([share * m(*self.read_by(m, groups)) for m, share in pairs]).sum(0)

    def embed(self, *groups: Tensor) -> Tensor:
        return torch.cat([m.embed(*self.read_by(m, groups)) for m in self.voters], dim=1)

    def attention(self, *groups: Tensor) -> Tensor:
        model = self.voters[self.attentive]
        return model.attention(*self.read_by(model, groups))

    @property
    def voters(self) -> list[StoredModel]:
        return cast(list[StoredModel], list(self.models))

    def read_by(self, model: StoredModel, groups: Sequence[Tensor]) -> list[Tensor]:
        (channels, *further), bank = model.inputs, groups[0]
        if channels != self.inputs[0]:
            bank = bank[:, [self.inputs[0].index(channel) for channel in channels]]
        return [bank, *(groups[self.inputs.index(group)] for group in further)]
