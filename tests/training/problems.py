"""Small learnable graphs, runs on them, and workers that are plain processes."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist

from tests.partitioning.graphs import ArraySource, settings
from wavescale.datasets import Labels, Task
from wavescale.datasets.fingerprints import digest
from wavescale.executor import InProcess, in_gang
from wavescale.filters import BankConfig
from wavescale.models.config import GsanConfig
from wavescale.partitioning import build_store
from wavescale.training import RunSpec, TrainConfig, open_run, predict_rows, train_run

CLASSES = Task("multiclass", 3, "accuracy", ["ant", "bee", "cat"])


@dataclass
class Problem(ArraySource):
    task: Task = CLASSES

    def label_fingerprint(self):
        return digest(self.classes, self.split, self.task.metric)

    def labels(self):
        if self.classes is None:
            return None
        splits = self.split[None].astype(np.int8)
        return Labels(self.task, np.arange(len(self.x)), self.classes, splits)


def problem(nodes=301, seed=0, signal=1.5, shares=(0.15, 0.45, 0.2, 0.2)):
    """Three communities in the order of their labels, with weights, a hub and isolated nodes."""
    random = np.random.default_rng(seed)
    classes = np.arange(nodes) * 3 // nodes
    src = random.integers(nodes - 4, size=3 * nodes)
    dst = (src + random.integers(-20, 20, len(src))).clip(0, nodes - 5)
    dst[: nodes // 3] = nodes // 2
    x = random.standard_normal((nodes, 6)) + signal * np.eye(3, 6)[classes]
    split = random.choice(4, nodes, p=shares)
    split[[nodes // 2, -1, -2]] = 1, 1, 2
    weight = random.uniform(0.5, 2, len(src)).astype(np.float32)
    names = [f"{node:04}" for node in range(nodes)]
    return Problem(src, dst, x.astype(np.float32), weight, classes, split, names)


def store_of(source, folder, dtype="float32", like=None, **fields):
    config = settings(bank=BankConfig(dtype=dtype), **fields)
    return build_store(source, config, str(folder), InProcess(), like=like)


def gsan(alpha=0.0, dropout=0.0, **fields):
    fields = {"heads": 2, "width": 5, "hidden": 7} | fields
    return GsanConfig(alpha=alpha, dropout=dropout, input_dropout=dropout, **fields)


def spec_of(store, folder, model=None, seed=0, memory=None, overwrite=False, **train):
    train = TrainConfig(**{"epochs": 4, "batch_size": 50, "lr": 0.02} | train)
    return RunSpec(
        store.location, str(folder), model or gsan(), train=train, seed=seed, memory=memory,
        overwrite=overwrite,
    )  # fmt: skip


def trained(store, folder, model=None, executor=None, on_epoch=None, **keys):
    train_run(spec_of(store, folder, model, **keys), executor or InProcess(), on_epoch)
    return open_run(folder)


def predictions(run, store, executor=None, **keys):
    return pa.Table.from_batches(predict_rows(run, store, executor or InProcess(), **keys))


def assert_same_training(run, other, tolerance=0.0):
    for key in ("loss", "valid"):
        ours, theirs = ([record[key] for record in each.history] for each in (run, other))
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)
    torch.testing.assert_close(run.model.weights, other.model.weights, rtol=0, atol=tolerance)


class Processes(InProcess):
    """Ranks of a gloo group, in processes of a pool."""

    def __init__(self, pool, workers):
        super().__init__()
        self.pool, self.workers = pool, workers

    def gang(self, task):
        with tempfile.TemporaryDirectory() as folder:
            meeting = Path(folder, "group").as_uri()
            ranks = [
                self.pool.submit(_as_rank, task, meeting, rank, self.workers)
                for rank in range(self.workers)
            ]
            return [rank.result() for rank in ranks][0]  # noqa: RUF015


def process_pool(size):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "wavescale.training.loop"])
    return ProcessPoolExecutor(size, context)


def _as_rank(task, meeting, rank, workers):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, rank=rank, world_size=workers)
    in_gang.set(True)
    try:
        return task()
    finally:
        dist.destroy_process_group()
