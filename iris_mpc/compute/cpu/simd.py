"""The screen's inner loops, written as LLVM vector code for the processor that Numba compiles for.

Both loops multiply a matrix by a tile modulo p. A *word* is two int16 residues, centred on zero, that are
neighbours in the sum. A tile is words [terms, TILE slots], and a matrix is words [terms, GROUP rows].
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from iris_mpc.compute.backend import SCREEN_BITS, TILE

Value: TypeAlias = Any  # llvmlite.ir.Value

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


def _instruction_set() -> tuple[int, str | None]:
    """The words in a register, and the instruction that multiplies words and adds the two halves."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if not triple.startswith("x86_64"):
        return 4, None
    if "+avx512bw" in features.split(","):
        return 16, "llvm.x86.avx512.pmaddw.d.512"
    return (8, "llvm.x86.avx2.pmadd.wd") if "+avx2" in features.split(",") else (4, "llvm.x86.sse2.pmadd.wd")


LANES, _MULTIPLY_ADD = _instruction_set()
GROUP = 4  # rows of the matrix at a time
_SPAN = 2 if LANES == 16 else 1  # registers of slots at a time: the sums take half of the register file
_SLOTS = _SPAN * LANES
_AHEAD = 48 * TILE  # words between a load and the prefetch that goes with it
_ROUNDER = 1.5 * 2**23  # adding it to a float32 leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000


