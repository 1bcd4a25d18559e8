"""Tensors that say `cuda:0` and keep their values in a CPU tensor, and CUDA's rules for them."""

import ctypes
import os
import weakref
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import return_and_correct_aliasing

from tests.pretend_gpu import LIBRARY_VARIABLE, timeline
from tests.pretend_gpu.timeline import usage

aten, GPU, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
native = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
native.pin.argtypes = ctypes.c_size_t, ctypes.c_size_t
for function in (native.unpin, native.is_pinned):
    function.argtypes, function.restype = [ctypes.c_size_t], ctypes.c_bool

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm}
_READS_BACK = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_UNWRITTEN = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}


@dataclass
class Card:
    """Tests may change these."""

    capability: tuple[int, int] = (9, 0)
    total: int = 16_000_000_000
    fraction: float = 1.0
    allocated: int = 0
    peak: int = 0


card, generator = Card(), torch.Generator()


class Memory:
    """One allocation, with each stream's last uses of it."""

    def __init__(self, size):
        _require_room(size)
        card.allocated += size
        card.peak = max(card.peak, card.allocated)
        self.size, self.uses, self.graph = size, defaultdict(dict), timeline.capturing()

    def __del__(self, card=card):
        card.allocated -= getattr(self, "size", 0)


def _require_room(size):
    if card.allocated + size > card.total * card.fraction:
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")


_allocations = weakref.WeakKeyDictionary()


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        """A sparse matrix passes for a dense one, which is enough to multiply by it."""
        dense = held.layout == torch.strided
        storage, layout = (held if dense else held.values()).untyped_storage(), {}
        if dense:
            layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
            layout["storage_size"] = storage.nbytes()
        self = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=GPU, **layout)
        if storage not in _allocations:
            _allocations[storage] = Memory(storage.nbytes())
        self.held, self.memory = held, _allocations[storage]
        return self

    @cached_property
    def span(self):
        """The bytes of its allocation that it may touch."""
        extent = 1 + sum((size - 1) * step for size, step in zip(self.shape, self.stride()))  # noqa: B905
        start = self.storage_offset() * self.itemsize
        return start, start + extent * self.itemsize * bool(self.numel())

    @property
    def data(self):
        return GpuTensor(self.held.data)

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.held, self.memory, self.span = other.held, other.memory, other.span

    def untyped_storage(self):
        return self.held.untyped_storage()

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        raise TypeError("A GPU's tensor was pickled, and its reader may have no GPU.")

    def __repr__(self):
        return f"GpuTensor({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return dispatch(operator, *arguments, **options or {})


class ChosenRows:
    """The part of a table that a gather reads; a replay's index may choose another."""

    def __init__(self, table, index):
        self.table, self.index, self.memory = table, index.held, table.memory

    @property
    def span(self):
        start, step = self.table.span[0], self.table.stride(0) * self.table.itemsize
        if not (self.index.numel() and self.table.held.is_contiguous()):
            return self.table.span
        return start + int(self.index.min()) * step, start + (int(self.index.max()) + 1) * step


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _tensors(*values):
    found = []
    _mapped(found.append, values)
    return found


def on_host(value):
    return _mapped(lambda tensor: getattr(tensor, "held", tensor), value)


@cache
def _is_composite(operator):
    has = operator.has_kernel_for_dispatch_key
    return has(DispatchKey.CompositeImplicitAutograd) and not has(DispatchKey.CPU)


@cache
def _written_arguments(operator):
    arguments = enumerate(operator._schema.arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info and a.alias_info.is_write]


def dispatch(operator, *arguments, **options):
    """Run an operator that has a tensor on the GPU, or is to make one."""
    if _is_composite(operator):
        return operator.decompose(*arguments, **options)
    if operator.namespace != "aten":  # A custom operator's Python body makes its own calls.
        return operator._op_dk(DispatchKey.CompositeExplicitAutograd, *arguments, **options)
    tensors, family = _tensors(*arguments, *options.values()), operator.overloadpacket
    written = _tensors(
        *(arguments[i] if i < len(arguments) else options.get(name)
          for i, name in _written_arguments(operator))
    )  # fmt: skip
    stays = options.get("device") is None or options["device"].type == "cuda"
    if family in (aten.copy_, aten._to_copy):
        source = arguments[family is aten.copy_]
        if source.is_cuda != (written[0].is_cuda if written else stays):
            return _transfer(operator, source, written, arguments, options)
    else:
        _check_devices(operator, arguments, options, tensors, written)
    plain = on_host(arguments), {name: on_host(value) for name, value in options.items()}
    if stays and "device" in options:
        plain[1]["device"] = CPU
    if not stays:
        return operator(*plain[0], **plain[1])
    if operator.is_view:
        return _mapped(GpuTensor, operator(*plain[0], **plain[1]))
    if family in _UNWRITTEN:
        return _unwritten(operator, *plain)
    reads = [tensor for tensor in tensors if tensor.is_cuda]
    if family is aten.index_select and arguments[1] == 0:
        reads[0] = ChosenRows(arguments[0], arguments[2])
    result = _launch(operator, *plain, reads, written)
    if torch.Tag.inplace_view in operator.tags:
        vars(written[0]).pop("span", None)
        return return_and_correct_aliasing(operator, arguments, options, written[0])
    return result


