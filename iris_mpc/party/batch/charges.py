"""What a batch of jobs spends of its clients' allowances, and which jobs a pause holds back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iris_mpc.api import Result
from iris_mpc.gallery.index import Enrolment, Index
from iris_mpc.iris.settings import MatchSettings
from iris_mpc.party.allowance.auditor import Pair
from iris_mpc.party.allowance.disclosure import Asker
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.batch.batch import Batch
from iris_mpc.party.batch.candidates import Screened
from iris_mpc.party.batch.comparisons import Comparisons
from iris_mpc.party.batch.job import Job, Task
from iris_mpc.party.batch.ledger import Ledger, recent_failures
from iris_mpc.party.pauses import VERIFICATION_PAUSED, refusal_for
from iris_mpc.refusals import Refusal

SAMPLE = 256  # of the flags of a client that was stopped, so many are judged to see whether they were honest


class Stray(NamedTuple):
    """Flags that were opened and led to no match."""

    client: str
    organisation: str  # the client's
    other: int  # as in a pair
    flags: int
    refuted_at: float | None  # the client's clock, unless no verdict has reached them

    def charge(self, tab: Tab, serial_id: int, person: Enrolment | None) -> None:
        own = person is not None and person.organisation == self.organisation
        tab.spend_strays(self.client, serial_id, self.flags, self.refuted_at, own=own)


def pause_refusal(task: Task, tab: Tab) -> Refusal | None:
    """Why the task cannot run now. To refuse only the searches that would be flagged would tell the client which."""
    job, pause = task.job, tab.pauses.get(task.job.client)
    if pause and (job.procedure.waits_when_paused or (task.runs and job.kind.searches)):
        return refusal_for(pause)
    if task.runs and job.kind.verifies and tab.is_empty(job.client, task.target or 0):
        return refusal_for(pause) if pause else VERIFICATION_PAUSED
    return None


def hold_back(batch: Batch, tab: Tab) -> Batch:
    """Refuses the tasks that a pause covers, or leaves them in the queue if their procedure waits."""
    tasks, waiting_clients = [], set()
    for task in batch.tasks:
        refusal = pause_refusal(task, tab)
        if task.job.client in waiting_clients or (refusal and task.job.procedure.waits_when_paused):
            waiting_clients.add(task.job.client)
        else:
            tasks.append(replace(task, refusal=refusal) if refusal else task)
    return replace(batch, tasks=tasks)


def askers(batch: Batch, match: MatchSettings, time: int) -> dict[int, Asker]:
    """By row."""

    def asker(task: Task) -> Asker:
        failures_left = match.max_failed_verifications - recent_failures(task.failures, time)
        return Asker(task.job.client, task.target or 0, failures_left if task.job.kind.verifies else None)

    return dict(enumerate(map(asker, batch.rows)))


def cut_short(batch: Batch, screened: Screened) -> tuple[set[Job], NDArray[np.void]]:
    """The jobs of the clients whose screen was stopped, which wait for smaller batches, and a sample of their flags.

    A lone search can be made no smaller, and has been refused.
    """
    jobs, samples = set[Job](), [screened.pairs[:0]]
    for client in sorted(screened.stopped):
        flagged = screened.pairs[np.isin(screened.pairs["row"], screened.rows[client])]
        samples.append(flagged[:: len(flagged) // SAMPLE + 1])
        if len(screened.rows[client]) > 1:
            jobs.update(task.job for task in batch.tasks if task.job.client == client)
    return jobs, np.concatenate(samples)


def charge_flags(
    tab: Tab, screened: Screened, judged: NDArray[np.void], found: Comparisons, index: Index
) -> list[Stray]:
    """Charges the flags that were opened and led to no match. Returns those on the batch's own records, for later."""
    strays: list[Stray] = []
    for number, (client, rows) in enumerate(screened.rows.items()):
        shown = Counter(dict(screened.shown[1:, screened.shown[0] == number].T.tolist()))
        clocks = dict(zip(rows, count(tab.clock(client)), strict=False))
        refuted, unjudged, matched = _sort_flags(clocks, shown, screened, judged, found)
        organisation = found.batch.rows[rows[0]].organisation
        strays += [Stray(client, organisation, other, 1, clock) for clock, other in sorted(refuted)]
        strays += [Stray(client, organisation, other, flags, None) for other, flags in unjudged.items()]
        tab.count_drops(client, (client in screened.stopped) + len(screened.refusals.keys() & rows))
        if client in screened.stopped:  # only a sample was judged, which stands for the rest
            for row in rows:  # its matches are given to nobody, and may be forged
                upheld = found.disclosure.unpaid.pop(row, Counter())
                strays += [Stray(client, organisation, other, flags, None) for other, flags in upheld.items()]
            tab.count_searches(client, 0, len(refuted) * (1 + unjudged.total() / max(1, len(refuted) + matched)))
            tab.count_breaks(client, 1)
        else:
            tab.count_searches(client, len(rows), len(refuted))
    for stray in strays:
        if stray.other > 0:
            stray.charge(tab, stray.other, index.person(stray.other))
    return [stray for stray in strays if stray.other < 0]


