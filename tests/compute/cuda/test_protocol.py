"""The whole protocol over sealed links, on GPUs and beside CPU parties."""

from dataclasses import replace

import numpy as np
import pytest

from iris_mpc.iris import synthetic
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.settings import LEFT, NEW_CLUSTER_MATCH
from iris_mpc.iris.template import Template
from iris_mpc.match.admission import SAME_EYE, admit
from iris_mpc.match.audit import Pairs, audit_matches
from iris_mpc.match.intake import share_parts
from iris_mpc.match.queries import make_queries
from iris_mpc.match.screen import Pace, screen
from iris_mpc.match.spectra import convert
from iris_mpc.match.verdict import judge
from iris_mpc.mpc.session import Session
from iris_mpc.net.transports.memory import Exchange, MemoryLink, local_epochs, run_parties
from iris_mpc.net.transports.sealed import SealedLink
from iris_mpc.upstream.additive import inspect
from tests.compute.cuda.inputs import cpu, tile_bytes
from tests.support.people import eye_sets, packed, some, table_of, triples
from tests.support.sessions import split

SETTINGS = NEW_CLUSTER_MATCH
PLAIN, MIRRORED = Orientation.PLAIN, Orientation.MIRRORED
SLOTS = np.array([0] * 33 + [1])  # the entry in each slot


class HostLink(MemoryLink):
    """Passes host arrays, so that the parties' devices may differ."""

    def __init__(self, party, backend, boxes, lane=0):
        super().__init__(party, backend, boxes, lane)
        self._host = MemoryLink(party, cpu, boxes, lane)

    def exchange(self, send, receive):
        received = self._host.exchange({peer: self.backend.to_host(data) for peer, data in send.items()}, receive)
        return {peer: self.backend.to_device(data) for peer, data in received.items()}

    def _open_lanes(self, count):
        return [HostLink(self.party, self.backend, self._boxes, 1 + i) for i in range(count)]


def deduplicate(backends, width, eyes):
    """What each party holds and learns."""
    rng, boxes = np.random.default_rng(0), Exchange(read_at_once=True)
    entries = [synthetic.person(rng, width) for _ in range(2)]
    left, right = (synthetic.recapture(rng, eye) for eye in entries[1])
    masked = Template(left.code, np.zeros_like(left.mask))
    stranger = synthetic.eye(rng, width)
    queries = [(left, right), (right.mirrored(), left.mirrored()), (stranger, stranger), (masked, right)]
    parts = split(rng, packed(queries + entries, width))

    def body(epoch):
        session = Session(epoch)
        people = share_parts(session, parts[session.party])
        asked, stored = people.take(np.s_[:4]), people.take(np.s_[4:])
        converted, faults = admit(session, asked, eye_sets(queries), SETTINGS)
        table = table_of(session, convert(session, stored, eyes), SLOTS)
        probes = make_queries(session, some(converted, np.s_[:3]), eye_sets(queries)[:3], SETTINGS)
        flags = screen(session, probes, table, eye_sets(entries)[SLOTS], either_from=34, limit=100, pace=Pace(1, 2))
        pairs = np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), np.array([PLAIN, PLAIN, PLAIN, MIRRORED])
        verdicts = judge(session, asked, eye_sets(queries), stored, eye_sets(entries), pairs, SETTINGS)
        left_only, plain = np.full(1, LEFT, np.uint8), (np.zeros(1, np.int64), np.zeros(1, bool))
        audited = Pairs(asked.take([0]), left_only, stored.take([1]), left_only, *plain)
        return {
            "shares": [*people, *map(session.backend.to_host, converted)],
            "faults": faults,
            "flags": triples(flags),
            "matches": verdicts.open(np.arange(4), np.zeros(4, bool)).tolist(),
            "audited": audit_matches(session, audited, SETTINGS).tolist(),
            "inspected": inspect(session, stored),
        }

    epochs = local_epochs(backends, boxes, rng.bytes)
    links = [HostLink(i, backend, boxes) if cpu in backends else epochs[i].link for i, backend in enumerate(backends)]
    return run_parties([replace(e, link=SealedLink(link, e.keys)) for e, link in zip(epochs, links, strict=True)], body)


@pytest.mark.parametrize(
    ("gpus", "width", "eyes"),
    [((0, 1, 2), 200, 2), ((1,), 256, 1), pytest.param((0, 2), 256, 2, marks=pytest.mark.slow)],
)
def test_parties_hold_and_learn_the_same_on_any_device(new_backend, gpus, width, eyes):
    limits = (None, tile_bytes(width, eyes), 0)
    results = deduplicate([new_backend(limits[i]) if i in gpus else cpu for i in range(3)], width, eyes)
    np.testing.assert_equal(results, deduplicate([cpu] * 3, width, eyes))
    assert results[0]["faults"][:3] == [None, None, SAME_EYE]
    assert "mask" in results[0]["faults"][3].message
    assert results[0]["flags"] == [(0, 33, PLAIN), (1, 33, MIRRORED)]
    assert results[0]["matches"] == [False, True, False, True]
    assert results[0]["audited"] == [True]
