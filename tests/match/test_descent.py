"""The opening of flags under allowances, from shares of flags that the test chooses."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iris_mpc.errors import CheckFailedError, LinkError
from iris_mpc.iris.settings import BOTH
from iris_mpc.match.allowances import CLOSED, UNLIMITED, Account, Allowances
from iris_mpc.match.descent import Descent
from iris_mpc.match.queries import Queries
from iris_mpc.match.scope import Scope
from iris_mpc.mpc import opening
from iris_mpc.mpc.shares import pack
from iris_mpc.net.transports.memory import MemoryLink
from tests.support.cheating import Cheater, outcomes
from tests.support.people import seeds
from tests.support.sessions import agreed, deal

NO_EXCEPTIONS = np.zeros((3, 0), np.int64)


def allowed(client, of_each_person=UNLIMITED, in_all=UNLIMITED, exceptions=NO_EXCEPTIONS):
    clients = max(client) + 1
    return Allowances(
        np.array(client), np.full(clients, of_each_person), np.full(clients, in_all), np.array(exceptions)
    )


def descend(flags, allowances, limit=4000, shown=None):
    """`flags` is [orientations, queries, people]. Each party's flags, dropped queries and Spent, or its error."""
    turns, count, size = flags.shape
    clear = deal(np.random.default_rng(0), ~pack(np, flags.reshape(-1, size)))
    queries = Queries(None, None, np.full(count, BOTH), np.tile(np.arange(4) < turns, (count, 1)), None)

    def body(session):
        mine = allowances[session.party] if isinstance(allowances, list) else allowances
        scope = Scope(session.backend, queries, np.full(size, BOTH, np.uint8), size, None)
        account = Account(mine, shown[session.party] if shown else [])
        descent = Descent(
            session, scope, account, clear[session.party], np.arange(-(-size // 32)), np.full(count, limit)
        )
        opened = np.zeros((turns * count, size), bool)
        opened[tuple(descent.run())] = True
        return opened.reshape(flags.shape), descent.room < 0, account.spent()

    return outcomes(body)


def sparse(rng, shape, rate):
    return rng.random(shape, np.float32) < rate


@settings(max_examples=40)
@given(
    seed=seeds,
    turns=st.integers(1, 4),
    count=st.sampled_from([1, 2, 11, 70]),
    size=st.sampled_from([1, 33, 1100, 4200]),
    rate=st.sampled_from([0, 1e-4, 0.01]),
    clients=st.integers(1, 5),
    limit=st.sampled_from([2, 30, 4000]),
)
def test_within_the_allowances_every_flag_is_found_or_its_query_is_over_the_limit(
    seed, turns, count, size, rate, clients, limit
):
    rng = np.random.default_rng(seed)
    flags, client = sparse(rng, (turns, count, size), rate), rng.integers(0, clients, count)
    flags[0, -1, size // 2 :] |= seed % 3 == 0  # a query that flags half of the people
    opened, dropped, spent = agreed(descend(flags, allowed(client, of_each_person=40), limit))
    assert dropped.tolist() == (flags.any(0).sum(1) > limit).tolist()
    assert np.array_equal(opened[:, ~dropped], flags[:, ~dropped])
    assert not (opened & ~flags).any()
    assert not spent.stopped.any()
    shown = np.zeros((clients, size), int)
    shown[spent.shown[0], spent.shown[1]] = spent.shown[2]
    assert shown.tolist() == [opened[:, client == number].sum((0, 1)).tolist() for number in range(clients)]


def test_the_largest_batch_may_be_all_returning_people_with_200_captures_of_one():
    rng = np.random.default_rng(0)
    flags = sparse(rng, (3, 1024, 3000), 6e-6)
    flags[..., 7] = False
    flags[0, np.arange(1024), rng.permutation(np.where(np.arange(1024) < 200, 7, 1000 + np.arange(1024)))] = True
    opened, dropped, spent = agreed(descend(flags, allowed([0] * 1024, of_each_person=200)))
    assert np.array_equal(opened, flags)
    assert not dropped.any()
    assert not spent.stopped.any()


@pytest.mark.parametrize("allowance", [0, 5, 200])
@pytest.mark.parametrize("start", [0, 1500])
def test_dense_flags_on_one_person_are_opened_to_their_client_only_within_a_word_of_its_allowance(allowance, start):
    rng, client = np.random.default_rng(0), np.arange(1024) % 8 == 0
    flags = sparse(rng, (3, 1024, 100), 1e-4)
    flags.reshape(-1, 100)[start:, 50] |= np.tile(~client, 3)[start:]
    allowances = allowed(client.astype(int), 1000, exceptions=[[0], [50], [allowance]])
    opened, _, spent = agreed(descend(flags, allowances))
    assert (spent.stopped.tolist(), spent.crowded.T.tolist()) == ([False, False], [[0, 50]])
    assert allowance < opened[:, ~client, 50].sum() <= allowance + 32
    assert np.array_equal(opened[:, client], flags[:, client])


@pytest.mark.parametrize("client", [[0], [0, 1, 0]])
def test_nothing_is_opened_about_a_person_who_is_closed_to_the_client(client):
    flags = np.zeros((2, len(client), 100), bool)
    flags[0, :, [3, 50, 51, 99]] = True
    opened, _, spent = agreed(descend(flags, allowed(client, exceptions=[[0, 0, 0], [50, 99, 400], [CLOSED] * 3])))
    flags[0, np.array(client) == 0, 50] = flags[0, np.array(client) == 0, 99] = False
    assert np.array_equal(opened, flags)
    assert spent.shown[1, spent.shown[0] == 0].tolist() == [3, 51]


@pytest.mark.parametrize(("queries", "in_all", "limit"), [(1, UNLIMITED, 100), (64, 20, 4000)])
def test_no_flag_is_opened_if_the_groups_are_already_too_many(queries, in_all, limit):
    flags = sparse(np.random.default_rng(0), (1, queries, 100_000), 0.5)
    opened, dropped, spent = agreed(descend(flags, allowed([0] * queries, in_all=in_all), limit))
    assert dropped.all() or spent.stopped.all()
    assert not opened.any()
    assert spent.groups[0] <= 128


def test_a_client_is_stopped_by_the_flag_after_its_total():
    flags = np.zeros((1, 8, 64), bool)
    flags[0, :, 40] = True
    stopped = [agreed(descend(flags, allowed([0] * 8, in_all=total)))[2].stopped[0] for total in (7, 8)]
    assert stopped == [True, False]


@pytest.mark.parametrize(("size", "flagged_rounds"), [(4096, 4), (4097, 6), (524_288, 6), (18_000_000, 8)])
def test_the_rounds_of_a_lone_query(monkeypatch, size, flagged_rounds):
    rounds, exchange = [], MemoryLink.exchange
    monkeypatch.setattr(MemoryLink, "exchange", lambda link, *x: rounds.append(link.party) or exchange(link, *x))
    flags = np.zeros((1, 1, size), bool)
    assert not descend(flags, allowed([0]))[0][0].any()
    assert rounds.count(0) == 3
    flags[0, 0, [0, size // 2, -1]] = True
    assert np.array_equal(descend(flags, allowed([0]))[0][0], flags)
    assert rounds.count(0) == 3 + flagged_rounds


@pytest.mark.parametrize("queries", [1, 40])
def test_a_party_that_takes_an_opening_and_hangs_up_is_charged_for_all_that_it_could_hold(monkeypatch, queries):
    flags, shown, cheater = np.zeros((2, queries, 20), bool), [[], [], []], Cheater(monkeypatch, 2)
    flags[0, 0, 3] = True
    cheater.hang_up_in = 1 if queries == 1 else 2  # the first that opens flags
    assert all(isinstance(error, LinkError) for error in descend(flags, allowed([0] * queries), shown=shown))
    assert np.bitwise_count(cheater.taken).sum() == 1
    for ((client, slot, bits),) in shown[:2]:
        assert bits[(client == 0) & (slot == 3)].tolist() == [2 * queries]


@pytest.mark.parametrize("queries", [1, 2])
def test_a_group_that_is_flagged_falsely_fails_a_check(monkeypatch, queries):
    """The cheater turns the first OR into a 1 at all three, by changing its own term of a gate before it sends it."""
    reshare = opening.reshare
    monkeypatch.setattr(opening, "reshare", lambda session, part: reshare(session, part ^ (session.party == 2)))
    errors = descend(np.zeros((1, queries, 20), bool), allowed([0] * queries))
    assert all(isinstance(error, CheckFailedError) and "flagged although" in str(error) for error in errors)


def test_nothing_is_opened_if_the_parties_differ_on_an_allowance(monkeypatch):
    cheater = Cheater(monkeypatch, 2)
    errors = descend(np.ones((1, 2, 20), bool), [allowed([0, 0], flags) for flags in (5, 5, 6)])
    assert all(isinstance(error, LinkError) for error in errors)
    assert cheater.openings == 0


@pytest.mark.parametrize(("flagged", "captures", "more_rounds"), [(1, 1, 8), (40, 1, 8), (256, 1, 10), (40, 3, 14)])
def test_the_rounds_that_flags_add_to_a_full_batch(monkeypatch, flagged, captures, more_rounds):
    rounds, exchange = [], MemoryLink.exchange
    monkeypatch.setattr(MemoryLink, "exchange", lambda link, *x: rounds.append(link.party) or exchange(link, *x))
    flags, allowances = np.zeros((3, 256, 1100), bool), allowed([0] * 256, of_each_person=24)
    descend(flags, allowances)
    without = rounds.count(0)
    for capture in range(captures):
        flags[0, np.arange(flagged) + 100 * capture, 4 * np.arange(flagged)] = True
    assert np.array_equal(agreed(descend(flags, allowances))[0], flags)
    assert rounds.count(0) - 2 * without == more_rounds


@settings(max_examples=15)
@given(seed=seeds, allowance=st.sampled_from([0, 3, 24]), people=st.sampled_from([5, 250]))
def test_skipping_opens_just_the_flags_that_a_word_at_a_time_would(seed, allowance, people):
    rng = np.random.default_rng(seed)
    flags = sparse(rng, (3, 250, people), rng.choice([0.001, 0.01, 0.05, 0.5], people))
    opened, _, spent = agreed(descend(flags, allowed([0] * 250, of_each_person=allowance)))
    by_probe = flags.reshape(750, people)
    before_its_word = (by_probe.cumsum(0) - by_probe)[np.arange(750) // 32 * 32]
    assert np.array_equal(opened.reshape(750, people), by_probe & (before_its_word <= allowance))
    assert spent.shown[2].sum() == opened.sum()
    assert sorted(spent.crowded[1]) == np.flatnonzero(by_probe.sum(0) > allowance).tolist()


def test_a_party_that_takes_a_skip_and_hangs_up_is_charged_for_the_one_flag_that_it_has_placed(monkeypatch):
    flags, shown, cheater = np.zeros((2, 128, 20), bool), [[], [], []], Cheater(monkeypatch, 2)
    flags[0, 70:, 3] = flags[1, ::50, 3] = True
    cheater.hang_up_in = 2
    assert all(isinstance(error, LinkError) for error in descend(flags, allowed([0] * 128, 24), shown=shown))
    assert cheater.taken.any(1).tolist() == [False] * 2 + [True] * 6
    assert [part.T.tolist() for (part,) in shown[:2]] == [[[0, 3, 1]]] * 2


@pytest.mark.parametrize("skip", [1, 2])
def test_a_stretch_that_is_flagged_falsely_fails_a_check(monkeypatch, skip):
    """In the first skip the lie points before the only flag, and in the second behind it."""
    reshare, calls = opening.reshare, itertools.count()
    monkeypatch.setattr(opening, "reshare", lambda s, part: reshare(s, part ^ (s.party == 2 and next(calls) == skip)))
    flags = np.zeros((2, 128, 20), bool)
    flags[0, 70, 3] = True
    errors = descend(flags, allowed([0] * 128, 24))
    assert all(isinstance(error, CheckFailedError) and "flagged although" in str(error) for error in errors)
