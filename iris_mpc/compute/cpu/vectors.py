"""LLVM vector code for the processor that Numba compiles for. All that depends on the instruction set is here."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

Value: TypeAlias = Any  # llvmlite.ir.Value

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()

_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
_WIDEST_FIRST = (  # feature, int32 in a register, the instruction for int16 products, the feature for VNNI
    ("+avx512bw", 16, "avx512.pmaddw.d.512", "+avx512vnni"),
    ("+avx2", 8, "avx2.pmadd.wd", "+avxvnni"),
    ("+sse2", 4, "sse2.pmadd.wd", None),
)
LANES, _PMADDWD, VNNI = next(
    ((lanes, name, vnni in _FEATURES) for feature, lanes, name, vnni in _WIDEST_FIRST if feature in _FEATURES),
    (4, None, False),
)
WORDS, HALVES = ir.VectorType(I32, LANES), ir.VectorType(I16, 2 * LANES)

_ROUNDER = 1.5 * 2**23  # adding it to a float32 leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000


class Vectors:
    """Emits arithmetic on registers of int32, which wraps round modulo 2^32. Buffers are given by address."""

    def __init__(self, builder: Any, prime: Value) -> None:
        self.b = builder
        self.prime = self.splat(builder.trunc(prime, I32))
        self._reciprocal = self.splat(builder.fdiv(F32(1), builder.sitofp(prime, F32)))

    def shuffle(self, a: Value, b: Value, indices: Sequence[int]) -> Value:
        return self.b.shuffle_vector(a, b, ir.VectorType(I32, len(indices))(list(indices)))

    def splat(self, scalar: Value) -> Value:
        first = self.b.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
        return self.shuffle(first, first, [0] * LANES)

    def past(self, address: Value, count: Value | int, size: int = 4) -> Value:
        """The address `count` items of `size` bytes further on."""
        pointer = self.b.inttoptr(address, I8.as_pointer()) if address.type == I64 else address
        return self.b.gep(pointer, [I64(count * size) if isinstance(count, int) else self.b.mul(count, I64(size))])

    def load(self, address: Value, kind: Any = WORDS) -> Value:
        return self.b.load(self.b.bitcast(address, kind.as_pointer()), align=1)

    def store(self, address: Value, value: Value) -> None:
        self.b.store(value, self.b.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Value) -> None:
        self._call(
            "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1)
        )  # to read, into every cache, data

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
        """The same for the four bytes of a word. Needs VNNI."""
        return self._call(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", WORDS, total, unsigned, signed)

    def divide(self, x: Value) -> tuple[Value, Value]:
        """The quotient and remainder by p. The remainder's size is at most p / 2 + 3 |x| / 2^24."""
        b = self.b
        scaled = b.fmul(b.sitofp(x, self._reciprocal.type), self._reciprocal, flags=["contract"])
        rounded = b.fadd(scaled, self.splat(F32(_ROUNDER)), flags=["contract"])
        quotient = b.sub(b.bitcast(rounded, WORDS), WORDS(_ROUNDER_BITS))
        return quotient, b.sub(x, b.mul(quotient, self.prime))

    def _call(self, name: str, result: Any, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.b.call(cgutils.get_or_insert_function(self.b.module, kind, name), arguments)


def inline(emit: Callable[..., None], count: int) -> tuple[Any, Any]:
    """What a Numba intrinsic returns to have `emit(Vectors, ...)` write its body. It takes int64, the prime first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Value]) -> Value:
        emit(Vectors(builder, arguments[0]), *arguments[1:])
        return context.get_dummy_value()

    return types.void(*[types.int64] * count), generate
