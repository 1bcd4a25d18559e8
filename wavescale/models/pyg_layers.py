"""The layers as the package exports them: members of PyG's `MessagePassing`."""

from wavescale.filters.pyg_filters import PygLayer
from wavescale.models import layers


class ScatteringConv(layers.ScatteringConv, PygLayer):
    __doc__ = layers.ScatteringConv.__doc__


class HybridConv(layers.HybridConv, PygLayer):
    __doc__ = layers.HybridConv.__doc__


class GSANConv(layers.GSANConv, PygLayer):
    __doc__ = layers.GSANConv.__doc__


class ResidualConv(layers.ResidualConv, PygLayer):
    __doc__ = layers.ResidualConv.__doc__


class SpectralConv(layers.SpectralConv, PygLayer):
    __doc__ = layers.SpectralConv.__doc__
