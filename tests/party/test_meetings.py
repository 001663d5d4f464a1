"""Planned meetings, the work that the cluster starts by itself, and what it sends when it has none."""

import gc
import time
import weakref
from types import SimpleNamespace

import pytest

from iris_mpc.admin.offline import mark_for_recovery
from iris_mpc.party import loop
from iris_mpc.party import party as party_module
from iris_mpc.party.background import refresh
from iris_mpc.party.history import resume
from iris_mpc.party.sync import synchroniser
from iris_mpc.party.sync.sync_state import SERIAL_SIZE
from tests.support.faults import Faults
from tests.support.model import Ask, enroll, found, person
from tests.support.thread_cluster import split

DAY_S = 86_400
REAL_HEARTBEAT_S = synchroniser.HEARTBEAT_S


@pytest.fixture
def clock(monkeypatch):
    """The parties' clocks are `clock.ahead_s` fast."""
    clock = SimpleNamespace(ahead_s=0, monotonic=time.monotonic)
    clock.time = lambda: time.time() + clock.ahead_s
    monkeypatch.setattr(synchroniser, "time", clock)
    return clock


def spy(monkeypatch, module, name, note=lambda *_: None):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(note(*given)) or real(*given))
    return calls


def await_pulses(cluster, count):
    monitor = cluster.monitor()
    for _ in range(count):
        cluster.wait(lambda beat=monitor.last_beat: monitor.last_beat > beat)


def refreshed(cluster, count):
    cluster.wait(lambda: (cluster.monitor().head.refreshes, cluster.monitor().head.refresh_left) == (count, 0))


def test_the_hourly_meeting_drops_the_keys_and_nothing_else(cluster, clock, monkeypatch):
    enroll(cluster, range(2))
    audits, pauses = spy(monkeypatch, resume, "audit"), spy(monkeypatch, party_module.Party, "_pause")
    old_session = weakref.ref(cluster.members[0].party.gallery._session)
    copies = split([Ask("check", person(1, 1))])
    for party in (0, 1):
        cluster.members[party].inbox.submit(copies[party])
    epochs, clock.ahead_s = cluster.counted("epochs"), loop.KEYS_S
    cluster.wait(lambda: cluster.counted("epochs") > epochs)
    cluster.members[2].inbox.submit(copies[2])
    assert [copy[0].answer.result(60).result.matched_serial_ids for copy in copies] == [[2]] * 3
    gc.collect()
    assert (old_session(), audits, pauses, cluster.counted("epochs")) == (None, [], [], epochs + 1)


def test_a_party_that_dies_in_a_planned_meeting_is_audited(cluster, clock):
    enroll(cluster, range(2))
    cluster.hook = faults = Faults()
    faults.plan([1], "before undo_to")
    clock.ahead_s = loop.KEYS_S
    cluster.wait(lambda: cluster.members[1].crashed)
    assert found(cluster, range(2)) == [1, 2]


def test_a_refresh_has_keys_of_its_own(cluster, monkeypatch):
    enroll(cluster, range(3))
    monkeypatch.setattr(refresh, "ENTRIES_PER_FETCH", 2)
    used = spy(monkeypatch, refresh, "renew_shares", lambda session, *_: cluster.counted("epochs", session.party))
    before = cluster.counted("epochs")
    cluster.command("refresh")
    refreshed(cluster, 1)
    cluster.command("flush")
    assert (used, cluster.counted("epochs")) == ([before + 1] * 6, before + 2)


def test_a_refresh_that_is_asked_for_during_another_follows_it(cluster, monkeypatch):
    enroll(cluster, range(3))
    monkeypatch.setattr(refresh, "ENTRIES_PER_FETCH", 1)
    left = spy(monkeypatch, refresh, "renew_shares", lambda s, r, _: s.party == 0 and r.history.head.refresh_left)
    cluster.give("refresh")
    cluster.give("refresh")
    refreshed(cluster, 2)
    assert list(filter(None, left)) == [3, 2, 1, 3, 2, 1]


def test_an_idle_cluster_writes_a_batch_a_day_and_refreshes_monthly(cluster, clock):
    cluster.wait_ready()
    clock.ahead_s = 40 * DAY_S
    await_pulses(cluster, 5)
    assert cluster.monitor().head.batch == 0  # an empty cluster needs neither
    enroll(cluster, [0])
    clock.ahead_s += 29 * DAY_S
    cluster.wait(lambda: cluster.monitor().head.batch == 2)
    await_pulses(cluster, 5)
    assert (cluster.monitor().head.batch, cluster.monitor().head.refreshes) == (2, 0)
    clock.ahead_s += DAY_S
    refreshed(cluster, 1)
    cluster.configure(1, refresh_interval_days=0.5)
    clock.ahead_s += DAY_S / 2
    refreshed(cluster, 2)
    assert found(cluster, [0]) == [1]


def test_a_refresh_follows_a_recovery_even_if_the_party_dies_in_between(cluster):
    enroll(cluster, [0])
    cluster.stop(1)
    mark_for_recovery(cluster.settings[1])
    cluster.hook = faults = Faults()
    faults.plan([1], "after write")
    cluster.wait(lambda: cluster.start() or cluster.monitor().head.refreshes)
    refreshed(cluster, 1)
    cluster.kill()
    assert found(cluster, [0]) == [1]
    assert (faults.struck, cluster.monitor().head.refreshes) == (1, 1)


def sent(cluster):
    return sum(cluster.members[0].party._link.bytes_sent.values())


@pytest.mark.parametrize("lone_jobs", [0, 50])
def test_an_idle_party_sends_little_and_a_batch_starts_with_the_whole_state(cluster, monkeypatch, lone_jobs):
    enroll(cluster, [0])
    cluster.command("flush")
    pulses = spy(monkeypatch, synchroniser, "exchange_pulses", lambda link, *_: link.party)
    before = sent(cluster)
    for party in (0, 1):
        cluster.members[party].inbox.submit(split([Ask("check", person(0))] * lone_jobs)[party])
    seconds = 10
    cluster.wait(lambda: pulses.count(0) >= seconds / REAL_HEARTBEAT_S)
    assert sent(cluster) - before < seconds * 1000

    at_start = spy(monkeypatch, loop.Loop, "_take_turn", lambda *_: sent(cluster))
    before = sent(cluster)
    assert found(cluster, [0]) == [1]
    assert max(at_start) - before >= 2 * SERIAL_SIZE


def test_a_request_does_not_wait_for_the_next_pulse(cluster, monkeypatch):
    cluster.wait_ready()
    monkeypatch.setattr(synchroniser, "HEARTBEAT_S", 1000)
    assert [enroll(cluster, [number]) for number in range(3)] == [[1], [2], [3]]
