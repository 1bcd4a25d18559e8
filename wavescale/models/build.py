"""From a config to a model. Imports wait for their branch: PyG alone takes seconds."""

from wavescale.errors import UserError
from wavescale.models import config as configs
from wavescale.models.base import NodeModel


def build_model(config: configs.ModelConfig, shape: configs.DataShape) -> NodeModel:
    """A freshly initialised model for data of this shape."""
    config = config.resolved(shape)
    match config:
        case configs.GsanPlusConfig():
            from wavescale.models.gsan_plus import GsanPlus

            return GsanPlus(config, shape)
        case configs.GsanConfig() if config.from_store:
            from wavescale.models.gsan import Gsan

            return Gsan(config, shape)
    raise UserError(f"model={config.name} is unknown: choose from {', '.join(configs.MODELS)}.")
