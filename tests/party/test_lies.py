"""Party 1 lies in each kind of message through a life cycle. The other two can still rebuild all that they held."""

import random
import re
import secrets
import shutil
import time
from contextlib import closing
from functools import partial

import pytest

from iris_mpc.admin.offline import plan_rollback
from iris_mpc.cluster.rescreen import RescreenRequest
from iris_mpc.net.transports.memory import Exchange
from iris_mpc.party.history.history import open_store
from iris_mpc.party.turns import background
from iris_mpc.service.http.rescreen import rescreen_job
from iris_mpc.store.facts import Finding, Outcome, Tombstone, TrailRecord
from tests.support import damage, thread_cluster
from tests.support.counting import collect, prompt  # noqa: F401
from tests.support.liar import Liar
from tests.support.model import Ask, enroll, facts_in, findings_in, found, person, trail_in
from tests.support.offline import recover
from tests.support.stored import stored, templates
from tests.support.thread_cluster import PARTIES, ThreadCluster

LIAR, HONEST = 1, (0, 2)
FACTS = (Finding, Outcome, Tombstone, TrailRecord)


@pytest.fixture
def cluster(tmp_path):
    match = {"answers_a_person": 10**6}  # or the liar would have the client paused, by lying in three audits
    with collect(ThreadCluster(tmp_path / "cluster", match=match), min_pairs=1) as running:
        yield running


class Operators:
    """They lift every halt, and restart or rebuild the liar. They never have to do more for an honest party."""

    def __init__(self, cluster, liar):
        self.cluster, self.liar, self.halts = cluster, liar, 0
        self.pieces = set()  # pieces of the components that the liar must not get

    def heal(self, until=lambda: True):
        cluster = self.cluster

        def ready():
            assert all(cluster.members[party].thread.is_alive() for party in HONEST)
            assert not any(cluster.counted("internal_errors", party) for party in HONEST), self.liar.places[-3:]
            reasons = cluster.reasons()
            if all(cluster.monitor(party).halt for party in PARTIES):
                self.halts += 1
                cluster.lift_halts()
                cluster.wait(lambda: not all(cluster.monitor(party).halt for party in PARTIES) or cluster.lift_halts())
            elif any(re.search("iris-mpc (recover|reopen|rollback)|roll back|rollback", r or "") for r in reasons):
                self._rebuild_liar()
            return not any(reasons) and until()

        cluster.start()
        cluster.wait(ready)
        self.pieces.update(stored(cluster, 2).pieces)

    def _rebuild_liar(self):
        cluster = self.cluster
        cluster.kill(LIAR)
        cluster.wait(lambda: all(re.search("waiting for|halted", cluster.reasons()[p] or "") for p in HONEST))
        with closing(open_store(cluster.settings[LIAR])) as store:
            rollback = store.local_state().rollback
        cluster.restore(LIAR)
        recover(cluster, LIAR)
        with closing(open_store(cluster.settings[LIAR])) as store:
            store.mark(rollback=rollback)
        cluster.start(LIAR)

    def ask(self, *requests):
        for _ in range(60):
            self.heal()
            answers = self.cluster.attempt(requests)
            assert all(first.result == last.result for first, _, last in answers if first and last)
            if all(first and last for first, _, last in answers):
                return
        raise AssertionError(f"no progress: {self.cluster.reasons()}")

    def command(self, name, party=0, **arguments):
        self.heal()
        self.heal(until=self.cluster.give(name, party, **arguments).done)

    def rescreen(self):
        self.heal()
        request = RescreenRequest(secrets.token_hex(16), everything=True)
        jobs = [rescreen_job(request, "test", "default") for _ in PARTIES]
        for party, job in zip(PARTIES, jobs, strict=True):
            self.cluster.members[party].inbox.submit([job])
        self.heal(until=jobs[0].answer.done)

    def await_background_work(self):
        def is_busy(head):
            return head.refresh_left or any(work.running for work in (*head.rescreens, head.departure) if work)

        self.heal(until=lambda: not any(is_busy(self.cluster.monitor(party).head) for party in HONEST))


