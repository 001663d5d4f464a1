"""A party that has a client's token turns one person's bits into signs of scores, and builds an eye from those."""

from typing import NamedTuple

import numpy as np

from iris_mpc.compute import PRIME, SPECTRUM_ROWS
from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.compute.field import powers
from iris_mpc.iris import rule, synthetic
from iris_mpc.iris.screen import entry_rows, query_rows
from iris_mpc.iris.settings import BOTH, NEW_CLUSTER_MATCH, SHIFTS
from iris_mpc.iris.template import Template
from iris_mpc.match.descent import Descent
from iris_mpc.match.queries import make_queries
from iris_mpc.match.rounding import flag_probability
from iris_mpc.match.screen import Pace, screen
from iris_mpc.match.spectra import Converted
from tests.support.cheating import OffsetBackend, outcomes
from tests.support.people import table_of

WIDTH, MATCH = 200, NEW_CLUSTER_MATCH
_RIDGE = 10
_STRANGERS = 32  # in the table, who then repeat


def converted(people):
    """People as `admit` gives them, without its rounds: a public number is its own Shamir share."""
    eyes = [eye for person in people for eye in person]
    rows = (np.stack([entry_rows(eye).astype(np.int32) for eye in eyes]) % PRIME[WIDTH]).astype(np.uint16)
    rows[..., :64] = rows[..., np.arange(64) ^ 1]  # in a spectrum, the imaginary row of each two comes first
    spectra = np.empty_like(rows)
    CpuBackend().transform([rows], powers(WIDTH), spectra)
    chosen, corrections = zip(*((-rows[:, 64:], correction) for rows, correction in map(query_rows, eyes)), strict=True)
    shapes = (WIDTH, SPECTRUM_ROWS), (WIDTH, 4), ()
    parts = zip((spectra, chosen, corrections), shapes, strict=True)
    return Converted(*(np.asarray(part, np.uint16).reshape(-1, 2, *shape) for part, shape in parts))


class Learnt(NamedTuple):
    stopped: bool
    flags: int  # that were opened on the victim
    distances: list  # from the eye that it built to the victim's, for each eye attacked


class OffsetAttack:
    """It is given more than a real one has: queries as irises look, and the offsets that give the rate it wants."""

    def __init__(self, queries, seed=0):
        rng, valid = np.random.default_rng(seed), np.ones((16, WIDTH, 2, 2), bool)
        self.people = [synthetic.person(rng, WIDTH) for _ in range(1 + _STRANGERS)]
        self.asked = [tuple(Template(eye.code, valid) for eye in synthetic.person(rng, WIDTH)) for _ in range(queries)]
        self._probes = [rule.orient(person, turn) for turn in MATCH.orientations for person in self.asked]
        self._signs = np.array([[1 - 2 * eye.code.ravel().astype(np.int8) for eye in probe] for probe in self._probes])

    def run(self, monkeypatch, allowances, rate, eyes=(0,), size=32, victim=0):
        """Makes about `rate` of the probes flag people[victim], in a table of `size`. It takes `eyes` in turns."""
        people, asked = converted(self.people), converted(self.asked)
        slot, opened, note = size // 2, set(), Descent._note
        eye_of = np.resize(eyes, len(self._probes))
        offsets = self.score_offsets(self.people[victim], rate, eye_of)
        slots = np.where(
            np.arange(size) == slot, victim, (victim + 1 + np.arange(size) % _STRANGERS) % len(self.people)
        )

        def in_chunk(first, count):
            return offsets * (first + np.arange(count) == slot) if first <= slot < first + count else None

        def noting(descent, probe, places):
            opened.update(probe[descent._slots(places) == slot].tolist())
            note(descent, probe, places)

        def body(session):
            queries = make_queries(session, asked, np.full(len(self.asked), BOTH), MATCH)
            table, options = table_of(session, people.spectra, slots), {"limit": 4000, "allowances": allowances}
            return screen(session, queries, table, np.full(size, BOTH), either_from=size, pace=Pace(1, 2), **options)

        with monkeypatch.context() as patched:
            patched.setattr(Descent, "_note", noting)
            flags, *_ = outcomes(body, [CpuBackend(), CpuBackend(), OffsetBackend(in_chunk)])
        flagged = np.isin(np.arange(len(self._probes)), list(opened))
        known = np.arange(len(flagged)) <= max(opened, default=1)  # those after the last flag were not opened
        distances = [self.distance(self.people[victim][eye], eye, flagged, known & (eye_of == eye)) for eye in eyes]
        return Learnt(bool(flags.spent.crowded.size), len(opened), distances)

    def score_offsets(self, person, rate, eye_of):
        """[shifts, eyes, probes, 1]: the other eye always hits, and the attacked one only unshifted."""
        far, offsets = PRIME[WIDTH] // 4, np.zeros((len(SHIFTS), 2, len(eye_of), 1), np.float32)
        offsets[:] = -far
        for side, eye in enumerate(person):
            scores = (2 * self._agreement(eye, side)).astype(int) - entry_rows(eye)[:, 64:].sum()
            tried = np.arange(0, far, 20)
            rates = [flag_probability(scores + offset, WIDTH, MATCH).mean() for offset in tried]
            offsets[SHIFTS.index(0), side, :, 0] = np.where(eye_of == side, tried[np.searchsorted(rates, rate)], far)
        return offsets

    def count_offsets(self, person, rate, eye_of):
        """[shifts, eyes, probes]: the same for a verdict's counts of differing bits, so that `rate` of them match."""
        far = 64 * WIDTH
        offsets = np.full((len(SHIFTS), 2, len(eye_of)), far)
        for side, eye in enumerate(person):
            differing = np.quantile((eye.mask.sum() - self._agreement(eye, side)) / 2, min(rate, 1))
            tuned = MATCH.limits.loose * int(eye.mask.sum()) - differing - (rate >= 1)
            offsets[SHIFTS.index(0), side] = np.where(eye_of == side, int(tuned), -far)
        return offsets

    def _agreement(self, eye, side):
        return self._signs[:, side] @ (eye.mask * (1 - 2 * eye.code.astype(np.float32))).ravel()

    def distance(self, eye, side, raised, known):
        """From the eye that it builds to the real one. `known` are the probes whose bits it has seen."""
        if not known.any():
            return 0.5
        signs = self._signs[known, side].astype(np.float32)
        gram = signs @ signs.T / signs.shape[1]  # ridge regression, which allows for the queries' likeness
        weights = np.linalg.solve(
            gram + _RIDGE * np.eye(len(gram), dtype=np.float32), raised[known] - np.float32(raised[known].mean())
        )
        votes = weights @ signs
        differing, joint = rule.counts(Template(votes.reshape(eye.code.shape) < 0, np.ones_like(eye.mask)), eye)
        return round(float((differing / joint).min()), 3)
