"""When the GPU kernels run: only for work that earns back the seconds they take to compile."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn

from wavescale.common.fast_paths import FastPath, passes
from wavescale.models.kernels.trial import try_fused_layers

JOB_ACTIVATIONS = 3e10
"""Activations on which the plain layers lose about as much time as compiling takes."""
EXPECTED_CALLS = 2000
"""How often a layer is taken to be called when nobody has said how long the job is."""

# One for the process: autograd recomputes checkpointed layers on threads of its own.
_choice: bool | None = None


@contextmanager
def fusion(enabled: bool) -> Iterator[None]:
    """Turn the compiled kernels on or off, whatever the size of the work."""
    global _choice
    before, _choice = _choice, enabled
    try:
        yield
    finally:
        _choice = before


def fusion_for(model: nn.Module, rows: float) -> AbstractContextManager[None]:
    """Decide once for a job that takes `rows` rows through `model`, all epochs counted."""
    activations = rows * sum(getattr(layer, "activations", 0) for layer in model.modules())
    device = next(model.parameters()).device
    return fusion(_worthwhile(activations, device) if _choice is None else _choice)


def should_fuse(x: Tensor, activations: int) -> bool:
    """Whether a layer that makes this many activations from `x` uses its kernel."""
    if is_traced() or not activations or not has_tensor_cores(x.device) or x.dtype == torch.float64:
        return False
    return _worthwhile(activations * EXPECTED_CALLS, x.device) if _choice is None else _choice


def _worthwhile(activations: float, device: torch.device) -> bool:
    if activations < JOB_ACTIVATIONS or not has_tensor_cores(device):
        return False
    return passes(FastPath.LAYERS, device, try_fused_layers)


def is_traced() -> bool:
    """Whether torch is recording the operations, and would miss those of our own kernels."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def has_tensor_cores(device: torch.device) -> bool:
    """Whether this is a GPU from Ampere on, as bfloat16 and Triton require."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type in which autocast would multiply `x`."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
