"""The `model.*` keys of every model, and the defaults that follow from the data."""

from dataclasses import replace
from typing import Any

from wavescale.models.config.base import DataShape, ModelConfig, Optimisation
from wavescale.models.config.baselines import (
    BaselineConfig,
    ChebNetConfig,
    GatConfig,
    SignConfig,
    SpectralConfig,
)
from wavescale.models.config.gsan_plus import GsanPlusConfig
from wavescale.models.config.own import OwnModelConfig, is_own_model
from wavescale.models.config.ranker import RankerConfig
from wavescale.models.config.scattering import GsanConfig, ScatteringConfig, ScGcnConfig

__all__ = ["DataShape", "Optimisation", "ScatteringConfig"]

MODELS: dict[str, ModelConfig] = {
    "gsan_plus": GsanPlusConfig(),
    "gsan": GsanConfig(),
    "benchmark": GsanConfig(
        name="benchmark", width=64, hidden=512, dropout=0.3, input_dropout=0.0, alpha=0.0
    ),
    "scgcn": ScGcnConfig(),
    "sign": SignConfig(),
    "gcn": BaselineConfig(),
    "gat": GatConfig(),
    "chebnet": ChebNetConfig(),
    "spectral": SpectralConfig(),
}
"""Those that predict the labels of nodes."""
BUILT_IN = MODELS | {"ranker": RankerConfig()}


def from_saved(saved: dict[str, Any]) -> ModelConfig:
    """The inverse of `ModelConfig.saved`."""
    name, keys = saved["name"], {key: value for key, value in saved.items() if key != "name"}
    return OwnModelConfig(name, keys) if is_own_model(name) else replace(BUILT_IN[name], **keys)
