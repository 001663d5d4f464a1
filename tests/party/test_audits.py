"""Forged matches and flags halt the cluster, hanging up is no way round that, and honest work passes every audit."""

import time
from collections import Counter

import numpy as np
import pytest

from benches.offset_attack import ATTACKS, UNAUDITED, measure_one
from iris_mpc.errors import LinkError
from iris_mpc.iris import rule, synthetic
from iris_mpc.iris.settings import NEW_CLUSTER_MATCH
from iris_mpc.match import descent, verdict
from iris_mpc.party.allowance import auditor, disclosure, rates, tab
from iris_mpc.party.batch import pipeline
from tests.support.cluster_attack import Plan
from tests.support.model import Ask, person
from tests.support.rescreens import rescreen, store
from tests.support.thread_cluster import ThreadCluster

SMALL = {"people": 4, "queries": 48}
EVERY_ONE = {"unaudited_answers": 0, "flags_an_audit": 1}


@pytest.fixture
def audits(monkeypatch):
    """Party 0's tosses, and the pairs that it has audited. Once a bit may be audited, it is."""
    counts = Counter()

    def counting(name, count):
        def counted(session, *given, real=getattr(auditor, name)):  # noqa: B008
            counts[name] += count(*given) if session.party == 0 else 0
            return real(session, *given)

        monkeypatch.setattr(auditor, name, counted)

    counting("toss", lambda: 1)
    for name in "audit_matches", "audit_flags":
        counting(name, lambda pairs, _: len(pairs.either))
    monkeypatch.setattr(tab, "MATCHES_AN_AUDIT", 1)
    monkeypatch.setattr(disclosure, "MATCHES_AN_AUDIT", 1)
    monkeypatch.setattr(tab, "ONE_EYE_AUDITS_RARER", 1)
    return counts


def outcomes(cluster, *batch):
    return [result.error_code or result.status for result in cluster.run(*batch)]


def near_miss(number, distance=0.363):
    rng = np.random.default_rng(number)
    return tuple(synthetic.recapture(rng, eye, distance) for eye in person(number))


def pauses(cluster):
    return [(pause.cause, pause.serial_id) for pause in cluster.monitor().head.pauses]


@pytest.mark.parametrize(
    "plan",
    [
        Plan("matches", match_rate=0.5, batch=24, **SMALL),
        Plan("verifications", match_rate=0.5, kind="verify", batch=48, **SMALL),
        Plan("flags", flag_rate=0.1, batch=8, match=(("flags_an_audit", 1),), **SMALL),
    ],
    ids=lambda plan: plan.name,
)
def test_a_party_that_forges_is_caught_at_the_first_audit(tmp_path, audits, plan):
    assert measure_one(plan, tmp_path)["ends with"] == "a halt"
    assert audits["toss"] == 1


def test_one_that_hangs_up_at_each_audit_has_its_client_paused_at_the_third(tmp_path, audits):
    row = measure_one(Plan("matches", match_rate=0.3, batch=3, hangs_up="if drawn", **SMALL), tmp_path)
    assert (row["ends with"], audits["audit_matches"] <= 9, audits["toss"]) == ("a pause", True, 3)
    assert row["telling verdicts seen"] <= 8 + 3 * 9


@pytest.mark.slow
@pytest.mark.parametrize("plan", ATTACKS, ids=lambda plan: f"{plan.name}-{plan.people}")
def test_each_attack_is_stopped_with_too_little_to_match(tmp_path, plan):
    row = measure_one(plan, tmp_path)
    assert max(map(float, row["distances"].split(","))) > NEW_CLUSTER_MATCH.threshold
    assert row["ends with"] != "nothing" or row["flags seen"] <= NEW_CLUSTER_MATCH.stray_flags + 32


@pytest.mark.slow
def test_without_audits_the_attack_builds_a_match(tmp_path):
    assert max(map(float, measure_one(UNAUDITED, tmp_path)["distances"].split(","))) < NEW_CLUSTER_MATCH.threshold


def test_the_first_answers_cost_no_round_and_come_back_in_fifty_days(tmp_path, audits, monkeypatch):
    with ThreadCluster(tmp_path, match={"unaudited_answers": 2}) as cluster:
        cluster.run(Ask("enroll", person(1)), Ask("enroll", person(2)))
        verify, now = Ask("verify", person(1, 1), 1), time.time
        cluster.run(Ask("check", person(1, 1)), Ask("verify", person(3), 1), Ask("check", person(2, 1)), verify)
        assert not audits
        assert outcomes(cluster, Ask("check", person(1, 2))) + outcomes(cluster, verify) == ["duplicate", "verified"]
        assert audits == {"toss": 2, "audit_matches": 2}
        assert outcomes(cluster, *(Ask("verify", person(1, 1), 1) for _ in range(33))) == ["verified"] * 33
        monkeypatch.setattr(time, "time", lambda: now() + 26 * rates.DAY_S)
        cluster.run(verify)
        assert audits == {"toss": 3, "audit_matches": 2 + auditor.AUDITS_A_SUBJECT}


