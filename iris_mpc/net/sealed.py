"""Encryption and authentication, on the backend's device, over a link that has neither."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from iris_mpc.compute.backend import TAG_BYTES, Array, Stream
from iris_mpc.errors import LinkError
from iris_mpc.net.keys import derive
from iris_mpc.net.link import Link

_MAX_UNCHECKED = 256


class SealedLink(Link):
    """ChaCha20-Poly1305 round each message of `inner`. Wrap an epoch's link once only: its nonces start at zero.

    Each direction has its own key. A nonce is the lane's serial number, which no other lane of the epoch ever has,
    and the number of the round in that lane. So a message is accepted only in the place for which it was sealed.
    """

    def __init__(self, inner: Link, keys: Mapping[int, bytes], serials: Iterator[int] | None = None) -> None:
        super().__init__(inner.party, inner.backend, inner.bytes_sent)
        self._inner, self._keys = inner, keys
        self._to = {peer: derive(keys[peer], f"seal {self.party} to {peer}") for peer in self.peers}
        self._from = {peer: derive(keys[peer], f"seal {peer} to {self.party}") for peer in self.peers}
        self._serials = serials or itertools.count()
        self._serial, self._rounds = next(self._serials), itertools.count()
        self._wrong: dict[int, list[Array]] = {peer: [] for peer in self.peers}  # device bools, not yet looked at

    def exchange(self, send: Mapping[int, Array], receive: Mapping[int, int]) -> dict[int, Array]:
        nonce = self._serial.to_bytes(6) + next(self._rounds).to_bytes(6)
        sealed = self._inner.exchange(
            {peer: self.backend.seal(Stream(self._to[peer], nonce), data) for peer, data in send.items()},
            {peer: size + TAG_BYTES for peer, size in receive.items()},
        )
        received = {}
        for peer, message in sealed.items():
            received[peer], wrong = self.backend.unseal(Stream(self._from[peer], nonce), message)
            self._wrong[peer].append(wrong)
        if any(len(flags) >= _MAX_UNCHECKED for flags in self._wrong.values()):
            self.authenticate()
        return received

    def authenticate(self) -> None:
        for peer, flags in self._wrong.items():
            if flags and self.backend.xp.stack(flags).any():
                self.close()
                raise LinkError(f"a message from party {peer} failed authentication")
            flags.clear()

    def close(self) -> None:
        self._inner.close()

    def _open_lanes(self, count: int) -> Sequence[Link]:
        return [SealedLink(lane, self._keys, self._serials) for lane in self._inner._open_lanes(count)]

    def _leave(self) -> None:
        self._inner._leave()