def unmatched_flags(
    screened: Screened, judged: NDArray[np.void], found: Comparisons
) -> Iterator[tuple[str, Pair, bool]]:
    """The flags that no opened match upholds, as `Auditor.flags` takes them."""
    upheld = {
        (pair.other, row, pair.orientation) for row, own in found.possible.items() for pair in own if not pair.unopened
    }
    if unmatched := [pair for pair in screened.pairs.tolist() if pair not in upheld]:
        reached = set(judged.tolist())
        for pair in unmatched:
            task = found.batch.rows[pair[1]]
            if pair[0] != task.target or task.job.kind.verifies:  # whom it replaces is gone afterwards
                yield task.job.client, pair, pair in reached


def charge_newcomers(tab: Tab, strays: Sequence[Stray], ledger: Ledger) -> None:
    """Flags on a record of the batch count towards the person as whom it is stored."""
    for stray in strays:
        if placement := ledger.placements.get(-1 - stray.other):
            stray.charge(tab, *placement)


def answered_about(task: Task, result: Result, ledger: Ledger, flagged_target: bool) -> set[int]:
    """The people whom the task matched, asked about or failed to verify, but not the one whom it verified."""
    if (hits := ledger.compared.get(task.row)) is None:
        return set()
    job, people = task.job, {hit.serial_id for hit in hits}
    if job.kind.searches:
        people.update(filter(ledger.person, job.either_eye_serial_ids))
    if task.target and (flagged_target or result.status == "not_verified"):
        people.add(task.target)
    elif job.kind.verifies:
        people.discard(task.target or 0)
    return people


def charge_answers(tab: Tab, client: str, people: set[int], telling: Counter[int], ledger: Ledger) -> None:
    """Charges one task an answer about each of these people, or one for each of its telling verdicts if that is more.

    `telling` is by `other`. A party has seen those, even if the task was then refused or left for a later batch.
    """
    answers = Counter(people)
    for other, bits in telling.items():
        placement = ledger.placements.get(-1 - other)
        if ledger.person(serial_id := placement.serial_id if placement else max(0, other)):
            answers[serial_id] = max(answers[serial_id], bits)
    for serial_id, owed in sorted(answers.items()):
        tab.spend_answer(client, serial_id, owed)


def flagged_targets(batch: Batch, pairs: NDArray[np.void]) -> set[int]:
    """The rows that flagged the person whom they replace unverified. No verdict follows, so the flag is the answer."""
    replaced = np.array([0 if task.job.kind.verifies else task.target or 0 for task in batch.rows])
    return set(pairs["row"][pairs["other"] == replaced[pairs["row"]]].tolist())


def _sort_flags(
    clocks: dict[int, float], shown: Counter[int], screened: Screened, judged: NDArray[np.void], found: Comparisons
) -> tuple[Sequence[tuple[float, int]], Counter[int], int]:
    """One client's flags: the clock and `other` of each refuted one, the unjudged by `other`, and how many matched.

    `clocks` has the client's rows. A pair that was listed without a flag being opened is not in `shown`, and is free.
    """
    if not shown:
        return [], Counter(), 0
    close = {
        *((row, pair.other) for row in clocks for pair in found.possible.get(row, ())),
        *((row, other) for row in clocks for other in found.damaged.get(row, ())),
        *((row, found.batch.rows[row].target or 0) for row in flagged_targets(found.batch, screened.pairs)),
    }
    listed, left = screened.pairs[np.isin(screened.pairs["row"], list(clocks))].tolist(), shown.copy()
    withheld = found.disclosure.withheld
    reached = {(row, other) for other, row, _ in judged.tolist() if other not in withheld.get(row, ())}
    refuted, unjudged, matched = [], Counter[int](), 0
    for other, row, _ in listed:
        if not left[other]:
            continue
        left[other] -= 1
        if (row, other) in close:
            matched += 1
        elif (row, other) in reached:
            refuted.append((clocks[row], other))
        else:
            unjudged[other] += 1
    # The rest are those of searches that had too many candidates. Which of them flagged whom has not been kept.
    first = min(clocks.values())
    refuted += [(first + i * len(clocks) // flags, other) for other, flags in left.items() for i in range(flags)]
    return refuted, unjudged, matched
