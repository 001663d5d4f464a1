"""Launchers of kernels/random.cu and kernels/gates.cu."""

from collections.abc import Sequence

import numpy as np

from iris_mpc.compute.backend import Array, Stream
from iris_mpc.compute.cuda.device import Device

_ABSENT, _PLUS_ARRAY, _PLUS_STREAM, _MINUS_STREAM = range(4)
_UNUSED = Stream(bytes(32), bytes(12))


def _blocks(words: int) -> int:
    return -(-words // 16)


def keystream(device: Device, stream: Stream, words: int) -> Array:
    out = device.use().empty(words, np.uint32)
    device.launch_each("keystream", _blocks(words), (stream, words, out))
    return out


def residues(device: Device, stream: Stream, count: int, modulus: int) -> Array:
    blocks = _blocks(2 * count)
    out = device.use().empty(8 * blocks, np.uint16)
    device.launch_each("residues", blocks, (stream, blocks, modulus, out))
    return out[:count]


def majority(
    device: Device, components: Sequence[Array | None], pads: tuple[Stream, Stream], shape: tuple[int, ...]
) -> Array:
    out = device.use().empty(shape, np.uint32)
    device.launch_each("majority", _blocks(out.size), (*components, *pads, out.size, out))
    return out


def add_planes(device: Device, planes: Array, plus: Sequence[Array | Stream], minus: Sequence[Stream]) -> Array:
    terms = [(_PLUS_STREAM, None, term) if isinstance(term, Stream) else (_PLUS_ARRAY, term, _UNUSED) for term in plus]
    terms += [(_MINUS_STREAM, None, term) for term in minus]
    terms += [(_ABSENT, None, _UNUSED)] * 2
    out = device.use().empty(planes.shape, np.uint32)
    device.launch_each("add_planes", _blocks(planes.shape[1]), (planes, *planes.shape, *terms[0], *terms[1], out))
    return out
