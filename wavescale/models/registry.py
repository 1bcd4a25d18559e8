"""From a config to a model. Imports wait for their branch: PyG alone takes seconds."""

from wavescale.common.errors import UserError
from wavescale.models import config as configs
from wavescale.models.base import NodeModel


def build_model(config: configs.ModelConfig, shape: configs.DataShape) -> NodeModel:
    """A freshly initialised model for data of this shape."""
    match config:
        case configs.OwnModelConfig():
            from wavescale.models.own import OwnModel

            return OwnModel(config, shape)
        case configs.GsanPlusConfig():
            from wavescale.models.gsan_plus import GsanPlus

            return GsanPlus(config, shape)
        case configs.GsanConfig() if config.from_store:
            from wavescale.models.gsan import Gsan

            return Gsan(config, shape)
        case configs.ScGcnConfig() if config.from_store:
            from wavescale.models.scgcn import ScGcn

            return ScGcn(config, shape)
        case configs.GsanConfig():
            from wavescale.models.whole_graph import WholeGraphGsan

            return WholeGraphGsan(config, shape)
        case configs.ScGcnConfig():
            from wavescale.models.whole_graph import WholeGraphScGcn

            return WholeGraphScGcn(config, shape)
        case configs.SignConfig():
            from wavescale.models.sign import Sign

            return Sign(config, shape)
        case configs.RankerConfig():
            from wavescale.models.ranker import Ranker

            return Ranker(config, shape)
        case configs.BaselineConfig():
            from wavescale.models.baselines import Baseline

            return Baseline(config, shape)
    raise UserError(f"model={config.name} is unknown: choose from {', '.join(configs.MODELS)}.")
