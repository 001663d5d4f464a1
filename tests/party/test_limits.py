"""What a client's requests spend of its allowances, and the pause that follows."""

import time
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest

from iris_mpc.errors import ConfigError, LinkError
from iris_mpc.iris import synthetic
from iris_mpc.iris.settings import NEW_CLUSTER_MATCH
from iris_mpc.party.allowance import rates, tab
from iris_mpc.party.batch import budget, pipeline
from iris_mpc.party.history.history import open_store
from iris_mpc.store.facts import Spending
from tests.support.model import Ask, facts_in, person
from tests.support.offline import roll_back
from tests.support.thread_cluster import ThreadCluster


@pytest.fixture
def cluster(tmp_path):
    with ThreadCluster(tmp_path / "cluster", match={"answers_a_person": 5, "stray_flags": 4}) as cluster:
        yield cluster


def asks(client, kind, *people, **fields):
    return [Ask(kind, eyes, extra={"client": client}, **fields) for eyes in people]


def outcomes(cluster, *batch):
    return [result.error_code or result.status for result in cluster.run(*batch)]


def captures(number, count):
    return [person(number, capture) for capture in range(1, count + 1)]


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_a_client_gets_its_answers_however_they_are_batched_and_then_only_its_searches_pause(cluster, batch_size):
    cluster.configure(batch_size=batch_size)
    cluster.run(*asks("owner", "enroll", person(1), person(2)))
    batch = *asks("prober", "check", *captures(1, 7), person(9)), *asks("other", "check", *captures(1, 2))
    assert outcomes(cluster, *batch) == ["duplicate"] * 5 + ["paused"] * 3 + ["duplicate"] * 2
    verifications = [ask for n in (1, 2) for ask in asks("prober", "verify", person(n, 1), serial_id=n)]
    deletion = asks("prober", "delete", (None, None), serial_id=1)
    assert outcomes(cluster, *verifications, *deletion) == ["paused", "verified", "deleted"]
    assert facts_in(cluster, Spending) == []
    assert outcomes(cluster, *asks("prober", "enroll", person(9))) == ["paused"]


def near_misses(number, count):
    """The screen flags them, and the verdict refutes that."""
    rng = np.random.default_rng(number)
    return [tuple(synthetic.recapture(rng, eye, 0.363) for eye in person(number)) for _ in range(count)]


def spent(cluster, serial_id=1, client="test"):
    facts = [fact for fact in facts_in(cluster, Spending) if (fact.client, fact.serial_id) == (client, serial_id)]
    return facts[0] if facts else Spending(b"", 0)


def pauses(cluster):
    return [(pause.client, pause.cause, pause.serial_id) for pause in cluster.monitor().head.pauses]


def test_what_spends_an_answer_and_what_does_not(cluster):
    again = Ask("enroll", person(1, 1))
    steps = [
        ([Ask("enroll", person(1)), again], 1),  # a person of the same batch
        ([again, Ask("verify", person(1, 2), 1), Ask("update", person(1, 3), 1), Ask("check", person(2))], 1),
        ([Ask("verify", person(2), 1)], 2),
        ([Ask("update", person(2), 1)], 3),
        ([Ask("check", person(2), either=(1,))], 4),
        ([Ask("replace", person(1, 4), 1)], 5),
    ]
    for batch, answers in steps:
        assert "rejected" not in [result.status for result in cluster.run(*batch)]
        assert spent(cluster).answers == pytest.approx(answers, abs=0.1)
    assert pauses(cluster) == [("test", "answers", 1)]
    replayed, refused = cluster.run(again, Ask("check", person(2)))
    assert (replayed.replayed, refused.error_code, "serial" in refused.error) == (True, "paused", False)


def test_a_pause_outlasts_a_restart_a_rollback_and_one_partys_loss_and_takes_two_to_lift(cluster):
    cluster.run(Ask("enroll", person(1)))
    checkpoint, check = cluster.command("checkpoint")["batch"], [Ask("check", eyes) for eyes in captures(1, 6)]
    assert outcomes(cluster, *check[:3]) == ["duplicate"] * 3
    cluster.stop()
    with closing(open_store(cluster.settings[1])) as store:
        store.replace_facts(Spending, b"", b"\xff", [])
    roll_back(cluster, checkpoint)
    assert outcomes(cluster, *check[:3]) == ["duplicate"] * 2 + ["paused"]
    cluster.kill()
    assert outcomes(cluster, check[0]) == ["paused"]
    assert cluster.monitor().registry.get_sample_value("iris_mpc_paused_clients") == 1
    lift = {"client": "test", "batch": cluster.monitor().head.pauses[0].batch}
    for _ in range(2):
        assert "waits_for_second_operator" in cluster.give("lift-pause", 0, **lift).result(60)
    assert outcomes(cluster, check[0]) == ["paused"]
    cluster.give("lift-pause", 2, **lift).result(60)
    assert outcomes(cluster, *check) == ["duplicate"] * 5 + ["paused"]
    with pytest.raises(ConfigError, match="has ended"):
        cluster.give("lift-pause", 1, **lift).result(60)


def test_an_allowance_refills_by_a_few_a_day_and_is_then_forgotten(cluster, monkeypatch):
    check, now = [Ask("check", eyes) for eyes in captures(1, 6)], time.time
    assert outcomes(cluster, Ask("enroll", person(1)), *check)[-2:] == ["duplicate", "paused"]
    monkeypatch.setattr(time, "time", lambda: now() + 0.51 * rates.DAY_S)
    assert outcomes(cluster, *check) == ["duplicate"] * 2 + ["paused"] * 4
    monkeypatch.setattr(time, "time", lambda: now() + 52 * rates.DAY_S)
    assert outcomes(cluster, Ask("check", person(2))) == ["unique"]
    assert (facts_in(cluster, Spending), len(cluster.monitor().index.spending)) == ([], 0)


