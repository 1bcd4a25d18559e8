"""Two instructions that Numba does not write by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _prefetch(context: Any, address: Any) -> Any:
    """Have the CPU fetch the cache line at `address`."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(number, (0, 3, 1))])

    return types.void(types.int64), write


def _accumulate(context: Any, address: Any, terms: Any) -> Any:
    """Add float32 `terms` to those at `address`, but keep the larger of the last, as one vector."""

    def write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(ir.FloatType(), 1 << (len(terms) - 1).bit_length())
        pointer, added = builder.inttoptr(arguments[0], kind.as_pointer()), kind(None)
        for lane in range(len(terms)):
            term = builder.extract_value(arguments[1], lane)
            added = builder.insert_element(added, term, ir.IntType(32)(lane))
        before = builder.load(pointer, align=4)
        larger = builder.select(builder.fcmp_ordered(">", before, added), before, added)
        is_last = [int(lane == len(terms) - 1) for lane in range(kind.count)]
        mask = ir.VectorType(ir.IntType(1), kind.count)(is_last)
        builder.store(builder.select(mask, larger, builder.fadd(before, added)), pointer, align=4)

    return types.void(types.int64, types.UniTuple(types.float32, len(terms))), write


prefetch: Any = intrinsic(_prefetch)
accumulate: Any = intrinsic(_accumulate)
