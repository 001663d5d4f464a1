"""The sign of a number of which each party holds one additive share.

The lead deals, and the other two help. The helpers swap their shares under pads that the dealer knows, which leaves a
term a with the dealer and a term b with both helpers. Then they evaluate the layers of `carries`: the dealer shares
the products of its bits between them, they multiply those by their own bits, and open each result to each other under
a mask that each has half of in common with the dealer. The dealer receives nothing, so it never waits.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import zip_longest

import numpy as np

from iris_mpc.compute.backend import Array
from iris_mpc.compute.circuit import ONE, ZERO, Wire
from iris_mpc.mpc.carries import Factors, Layer, Plan, bush, chain, layers
from iris_mpc.mpc.program import NEXT, PREV, Program
from iris_mpc.mpc.session import Session, Streams
from iris_mpc.mpc.shares import WORD, Bits, pack


def top_bit(session: Session, planes: Array, lead: int, plan: Plan = chain) -> Bits:
    """Bit-sliced additive shares modulo 2^k, uint32 [k, n], to the shared top bit of their sum, [n].

    For 10 bits, five rounds and 17.3 bits a number. Three leads in turn load all links alike. Opens nothing.
    """
    depth = len(layers(plan, len(planes)))
    draws: dict[Hashable, Streams] = {"split": session.streams("split")}
    draws |= {(use, i): session.streams(use) for i in range(depth) for use in ("cover", "carry")}
    own, prev = program(plan, len(planes), session.role(lead)).run(session, planes, draws)
    return Bits(own[0], prev[0])


def is_negative(session: Session, numbers: Array) -> Bits:
    """Additive shares modulo 2^32, uint32 [..., n], to the shared signs, packed as [..., ceil(n / 32)].

    Four rounds, and 77 bits a number. Opens nothing.
    """
    xp = session.xp
    shifts = xp.arange(WORD, dtype=np.uint32).reshape(-1, *[1] * numbers.ndim)
    sliced = pack(xp, numbers >> shifts & 1)
    signs = top_bit(session, sliced.reshape(WORD, -1), session.next_lead(), bush)
    return signs.map(lambda words: words.reshape(sliced.shape[1:]))


@cache
def program(plan: Plan, bits: int, role: int) -> Program:
    """Layer i's table goes to the helper on side i % 2 of the dealer, in round i // 2. The other draws its shares."""
    written = Program(bits)
    if role == 0:
        _deal(written, layers(plan, bits))
    else:
        _help(written, layers(plan, bits), NEXT if role == 1 else PREV)
    return written


def _deal(program: Program, steps: Sequence[Layer]) -> None:
    term, tables = program.input, []
    for side in (NEXT, PREV):
        term = _add(term, program.pad("split", side, len(term) - 1))
    mine = dict(enumerate(term))
    product = _products(mine)
    for i, layer in enumerate(steps):
        drawn = program.pad(("cover", i), 1 - i % 2, len(layer.table))
        tables.append(program.save([product(factors) ^ pad for factors, pad in zip(layer.table, drawn, strict=True)]))
        halves = [program.pad(("carry", i), side, len(layer.opens)) for side in (NEXT, PREV)]
        mine |= {value: first ^ second for value, first, second in zip(layer.opens, *halves, strict=True)}
    own, prev = map(program.save, halves)
    for turn in range(len(steps) + 1):
        program.exchange(dict(enumerate(tables[2 * turn : 2 * turn + 2])), {})
    program.finish(own, prev)


def _help(program: Program, steps: Sequence[Layer], side: int) -> None:
    """As the helper on this side of the dealer. So the other helper is on that side of it, too."""
    dealer, top = 1 - side, len(program.input) - 1
    shares: dict[Factors, Wire] = {(): ONE if side == NEXT else ZERO}  # of products of the dealer's bits
    told = iter(steps[side::2])

    def swap(planes: Sequence[Wire]) -> list[Wire]:
        sizes = {side: len(planes)} | ({dealer: len(layer.table)} if (layer := next(told, None)) else {})
        received = program.exchange({side: program.save(planes)}, sizes)
        if layer:
            shares.update(zip(layer.table, received[dealer], strict=True))
        return received[side]

    # The top place is not swapped: each helper's bit is already a share, which it adds to its share of the result.
    *low, high = _add(program.input, program.pad("split", dealer, top), subtract=True)
    common = dict(enumerate(_add([*low, ZERO], swap(low))))
    product = _products(common)
    for i, layer in enumerate(steps):
        if i % 2 != side:
            shares.update(zip(layer.table, program.pad(("cover", i), dealer, len(layer.table)), strict=True))
        halves = program.pad(("carry", i), dealer, len(layer.opens))
        parts = []
        for polynomial, part in zip(layer.opens.values(), halves, strict=True):
            for hidden, known in polynomial:
                part = product(known) & shares[hidden] ^ part
            parts.append(part)
        if layer is steps[-1]:
            parts, half = [parts[0] ^ high], program.save(halves)
        masked = [part ^ theirs for part, theirs in zip(parts, swap(parts), strict=True)]
        common.update(zip(layer.opens, masked, strict=True))
        shares.update(zip([(value,) for value in layer.opens], halves, strict=True))
    whole = program.save(masked)
    program.finish(*((whole, half) if side == NEXT else (half, whole)))


def _add(x: Sequence[Wire], y: Sequence[Wire], subtract: bool = False) -> list[Wire]:
    """Modulo 2^len(x), lowest place first. y may be shorter."""
    total, carry = [], ZERO
    for a, b in zip_longest(x, y, fillvalue=ZERO):
        total.append((differ := a ^ b) ^ carry)
        carry = differ & (b ^ carry) ^ (carry if subtract else b)
    return total


def _products(bits: Mapping[int, Wire]) -> Callable[[Factors], Wire]:
    @cache
    def product(factors: Factors) -> Wire:
        return product(factors[:-1]) & bits[factors[-1]] if factors else ONE

    return product
