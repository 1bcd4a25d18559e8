"""Process groups: gloo does the work, under the rules of the back end that was asked for."""

import torch.distributed as dist

from tests.pretend_gpu import timeline
from tests.pretend_gpu.tensors import on_host

_init_process_group, _all_reduce = dist.init_process_group, dist.all_reduce
_backend = None


def init_process_group(backend, *arguments, **options):
    global _backend
    _backend = backend
    _init_process_group("gloo", *arguments, **options)


def get_backend():
    return _backend


def all_reduce(tensor, *arguments):
    def run():
        _all_reduce(on_host(tensor), *arguments)

    if _backend == "nccl" and not tensor.is_cuda:
        raise RuntimeError("No backend type associated with device type cpu")
    if tensor.is_cuda and _backend != "nccl":
        timeline.wait("gloo's all-reduce")
    if graph := timeline.capturing():
        graph.work.append(("all_reduce", [], [tensor], run))
        return
    if tensor.is_cuda:
        timeline.enqueue("all_reduce", [], [tensor])
    run()
