"""The offset attack through three real parties. Party 2 forges flags or verdicts, and may hang up to dodge audits."""

from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.errors import LinkError
from iris_mpc.match import descent, verdict
from iris_mpc.match.allowances import CLOSED
from iris_mpc.party.allowance import auditor
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.batch import pipeline
from tests.support.cheating import OffsetBackend
from tests.support.model import Ask
from tests.support.offset_attack import MATCH
from tests.support.thread_cluster import ThreadCluster

CHEATER = 2


class Plan(NamedTuple):
    """The rates are the shares of its probes that it wants flagged, and of their verdicts that it wants to match."""

    name: str
    flag_rate: float = 0
    match_rate: float = 0
    people: int = 32
    queries: int = 1024
    batch: int = 1024
    eyes: tuple = (0, 1)  # it takes them in turns
    kind: str = "check"
    hangs_up: str = ""  # "if drawn" for an audit; or also "early", after each screen that has flagged the victim
    match: tuple = ()  # settings that stand for more patience than a test has


class Outcome(NamedTuple):
    end: str
    flags: int  # that it has seen on the victim
    verdicts: int  # the telling ones
    distances: list


class ClusterAttack:
    """One that forges no flag is given a watched victim, so that each of its probes gets a verdict."""

    def __init__(self, attack, plan):
        self._attack, self._plan, self._slot = attack, plan, plan.people // 2
        self._turns = MATCH.orientations if plan.kind == "check" else MATCH.orientations[:1]
        self._eye_of = np.resize(plan.eyes, len(MATCH.orientations) * plan.queries)
        self._scores = attack.score_offsets(attack.people[0], plan.flag_rate, self._eye_of) if plan.flag_rate else None
        self._counts = attack.count_offsets(attack.people[0], plan.match_rate, self._eye_of)
        self._raised, self._known, self._judged = np.zeros((3, len(self._eye_of)), bool)
        self._running = np.zeros((len(self._turns), 0), int)  # the batch's probes, by orientation and row
        self._numbers, self._pairs, self._watched = {}, None, False

    def run(self, directory):
        plan, people = self._plan, self._attack.people
        backends = [CpuBackend(), CpuBackend(), OffsetBackend(self._score_offsets)]
        with ThreadCluster(directory, backends=backends, batch_size=plan.batch, match=dict(plan.match)) as cluster:
            others = (people[1 + n % (len(people) - 1)] for n in range(plan.people))
            cluster.run(*(Ask("import", people[0] if n == self._slot else eyes) for n, eyes in enumerate(others)))
            cluster.halts_expected = True
            with ExitStack() as stack:
                for owner, name, wrapper in self._wrappers():
                    stack.enter_context(patch.object(owner, name, _wrapping(getattr(owner, name), wrapper)))
                end = self._ask(cluster)
        telling = self._known & (self._raised != (plan.kind == "verify"))
        distances = [
            self._attack.distance(people[0][eye], eye, self._raised, self._known & (self._eye_of == eye))
            for eye in plan.eyes
        ]
        return Outcome(end, int((telling & ~self._judged).sum()), int((telling & self._judged).sum()), distances)

    def _ask(self, cluster):
        """The queries of a broken batch are not sent again, since fresh ones tell it more."""
        plan, target = self._plan, self._slot + 1 if self._plan.kind == "verify" else None
        for start in range(0, plan.queries, plan.batch):
            asks = [Ask(plan.kind, eyes, target) for eyes in self._attack.asked[start : start + plan.batch]]
            self._numbers = {ask.request_id: start + i for i, ask in enumerate(asks)}
            cluster.attempt(asks)
            cluster.wait(lambda: cluster.monitor().halt or not any(cluster.reasons()))
            if cluster.monitor().halt:
                return "a halt"
            if cluster.monitor().head.pauses:
                return "a pause"
            if self._watched and not plan.match_rate:
                break
        return "a watch" if self._watched else "nothing"

    def _wrappers(self):
        yield Tab, "allowances", self._allowances
        yield pipeline, "admit_templates", self._admit
        yield pipeline, "compare", self._compare
        yield descent.Descent, "_note", self._note
        if self._plan.match_rate:
            yield verdict, "count_eyes", self._count
            yield verdict.Verdicts, "open", self._open
        if self._plan.hangs_up:
            yield from ((auditor, name, self._audit) for name in ("audit_matches", "audit_flags"))

    def _allowances(self, real, *given):
        allowances, closed = real(*given), [0, self._slot + 1, CLOSED]
        if not self._plan.flag_rate:
            return allowances._replace(exceptions=np.array([closed]).T)
        self._watched = closed in allowances.exceptions.T.tolist()
        return allowances

    def _admit(self, real, batch, session, match):
        batch, templates = real(batch, session, match)
        if session.party == CHEATER:
            numbers = np.array([self._numbers[task.job.request_id] for task in batch.rows], int)
            self._running = self._plan.queries * np.arange(len(self._turns))[:, None] + numbers
        return batch, templates

    def _score_offsets(self, first, slots):
        if self._scores is None or not self._running.size or not first <= self._slot < first + slots:
            return None
        return self._scores[:, :, self._running.ravel()] * (first + np.arange(slots) == self._slot)

    def _note(self, real, walk, probe, places):
        """Where the flags went over the allowance, those after the last were not opened."""
        real(walk, probe, places)
        if walk._session.party == CHEATER and len(flagged := probe[walk._slots(places) == self._slot]):
            probes, crowded = self._running.ravel(), walk._account.spent().crowded.size
            self._raised[probes[flagged]] = True
            self._known[probes[: flagged.max() + 1 if crowded else None]] = True

    def _compare(self, real, batch, templates, pairs, session, *others):
        if session.party == CHEATER and self._plan.flag_rate and not self._watched:
            if not self._raised[self._running].any():
                self._known[self._running] = True
            elif self._plan.hangs_up == "early":
                raise LinkError("the cheater hangs up")
        return real(batch, templates, pairs, session, *others)

    def _count(self, real, session, queries, query_eyes, entries, entry_eyes, pairs, advance):
        compared, pieces = real(session, queries, query_eyes, entries, entry_eyes, pairs, advance)
        if session.party != CHEATER:
            return compared, pieces
        self._pairs = self._running[np.searchsorted(self._turns, pairs[2]), pairs[0]]

        def forged(eye, pair, counts):
            counts[0] += self._counts[:, eye, self._pairs[pair]].astype(np.uint32)
            return eye, pair, counts

        return compared, (forged(*piece) for piece in pieces)

    def _open(self, real, verdicts, which, either):
        matched = real(verdicts, which, either)
        if verdicts._session.party == CHEATER:
            new = ~self._known[self._pairs[which]]
            probes = self._pairs[which][new]
            self._raised[probes], self._known[probes], self._judged[probes] = matched[new], True, True
        return matched

    def _audit(self, real, session, *given):
        if session.party == CHEATER:
            raise LinkError("the cheater hangs up")
        return real(session, *given)


def _wrapping(real, wrapper):
    return lambda *given: wrapper(real, *given)
