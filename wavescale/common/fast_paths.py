"""The GPU's fast paths, each used only once it has passed a trial against its plain form."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from enum import Enum

import torch
from torch import Tensor

from wavescale.common.progress import log

Trial = Callable[[torch.device], object]
"""Raises if the device cannot take a path, or if its results differ from the plain form's."""


class FastPath(Enum):
    HOP = "the Triton hop"
    LAYERS = "the fused layers"
    CAPTURE = "CUDA graphs"


_avoided: set[FastPath] = set()
_faults: dict[tuple[FastPath, torch.device], str | None] = {}


def is_avoided(path: FastPath) -> bool:
    return path in _avoided


def avoid(paths: Iterable[FastPath]) -> None:
    """Take the plain forms of these for the rest of this process."""
    _avoided.update(paths)


def passes(path: FastPath, device: torch.device, trial: Trial) -> bool:
    """Whether to take `path`. Its trial runs now if no job has tried it, as under a bare layer."""
    if not is_avoided(path) and (fault := fault_of(path, device, trial)):
        avoid([path])
        report({path: fault})
    return not is_avoided(path)


def fault_of(path: FastPath, device: torch.device, trial: Trial) -> str | None:
    """Why `path` fails on `device`, if it does. A process tries each once."""
    if (path, device) not in _faults:
        _faults[path, device] = attempt(trial, device)
    return _faults[path, device]


def attempt(trial: Trial, device: torch.device) -> str | None:
    """Run a trial, untouched by the caller's modes, and return its error in one line."""
    try:
        with (
            # Torch warns at length of a GPU that it has no kernels for.
            warnings.catch_warnings(action="ignore"),
            torch.cuda.device(device),
            torch.random.fork_rng([device]),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cuda", enabled=False),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
            # A capture that fails leaves its own stream current.
            torch.cuda.stream(torch.cuda.current_stream()),
        ):
            trial(device)
    except Exception as error:  # Drivers, compilers and their build steps raise many kinds.
        lines = str(error).strip().splitlines() or [type(error).__name__]
        # Triton's compiler quotes the source first.
        return lines[-1 if lines[0].startswith("at ") else 0].strip().rstrip(".")[:300]
    return None


def require_close(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """For a trial: fail on a relative error above `tolerance`."""
    actual, expected = (tensor.detach().cpu().double() for tensor in (actual, expected))
    error = float((actual - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise ArithmeticError(f"{what} differs from the plain form's by {error:.1e}")


def report(faults: Mapping[FastPath, str]) -> None:
    """One line for each cause."""
    for cause in dict.fromkeys(faults.values()):
        paths = " and ".join(path.value for path in faults if faults[path] == cause)
        log.warning(
            "The GPU runs plain PyTorch, which is slower, in place of %s: %s.", paths, cause
        )