@pytest.mark.parametrize("same_batch", [False, True])
def test_near_misses_pause_a_client_long_before_matches_would(cluster, same_batch):
    enrolment, probes = [Ask("enroll", person(1))], [Ask("check", eyes) for eyes in near_misses(1, 4)]
    for batch in [enrolment + probes] if same_batch else [enrolment, *([probe] for probe in probes)]:
        cluster.run(*batch)
    assert pauses(cluster) == [("test", "near_misses", 1)]


def test_another_organisations_person_who_attracts_flags_is_watched_and_still_found(cluster):
    cluster.configure(match={"answers_a_person": 200, "stray_flags": 4})
    cluster.kill()
    cluster.run(Ask("enroll", person(1), organisation="other"))
    probes = [Ask("check", eyes) for eyes in near_misses(1, 5)]
    assert outcomes(cluster, *probes) == ["unique"] * 5
    before = spent(cluster)
    assert outcomes(cluster, *probes, Ask("check", person(1, 1))) == ["unique"] * 5 + ["duplicate"]
    assert (before.watched, spent(cluster).run, pauses(cluster)) == (True, before.run, [])


def test_stray_flags_as_rare_as_they_refill_still_end_in_a_watch_which_lasts_for_days(cluster, monkeypatch):
    cluster.configure(match={"stray_flags": 4, "searches_a_stray_flag": 1})
    cluster.kill()
    cluster.run(Ask("enroll", person(1)))
    stranger, now = Ask("check", person(2)), time.time
    for probe in near_misses(1, 7):
        assert outcomes(cluster, Ask("check", probe), stranger) == ["unique"] * 2
    assert (spent(cluster).lasting, pauses(cluster)) == (pytest.approx(5, abs=0.01), [])
    cluster.kill()
    for days, verdicts in (3, len(NEW_CLUSTER_MATCH.orientations)), (7, 0):
        monkeypatch.setattr(time, "time", lambda days=days: now() + days * rates.DAY_S)
        with patch.object(pipeline, "compare", wraps=pipeline.compare) as compare:
            assert outcomes(cluster, stranger) == ["unique"]
        assert len(compare.call_args.args[2]) == verdicts


def test_many_captures_of_one_person_in_a_batch_are_all_answered_and_charged_once(cluster, monkeypatch):
    cluster.configure(match={"answers_a_person": 200, "stray_flags": 4})
    cluster.kill()
    monkeypatch.setattr(budget, "PAIRS_A_BATCH", 8)
    monkeypatch.setattr(budget, "FEW_PAIRS", 2)
    cluster.run(Ask("enroll", person(1)))
    assert outcomes(cluster, *(Ask("check", eyes) for eyes in captures(1, 34))) == ["duplicate"] * 34
    assert cluster.counted("batches") > 2
    assert (spent(cluster).answers, pauses(cluster)) == (pytest.approx(34, abs=0.1), [])


def test_a_screen_that_is_stopped_runs_again_in_smaller_batches(cluster, monkeypatch):
    monkeypatch.setattr(tab, "FLAGS_A_BATCH", -4 * NEW_CLUSTER_MATCH.max_candidates + 2)
    cluster.run(*(Ask("import", person(1, n)) for n in range(2)))
    assert outcomes(cluster, *(Ask("check", eyes) for eyes in captures(1, 3))) == ["duplicate"] * 3
    assert cluster.counted("batches") > 2


def test_too_many_candidates_is_not_free(cluster):
    cluster.configure(match={"stray_flags": 4, "max_candidates": 1})
    cluster.kill()
    cluster.run(*(Ask("import", person(1, n)) for n in range(2)))
    checks = [Ask("check", eyes) for eyes in captures(1, 5)]
    assert outcomes(cluster, *checks[:2]) + outcomes(cluster, *checks[2:4]) == ["too_many_candidates"] * 4
    assert outcomes(cluster, checks[4]) == ["paused"]


def test_a_client_whose_flags_are_refuted_far_more_often_than_by_chance_is_paused(cluster, monkeypatch):
    monkeypatch.setattr(rates, "MOST_REFUTED", 5)
    cluster.run(*(Ask("import", person(1)) for _ in range(4)))
    first, second = (Ask("check", eyes) for eyes in near_misses(1, 2))
    assert outcomes(cluster, first) + outcomes(cluster, second) == ["unique", "paused"]
    assert pauses(cluster) == [("test", "refuted_flags", None)]


@pytest.mark.parametrize(("most_breaks", "outcome"), [(200, "duplicate"), (2, "paused")])
def test_the_flags_of_batches_that_are_broken_off_are_charged(cluster, monkeypatch, most_breaks, outcome):
    cluster.run(Ask("enroll", person(1)))
    compare, seen = pipeline.compare, []

    def breaking(batch, templates, pairs, session, *others):
        if session.party == 2 and len(seen) < 4:
            seen.append(len(pairs))
            raise LinkError("the cheater hangs up")
        return compare(batch, templates, pairs, session, *others)

    monkeypatch.setattr(pipeline, "compare", breaking)
    monkeypatch.setattr(tab, "MOST_BREAKS", most_breaks)
    assert outcomes(cluster, *(Ask("check", eyes) for eyes in captures(1, 2))) == [outcome] * 2
    assert seen[:3] == [2, 2, 6]  # from the third try on, no flag is opened and each probe gets a verdict
    assert (spent(cluster).watched, spent(cluster).run) == (True, 0)
