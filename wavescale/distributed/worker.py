"""What runs in a worker's process around the work that it is given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from wavescale import resources
from wavescale.distributed.layout import Layout

TRAIN_SETTINGS = {
    # Ray Train notices a finished or failed worker only this often.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # A preempted host is handled like any lost one, which saves the process that watches for it.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0",
}


def runtime_env(layout: Layout) -> dict[str, dict[str, str]]:
    """One environment for tasks and ranks, so that Ray gives a rank the warm process of a task."""
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    # A reused process may be given another GPU, which CUDA could not see if Ray had hidden it.
    all_gpus = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    return {"env_vars": TRAIN_SETTINGS | all_gpus | dict.fromkeys(threads, str(layout.cpus))}


@contextmanager
def working(layout: Layout) -> Iterator[None]:
    """Use the cores and the GPU that Ray has reserved, and leave the GPU's memory free after."""
    resources.set_threads(layout.cpus)
    if not layout.gpus:
        yield
        return
    import torch

    # Ray names a GPU as CUDA_VISIBLE_DEVICES does, if that is set; torch counts the visible ones.
    name, visible = str(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES")
    torch.cuda.set_device(visible.split(",").index(name) if visible else int(name))
    yield
    torch.cuda.empty_cache()
