"""Writing a function of fixed-width vectors in LLVM's IR, and compiling it for this processor.

Numba keeps a row's running sums in memory, takes half a second to load and several to compile.
Its back end alone, llvmlite, needs a tenth of a second for everything, so nothing is cached.
LLVM splits a vector over as many registers as it needs, and never reorders the arithmetic.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import binding, ir

INT32, INT64, FLOAT32, FLOAT64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()

_CACHE_LINE = 64
_C_TYPES: dict[ir.Type, Any] = {
    INT64: ctypes.c_int64,
    FLOAT64: ctypes.c_double,
    POINTER: ctypes.c_void_p,
}


def vector(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes)


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _bytes(kind: ir.Type) -> int:
    return getattr(kind, "count", 1) * (4 if _element(kind) in (INT32, FLOAT32) else 8)


@dataclass(frozen=True)
class Value:
    """A number, vector or pointer in the function. Using it appends instructions.

    The right side of an operation is converted to the type of the left.
    """

    builder: ir.IRBuilder
    raw: ir.Value

    def _new(self, raw: ir.Value) -> "Value":
        return Value(self.builder, raw)

    def constant(self, kind: ir.Type, number: float) -> "Value":
        return self._new(ir.Constant(_element(kind), number)).to(kind)

    def like(self, other: "Value | float") -> "Value":
        """`other` in this value's type."""
        if isinstance(other, Value):
            return other.to(self.raw.type)
        return self.constant(self.raw.type, other)

    def to(self, kind: ir.Type) -> "Value":
        """In another precision; a number becomes a vector by filling it."""
        builder, own = self.builder, self.raw.type
        if own == kind:
            return self
        if isinstance(kind, ir.VectorType) and not isinstance(own, ir.VectorType):
            first = builder.insert_element(kind(None), self.to(kind.element).raw, INT32(0))
            return self._new(builder.shuffle_vector(first, first, vector(INT32, kind.count)(None)))
        if own == INT32:
            return self._new(builder.sext(self.raw, kind))
        convert = builder.fpext if _bytes(own) < _bytes(kind) else builder.fptrunc
        return self._new(convert(self.raw, kind))

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        instruction = getattr(self.builder, name if self.raw.type == INT64 else f"f{name}")
        return self._new(instruction(self.raw, self.like(other).raw))

    def __add__(self, other: "Value | float") -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._arithmetic("div", other)

    def __or__(self, other: "Value") -> "Value":
        return self._new(self.builder.or_(self.raw, other.raw))

    def compare(self, relation: str, other: "Value | float") -> "Value":
        test = self.builder.icmp_signed if self.raw.type == INT64 else self.builder.fcmp_ordered
        return self._new(test(relation, self.raw, self.like(other).raw))

    def minimum(self, other: "Value") -> "Value":
        return self.compare("<", other).where(self, other)

    def sqrt(self) -> "Value":
        function = self.builder.module.declare_intrinsic("llvm.sqrt", [self.raw.type])
        return self._new(self.builder.call(function, [self.raw]))

    # Of a condition.

    def where(self, true: "Value", false: "Value | float") -> "Value":
        return self._new(self.builder.select(self.raw, true.raw, true.like(false).raw))

    @contextmanager
    def then(self) -> Iterator[None]:
        with self.builder.if_then(self.raw):
            yield

    def branch(self, true: Callable[[], "Value"], false: Callable[[], "Value"]) -> "Value":
        """Like `where`, but only one side is computed."""
        results = []
        with self.builder.if_else(self.raw) as sides:
            for side, compute in zip(sides, (true, false), strict=True):
                with side:
                    results.append((compute().raw, self.builder.block))
        merged = self.builder.phi(results[0][0].type)
        for result in results:
            merged.add_incoming(*result)
        return self._new(merged)

    # Of a pointer.

    def is_given(self) -> "Value":
        return self._new(self.builder.icmp_unsigned("!=", self.raw, POINTER(None)))

    def at(self, index: "Value", kind: ir.Type) -> "Value":
        """A pointer `index` elements on."""
        return self._new(self.builder.gep(self.raw, [index.raw], source_etype=_element(kind)))

    def load(self, index: "Value", kind: ir.Type) -> "Value":
        return self._new(self.builder.load(self.at(index, kind).raw, align=1, typ=kind))

    def store(self, index: "Value", value: "Value") -> None:
        self.builder.store(value.raw, self.at(index, value.raw.type).raw, align=1)

    def prefetch(self, index: "Value", kind: ir.Type) -> None:
        """Start fetching what `load` would read."""
        signature = ir.FunctionType(ir.VoidType(), [POINTER, INT32, INT32, INT32])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        read, keep, data = INT32(0), INT32(3), INT32(1)
        for lane in range(0, kind.count, _CACHE_LINE // _bytes(kind.element)):
            self.builder.call(function, [self.at(index + lane, kind).raw, read, keep, data])


def loop(
    start: Value, stop: Value, step: int, body: Callable[..., Any], *carried: Value
) -> Sequence[Value]:
    """`for i in range(start, stop, step): carried = body(i, *carried)`; the last i + step leads."""
    builder, before = start.builder, start.builder.block
    test, inside, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index, *rest = state = [Value(builder, builder.phi(v.raw.type)) for v in (start, *carried)]
    builder.cbranch(index.compare("<", stop).raw, inside, after)
    builder.position_at_end(inside)
    updated = body(index, *rest) or ()
    for phi, first, later in zip(state, (start, *carried), (index + step, *updated), strict=True):
        phi.raw.add_incoming(first.raw, before)
        phi.raw.add_incoming(later.raw, builder.block)
    builder.branch(test)
    builder.position_at_end(after)
    return state


def compile_function(write: Callable[..., None], kinds: Sequence[ir.Type]) -> Callable[..., None]:
    """The function that `write` makes of arguments of these kinds. Calls release the GIL."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    write(*(Value(builder, argument) for argument in function.args))
    builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    parsed = binding.parse_assembly(str(module), binding.create_context())
    parsed.verify()
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, *(_C_TYPES[kind] for kind in kinds))
    compiled: Any = prototype(engine.get_function_address("kernel"))
    compiled.engine = engine  # It owns the machine code.
    return compiled
