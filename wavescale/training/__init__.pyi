from .config import TrainConfig as TrainConfig
from .results import open_run as open_run
from .results import predict_rows as predict_rows
from .spec import RunSpec as RunSpec
from .train import train_run as train_run
