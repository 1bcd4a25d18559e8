"""The filter modules as the package exports them: members of PyG's `MessagePassing`."""

from torch import nn
from torch_geometric.nn import MessagePassing

from wavescale.filters import scattering


class PygLayer(MessagePassing):
    """Marks a graph convolution: `to_hetero` merges relations only for this base class.

    It is mixed in last so that the whole-graph models, which use the plain modules, need not wait
    for PyG's import.
    """

    __repr__ = nn.Module.__repr__

    def __init__(self) -> None:
        super().__init__(aggr=None)


class WaveletBank(scattering.WaveletBank, PygLayer):
    __doc__ = scattering.WaveletBank.__doc__


class Scattering(scattering.Scattering, PygLayer):
    __doc__ = scattering.Scattering.__doc__


class ScatteringMoments(scattering.ScatteringMoments, PygLayer):
    __doc__ = scattering.ScatteringMoments.__doc__
