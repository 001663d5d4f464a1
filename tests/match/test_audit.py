"""An audit gives the plain rule's answer, passes every flag that an honest screen can raise, and notices any error."""

import math

import numpy as np
import pytest
from hypothesis import given, settings

from iris_mpc.compute import PRIME
from iris_mpc.errors import CheckFailedError, LinkError
from iris_mpc.iris import rule
from iris_mpc.iris.orientation import Orientation
from iris_mpc.iris.screen import scores
from iris_mpc.iris.settings import NEW_CLUSTER_MATCH, MatchSettings
from iris_mpc.iris.template import Template
from iris_mpc.match.audit import Pairs, audit_flags, audit_matches
from iris_mpc.match.rounding import flag_probability, never_flagged
from iris_mpc.mpc.checked import Checked
from iris_mpc.mpc.opening import toss
from iris_mpc.mpc.session import Session
from iris_mpc.net.transports.memory import run_parties
from tests.support.cheating import Cheater, Forger, outcomes
from tests.support.meetings import at_once
from tests.support.people import (
    UPSTREAM,
    eye_sets,
    full_eye,
    mask_with_blocks,
    packed,
    query_for,
    query_with_mask,
    screened,
    seeds,
    triples,
    widths,
)
from tests.support.sessions import agreed, deal, noise, run, sealed, seeded_epochs
from tests.support.views import is_uniform, record, unexplained

FINEST = MatchSettings(threshold=0.3333, slack=0.0111, min_overlap=0.3001)


def body_of(audit, cases, width, match):
    """A case is a query, an entry, an orientation, and whether one eye is enough."""
    rng, (queries, entries, turns, either) = np.random.default_rng(1), zip(*cases, strict=True)
    ours, theirs = deal(rng, packed(queries, width)), deal(rng, packed(entries, width))
    public = np.array(turns, np.int64), np.array(either)
    return lambda s: audit(
        s, Pairs(ours[s.party], eye_sets(queries), theirs[s.party], eye_sets(entries), *public), match
    )


def audited(*given):
    return agreed(run(body_of(*given))).tolist()


@pytest.mark.parametrize(
    ("width", "match"),
    [(200, NEW_CLUSTER_MATCH), *(pytest.param(256, rule, marks=pytest.mark.slow) for rule in (UPSTREAM, FINEST))],
)
def test_an_audited_verdict_is_the_plain_rule_one_bit_either_side_of_each_limit(width, match):
    rng, least = np.random.default_rng(0), match.min_joint_bits(width)
    entry, joint = (full_eye(rng, width), full_eye(rng, width)), 10_000
    strict, usual, loose = (math.ceil(limit * joint) - 1 for limit in match.limits)

    def eye(side, differing, joint=joint, shift=15):
        return query_for(rng, entry[side], differing, joint, shift)

    queries = [
        *((eye(0, a), eye(1, b, shift=-15)) for a, b in [(usual, usual), (usual, usual + 1), (strict, loose)]),
        *((eye(0, a), eye(1, b)) for a, b in [(strict, loose + 1), (loose, strict), (loose, strict + 1)]),
        (eye(0, 0, least), None),
        (eye(0, 0, least - 1), None),
        (None, eye(1, strict + 1)),
        (None, eye(1, 0, shift=16)),
        (None, eye(1, 64 * width, 64 * width)),
    ]
    cases = [(rule.orient(q, Orientation(i % 4)), entry, Orientation(i % 4), False) for i, q in enumerate(queries)]
    cases += [
        ((eye(0, joint), eye(1, differing)), entry, Orientation.PLAIN, True) for differing in (strict, strict + 1)
    ]
    cases += [(queries[3], (entry[0], None), Orientation.PLAIN, False)]
    expected = [rule.people_match(query, other, match, turn, either) for query, other, turn, either in cases]
    assert 4 <= sum(expected) <= len(cases) - 4
    assert audited(audit_matches, cases, width, match) == expected


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("match", [UPSTREAM, NEW_CLUSTER_MATCH, MatchSettings(threshold=0.0001, min_overlap=1)])
@pytest.mark.parametrize("width", PRIME)
def test_the_scores_that_an_audit_refutes_are_never_flagged_and_those_beside_them_are(width, match, alone):
    quiet = never_flagged(width, match, alone)
    chances = flag_probability(np.arange(quiet.start - 120, quiet.stop + 2), width, match, alone)
    assert not chances[120:-2].any()
    assert chances[0] > 0 < chances[-1]


