"""What a program does with a run that it has trained: open it, and predict."""

from wavescale.inference.predict import predict_rows
from wavescale.runs.run import open_run

__all__ = ["open_run", "predict_rows"]
