"""A party's shards as threads on real connections, so that a test can look inside them and make them fail."""

import shutil
import threading
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from iris_mpc.cluster.tls import Trust
from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.config.settings import load_settings
from iris_mpc.errors import ConfigError, LinkError
from iris_mpc.gallery import calls as shard_calls
from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.remote import connected, server, worker
from iris_mpc.gallery.remote.rank import Rank
from iris_mpc.gallery.remote.server import ShardServer
from iris_mpc.match.allowances import CLOSED, Allowances
from iris_mpc.match.screen import Pace, screen
from iris_mpc.mpc import Session
from iris_mpc.net.channel.connect import dial
from iris_mpc.net.transports.tls_link import TlsLink
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.history import resume
from iris_mpc.tools.trial import PARTIES, free_base_port, init_cluster
from tests.support import thread_cluster as threads
from tests.support.brisk import brisk  # noqa: F401
from tests.support.model import Ask, Model, comparable, person
from tests.support.rescreens import plain_findings, rescreen, store, stored_findings


class Sharded(threads.ThreadCluster):
    """Two shards a party. Shard 0 meets its peers in memory, and shard 1 on loopback."""

    def __enter__(self):
        self.workers = {}
        for party in PARTIES:
            self.start_worker(party)
        self.model = Model(self.settings[0].match)
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        for party in list(self.workers):
            self.stop_worker(party)

    def start_worker(self, party, backend=None, **settings):
        first = load_settings(self.settings[party].origin.file, **settings)
        running = worker.ShardWorker(first, Rank(1, 1), backend or self.backend)
        self.workers[party] = running, threading.Thread(target=running.run, daemon=True)
        self.workers[party][1].start()

    def stop_worker(self, party):
        running, thread = self.workers.pop(party)
        running.stop()
        thread.join(30)
        assert not thread.is_alive()

    def shard(self, party, number):
        return self.workers[party][0].shard if number else self.members[party].party.gallery._own

    def expect(self, *asks):
        results = self.run(*asks)
        assert [comparable(r, replayed=False) for r in results] == list(map(self.model.run, asks))


@pytest.fixture
def sharded(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "init_cluster", partial(init_cluster, base_port=free_base_port(), shards=2))
    monkeypatch.setattr(server, "REPORT_S", 0.02)
    monkeypatch.setattr(worker, "LONGEST_PAUSE_S", 0.1)
    return partial(Sharded, tmp_path / "cluster")


def fail_once(shard, name, error):
    def fail(*_):
        delattr(shard, name)
        raise error

    setattr(shard, name, fail)


@pytest.mark.slow
def test_a_failure_in_any_call_to_any_shard_costs_only_the_epoch(sharded):
    with sharded(checkpoint={"interval": 1}) as cluster:
        cluster.errors_expected = True
        cases = [(1, "contents"), (0, "contents"), (1, "reserve"), (1, "put"), (0, "put"), (1, "erase"), (1, "flush")]
        cluster.expect(*(Ask("enroll", person(n)) for n in (100, 101)))
        for case, (number, name) in enumerate(cases):
            shard, epochs = cluster.shard(case % 3, number), cluster.counted("epochs")
            fail_once(shard, name, MemoryError() if case % 2 else OSError("the disk is broken"))
            pair = [Ask("enroll", person(2 * case + n)) for n in (0, 1)]
            cluster.expect(*pair, Ask("delete", serial_id=case + 1))
            cluster.expect(*(Ask("check", ask.eyes) for ask in pair))
            assert name not in vars(shard)
            assert cluster.counted("epochs") > epochs
        assert np.flatnonzero(cluster.shard(2, 1).tags()["stamp"]).tolist() == [3, 4, 5, 6, 7]


def test_the_limit_on_candidates_counts_all_shards(sharded):
    with sharded(match={"max_candidates": 3}) as cluster:
        cluster.run(*(Ask("import", person(1, capture)) for capture in range(3)))
        assert cluster.run(Ask("check", person(1)))[0].matched_serial_ids == [1, 2, 3]
        cluster.run(Ask("import", person(1, 3)))
        assert "max_candidates" in cluster.run(Ask("check", person(1)))[0].error


