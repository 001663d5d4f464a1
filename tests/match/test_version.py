"""Parties whose rounds differ would stall or answer wrongly, so such builds must differ in PROTOCOL_VERSION."""

import hashlib

import numpy as np

from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.iris.settings import BOTH, NEW_CLUSTER_MATCH
from iris_mpc.match.admission import admit
from iris_mpc.match.audit import Pairs, audit_flags, audit_matches
from iris_mpc.match.intake import share_parts
from iris_mpc.match.queries import make_queries
from iris_mpc.match.screen import Pace, screen
from iris_mpc.match.verdict import judge
from iris_mpc.mpc.session import Session
from iris_mpc.net.meeting.terms import PROTOCOL_VERSION
from iris_mpc.net.transports.memory import MemoryLink, local_epochs, run_parties
from iris_mpc.upstream.additive import share_additive
from tests.support.people import some, table_of

TRANSCRIPTS = {1: "79b7df0e07f72065", 2: "3ef25b7f6943d8c0", 3: "709e309d311ad343"}


def test_the_messages_are_those_of_this_protocol_version(monkeypatch):
    sent, exchange, count, settings = [], MemoryLink.exchange, 70, NEW_CLUSTER_MATCH

    def record(link, send, receive):
        sent.extend(hashlib.sha256(bytes([link.party, peer]) + data.tobytes()).digest() for peer, data in send.items())
        return exchange(link, send, receive)

    def body(epoch):
        session, eyes = Session(epoch), np.full(count, BOTH, np.uint8)
        part = np.frombuffer(bytearray(hashlib.shake_128(bytes([session.party])).digest(count * 6400)), np.uint8)
        people = share_parts(session, part.reshape(count, 2, 2, -1))
        share_additive(session, part.reshape(count, 2, 2, -1)[:2])
        converted, _ = admit(session, people, eyes, settings)
        queries = make_queries(session, some(converted, np.s_[:4]), eyes[:4], settings)
        table = table_of(session, converted.spectra)
        screen(session, queries, table, eyes, either_from=60, limit=99, pace=Pace(512, 2))
        pairs = np.arange(2), np.arange(2), np.array([0, 3])
        judge(session, people, eyes, people, eyes, pairs, settings).open(np.arange(2), np.zeros(2, bool))
        audited = Pairs(people.take([0]), eyes[:1], people.take([1]), eyes[:1], np.array([3]), np.zeros(1, bool))
        for audit in audit_matches, audit_flags:
            audit(session, audited, settings)

    monkeypatch.setattr(MemoryLink, "exchange", record)
    keys = iter(bytes([number]) * 32 for number in range(4))
    run_parties(local_epochs([CpuBackend()] * 3, random=lambda size: next(keys)[:size]), body)
    assert hashlib.sha256(b"".join(sorted(sent))).hexdigest()[:16] == TRANSCRIPTS[PROTOCOL_VERSION]
