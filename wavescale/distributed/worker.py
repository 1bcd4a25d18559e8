"""What runs in a worker's process around the work that it is given."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray

from wavescale.common import resources
from wavescale.common.errors import DeviceError
from wavescale.distributed.layout import Layout


def runtime_env(layout: Layout) -> dict[str, dict[str, str]]:
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
    # A reused process may be given another GPU, which CUDA could not see if Ray had hidden it.
    all_gpus = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
    return {"env_vars": all_gpus | dict.fromkeys(threads, str(layout.cpus))}


@contextmanager
def working(layout: Layout) -> Iterator[None]:
    """Use the cores and the GPU that Ray has reserved, and leave the GPU's memory free after."""
    resources.set_threads(layout.cpus)
    if not layout.gpus:
        yield
        return
    import torch

    from wavescale.common.fast_paths import avoid

    # Ray names a GPU as CUDA_VISIBLE_DEVICES does, if that is set; torch counts the visible ones.
    name, visible = str(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        torch.cuda.set_device(visible.split(",").index(name) if visible else int(name))
        if layout.gpus < 1:  # Plans follow this limit, and so does torch's cache.
            torch.cuda.set_per_process_memory_fraction(layout.gpus * layout.free_gpu_memory)
    except RuntimeError as error:
        raise DeviceError(f"A worker cannot open its GPU: {str(error).splitlines()[0]}") from error
    avoid(layout.avoided)
    try:
        yield
    finally:
        with suppress(RuntimeError):  # A spoilt GPU must not hide the work's own outcome.
            torch.cuda.empty_cache()