@pytest.mark.parametrize(("allowance", "shown", "crowded"), [(2, 2, []), (1, 2, [[0, 2]]), (CLOSED, 0, [])])
def test_allowances_reach_every_shard_by_serial_id_and_what_was_shown_comes_back(
    sharded, monkeypatch, allowance, shown, crowded
):
    allowances = Allowances(np.zeros(2, int), np.array([9]), np.array([4]), np.array([[0, 2, allowance]]).T)
    monkeypatch.setattr(Tab, "allowances", lambda *_: allowances)
    seen, run = [], Gallery.screen

    def watched(gallery, *given):
        flags = run(gallery, *given)
        seen.append((flags.spent.shown.T.tolist(), gallery.last_shown().T.tolist(), flags.spent.crowded.T.tolist()))
        return flags

    monkeypatch.setattr(Gallery, "screen", watched)
    with sharded() as cluster:
        cluster.run(*(Ask("import", eyes) for eyes in (person(2), person(1), person(1, 1))))
        results = cluster.run(*(Ask("check", person(1, n)) for n in (2, 3)))
    assert [result.matched_serial_ids for result in results] == [[2, 3]] * 2
    flags = [[0, 3, 2], [0, 2, shown]][: 1 + bool(shown)]
    assert seen == [(flags, flags, crowded)] * 3


@pytest.mark.parametrize("report_is_lost", [False, True])
def test_a_lie_to_another_shard_halts_the_cluster_until_it_is_lifted(sharded, monkeypatch, report_is_lost):
    reveal, report = Session.reveal, ShardServer._report

    def lying(session, x):
        lies = session.party == 2 and isinstance(session.link, TlsLink)  # only shard 1 is on loopback
        return reveal(session, x._replace(own=~x.own) if lies else x)

    def cut_off(server, **fields):
        if fields.get("failed_check"):
            server.end("the epoch has ended")
        report(server, **fields)

    with sharded() as cluster:
        cluster.run(Ask("import", person(1)), Ask("import", person(2)))
        cluster.halts_expected = True
        monkeypatch.setattr(Session, "reveal", lying)
        monkeypatch.setattr(ShardServer, "_report", cut_off if report_is_lost else report)
        assert cluster.attempt([Ask("check", person(3))]) == [[None] * 3]
        cluster.wait_reason("at shard 1, party 0 or party 2 has lied in an opening: their copies differ")
        monkeypatch.setattr(Session, "reveal", reveal)
        cluster.lift_halts()
        assert cluster.run(Ask("check", person(2, 1)))[0].matched_serial_ids == [2]


def test_the_monitor_hears_of_every_shard_and_an_idle_party_calls_none(sharded, monkeypatch):
    with sharded() as cluster:
        cluster.expect(*(Ask("import", person(number)) for number in range(5)))
        monitor, shard = cluster.monitor(), cluster.shard(0, 1)
        cluster.expect(Ask("check", person(1, 1)))
        assert cluster.counted("comparisons") == 5 * 3 * 2 * 31  # people, orientations, eyes, shifts
        sent = sum(cluster.workers[0][0]._server._link.bytes_sent.values())
        assert cluster.counted("shard_sent_bytes", shard="1") == sent > 0

        calls, call = [], connected.RemoteShard.run
        monkeypatch.setattr(connected.RemoteShard, "run", lambda *given: calls.append(given) or call(*given))
        for _ in range(3):
            cluster.wait(lambda beat=monitor.last_beat: monitor.last_beat > beat)
        assert not calls

        monkeypatch.setattr("iris_mpc.party.monitor.PROGRESS_S", 0)
        progress = monitor.progress
        cluster.workers[0][0]._server.advance()
        cluster.wait(lambda: monitor.progress > progress)

        paces, status = [], shard.status
        shard.status = lambda: replace(status(), pace=Pace(64, 2))
        monkeypatch.setattr(shard_calls, "screen", lambda *given, **o: paces.append(o["pace"]) or screen(*given, **o))
        cluster.wait(lambda: cluster.members[0].party.gallery.status().pace == Pace(64, 2))
        cluster.expect(Ask("check", person(2, 1)))
        assert [pace.chunk_pairs for pace in paces] == [64] * 6


