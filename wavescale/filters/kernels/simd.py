"""Fixed-width vectors for Numba, which by itself keeps a row's running sums in memory.

LLVM splits a vector over as many of the machine's registers as it needs, on any architecture.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

_CACHE_LINE = 64
_INT32 = ir.IntType(32)

intrinsic: Callable[..., Any] = extending.intrinsic
"""Numba's own stub overlooks that callers do not pass an intrinsic's first parameter."""


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _address(
    context: Any, builder: Any, matrix_type: Any, matrix: Any, row: Any, column: Any
) -> Any:
    """Byte address of an element in a matrix with contiguous rows, in 64-bit arithmetic."""
    array = context.make_array(matrix_type)(context, builder, matrix)
    stride = cgutils.unpack_tuple(builder, array.strides)[0]
    start = builder.bitcast(builder.gep(array.data, [column]), cgutils.voidptr_t)
    return builder.gep(start, [builder.mul(row, stride)])


@intrinsic(prefer_literal=True)
def zeros(_: Any, matrix: Any, lanes: Any) -> Any:
    """A vector of the matrix's element type; `lanes` is a literal."""
    vector = Vector(matrix.dtype, lanes.literal_value)
    return vector(matrix, lanes), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def load(_: Any, like: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, matrix, *args[1:])
        return builder.load(builder.bitcast(address, args[0].type.as_pointer()), align=1)

    return like(like, matrix, types.intp, types.intp), generate


@intrinsic
def store(_: Any, vector: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, matrix, *args[1:])
        builder.store(args[0], builder.bitcast(address, args[0].type.as_pointer()), align=1)

    return types.void(vector, matrix, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, like: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching what `load` would read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, matrix, *args[1:])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep, data = _INT32(0), _INT32(3), _INT32(1)
        for offset in range(0, like.lanes * like.dtype.bitwidth // 8, _CACHE_LINE):
            builder.call(function, [builder.gep(address, [_INT32(offset)]), read, keep, data])

    return types.void(like, matrix, types.intp, types.intp), generate


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The vector in float64."""
    return _conversion(vector, Vector(types.float64, vector.lanes), "fpext", vector)


@intrinsic
def narrow(_: Any, vector: Any, like: Any) -> Any:
    """The vector in the precision of `like`."""
    return _conversion(vector, like, "fptrunc", vector, like)


def _conversion(source: Vector, target: Vector, instruction: str, *arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if source == target:
            return args[0]
        return getattr(builder, instruction)(args[0], context.get_value_type(target))

    return target(*arguments), generate


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    """Give vectors an arithmetic operator, whose right side is a vector or a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second = args
            if not isinstance(right, Vector):
                single = builder.insert_element(first, second, _INT32(0))
                everywhere = ir.Constant(ir.VectorType(_INT32, left.lanes), None)
                second = builder.shuffle_vector(single, single, everywhere)
            return getattr(builder, instruction)(first, second)

        return left(left, right if isinstance(right, Vector) else left.dtype), generate

    @overload(python_operator)
    def choose(left, right):  # type: ignore[no-untyped-def]  # must match the lambda's signature
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
