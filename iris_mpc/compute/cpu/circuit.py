"""Backend.evaluate on a CPU: one kernel takes a strip through all the gates, so their results stay in the cache."""

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from iris_mpc.compute.backend import Array, Stream
from iris_mpc.compute.circuit import STRIP, Circuit
from iris_mpc.compute.cpu import chacha
from iris_mpc.compute.cpu.jit import INT, kernel, reads
from iris_mpc.compute.cpu.memory import aligned

_STRIP_BYTES = 4 * STRIP
_PIECE_STRIPS = 8192  # of all streams together, made at a time


def evaluate(circuit: Circuit, arrays: Sequence[Array], streams: Sequence[Stream]) -> list[Array]:
    words = circuit.words([array.shape for array in arrays], len(streams))
    if any(array.dtype != np.uint32 for array in arrays):
        raise ValueError("planes must be uint32")
    buffer, plane = _places(circuit)
    outputs = [aligned((len(output), words), np.empty).view(np.uint32) for output in circuit.outputs]
    planes, strips = [*map(np.ascontiguousarray, arrays), *outputs], -(-words // STRIP)
    piece = max(1, min(strips, _PIECE_STRIPS // max(1, sum(circuit.streams))))
    pads = [aligned((piece * size * STRIP,), np.empty).view(np.uint8) for size in circuit.streams]
    scratch = aligned((2 + len(circuit.gates), STRIP), np.empty)
    scratch[:2] = [[0], [-1]]
    # Each buffer's address, and the bytes from there to its next plane, its next strip and its next piece.
    address, to_plane, to_strip, to_piece = np.array(
        [
            (scratch.ctypes.data, _STRIP_BYTES, 0, 0),
            *((array.ctypes.data, 4 * words, _STRIP_BYTES, piece * _STRIP_BYTES) for array in planes),
            *((pad.ctypes.data, _STRIP_BYTES, len(pad) // piece, 0) for pad in pads),
        ]
    ).T.take(buffer, 1)
    address += plane * to_plane
    fills = [chacha.pieces(stream, len(pad) // piece * strips, pad) for stream, pad in zip(streams, pads, strict=True)]
    for start, *_ in zip(range(0, words, piece * STRIP), *fills, strict=True):
        _run(address, to_strip, min(words - start, piece * STRIP))
        address += to_piece
    return outputs


@cache
def _places(circuit: Circuit) -> NDArray[np.int64]:
    """The buffer and the plane, [2, gates, 4], of each gate's operands and result.

    The buffers are the scratch, the arrays, the outputs and the pads. A gate that is an output is made in its place.
    """
    buffers = count(1)
    arrays, outputs, pads = (
        [(buffer, plane) for size, buffer in zip(sizes, buffers, strict=False) for plane in range(size)]
        for sizes in (circuit.arrays, map(len, circuit.outputs), circuit.streams)
    )
    place = [(0, 0), (0, 1), *arrays, *pads]
    first, copies = len(place), []
    place += [(0, 2 + i) for i in range(len(circuit.gates))]
    for wire, target in zip((wire for output in circuit.outputs for wire in output), outputs, strict=True):
        if wire >= first and place[wire][0] == 0:
            place[wire] = target
        else:
            copies.append([place[wire], place[1], place[0], target])
    gates = [[place[wire] for wire in (*gate, first + i)] for i, gate in enumerate(circuit.gates)]
    return np.ascontiguousarray(np.array(gates + copies, np.int64).reshape(-1, 4, 2).transpose(2, 0, 1))


def _gate_over(words: int) -> Any:
    """An intrinsic that sets out = x & y ^ z for so many words, given the four addresses."""

    def generate(context: Any, builder: Any, _: Any, addresses: Sequence[Any]) -> Any:
        x, y, z, out = (builder.inttoptr(a, ir.VectorType(ir.IntType(32), words).as_pointer()) for a in addresses)
        x, y, z = (builder.load(pointer, align=4) for pointer in (x, y, z))
        builder.store(builder.xor(builder.and_(x, y), z), out, align=4)
        return context.get_dummy_value()

    return intrinsic(lambda _, x, y, z, out: (types.void(*[types.int64] * 4), generate))


_strip_gate, _word_gate = _gate_over(STRIP), _gate_over(1)


@kernel(reads("int64", 2), reads("int64", 2), INT)
def _run(address: Array, to_strip: Array, words: int) -> None:
    for strip in range(-(-words // STRIP)):
        left = words - strip * STRIP
        for gate in range(len(address)):
            x, y = address[gate, 0] + strip * to_strip[gate, 0], address[gate, 1] + strip * to_strip[gate, 1]
            z, out = address[gate, 2] + strip * to_strip[gate, 2], address[gate, 3] + strip * to_strip[gate, 3]
            if left >= STRIP:
                _strip_gate(x, y, z, out)
            else:
                for i in range(0, 4 * left, 4):
                    _word_gate(x + i, y + i, z + i, out + i)
