from .config import RunSpec as RunSpec
from .config import TrainConfig as TrainConfig
