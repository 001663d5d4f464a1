"""Records all that each party receives, and decides whether it can tell that party anything."""

from dataclasses import dataclass, field

import numpy as np

from iris_mpc.compute.backend import PRIME, Stream
from iris_mpc.mpc.session import Session, Streams
from iris_mpc.net.transports.memory import run_parties
from tests.support.sessions import seeded_epochs

WIDTH = 200
_CHI_SQUARE_LIMIT = 75  # 16 equally likely classes exceed it about once in 10^9 tries


@dataclass
class View:
    masked: list = field(default_factory=list)  # messages, in order
    openings: list = field(default_factory=list)  # the component that each opening brings
    confirmations: int = 0
    uses: list = field(default_factory=list)  # the name of each draw of streams
    result: object = None


class RecordedSession(Session):
    """`removed` names a mask whose key is public. `varied` is (a party, a draw): the key it lacks changes there."""

    def __init__(self, epoch, removed, varied):
        super().__init__(epoch)
        self.view, self.removed, self.varied = View(), removed, varied

    def confirm(self, *public):
        self.view.confirmations += 1
        return super().confirm(*public)

    def reveal(self, x):
        opened = super().reveal(x)
        self.view.openings.append(self.view.masked.pop())
        assert np.array_equal(self.view.masked.pop(), self.view.openings[-1])
        return opened

    def streams(self, use):
        streams, draw = super().streams(use), len(self.view.uses)
        self.view.uses.append(use)
        if use == self.removed:
            return Streams(*(Stream(bytes(32), stream.nonce) for stream in streams))
        other = Stream(b"another key".ljust(32), streams.next.nonce)
        if self.varied == (self.link.prev, draw):
            return streams._replace(next=other)
        if self.varied == (self.link.next, draw):
            return streams._replace(prev=other)
        return streams

    def exchange(self, send, like):
        received = super().exchange(send, like)
        self.view.masked += received.values()
        return received


def record(body, removed=None, varied=None):
    """Each party's view of `body(session)`, always under the same keys."""

    def recorded(epoch):
        session = RecordedSession(epoch, removed, varied)
        session.view.result = body(session)
        return session.view

    epochs = seeded_epochs()
    views = run_parties(epochs, recorded)
    for party, view in enumerate(views):
        confirmations = 2 * 64 * view.confirmations
        carried = sum(epoch.link.bytes_sent.get(party, 0) for epoch in epochs)
        assert sum(message.nbytes for message in view.masked + 2 * view.openings) + confirmations == carried
    return views


def is_uniform(message):
    """Of residues (uint16) or words. Zeros are counted too, since they mark a part that no mask reached."""
    if message.dtype == np.uint16:
        classes, zeros = message.astype(int) * 16 // PRIME[WIDTH], 5 + 3 * message.size / PRIME[WIDTH]
    else:
        message = message.view(np.uint32) if message.dtype == np.uint64 else message
        classes, zeros = message[..., None] >> np.arange(0, 32, 4) & 15, 1
    observed, expected = np.bincount(classes.ravel(), minlength=16), classes.size / 16
    return ((observed - expected) ** 2 / expected).sum() < _CHI_SQUARE_LIMIT and (message == 0).sum() < zeros


def difference(a, b):
    return ((a.astype(int) - b) % PRIME[WIDTH]).astype(np.uint16) if a.dtype == np.uint16 else a ^ b


def unexplained(body, party, removed=None):
    """The messages to `party` that are not shown to be uniform, given all inputs, its keys and its other messages.

    All of those stay fixed while the key that it lacks changes for one draw at a time. If a draw changes planes of just
    one message, and uniformly, then those planes are independent of all others, and are set aside. Then the next.
    """

    def planes(messages):
        return {(i, row): plane for i, x in enumerate(messages) for row, plane in enumerate(x if x.ndim == 2 else [x])}

    view = record(body, removed)[party]
    seen, effects = planes(view.masked), []
    for draw in range(len(view.uses)):
        changed = planes(record(body, removed, (party, draw))[party].masked)
        changes = {place: difference(plane, changed[place]) for place, plane in seen.items()}
        effects.append({place: change for place, change in changes.items() if change.any()})
    left, before = set(seen), None
    while left != before:
        before = set(left)
        for effect in reversed(effects):
            touched = sorted(left & effect.keys())
            if len({message for message, _ in touched}) == 1 and is_uniform(np.stack([effect[x] for x in touched])):
                left -= set(touched)
    return {message for message, _ in left}
