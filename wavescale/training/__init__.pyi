from .config import RunSpec as RunSpec
from .config import TrainConfig as TrainConfig
from .predict import predict_rows as predict_rows
from .runs import Run as Run
from .runs import open_run as open_run
from .train import train_run as train_run
