"""Memory at full size, on a card of 80 GB whose kernels do nothing."""

import gc
import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from benches import alone
from benches.alone import Alone
from iris_mpc.compute.backend import SPECTRUM_ROWS, TILE
from iris_mpc.compute.cuda import CudaBackend
from iris_mpc.errors import LinkError
from iris_mpc.gallery.cache.files import TAG
from iris_mpc.gallery.shard import Shard
from iris_mpc.iris import synthetic
from iris_mpc.iris.settings import BOTH, NEW_CLUSTER_MATCH
from iris_mpc.match.screen import Pace, screen
from iris_mpc.net.transports.memory import run_parties
from iris_mpc.net.transports.sealed import SealedLink
from iris_mpc.tools.bench.screen import Trio
from tests.compute.cuda.inputs import tile_bytes
from tests.mockcard import H100, Mode
from tests.support.meetings import eventually


@pytest.fixture
def card(mock_card):
    """Without the garbage collector, which a party may not see for hours."""
    gc.disable()
    try:
        yield mock_card(Mode.IDLE, **H100)
    finally:
        gc.enable()


def most_people(backend):
    return backend.spare_bytes() // tile_bytes(200, 2) * 99 // 100 * TILE


def memory(card, backend):
    pool = backend.xp.get_default_memory_pool()
    return {"card": card.used_bytes, "pools": pool.total_bytes(), "in use": pool.used_bytes()}


def assert_took_nothing(counts):
    assert (counts.allocations, counts.frees, counts.streams_made, counts.cublas_handles_made) == (0, 0, 0, 0)


@pytest.mark.parametrize("requests", [1, 64, 1024])
def test_a_full_card_screens_in_its_claimed_workspace(card, requests):
    backend = CudaBackend(0)
    party = Alone(backend, requests, most_people(backend), NEW_CLUSTER_MATCH)
    party._eyes = party._eyes[: 20_000_000 // requests]  # enough for every lane's largest opening
    before = memory(card, backend)
    party.screen(party.session(sealed=True))
    assert card.free_bytes < card.total_bytes / 20
    assert memory(card, backend)["pools"] == before["pools"]
    assert card.used_bytes - before["card"] < 1 << 20


def test_a_screen_beside_a_checkpoint_leaves_the_pools_as_they_were(card):
    writing, screened = threading.Event(), threading.Event()
    files = SimpleNamespace(write=lambda *_: (writing.set(), screened.wait(60)), sync=lambda _: None, vanished=set)
    backend = CudaBackend(0)
    party, shard = Alone(backend, 16, 1), Shard(backend, files, 200, 2, lambda: True)
    session, pace = party.session(sealed=True), Pace(backend.chunk_pairs, backend.lanes)
    spectra, tags = backend.xp.empty((4096, 2, 200, SPECTRUM_ROWS), np.uint16), np.full(4096, 1, TAG)
    tags["eyes"] = BOTH

    def screen_beside_a_checkpoint(batch):
        writing.clear()
        screened.clear()
        shard.put(np.arange(TILE), tags[:TILE], spectra[:TILE])
        shard.flush(batch)
        assert writing.wait(60)
        try:
            screen(session, party.queries, *shard.contents(), either_from=0, limit=0, pace=pace)
        finally:
            screened.set()
        eventually(lambda: shard.status().flushed.batch == batch)
        assert shard.status().flushed.error is None

    with backend.lane():
        for start in range(0, most_people(backend) - len(tags), len(tags)):
            shard._set(start + np.arange(len(tags)), tags, spectra)
        assert card.free_bytes < card.total_bytes / 20
        claimed = card.pool_bytes
        screen_beside_a_checkpoint(1)
        assert card.pool_bytes - claimed < 1 << 22, "the writer needs only a tile"
        before = memory(card, backend)
        with card.counting() as counts:
            screen_beside_a_checkpoint(2)
    shard.close(finish=False)
    assert_took_nothing(counts)
    assert memory(card, backend) == before


def test_a_stream_that_no_lane_has_had_yet_screens_without_allocating(card):
    backend = CudaBackend(0)
    party = Alone(backend, 16, most_people(backend))
    party.screen(party.session(sealed=True), lanes=1)
    with card.counting() as counts, backend.lane(), backend.lane():  # these take the streams that were used
        party.screen(party.session(sealed=True), lanes=1)
    assert counts.allocations == 0


def test_fifty_lost_peers_leave_the_pools_as_they_were(card, monkeypatch):
    backend, exchange = CudaBackend(0), alone._NoPeers.exchange
    party = Alone(backend, 16, most_people(backend))
    party.screen(party.session(sealed=True))
    before, threads = memory(card, backend), threading.active_count()

    def lose_a_peer(at_round):
        rounds = itertools.count()

        def failing(link, send, receive):
            if next(rounds) >= at_round:
                raise LinkError("party 1 is gone")
            return exchange(link, send, receive)

        monkeypatch.setattr(alone._NoPeers, "exchange", failing)
        with pytest.raises(LinkError):
            party.screen(party.session(sealed=True))

    with card.counting() as counts:
        for at_round in range(50):
            lose_a_peer(at_round)
    assert_took_nothing(counts)
    eventually(lambda: memory(card, backend) == before)
    assert threading.active_count() <= threads


@pytest.mark.slow
def test_three_parties_in_one_process_allocate_nothing_in_a_warm_screen(card, monkeypatch):
    monkeypatch.setattr(SealedLink, "_reject", lambda *_: None)  # an idle card verifies no tag
    monkeypatch.setattr("iris_mpc.tools.bench.screen.Session", alone.Unchecked)
    person = synthetic.person(np.random.default_rng(0), 200)
    monkeypatch.setattr(synthetic, "person", lambda *_: person)
    trio = Trio([CudaBackend(0) for _ in range(3)], 200, 256, 200_000, NEW_CLUSTER_MATCH)
    assert trio.resident_share == 1
    run_parties(trio._epochs, trio._screen)
    with card.counting() as counts:
        run_parties(trio._epochs, trio._screen)
    assert_took_nothing(counts)


def test_a_dropped_backend_gives_back_its_table_and_its_workspace(card):
    def serve():
        backend = CudaBackend(0)
        party = Alone(backend, 16, most_people(backend))
        party.screen(party.session(sealed=True))
        assert party.table.resident_share == 1

    for _ in range(2):
        serve()
        eventually(lambda: card.used_bytes < 1 << 26)


def test_a_resident_chunk_takes_two_launches_and_no_copy(card):
    backend = CudaBackend(0)
    party = Alone(backend, 64, 100_000)
    probes = backend.prepare(party.queries.spectra, party.queries.addends, 8)
    tiles, dither = backend.chunk_pairs // (2 * 64 * TILE), party.session(sealed=False).streams("dither")
    with card.counting() as counts:
        backend.scores(probes, party.table, TILE, tiles, dither)
    assert counts.kernels == {"products": 1, "scores": 1}
    assert counts["bytes_to_device"] == counts.waits == 0


def test_a_benchmark_refuses_a_table_that_is_not_resident(card):
    with pytest.raises(RuntimeError, match="only 0% of the database is on the device"):
        Alone(CudaBackend(0, 0), 1, TILE)