class _Vectors:
    """Emits arithmetic on vectors of int32. It wraps round modulo 2^32."""

    def __init__(self, builder: Any, prime: Value) -> None:
        self.b = builder
        self.prime = self.splat(builder.trunc(prime, I32))
        self._reciprocal = self.splat(builder.fdiv(F32(1), builder.sitofp(prime, F32)))

    def pick(self, a: Value, b: Value, indices: Any) -> Value:
        return self.b.shuffle_vector(a, b, ir.VectorType(I32, len(indices))(list(indices)))

    def splat(self, scalar: Value, count: int = _SLOTS) -> Value:
        first = self.b.insert_element(ir.VectorType(scalar.type, count)(None), scalar, I32(0))
        return self.pick(first, first, [0] * count)

    def at(self, address: Value, index: Value, unit: Any, kind: Any) -> Value:
        """A pointer to `kind`, so many `unit`s past an address."""
        return self.b.bitcast(self.b.gep(self.b.inttoptr(address, unit.as_pointer()), [index]), kind.as_pointer())

    def load(self, address: Value, index: Value, unit: Any, count: int) -> Value:
        return self.b.load(self.at(address, index, unit, ir.VectorType(unit, count)), align=1)

    def index(self, major: Value, stride: int, minor: Value) -> Value:
        return self.b.add(self.b.mul(major, I64(stride)), minor)

    def prefetch(self, address: Value, index: Value) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(self.b.module, kind, "llvm.prefetch.p0")
        self.b.call(function, [self.at(address, index, I32, I8), I32(0), I32(2), I32(1)])

    def multiply_add(self, x: Value, y: Value) -> Value:
        """int16 [2 x LANES] twice to int32 [LANES]: the sums of neighbouring products."""
        if _MULTIPLY_ADD:
            kind = ir.FunctionType(ir.VectorType(I32, LANES), [x.type, y.type])
            return self.b.call(cgutils.get_or_insert_function(self.b.module, kind, _MULTIPLY_ADD), [x, y])
        products = self.b.mul(*(self.b.sext(v, ir.VectorType(I32, 2 * LANES)) for v in (x, y)))
        return self.b.add(*(self.pick(products, products, range(half, 2 * LANES, 2)) for half in (0, 1)))

    def quotient(self, x: Value) -> Value:
        """x / p, to the nearest integer but for an error of |x| / 2^22 in x."""
        scaled = self.b.fmul(self.b.sitofp(x, self._reciprocal.type), self._reciprocal)
        rounded = self.b.fadd(scaled, self.splat(F32(_ROUNDER)))
        return self.b.sub(self.b.bitcast(rounded, x.type), x.type(_ROUNDER_BITS))

    def remainder(self, x: Value) -> Value:
        return self.b.sub(x, self.b.mul(self.quotient(x), self.prime))

    def product(self, matrix: Value, tile: Value, terms: Value, finish: Callable[[Value, int, Value], None]) -> None:
        """Calls `finish(residues, row, first slot)` for every part of matrix x tile.

        The true sum S needs 39 bits. We take S modulo 2^32, and the sum H over the tile's high bytes alone. With at
        most 256 products, S - 256 x p x round(H / p) fits an int32, so S modulo 2^32 is enough to find it.
        """
        b = self.b
        with cgutils.for_range(b, I64(TILE // _SLOTS)) as part:
            slot = b.mul(part.index, I64(_SLOTS))
            for row, (whole, high) in enumerate(self._sums(matrix, tile, terms, slot)):
                excess = b.mul(self.quotient(high), b.shl(self.prime, high.type(8)))
                finish(self.remainder(b.sub(whole, excess)), row, slot)

    def _sums(self, matrix: Value, tile: Value, terms: Value, slot: Value) -> list[list[Value]]:
        b, register = self.b, ir.VectorType(I32, LANES)
        halves = ir.VectorType(I16, 2 * LANES)
        sums = [[cgutils.alloca_once_value(b, register(0)) for _ in range(2 * _SPAN)] for _ in range(GROUP)]
        with cgutils.for_range(b, terms) as term:
            starts = [b.add(self.index(term.index, TILE, slot), I64(i * LANES)) for i in range(_SPAN)]
            wholes = [b.bitcast(self.load(tile, start, I32, LANES), halves) for start in starts]
            factors = wholes + [b.ashr(whole, halves(8)) for whole in wholes]
            for start in starts:
                self.prefetch(tile, b.add(start, I64(_AHEAD)))
            for row, totals in enumerate(sums):
                word = b.load(self.at(matrix, self.index(term.index, GROUP, I64(row)), I32, I32))
                weight = b.bitcast(self.splat(word, LANES), halves)
                for total, factor in zip(totals, factors, strict=True):
                    b.store(b.add(b.load(total), self.multiply_add(factor, weight)), total)
        return [[self.pick(b.load(t[i]), b.load(t[i + _SPAN - 1]), range(_SLOTS)) for i in (0, _SPAN)] for t in sums]


def _emit_products(b: Any, prime: Value, probes: Value, tile: Value, terms: Value, out: Value, stride: Value) -> None:
    v = _Vectors(b, prime)

    def finish(residues: Value, row: int, slot: Value) -> None:
        words, half = v.at(out, v.index(stride, row, slot), I32, residues.type), residues.type(16)
        b.store(b.or_(b.lshr(b.load(words, align=1), half), b.shl(residues, half)), words, align=1)

    v.product(probes, tile, terms, finish)


def _emit_scores(
    b: Any, prime: Value, inverse: Value, tile: Value, terms: Value, up: Value, down: Value, offset: Value, out: Value
) -> None:
    v = _Vectors(b, prime)

    def finish(score: Value, row: int, slot: Value) -> None:
        # (score << 18) // p is 4 x score + score x (2^18 - 4p) // p, and that product fits an int32.
        wide, narrow = score.type, ir.VectorType(I16, _SLOTS)
        rest = b.mul(score, b.sub(wide(1 << 18), b.shl(v.prime, wide(2))))
        fine = b.add(b.shl(score, wide(2)), b.add(v.quotient(rest), b.ashr(v.remainder(rest), wide(31))))
        plus, minus = (b.zext(v.load(d, b.add(slot, I64(row * TILE)), I8, _SLOTS), wide) for d in (up, down))
        bias = v.splat(b.trunc(v.index(offset, 256, I64(128)), I32))
        y = b.trunc(b.lshr(b.add(b.add(fine, bias), b.sub(plus, minus)), wide(8)), narrow)
        for bit in range(SCREEN_BITS):
            ones = b.icmp_unsigned("!=", b.and_(y, narrow(1 << bit)), narrow(0))
            _store_bits(v, ones, out, b.add(slot, I64((row * SCREEN_BITS + bit) * TILE)))

    v.product(inverse, tile, terms, finish)


def _store_bits(v: _Vectors, bits: Value, address: Value, position: Value) -> None:
    """Writes a vector of bits at a bit position. Less than a byte is shifted in from above, so order matters."""
    b, packed = v.b, v.b.bitcast(bits, ir.IntType(_SLOTS))
    byte = b.lshr(position, I64(3))
    if _SLOTS < 8:
        packed = b.or_(b.lshr(b.load(v.at(address, byte, I8, I8)), I8(4)), b.shl(b.zext(packed, I8), I8(4)))
    b.store(packed, v.at(address, byte, I8, packed.type), align=1)


def _inline(emit: Callable[..., None], count: int) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        emit(builder, *arguments)
        return context.get_dummy_value()

    return types.void(*[types.int64] * count), generate


@intrinsic  # type: ignore[untyped-decorator]
def products(_: Any, prime: Any, probes: Any, tile: Any, terms: Any, out: Any, stride: Any) -> Any:
    """Shifts the residues of probes x tile into the words [GROUP, TILE] at `out`, whose rows are `stride` apart.

    After two calls, for two frequencies, each row is one term of a tile. Buffers are given by address.
    """
    return _inline(_emit_products, 6)


@intrinsic  # type: ignore[untyped-decorator]
def scores(_: Any, prime: Any, inverse: Any, tile: Any, terms: Any, up: Any, down: Any, offset: Any, out: Any) -> Any:
    """Dithers inverse x tile with the bytes [GROUP, TILE] `up` and `down`, and rounds it as Backend.scores says.

    Writes uint32 [GROUP, SCREEN_BITS] at `out`. Buffers are given by address.
    """
    return _inline(_emit_scores, 8)
