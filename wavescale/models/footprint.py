"""Whether a whole-graph model fits, judged before anything is allocated."""

from wavescale.common.errors import NoRoomError, UserError
from wavescale.common.options import format_size
from wavescale.filters.config import MAX_FOURIER_NODES
from wavescale.models import config as configs
from wavescale.models.config.scattering import ResolvedGsan

_BYTES_PER_ENTRY = 160
"""The edge list, its copies, and the sort that builds the adjacency."""


def require_whole_graph_fits(
    config: configs.ModelConfig, shape: configs.DataShape, entries: int, available: int
) -> None:
    """Refuse a model that needs more than `available` bytes on a graph of `entries` entries."""
    if not shape.has_bank:
        raise UserError(
            f"model={config.name}, as it is set, follows only edges from {shape.target} to "
            f"{shape.target}, and this graph has none. Use model=gsan_plus, gsan, scgcn or sign "
            "with their default layers."
        )
    if isinstance(config, configs.SpectralConfig) and shape.num_nodes > MAX_FOURIER_NODES:
        raise UserError(
            f"model=spectral takes at most {MAX_FOURIER_NODES:,} nodes, and this graph has "
            f"{shape.num_nodes:,}. Use model=chebnet, its polynomial form, or model=gsan."
        )
    needed = whole_graph_bytes(config, shape, entries)
    if needed > available:
        stored = isinstance(config, configs.ScatteringConfig)
        remedy = (
            "Use model.layers=1, paths of one wavelet and model.whole_graph=false"
            if stored
            else "Use model=gsan_plus, gsan, scgcn or sign"
        )
        raise NoRoomError(
            f"model={config.name} trains on the whole graph, which takes about "
            f"{format_size(needed)} here, but {format_size(available)} is available. {remedy}, "
            "to train in mini-batches from the store."
        )


def whole_graph_bytes(config: configs.ModelConfig, shape: configs.DataShape, entries: int) -> int:
    """An estimate of the peak of one training step, in float32."""
    per_node, per_entry = _floats(config.resolved(shape), shape)
    per_node += 3 * shape.widths["x"] + 6 * shape.outputs
    return 4 * (shape.num_nodes * per_node + entries * per_entry) + entries * _BYTES_PER_ENTRY


def _floats(config: configs.ModelConfig, shape: configs.DataShape) -> tuple[int, int]:
    """Activations and their gradients, for each node and for each entry."""
    features = shape.widths["x"]
    match config:
        case ResolvedGsan():
            width = config.heads * config.width
            responses = 1 + len(config.low) + sum(map(len, config.paths))
            layer = responses * (width + min(features, width)) + 3 * width
            return (config.layers + 2) * layer + 4 * config.hidden, 0
        case configs.ScGcnConfig():
            longest = max(map(len, config.paths), default=1)
            return (config.layers + 1) * (5 + longest) * sum(config.widths), 0
        case configs.SpectralConfig():
            return 4 * shape.num_nodes + 8 * config.layers * config.hidden, 0
        case configs.ChebNetConfig():
            # PyG's ChebConv passes messages before it projects them.
            widest = max(features, config.hidden)
            return (config.order + 4) * (features + config.layers * config.hidden), 2 * widest
        case configs.BaselineConfig():
            widest = max(config.hidden, shape.outputs)
            kept = config.layers if isinstance(config, configs.GatConfig) else 0
            return 5 * config.layers * widest, (2 + 2 * kept) * widest + 8 * config.layers
    raise TypeError(f"model={config.name} does not train on the whole graph")
