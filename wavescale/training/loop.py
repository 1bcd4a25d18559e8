"""The training loop. Every worker runs `fit`; every model and every recipe goes through it."""

import math
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from wavescale.common.errors import UserError
from wavescale.common.progress import Progress, log
from wavescale.models.metrics import better
from wavescale.runs.checkpoint import CHECKPOINT_FILE, Checkpoint
from wavescale.runs.history import HistoryWriter
from wavescale.runs.run import STAGES
from wavescale.training.config import TrainConfig
from wavescale.training.replica import Assignment, Replica

_HOPELESS_LOSS, _EPOCHS_OF_GRACE = 1e4, 10
_TRAINING_PER_SAVING = 20
"""Checkpoints take at most a twentieth of the time."""


def fit(job: Assignment) -> Checkpoint:
    """Train a stage to its end, from its checkpoint if it has one. Returns its best weights."""
    gpus = [torch.cuda.current_device()] if job.allowance.device == "cuda" else []
    with torch.random.fork_rng(gpus), ExitStack() as stack:
        job.claim.check()
        started = time.perf_counter()
        saver = _Saver(job)
        state = Checkpoint.load(saver.folder) or Checkpoint(job.config)
        state.config = job.config
        worker = Replica(job, stack)
        if state.epoch:
            worker.model.load_state_dict(state.model)
            worker.step.load_state_dict(state.optimiser)
        if worker.feed.place != "resident":
            log.info("Streaming the training rows from the %s.", worker.feed.place)
        epochs = job.settings.epochs or 0
        steps = worker.lanes.steps
        progress = Progress(f"Training {job.name}", epochs * steps, "step", state.epoch * steps)
        stack.enter_context(progress)
        load_seconds = time.perf_counter() - started
        while not state.finished(epochs, job.settings.patience):
            record = _run_epoch(worker, state, progress) | {"load_seconds": load_seconds}
            load_seconds = 0.0
            state.history.append(record)
            if worker.rank == 0:
                saver.save(worker, state, state.finished(epochs, job.settings.patience))
                if job.on_epoch and record["valid"] is not None:
                    job.on_epoch(state.epoch, record["valid"])
    state.model, state.optimiser = {}, {}
    state.best = {name: tensor.cpu() for name, tensor in state.best.items()}
    return state


def learning_rate(settings: TrainConfig, epoch: int) -> float:
    """The rate throughout an epoch; they count from 1."""
    lr, warmup, epochs = settings.lr or 0.0, settings.warmup or 0, settings.epochs or 0
    if epoch <= warmup:
        return lr * epoch / (warmup + 1)
    if settings.schedule == "cosine":
        return lr * (1 + math.cos(math.pi * (epoch - 1 - warmup) / (epochs - warmup))) / 2
    return lr


def _run_epoch(worker: Replica, state: Checkpoint, progress: Progress) -> dict[str, Any]:
    settings, epoch = worker.job.settings, state.epoch + 1
    lr, started = learning_rate(settings, epoch), time.perf_counter()
    best = "" if state.best_score is None else f", best valid {state.best_score:.4f}"
    loss, rows = worker.train_epoch(epoch, lr, partial(progress.advance, 1, f"epoch {epoch}{best}"))
    trained, score = time.perf_counter(), None
    hopeless = loss > _HOPELESS_LOSS and epoch >= min(_EPOCHS_OF_GRACE, settings.epochs or 0)
    if hopeless or not math.isfinite(loss):
        raise _diverged(settings, epoch, f"the loss is {loss:.3g}")
    if epoch % (settings.eval_every or 1) == 0 or epoch == settings.epochs:
        score = _validate(worker, state, epoch)
    state.epoch = epoch
    return {
        "epoch": epoch,
        "loss": loss,
        "valid": score,
        "lr": lr,
        "rows": rows,
        "train_seconds": trained - started,
        "eval_seconds": time.perf_counter() - trained,
        "time": time.time(),
    }


def _validate(worker: Replica, state: Checkpoint, epoch: int) -> float:
    model, job = worker.model.eval(), worker.job
    with worker.step.averaged():
        score, loss = worker.validation.score()
        if not math.isfinite(score + loss):
            raise _diverged(job.settings, epoch, "the outputs are not finite")
        if state.best_score is None or better(job.blank.task.metric, score, state.best_score):
            state.gain_epoch = epoch
        if state.gain_epoch == epoch or (score == state.best_score and loss < state.best_loss):
            state.best_score, state.best_loss, state.best_epoch = score, loss, epoch
            state.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    return score


def _diverged(settings: TrainConfig, epoch: int, sign: str) -> UserError:
    return UserError(
        f"Training diverged: in epoch {epoch} {sign}. Lower train.lr from {settings.lr:g}, or "
        "scale the features with data.normalize=standard, and start again with overwrite=true."
    )


class _Saver:
    """Writes the checkpoint and the history whenever they are due."""

    def __init__(self, job: Assignment) -> None:
        self.claim, self.interval = job.claim, job.settings.checkpoint_seconds
        self.folder = job.claim.folder / STAGES / job.name
        self.history = HistoryWriter(job.claim.folder, job.name)
        self.due = time.monotonic() + self.interval

    def save(self, worker: Replica, state: Checkpoint, last: bool) -> None:
        started = time.monotonic()
        if started < self.due and not last:
            return
        self.claim.check()
        state.model, state.optimiser = worker.model.state_dict(), worker.step.state_dict()
        state.save(self.folder)
        self.history.write(state.history)
        for name in self.folder.names() if last else ():
            if name != CHECKPOINT_FILE:  # What a killed run was writing.
                self.folder.remove(name)
        now = time.monotonic()
        self.due = now + (
            self.interval and max(self.interval, _TRAINING_PER_SAVING * (now - started))
        )
