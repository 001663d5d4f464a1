"""What the batch loop sends beside the protocol's own messages, which tests/match/test_privacy.py covers."""

import random

from iris_mpc.net.transports.memory import MemoryLink
from iris_mpc.party.history.shares import _proof
from iris_mpc.party.history.vouchers import commitment, vouchers_of
from tests.support import damage
from tests.support.model import Ask, enroll, found, person
from tests.support.offline import recover
from tests.support.thread_cluster import PARTIES


def components(cluster):
    """By party: the end of each of its own components, and all with which a guess of one could be tested."""

    def secrets_of(party):
        for entry in cluster.members[party].party.store.entries(range(1, 4)):
            checksum = entry.checksum(entry.own)
            yield from (entry.own[-16:], checksum, vouchers_of(entry).own_salt)
            yield from (_proof(sender, checksum) for sender in PARTIES)
            yield commitment(entry, b"", entry.own)

    return [set(secrets_of(party)) for party in PARTIES]


def test_no_party_receives_the_component_that_it_lacks_nor_anything_that_tests_a_guess_of_it(cluster, monkeypatch):
    received, exchange = {party: bytearray() for party in PARTIES}, MemoryLink.exchange

    def record(link, send, receive):
        messages = exchange(link, send, receive)
        received[link.party] += b"".join(message.tobytes().rstrip(b"\0") for message in messages.values())
        return messages

    monkeypatch.setattr(MemoryLink, "exchange", record)
    enroll(cluster, range(3))
    cluster.run(Ask("replace", person(5), 1), Ask("verify", person(1, 1), 2))
    held = [components(cluster)]

    def await_refresh():
        cluster.wait(lambda: all(now.isdisjoint(then) for now, then in zip(components(cluster), held[-1], strict=True)))
        held.append(components(cluster))

    damage.flip_entry(cluster, 1, 2, "own", random.Random(0))
    cluster.command("refresh")
    await_refresh()
    for party in PARTIES:
        cluster.restore(party)
        recover(cluster, party)
        assert found(cluster, [5, 1, 2]) == [1, 2, 3]
        assert sum(piece in received[party] for piece in held[-1][party]) >= 6  # its own, and their salts, did come
        await_refresh()  # one follows each recovery

    for party in PARTIES:
        assert not any(piece in received[party] for pieces in held for piece in pieces[(party + 1) % 3])
