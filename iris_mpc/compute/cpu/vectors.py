"""LLVM vector code for the processor that Numba compiles for. All that depends on the instruction set is here."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Value: TypeAlias = Any  # llvmlite.ir.Value

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
LINE_BYTES = 64  # of the cache

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
_WIDEST_FIRST = (  # feature, int32 in a register, the instructions for products of int16 and of bytes, VNNI's feature
    ("+avx512bw", 16, "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512", "+avx512vnni"),
    ("+avx2", 8, "avx2.pmadd.wd", "avx2.pmadd.ub.sw", "+avxvnni"),
    ("+ssse3", 4, "sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128", None),
)
LANES, _PMADDWD, _PMADDUBSW, VNNI = next(
    (
        (lanes, halves, bytes_, vnni in _FEATURES)
        for feature, lanes, halves, bytes_, vnni in _WIDEST_FIRST
        if feature in _FEATURES
    ),
    (4, None, None, False),
)
_PMULHUW = {  # by the uint16 in a register, the instruction for the high halves of their products
    count: name
    for feature, count, name in (("+avx512bw", 32, "avx512.pmulhu.w.512"), ("+avx2", 16, "avx2.pmulhu.w"))
    if feature in _FEATURES
}
WORDS, HALVES, BYTES = ir.VectorType(I32, LANES), ir.VectorType(I16, 2 * LANES), ir.VectorType(I8, 4 * LANES)


class Vectors:
    """Emits arithmetic on vector registers, which wraps round. A register's type is WORDS, however it is read."""

    def __init__(self, builder: Any) -> None:
        self.b = builder

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Runs what is emitted inside for each index of the range.

        The loop is kept as it is: unrolled, LLVM would reorder its sums and run out of registers.
        """
        bounds = (I64(bound) if isinstance(bound, int) else bound for bound in (start, stop, step))
        with cgutils.for_range_slice(self.b, *bounds) as (index, _):
            yield index
            last = self.b.block
        module = self.b.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        identity = ir.MDValue(module, [hint], name=str(len(module.metadata)))
        identity.operands = (identity, hint)  # a loop's metadata starts with itself
        last.terminator.set_metadata("llvm.loop", identity)

    def variable(self, initial: Value) -> Value:
        """A place for a value that a loop changes. LLVM keeps it in a register."""
        return cgutils.alloca_once_value(self.b, initial)

    def shuffle(self, a: Value, b: Value, indices: Sequence[int]) -> Value:
        return self.b.shuffle_vector(a, b, ir.VectorType(I32, len(indices))(list(indices)))

    def splat(self, scalar: Value, count: int | None = None) -> Value:
        """A vector of `count` copies, or of LANES."""
        count = count or LANES
        first = self.b.insert_element(ir.VectorType(scalar.type, count)(None), scalar, I32(0))
        return self.shuffle(first, first, [0] * count)

    def past(self, address: Value, count: Value | int, size: int = 4) -> Value:
        """The address `count` items of `size` bytes further on."""
        pointer = self.b.inttoptr(address, I8.as_pointer()) if address.type == I64 else address
        return self.b.gep(pointer, [I64(count * size) if isinstance(count, int) else self.b.mul(count, I64(size))])

    def load(self, address: Value, kind: Any = None) -> Value:
        """A value of this type, or a register."""
        return self.b.load(self.b.bitcast(address, (kind or WORDS).as_pointer()), align=1)

    def store(self, address: Value, value: Value) -> None:
        self.b.store(value, self.b.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Value) -> None:
        """Asks for a cache line. Any address will do: a prefetch never faults."""
        to_read, into_every_cache, data = I32(0), I32(3), I32(1)
        self._call("llvm.prefetch.p0", ir.VoidType(), address, to_read, into_every_cache, data)

    def by_halves(self, operation: Callable[..., Value], *registers: Value) -> Value:
        """An operation of the builder on each int16 of the registers."""
        return self.b.bitcast(operation(*(self.b.bitcast(register, HALVES) for register in registers)), WORDS)

    def high_halves(self, x: Value, y: Value) -> Value:
        """Of the products of two vectors of uint16. Left to itself, LLVM would keep them 32 bits wide."""
        if name := _PMULHUW.get(x.type.count):
            return self._call(f"llvm.x86.{name}", x.type, x, y)
        b, wide = self.b, ir.VectorType(I32, x.type.count)
        return b.trunc(b.lshr(b.mul(b.zext(x, wide), b.zext(y, wide)), wide(16)), x.type)

    def add_half_products(self, total: Value, x: Value, y: Value) -> Value:
        """Adds to each word the products of the two int16 in the same word of x and y."""
        if VNNI:
            return self._call(f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", WORDS, total, x, y)
        halves = [self.b.bitcast(words, HALVES) for words in (x, y)]
        if _PMADDWD:
            return self.b.add(total, self._call(f"llvm.x86.{_PMADDWD}", WORDS, *halves))
        products = self.b.mul(*(self.b.sext(half, ir.VectorType(I32, 2 * LANES)) for half in halves))
        even, odd = (self.shuffle(products, products, range(start, 2 * LANES, 2)) for start in (0, 1))
        return self.b.add(total, self.b.add(even, odd))

    def add_byte_products(self, total: Value, unsigned: Value, signed: Value) -> Value:
        """Adds the products of bytes: with VNNI four to each word, and otherwise two to each int16.

        The unsigned bytes must be below 128, so that no pair of products saturates.
        """
        b = self.b
        if VNNI:
            return self._call(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", WORDS, total, unsigned, signed)
        if _PMADDUBSW:
            pairs = self._call(f"llvm.x86.{_PMADDUBSW}", HALVES, b.bitcast(unsigned, BYTES), b.bitcast(signed, BYTES))
        else:
            x, y, eight = b.bitcast(unsigned, HALVES), b.bitcast(signed, HALVES), HALVES(8)
            low = b.mul(b.and_(x, HALVES(0xFF)), b.ashr(b.shl(y, eight), eight))
            pairs = b.add(low, b.mul(b.lshr(x, eight), b.ashr(y, eight)))
        return self.by_halves(b.add, total, pairs)

    def _call(self, name: str, result: Any, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.b.call(cgutils.get_or_insert_function(self.b.module, kind, name), arguments)


def inlined(emit: Callable[..., None]) -> Callable[..., None]:
    """Turns `emit(v: Vectors, ...)` into a function that kernels call without the `v`, and that it writes in place.

    All other arguments are int64. Buffers are given by address.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Value]) -> Value:
        emit(Vectors(builder), *arguments)
        return context.get_dummy_value()

    def define(_: Any, *arguments: Any) -> tuple[Any, Any]:
        return types.void(*[types.int64] * len(arguments)), generate

    define.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]  # or Numba passes one tuple
    return intrinsic(define)  # type: ignore[no-any-return]
