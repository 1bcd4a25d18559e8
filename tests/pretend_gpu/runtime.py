"""Puts the pretend GPU behind `torch.cuda`, the dispatcher, `torch.distributed` and Triton."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch
import torch._dynamo  # On import it would look for the rest of CUDA.
from triton.runtime.interpreter import InterpretedFunction

from tests.pretend_gpu import collectives, launches, timeline
from tests.pretend_gpu.tensors import GpuTensor, card, dispatch, generator, native, on_host

NAME = "Pretend GPU"
_factories = torch.library.Library("aten", "IMPL")
_initialised = False


def install():
    native.add_device()
    _make_tensors_on_the_gpu()
    for name, value in _cuda_functions().items():
        setattr(torch.cuda, name, value)
    for name in ("init_process_group", "get_backend", "all_reduce"):
        setattr(torch.distributed, name, getattr(collectives, name))
    InterpretedFunction.run, InterpretedFunction.__call__ = launches.launch, launches.call
    # A parameter cannot change its class in place.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    # Streams and captures are the calling thread's, so the backward pass must stay there.
    torch.autograd._engine_run_backward = partial(
        _on_this_thread, torch.autograd._engine_run_backward
    )
    torch.sparse_csr_tensor = partial(_sparse_matrix, torch.sparse_csr_tensor)


def _make_tensors_on_the_gpu():
    """Only operators that take `device=` need a kernel: all others meet a `GpuTensor`."""
    for schema in torch._C._jit_get_all_schemas():
        takes_device = any(a.name == "device" and a.kwarg_only for a in schema.arguments)
        name = f"{schema.name}.{schema.overload_name}".rstrip(".")
        if takes_device and name.startswith("aten::") and torch._C._dispatch_has_kernel(name):
            family = getattr(torch.ops.aten, schema.name.removeprefix("aten::"))
            operator = getattr(family, schema.overload_name or "default")
            if not operator._can_decompose():
                # Autograd's zeros have no memory, which a `GpuTensor` needs.
                real = torch.ops.aten.zeros.default if "efficientzero" in name else operator
                _factories.impl(operator, partial(dispatch, real), "CUDA")


def _on_this_thread(function, *arguments, **options):
    with torch.autograd.set_multithreading_enabled(False):
        return function(*arguments, **options)


def _sparse_matrix(build, offsets, *arguments, **options):
    matrix = build(*on_host((offsets, *arguments)), **options)
    return GpuTensor(matrix) if offsets.is_cuda else matrix


def _initialise():
    global _initialised
    _initialised = True


def _properties(device=None):
    major, minor = card.capability
    return SimpleNamespace(
        name=NAME, major=major, minor=minor, total_memory=card.total, multi_processor_count=2
    )


def _set_device(device):
    if getattr(device, "index", device):
        raise RuntimeError("CUDA error: invalid device ordinal")


def _check_error(code):
    if code:
        raise RuntimeError(f"CUDA error {code}")


def _cuda_functions():
    runtime = SimpleNamespace(
        cudaHostRegister=lambda start, size, flags: native.pin(start, size) * 0,
        cudaHostUnregister=lambda start: int(not native.unpin(start)),
    )
    return {
        "_lazy_init": _initialise,
        "is_initialized": lambda: _initialised,
        "is_available": lambda: True,
        "is_bf16_supported": lambda **options: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": _set_device,
        "device": lambda device: nullcontext(),
        "device_of": lambda tensor: nullcontext(),
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: card.capability,
        "cudart": lambda: runtime,
        "check_error": _check_error,
        "empty_cache": lambda: None,
        "mem_get_info": lambda: (card.total - card.allocated, card.total),
        "memory_allocated": lambda: card.allocated,
        "memory_reserved": lambda: card.allocated,
        "max_memory_allocated": lambda: card.peak,
        "reset_peak_memory_stats": lambda: setattr(card, "peak", card.allocated),
        "get_per_process_memory_fraction": lambda: card.fraction,
        "set_per_process_memory_fraction": partial(setattr, card, "fraction"),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda device=0: generator.get_state(),
        "set_rng_state": lambda state, device=0: generator.set_state(state),
        "default_generators": (
            SimpleNamespace(
                clone_state=generator.get_state, graphsafe_set_state=generator.set_state
            ),
        ),
        "Stream": timeline.Stream,
        "Event": timeline.Event,
        "stream": timeline.on_stream,
        "current_stream": timeline.current_stream,
        "synchronize": timeline.synchronize,
        "CUDAGraph": timeline.Graph,
        "graph": timeline.capture,
        "graph_pool_handle": lambda: None,
        "is_current_stream_capturing": lambda: bool(timeline.capturing()),
    }