def passes_at_the_edges_of_hostile_masks(seed, width, match):
    rng, cases, expected = np.random.default_rng(seed), [], []
    quiet = never_flagged(width, match, alone=True)
    for counts in (16,), (15, 16), (7, 8, 9, 16, 16), range(17):
        ours, theirs = (mask_with_blocks(rng, width, rng.choice(counts, 4 * width)) for _ in range(2))
        entry, turn = Template(full_eye(rng, width).code, theirs), Orientation(rng.integers(4))
        best, joint = scores(query_with_mask(rng, entry, ours, 0), entry)[15], int((ours & theirs).sum())
        for edge in quiet.start, quiet.stop:
            for differing in np.clip((best - edge) // 4 + np.arange(2), 0, joint):  # each differing bit costs 4
                query = query_with_mask(rng, entry, ours, differing, rng.integers(-15, 16))
                cases.append((rule.orient((query, None), turn), (entry, None), turn, False))
                expected.append(any(score not in quiet for score in scores(query, entry).tolist()))
    assert expected[:4] == [False, True, True, False]
    assert audited(audit_flags, cases, width, match) == expected


def test_a_flags_audit_turns_exactly_at_those_scores():
    passes_at_the_edges_of_hostile_masks(0, 200, NEW_CLUSTER_MATCH)


@pytest.mark.slow
@pytest.mark.parametrize("match", [UPSTREAM, NEW_CLUSTER_MATCH])
@settings(max_examples=5)
@given(seeds, widths)
def test_it_does_so_for_any_masks_at_both_widths_and_precisions(match, seed, width):
    passes_at_the_edges_of_hostile_masks(seed, width, match)


@pytest.mark.parametrize("either", [False, True])
def test_it_joins_the_eyes_as_the_screen_does(either):
    rng, bits = np.random.default_rng(0), 64 * 200
    entry = full_eye(rng, 200), full_eye(rng, 200)
    near, far, opposite = (
        [query_for(rng, eye, int(share * bits), bits) for eye in entry] for share in (0.377, 0.5, 0.9)
    )
    queries = [(near[0], opposite[1]), (near[0], far[1]), (far[0], opposite[1]), tuple(far)]
    flags = screened(queries, [entry], 200, NEW_CLUSTER_MATCH, slots=np.zeros(64, int), either_from=64 * (not either))
    flagged = [any(query == number for query, *_ in triples(flags)) for number in range(4)]
    assert flagged == [True, either, either, False]
    assert audited(audit_flags, [(query, entry, 0, either) for query in queries], 200, NEW_CLUSTER_MATCH) == flagged


PLAIN = noise(np.random.default_rng(0), (256, 4), np.uint8) & 1
SHARES = [share.map(lambda bits: bits & 1) for share in deal(np.random.default_rng(0), PLAIN)]


def every_kind_of_step(session):
    checked = Checked(session)
    bits = checked.inject(SHARES[session.party])
    signed = checked.negate_where(bits, SHARES[session.party].take(np.s_[:, ::-1]))
    return checked.open(checked.all_of(checked.is_negative(signed, 4)[..., 1:3]))


@pytest.mark.parametrize("party", range(3))
def test_an_error_in_any_message_fails_the_check_before_the_result_is_opened(monkeypatch, party):
    cheater = Cheater(monkeypatch, party)
    assert np.array_equal(agreed(outcomes(every_kind_of_step)), PLAIN[:, 1:3].all(1))
    for message in range(cheater.messages):
        cheater.messages, cheater.openings, cheater.spoil = 0, 0, message
        honest = [outcome for number, outcome in enumerate(outcomes(every_kind_of_step)) if number != party]
        assert any(isinstance(outcome, CheckFailedError) for outcome in honest)
        assert all(isinstance(outcome, CheckFailedError | LinkError) for outcome in honest)


def test_damage_on_the_network_fails_no_check():
    def attempt(forger):
        def party(epoch):
            try:
                return every_kind_of_step(Session(epoch))
            finally:
                epoch.link.close()

        return at_once(party, sealed(seeded_epochs(boxes=forger)))

    run_parties(sealed(seeded_epochs(boxes=(intact := Forger()))), lambda epoch: every_kind_of_step(Session(epoch)))
    for message in range(len(intact.sizes[0, 1])):
        results = attempt(Forger((0, 1, message)))
        assert isinstance(results[1], LinkError)
        assert not any(isinstance(result, CheckFailedError) for result in results)


@pytest.mark.parametrize("audit", [audit_matches, audit_flags])
def test_an_audit_opens_only_a_zero_and_its_bit(audit):
    entry = full_eye(np.random.default_rng(0), 200), None
    views = record(body_of(audit, [(entry, entry, 0, False)], 200, NEW_CLUSTER_MATCH))
    check, bit = zip(*(view.openings for view in views), strict=True)
    assert (sum(check).tolist(), np.bitwise_xor.reduce(bit).tolist()) == ([0], [1])
    assert all(is_uniform(message) for view in views for message in view.masked if message.nbytes > 1024)


@pytest.mark.parametrize("party", range(3))
def test_its_other_messages_are_independent_of_all_else_that_a_party_knows(party):
    def steps(session):
        checked = Checked(session)
        checked.all_of(checked.inject(SHARES[session.party]))

    assert unexplained(steps, party) == set()
    assert unexplained(steps, party, removed="checked")


def test_a_toss_is_fresh_and_no_party_can_change_it(monkeypatch):
    first, second = agreed(run(lambda session: (toss(session), toss(session))))
    assert first != second
    Cheater(monkeypatch, party=2).lie_in = 0
    assert any(isinstance(outcome, CheckFailedError) for outcome in outcomes(toss))
