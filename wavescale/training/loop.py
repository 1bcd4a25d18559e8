"""The training loop. Every worker runs it, for every model and every stage."""

import math
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from wavescale.common.errors import DivergedError
from wavescale.common.progress import Progress, epoch_listener, log
from wavescale.runs.checkpoint import CHECKPOINT_FILE, Checkpoint
from wavescale.runs.history import HistoryWriter
from wavescale.runs.run import STAGES
from wavescale.training.config import ResolvedTrain
from wavescale.training.replica import Assignment, Replica

_HOPELESS_LOSS, _EPOCHS_OF_GRACE = 1e4, 10
_RISING_SHARE = 0.05
"""Of a linear schedule's steps, unless `train.warmup` is set."""
_TRAINING_PER_SAVING = 20
"""Checkpoints take at most a twentieth of the time."""


def run_epochs(assignment: Assignment) -> Checkpoint:
    """Train a stage to its end, from its checkpoint if it has one. Returns its best weights."""
    gpus = [torch.cuda.current_device()] if assignment.allowance.device == "cuda" else []
    with torch.random.fork_rng(gpus), ExitStack() as stack:
        assignment.claim.check()
        started = time.perf_counter()
        saver = _Saver(assignment)
        state = Checkpoint.load(saver.folder) or Checkpoint(assignment.identity)
        state.config = assignment.identity
        replica = Replica(assignment, stack)
        if state.epoch:
            replica.model.load_state_dict(state.model)
            replica.step.load_state_dict(state.optimiser)
        if replica.feed.place != "resident":
            log.info("Streaming the training rows from the %s.", replica.feed.place)
        epochs = assignment.settings.epochs
        steps = replica.sampler.steps
        progress = Progress(
            f"Training {assignment.name}", epochs * steps, "step", state.epoch * steps
        )
        stack.enter_context(progress)
        load_seconds = time.perf_counter() - started
        while not state.finished(epochs, assignment.settings.patience):
            record = _run_epoch(replica, state, progress) | {"load_seconds": load_seconds}
            load_seconds = 0.0
            state.history.append(record)
            if replica.rank == 0:
                saver.save(replica, state, state.finished(epochs, assignment.settings.patience))
                if listener := epoch_listener.get():
                    listener({"stage": assignment.name, **record})
    state.model, state.optimiser = {}, {}
    state.best = {name: tensor.cpu() for name, tensor in state.best.items()}
    return state


def learning_rates(settings: ResolvedTrain, epoch: int, steps: int) -> list[float]:
    """The rate in each step of an epoch; epochs count from 1."""
    lr, warmup, epochs = settings.lr, settings.warmup, settings.epochs
    if settings.schedule == "linear":
        total, first = epochs * steps, (epoch - 1) * steps
        rise = warmup * steps or _RISING_SHARE * total
        return [
            lr * min((step + 1) / (rise + 1), (total - step) / max(total - rise, 1))
            for step in range(first, first + steps)
        ]
    if epoch <= warmup:
        lr *= epoch / (warmup + 1)
    elif settings.schedule == "cosine":
        lr *= (1 + math.cos(math.pi * (epoch - 1 - warmup) / (epochs - warmup))) / 2
    return [lr] * steps


def _run_epoch(replica: Replica, state: Checkpoint, progress: Progress) -> dict[str, Any]:
    settings, epoch = replica.assignment.settings, state.epoch + 1
    rates, started = learning_rates(settings, epoch, replica.sampler.steps), time.perf_counter()
    best = "" if state.best_score is None else f", best valid {state.best_score:.4f}"
    loss, rows = replica.train_epoch(
        epoch, rates, partial(progress.advance, 1, f"epoch {epoch}{best}")
    )
    finished, score = time.perf_counter(), None
    hopeless = loss > _HOPELESS_LOSS and epoch >= min(_EPOCHS_OF_GRACE, settings.epochs)
    if hopeless or not math.isfinite(loss):
        raise _diverged(settings, epoch, f"the loss is {loss:.3g}")
    if epoch % settings.eval_every == 0 or epoch == settings.epochs:
        score = _validate(replica, state, epoch)
    state.epoch = epoch
    return {
        "epoch": epoch,
        "loss": loss,
        "valid": score,
        "lr": max(rates),
        "rows": rows,
        "train_seconds": finished - started,
        "eval_seconds": time.perf_counter() - finished,
        "time": time.time(),
    }


def _validate(replica: Replica, state: Checkpoint, epoch: int) -> float:
    model, assignment = replica.model, replica.assignment
    with replica.step.averaged():
        score, loss = replica.validate()
        if not math.isfinite(score + loss):
            raise _diverged(assignment.settings, epoch, "the outputs are not finite")
        if state.best_score is None or assignment.blank.objective.better(score, state.best_score):
            state.gain_epoch = epoch
        if state.gain_epoch == epoch or (score == state.best_score and loss < state.best_loss):
            state.best_score, state.best_loss, state.best_epoch = score, loss, epoch
            state.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    return score


def _diverged(settings: ResolvedTrain, epoch: int, sign: str) -> DivergedError:
    return DivergedError(
        f"Training diverged: in epoch {epoch} {sign}. Lower train.lr from {settings.lr:g}, or "
        "scale the features with data.normalize=standard, and start again with overwrite=true."
    )


class _Saver:
    """Writes the checkpoint and the history whenever they are due."""

    def __init__(self, assignment: Assignment) -> None:
        self.claim, self.interval = assignment.claim, assignment.settings.checkpoint_seconds
        self.folder = assignment.claim.folder / STAGES / assignment.name
        self.history = HistoryWriter(assignment.claim.folder, assignment.name)
        self.due = time.monotonic() + self.interval

    def save(self, replica: Replica, state: Checkpoint, last: bool) -> None:
        started = time.monotonic()
        if started < self.due and not last:
            return
        self.claim.check()
        state.model, state.optimiser = replica.model.state_dict(), replica.step.state_dict()
        state.save(self.folder)
        self.history.write(state.history)
        for name in self.folder.names() if last else ():
            if name != CHECKPOINT_FILE:  # What a killed run was writing.
                self.folder.remove(name)
        now = time.monotonic()
        self.due = now + (
            self.interval and max(self.interval, _TRAINING_PER_SAVING * (now - started))
        )