def test_a_shard_that_loses_its_peers_while_idle_ends_the_epoch(sharded):
    with sharded() as cluster:
        cluster.expect(Ask("enroll", person(1)), Ask("enroll", person(2)))
        epochs = cluster.counted("epochs")
        cluster.workers[1][0]._server._link.close()
        cluster.wait(lambda: cluster.counted("epochs") > epochs)
        cluster.expect(Ask("check", person(2, 1)))


def test_shards_whose_coordinators_are_in_different_epochs_do_not_meet(sharded, monkeypatch):
    await_epoch = server.ShardServer.await_epoch
    monkeypatch.setattr(
        server.ShardServer, "await_epoch", lambda self: await_epoch(self) + bytes([self._rendezvous._party])
    )
    with sharded() as cluster:
        cluster.wait_reason("differs in epoch of the coordinators")


def test_only_the_partys_own_matching_shard_is_let_in(sharded):
    with sharded() as cluster:
        cluster.wait_ready()
        own, other = cluster.settings[:2]
        with pytest.raises(ConfigError, match="another process is using"):
            worker.ShardWorker(own, Rank(1, 1), CpuBackend())
        stranger = Trust(other.key_file, other.certificate_file, own.cluster.parties[0].certificates)
        with pytest.raises(LinkError):
            dial(own.coordinator_listen, stranger, "the coordinator", 5)

        cluster.stop_worker(0)
        cluster.wait_reason("party 0's shard 1 is not connected")
        cluster.start_worker(0, screen={"eyes": 1}, data_dir=own.data_dir.with_name("elsewhere"))
        cluster.wait_reason("party 0's shard 1 differs from its coordinator in screen.eyes: 1, not 2")
        cluster.stop_worker(0)
        cluster.start_worker(0)
        cluster.expect(Ask("enroll", person(1)), Ask("enroll", person(2)))


def test_the_checkpoint_of_a_shard_that_has_moved_is_removed(sharded):
    with sharded() as cluster:
        cluster.expect(Ask("enroll", person(1)), Ask("enroll", person(2)))
        cluster.stop_worker(0)
        (old,) = cluster.data(0).glob("checkpoints/*/shard1/*.spectra")
        cluster.start_worker(0, data_dir=cluster.data(0).with_name("elsewhere"))
        cluster.expect(Ask("check", person(2, 1)))
        assert not old.exists()
        assert list(cluster.data(1).glob("checkpoints/*/shard1/*.spectra"))


def test_shards_meet_anew_without_an_audit_unless_one_has_restarted(sharded, monkeypatch):
    with sharded() as cluster:
        cluster.expect(Ask("enroll", person(1)), Ask("enroll", person(2)))
        audits, audit, link = [], resume.audit, cluster.workers[0][0]._server._link
        monkeypatch.setattr(resume, "audit", lambda *given: audits.append(audit(*given)))
        cluster.command("refresh")
        cluster.wait(lambda: not cluster.monitor().head.refresh_left)
        cluster.command("flush")
        assert (audits, cluster.workers[0][0]._server._link is link) == ([], False)

        def restart_shard(party, step):
            if (party, step) == (1, "before undo_to"):  # in the middle of the meeting
                cluster.hook = lambda party, step: None
                cluster.stop_worker(1)
                shutil.rmtree(next(cluster.data(1).glob("checkpoints/*/shard1")))
                cluster.start_worker(1)

        cluster.hook = restart_shard
        cluster.command("refresh")
        cluster.wait(lambda: len(audits) == 3)
        cluster.expect(Ask("check", person(2, 1)))


def test_a_request_that_keeps_failing_a_shard_is_rejected(sharded):
    with sharded() as cluster:
        cluster.expect(Ask("enroll", person(1)), Ask("enroll", person(2)))
        cluster.shard(1, 1).contents = None  # calling it fails
        assert cluster.run(Ask("check", person(1)))[0].error_code == "failed_batches"


def test_a_rescreen_covers_every_shard(sharded):
    with sharded() as cluster:
        people = store(cluster, *(("south" if n % 5 == 2 else "north", person(n % 7, n // 7)) for n in range(14)))
        assert rescreen(cluster, "north").status == "done"
        assert stored_findings(cluster) == plain_findings(people, cluster.settings[0].match, "north") != {}