def test_a_query_with_many_matches_has_a_few_audited(tmp_path, audits, monkeypatch):
    monkeypatch.setattr(disclosure, "_UNAUDITED_A_ROW", 4)
    with ThreadCluster(tmp_path) as cluster:
        cluster.run(*(Ask("import", person(1, capture)) for capture in range(6)))
        assert outcomes(cluster, Ask("check", person(1, 7))) == ["duplicate"]
    assert audits == {"toss": 1, "audit_matches": auditor.AUDITS_A_SUBJECT}


@pytest.mark.parametrize(
    ("match", "eyes"),
    [({}, 2), *(pytest.param(*case, marks=pytest.mark.slow) for case in [({}, 1), ({"lookback": 2}, 2)])],
)
def test_honest_work_passes_every_audit(tmp_path, audits, match, eyes):
    match = EVERY_ONE | {"one_eye": eyes == 2} | match
    with ThreadCluster(tmp_path, match=match, screen={"eyes": eyes}) as cluster:
        cluster.run(*(Ask("enroll", person(number)) for number in (1, 2, 3)))
        cluster.run(
            Ask("check", rule.mirror_image(near_miss(1))),
            Ask("replace", person(4), 1),  # the next two meet both the old template and the new
            Ask("check", near_miss(1)),
            Ask("check", near_miss(4)[::-1]),
            Ask("check", rule.mirror_image(person(4, 1))),
            Ask("check", (None, person(2, 1)[1])),
            Ask("check", (near_miss(3, 0.33)[0], person(5)[1])),
            Ask("check", (person(5)[0], person(3, 1)[1]), either=(3,)),
        )
        in_batches = +audits
        store(cluster, ("north", near_miss(2)), ("north", person(3, 2)))
        assert rescreen(cluster, "north").found == 1
    assert in_batches["audit_flags"] >= 3 <= in_batches["audit_matches"]
    assert (audits - in_batches).keys() == {"toss", "audit_flags", "audit_matches"}


def hanging_up(monkeypatch, owner, name, times, session_of):
    real, left = getattr(owner, name), [times]

    def broken(*given):
        result = real(*given)
        if session_of(*given).party == 2 and left[0]:
            left[0] -= 1
            raise LinkError("the cheater hangs up")
        return result

    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize(("times", "outcome"), [(2, "duplicate"), (3, "paused")])
def test_only_a_few_batches_can_be_broken_off_among_the_groups(tmp_path, monkeypatch, times, outcome):
    """The cheater reads the OR of a group, and sends nothing for it."""

    def open_any(session, *given, real=descent.open_any):
        if session.party == 2 and left:
            left.pop()
            session.exchange({session.link.next: np.zeros(2, np.uint32)}, {session.link.prev: np.zeros(2, np.uint32)})
            session.exchange({}, {session.link.next: np.zeros(2, np.uint32)})
            raise LinkError("the cheater hangs up")
        return real(session, *given)

    left = [None] * times
    with ThreadCluster(tmp_path, match={"stray_flags": 4}) as cluster:
        cluster.run(Ask("import", person(1)))
        monkeypatch.setattr(descent, "open_any", open_any)
        assert outcomes(cluster, Ask("check", person(1, 1))) == [outcome]


def test_hanging_up_in_the_or_of_many_verdicts_dodges_an_audit_too(tmp_path, monkeypatch):
    def open_any(session, *given, real=verdict.open_any):
        if session.party == 2:
            raise LinkError("the cheater hangs up")
        return real(session, *given)

    monkeypatch.setattr(verdict, "open_any", open_any)
    with ThreadCluster(tmp_path, match=EVERY_ONE) as cluster:
        cluster.run(Ask("import", person(1)))
        assert outcomes(cluster, *(Ask("check", person(2), either=(1,)) for _ in range(11))) == ["paused"] * 11
        assert pauses(cluster) == [("dodged_audits", 1)]


def test_searches_refill_no_flag_of_a_broken_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "LASTING_SLOWER", 0.01)  # one search refills all the others
    with ThreadCluster(tmp_path, match={"stray_flags": 4, "searches_a_stray_flag": 1}) as cluster:
        cluster.run(Ask("import", person(1)))
        for lost in 1, 2:
            with monkeypatch.context() as patched:
                hanging_up(patched, pipeline, "screen_batch", 1, lambda _, __, session, *others: session)
                cluster.run(Ask("check", near_miss(1)), Ask("check", person(2)))
            assert cluster.monitor().index.spending.spending("test", 1).lasting == pytest.approx(lost, abs=0.01)


def test_queries_with_too_many_candidates_count_like_broken_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "GLIMPSES_A_STRAY_FLAG", 0.01)
    with ThreadCluster(tmp_path, match={"max_candidates": 1}) as cluster:
        cluster.run(*(Ask("import", person(1, capture)) for capture in range(2)))
        results = [outcomes(cluster, Ask("check", person(1, 2)))[0] for _ in range(3)]
        assert (results, pauses(cluster)) == (["too_many_candidates"] * 2 + ["paused"], [("broken_batches", None)])
