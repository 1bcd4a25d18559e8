"""Modules as users write them."""

import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self, channels, features, outputs, hidden=16, norm=False):
        super().__init__()
        middle = nn.BatchNorm1d(hidden) if norm else nn.Identity()
        self.embed = nn.Sequential(nn.Flatten(), nn.Linear(channels * features, hidden), middle)
        self.last = nn.Sequential(nn.ReLU(), nn.Linear(hidden, outputs))

    def forward(self, rows):
        return self.last(self.embed(rows))


class Untidy(nn.Module):
    """Lazy, changes its input, and reads a value back."""

    def __init__(self, outputs, **_):
        super().__init__()
        self.linear = nn.LazyLinear(outputs)

    def forward(self, rows):
        assert rows.isfinite().all().item()
        return self.linear(rows.mul_(2).flatten(1))


class Tidy(Untidy):
    def forward(self, rows):
        return self.linear(2 * rows.flatten(1))


class Drawn(Untidy):
    """Its random projection is no part of its weights."""

    def __init__(self, channels, features, outputs):
        super().__init__(outputs)
        self.projection = torch.randn(channels * features, 40) / 5

    def train(self, mode=True):
        super().train(mode)

    def forward(self, rows):
        return self.linear(rows.flatten(1) @ self.projection)


class KeepsChannels(Untidy):
    def forward(self, rows):
        return self.linear(rows)


class NotAModule:
    pass
