"""A model's operations on one row, recorded once and repeated in NumPy.

On one row, torch's time goes into reaching its kernels. The recording keeps every tensor, so views
and all that depends on the weights alone cost nothing afterwards.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_TOLERANCE = 1e-4


def _softmax(x: np.ndarray, dim: int) -> np.ndarray:
    powers = np.exp(x - x.max(dim, keepdims=True))
    return powers / powers.sum(dim, keepdims=True)


def _clamp(x: np.ndarray, min: Any = None, max: Any = None) -> np.ndarray:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _pad(x: np.ndarray, pad: tuple[int, int], **_: object) -> np.ndarray:
    """Zeros after the last axis."""
    return np.concatenate([x, np.zeros((*x.shape[:-1], pad[1]), x.dtype)], -1)


def _gather(x: np.ndarray, dim: int, index: np.ndarray) -> np.ndarray:
    return x[np.arange(len(x))[:, None], index]


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "gt": np.greater,
    "abs": np.abs,
    "sign": np.sign,
    "log": np.log,
    "expm1": np.expm1,
    "where": np.where,
    "matmul": np.matmul,
    "einsum": np.einsum,
    "getitem": lambda x, index: x[index],
    "addcmul": lambda x, a, b: x + a * b,
    "lerp": lambda x, end, share: x + share * (end - x),
    "linear": lambda x, weight, bias=None: x @ weight.T + (0 if bias is None else bias),
    "relu": lambda x, inplace=False: np.maximum(x, 0),
    "leaky_relu": lambda x, negative_slope, inplace: np.maximum(x, negative_slope * x),
    "nan_to_num": lambda x: np.where(x == x, x, 0),
    "sum": lambda x, dim=None: x.sum(dim),
    "mean": lambda x, dim: x.sum(dim) / x.shape[dim],
    "amax": lambda x, dim, keepdim: x.max(dim),
    "linalg_vector_norm": lambda x, dim, keepdim: np.sqrt((x * x).sum(dim)),
    "searchsorted": lambda knots, x: (knots < x).sum(1),
    "stack": lambda parts, dim=0: np.stack(parts, dim),
    "cat": lambda parts, dim=0: np.concatenate(parts, dim),
    "softmax": _softmax,
    "clamp": _clamp,
    "pad": _pad,
    "gather": _gather,
    **dict.fromkeys(("contiguous", "flatten", "reshape", "to"), lambda x, *_: x),
}
"""In the forms in which the built-in models call them. A result needs only the right order."""


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.varying = {_memory(each) for each in inputs}
        self.steps: list[tuple[np.ndarray, Callable[[], Any]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name, read = func(*args, **(kwargs or {})), func.__name__, set[int]()
        if not isinstance(result, Tensor) or name == "new_tensor":
            return result
        arguments = _as_arrays(args, read)
        options = {key: _as_arrays(value, read) for key, value in (kwargs or {}).items()}
        is_view = _memory(result) in read and (name.endswith("__") or not name.endswith("_"))
        if read & self.varying and not is_view:
            self.varying.add(_memory(result))
            step = partial(_IN_NUMPY[name.strip("_")], *arguments, **options)
            self.steps.append((result.numpy(), step))
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _as_arrays(value: Any, read: set[int]) -> Any:
    """With views in place of tensors, whose memory is added to `read`."""
    if isinstance(value, Tensor):
        read.add(_memory(value))
        return value.numpy()
    if type(value) in (list, tuple):
        return type(value)(_as_arrays(each, read) for each in value)
    return value


class Replay:
    """`function` for inputs of one row. It must not branch on their values."""

    def __init__(self, function: Callable[..., Tensor], example: Sequence[Tensor]) -> None:
        inputs, self._lock = [each.clone() for each in example], threading.Lock()
        with _Recorder(inputs) as recorder:
            result = function(*inputs)
        self._inputs, self._result = [each.numpy() for each in inputs], result.numpy()
        self._steps = recorder.steps

    def __call__(self, *inputs: Tensor) -> Tensor:
        with self._lock, np.errstate(all="ignore"):
            for buffer, values in zip(self._inputs, inputs, strict=True):
                buffer[...] = values.numpy()
            for result, step in self._steps:
                result[...] = step().reshape(result.shape)
            return torch.from_numpy(self._result.copy())


def replay_of(function: Callable[..., Tensor], rows: Sequence[Tensor]) -> Replay | None:
    """None unless all its operations are known, and it matches `function` on each of the `rows`."""
    singles = list(zip(*(group.split(1) for group in rows), strict=True))
    try:
        replay = Replay(function, singles[0])
        ours, theirs = torch.cat([replay(*each) for each in singles]), function(*rows)
    except (KeyError, TypeError):
        return None
    return replay if (ours - theirs).abs().max() <= _TOLERANCE * theirs.abs().max() else None
