"""Messages of any size on a channel: a MessagePack header, and raw buffers that are never copied into it.

A send blocks once it is a window ahead of the receiver, so two ends that both send much must read in other threads.
"""

import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from iris_mpc.net.channel import MESSAGE_LANE, Channel
from iris_mpc.net.link import MAX_MESSAGE_BYTES, ROUND_TIMEOUT_S

T = TypeVar("T")

MAX_HEADER_BYTES = 1 << 20
MAX_BUFFERS = 64
_PREFIX = struct.Struct("!II")  # the header's size and the number of buffers. Their sizes follow, as uint64.


def send_message(channel: Channel, header: object, buffers: Sequence[NDArray[Any]] = ()) -> None:
    """Sends anything that msgspec encodes, and the bytes of some host arrays."""
    encoded = msgspec.msgpack.encode(header)
    if len(encoded) > MAX_HEADER_BYTES or len(buffers) > MAX_BUFFERS:
        raise ValueError(f"a message has at most {MAX_HEADER_BYTES} bytes of header and {MAX_BUFFERS} buffers")
    sizes = struct.pack(f"!{len(buffers)}Q", *(buffer.nbytes for buffer in buffers))
    parts = [memoryview(_PREFIX.pack(len(encoded), len(buffers))), memoryview(sizes + encoded)]
    for part in parts + [buffer.ravel().view(np.uint8).data for buffer in buffers]:
        sum(channel.sending(MESSAGE_LANE, part))


def receive_message(
    channel: Channel, kind: type[T], timeout_s: float = ROUND_TIMEOUT_S, max_bytes: int = MAX_MESSAGE_BYTES
) -> tuple[T, list[NDArray[np.uint8]]]:
    """The next header and its flat buffers. A time-out ends the channel; `threading.TIMEOUT_MAX` waits for good."""

    def take(size: int) -> NDArray[np.uint8]:
        channel.expect(MESSAGE_LANE, size)
        return channel.receive(MESSAGE_LANE, size, timeout_s)

    size, count = _PREFIX.unpack(take(_PREFIX.size).data)
    if size > MAX_HEADER_BYTES or count > MAX_BUFFERS:
        raise channel.fail("announced too large a message")
    envelope = take(8 * count + size).data
    sizes = struct.unpack_from(f"!{count}Q", envelope)
    if sum(sizes) > max_bytes:
        raise channel.fail(f"announced a message of more than {max_bytes} bytes")
    try:
        header = msgspec.msgpack.decode(envelope[8 * count :], type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise channel.fail("sent a malformed message") from None
    return header, [take(size) for size in sizes]