def _unwritten(operator, arguments, options):
    if operator.overloadpacket is aten.empty:  # Before the host is asked for as much.
        _require_room(prod(arguments[0]) * (options.get("dtype") or torch.float).itemsize)
    result = operator(*arguments, **options)
    if result.is_floating_point() and result.nbytes < 1 << 28:
        result.fill_(torch.nan)  # So that reading it shows.
    return GpuTensor(result)


def _launch(operator, arguments, options, tensors, written):
    if _waits(operator, options):
        timeline.wait(operator)
    run, graph = _kernel(operator), timeline.capturing()
    if not graph:
        result = _mapped(GpuTensor, run(*arguments, **options)) if not written else None
        timeline.enqueue(operator, tensors, written or _tensors(result))
        if written:
            run(*arguments, **options)
    else:
        # It runs for the shapes of its results, but must not change what was there before.
        state, result = generator.get_state(), None
        if all(tensor.memory.graph is graph for tensor in written):
            result = run(*arguments, **options)
        generator.set_state(state)
        result = None if written else _mapped(GpuTensor, result)
        targets = _tensors(result)

        def again():
            for target, fresh in zip(targets, _tensors(run(*arguments, **options))):  # noqa: B905
                target.held.copy_(fresh)

        graph.work.append((operator, tensors, written or targets, again))
    if written and operator._schema.returns:
        return written[0] if len(written) == 1 else tuple(written)
    return result


def _waits(operator, options):
    if operator.overloadpacket in _INDEXING or options.get("output_size") is not None:
        return False
    return operator.overloadpacket is aten._linalg_check_errors or _READS_BACK & set(operator.tags)


@cache
def _kernel(operator):
    if operator.overloadpacket in _PRODUCTS:
        return lambda *arguments, **options: _product(operator, *arguments, **options)
    if torch.Tag.nondeterministic_seeded in operator.tags:
        return _device_randomness()(operator)
    return operator


def _product(operator, *arguments, **options):
    """As cuBLAS does it, with sums in float32. Few CPUs are quick in bfloat16."""
    *matrices, dtype = arguments if "dtype" in operator._overloadname else (*arguments, None)
    if (
        matrices[-1].dtype.itemsize != 2
        or matrices[-2].dtype != matrices[-1].dtype
        or options.get("out") is not None
    ):
        return operator(*arguments, **options)
    exact = operator.overloadpacket(*(matrix.float() for matrix in matrices), **options)
    return exact.to(dtype or matrices[-1].dtype)


@contextmanager
def _device_randomness():
    host = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(host)


def _mixed(operator):
    return RuntimeError(f"Expected all tensors to be on the same device, in {operator}.")


def _check_devices(operator, arguments, options, tensors, written):
    strays = [tensor for tensor in tensors if not tensor.is_cuda and tensor.dim()]
    if operator.overloadpacket in _INDEXING:
        _check_indexing(operator, *arguments[:3])
    elif (strays and "device" not in options) or not all(tensor.is_cuda for tensor in written):
        raise _mixed(operator)
    if options.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")


def _check_indexing(operator, indexed, indices, values=None):
    """Indices may lie on the host, from where they are copied."""
    if not indexed.is_cuda or (values is not None and values.dim() and not values.is_cuda):
        raise _mixed(operator)
    for index in _tensors(indices):
        usage["pageable bytes"] += 0 if index.is_cuda else index.nbytes
        if not index.is_cuda or index.dtype == torch.bool:
            timeline.wait("indexing by a mask, or from the host")


def _transfer(operator, source, written, arguments, options):
    """A copy between the host and the GPU."""
    timeline.refuse_in_capture("a copy between the host and the GPU")
    asynchronous = options.get("non_blocking") or any(arguments[2:])
    if written:
        result = written[0]
        on_host(result).copy_(on_host(source))
    else:
        result = operator(on_host(source), **options | {"device": CPU, "non_blocking": False})
        result = result if source.is_cuda else GpuTensor(result)
    if source.is_cuda:
        if asynchronous:
            raise NotImplementedError("The pretend GPU has no asynchronous downloads.")
        timeline.enqueue(operator, [source], [])
        usage["downloaded bytes"] += source.nbytes
    else:
        timeline.enqueue(operator, [], [result])
        pinned = native.is_pinned(source.data_ptr())
        usage["pinned bytes" if pinned else "pageable bytes"] += source.nbytes
        if pinned and asynchronous:
            timeline.note_asynchronous_upload(source)
            return result
    timeline.wait(operator)
    return result
