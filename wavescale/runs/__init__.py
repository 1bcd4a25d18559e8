"""The format of a run's folder: its record, model, checkpoints and history."""