def life_cycle(cluster, operators, checkpoint):
    operators.ask(Ask("enroll", person(10)), Ask("check", person(0, 1)), Ask("verify", person(1, 1), 2))
    operators.ask(Ask("rename", serial_id=2, reference="renamed"), Ask("update", person(10, 1), 6))
    cluster.members[LIAR].inbox.notices.post("topic", 1)
    operators.command("release", batch=checkpoint)  # which is party 2's, and so takes two
    operators.command("refresh")
    operators.rescreen()
    for party in HONEST:
        operators.command("hand-over", party, organisation="south", to="north")
    operators.await_background_work()
    operators.command("erase-organisation", organisation="default")  # for which there is no second operator
    cluster.kill()
    damage.sql(cluster, LIAR, "DELETE FROM entries WHERE serial_id = 1")
    damage.flip_entry(cluster, 2, 3, "own", random.Random(0))  # the liar could withhold its copy of the other one
    operators.ask(Ask("check", person(2, 1)))
    cluster.kill()
    for party in PARTIES:
        with closing(open_store(cluster.settings[party])) as store:
            store.mark(rollback=plan_rollback(store, checkpoint, rescue=party == LIAR))
    operators.ask(Ask("delete", serial_id=6), Ask("check", person(1, 1)))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))])
def test_no_lie_destroys_forges_or_parts_what_the_honest_two_hold(cluster, monkeypatch, seed):
    enroll(cluster, range(4))
    cluster.run(Ask("delete", serial_id=4), Ask("enroll", person(0, 2), reference="twin"))
    cluster.run(Ask("enroll", person(5), organisation="south"))
    checkpoint = cluster.command("checkpoint", party=2)["batch"]
    facts, findings = {fact for kind in FACTS for fact in facts_in(cluster, kind)}, findings_in(cluster)
    people = templates(cluster)

    monkeypatch.setattr(thread_cluster, "Exchange", partial(Exchange, 3))  # a lie can leave all three waiting
    monkeypatch.setattr(background, "PAUSE_S", 0)
    liar = Liar(monkeypatch, LIAR, seed)
    operators, liar.chance = Operators(cluster, liar), 0.25
    cluster.halts_expected = cluster.errors_expected = True
    life_cycle(cluster, operators, checkpoint)
    assert (len(liar.places) > 20, operators.halts > 0) == (True, True)
    assert not any(piece in message for message in liar.heard for piece in operators.pieces)

    liar.chance = 0
    cluster.kill()
    cluster.lift_halts()
    cluster.halts_expected = cluster.errors_expected = False
    cluster.meeting.exchanges.clear()
    cluster.restore(LIAR)
    recover(cluster, LIAR)
    for party in HONEST:  # a lie in a conversion spoils spectra, and so hides a match
        shutil.rmtree(cluster.data(party) / "checkpoints", ignore_errors=True)
    assert found(cluster, range(6)) == [1, 2, 3, None, None, 5]
    cluster.wait(lambda: not any(cluster.monitor(party).head.refresh_left for party in PARTIES))
    cluster.stop()
    cluster.wait_ready()
    assert facts <= {fact for kind in FACTS for fact in facts_in(cluster, kind)}
    assert {tombstone.serial_id for tombstone in facts_in(cluster, Tombstone)} <= {4, 6}
    assert (findings <= findings_in(cluster), len(trail_in(cluster)) > 6) == (True, True)
    for party in HONEST:
        head, index = cluster.monitor(party).head, cluster.monitor(party).index
        assert [(c.batch, c.owner) for c in head.checkpoints if c.owner is not None] == [(checkpoint, 2)]
        assert (head.time <= time.time(), head.db_len <= 7) == (True, True)
        assert [index.holder("default", f"case-{number}") for number in range(4)] == [1, 2, 3, None]
    assert people.items() <= templates(cluster).items()
