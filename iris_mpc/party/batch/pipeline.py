"""Takes a batch through its stages, up to but without the commit."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from iris_mpc.iris.settings import MatchSettings
from iris_mpc.match.allowances import Allowances
from iris_mpc.match.screen import Pace
from iris_mpc.mpc import Session
from iris_mpc.party.allowance.auditor import Auditor, Pair
from iris_mpc.party.allowance.breaks import Breaks
from iris_mpc.party.allowance.disclosure import Asker, Disclosure
from iris_mpc.party.allowance.tab import Tab
from iris_mpc.party.batch.admit import admit_templates
from iris_mpc.party.batch.batch import Batch, Templates
from iris_mpc.party.batch.budget import pairs_without, too_costly
from iris_mpc.party.batch.candidates import list_candidates, screen_batch
from iris_mpc.party.batch.charges import (
    Stray,
    askers,
    charge_flags,
    charge_newcomers,
    cut_short,
    flagged_targets,
    hold_back,
    unmatched_flags,
)
from iris_mpc.party.batch.comparisons import Comparisons, compare
from iris_mpc.party.batch.job import Job
from iris_mpc.party.batch.ledger import Ledger, LedgerLimits
from iris_mpc.party.batch.poison import FailedBatches
from iris_mpc.party.batch.preflight import preflight
from iris_mpc.party.batch.resolve import Resolution, fetch_for_renaming, take_turns, to_write
from iris_mpc.party.batch.samples import take_samples
from iris_mpc.party.history.register import Register
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.statistics.pool import Pool


class Conditions(NamedTuple):
    """What the three have agreed about the next batch."""

    pace: Pace
    free_slots: int
    full: list[int]  # the parties whose disks are full
    time: int  # seconds since 1970


class _Compared(NamedTuple):
    found: Comparisons
    put_off: Collection[Job] = ()  # their candidates have had no verdict
    strays: Sequence[Stray] = ()  # on the batch's own records
    replaced: Collection[int] = ()  # the rows that flagged the person whom they replace


@dataclass(frozen=True)
class Pipeline:
    """Runs batches of jobs together with the peers, during one epoch. It changes nothing in the register.

    Each stage is a function that is given what it needs and returns what it found. This class wires and times them.
    """

    session: Session
    match: MatchSettings
    register: Register
    failed_batches: FailedBatches
    monitor: Monitor
    pool: Pool
    breaks: Breaks

    def run(self, jobs: Sequence[Job], conditions: Conditions) -> Resolution:
        """Resolves as many of each client's first jobs as can run together. The commit confirms what was received."""
        session, register, stage = self.session, self.register, self.monitor.stage
        failures, tab = self.failed_batches.count_in_advance(jobs), self.open_tab(conditions.time)
        with stage("preflight"):
            batch = preflight(jobs[: len(failures)], failures, conditions.full, register.history, register.index)
            batch = hold_back(batch, tab)
        self.failed_batches.take_back(jobs, running=(task.job for task in batch.tasks))
        with stage("admit"):
            batch, templates = admit_templates(batch, session, self.match)
        disclosure = self.disclosure(tab, askers(batch, self.match, conditions.time), templates)
        if templates:
            compared = self._compare(batch, templates, conditions.pace, tab, disclosure)
        else:
            compared = _Compared(Comparisons(batch, disclosure))
        found = compared.found
        with stage("resolve"):
            batch, stored = fetch_for_renaming(found.batch.without(compared.put_off), register.shares)
            limits = LedgerLimits(conditions.free_slots, self.match.max_failed_verifications, conditions.time)
            ledger = Ledger(batch.head, limits, register.index, found.hits)
            answers = take_turns(batch, ledger, tab, found, compared.replaced)
            charge_newcomers(tab, compared.strays, ledger)
            batch = batch.without({task.job for task in batch.tasks} - {job for job, _ in answers})
        write = tab.added_to(to_write(batch, ledger, templates, stored, session, register))
        if found.measured:
            write = replace(write, samples=list(take_samples(batch.tasks, found, ledger)))
        self.monitor.batches.inc()
        self.monitor.batch_fill.set(len(answers))
        return Resolution(answers, write, compared.put_off)

    def open_tab(self, time: int) -> Tab:
        """The allowances for the next batch, whose write must go through `Tab.added_to`."""
        register = self.register
        tab = Tab(register.history.head, register.index, self.match, register.gallery.eyes, time)
        self.breaks.charge(tab, register.history, register.index)
        return tab

    def allowances_for(self, tab: Tab, searchers: Sequence[str]) -> Allowances:
        """For a screen that starts now, given the client of each query. They are charged even if its batch fails."""
        self.breaks.screening(self.register.history, list(dict.fromkeys(searchers)))
        return tab.allowances(searchers)

    def disclosure(
        self,
        tab: Tab,
        askers: Mapping[int, Asker],
        templates: Templates | None = None,
        is_known: Callable[[Pair], bool] = lambda _: False,
    ) -> Disclosure:
        """For the verdicts of a batch that starts now. Without `templates`, its rows are stored serial ids."""
        shown, at_stake = self.breaks.judging(self.register.history)
        records = (templates.bits, templates.eyes) if templates else None
        auditor = Auditor(self.session, self.match, self.register, at_stake, records, self.monitor.advance)
        return Disclosure(tab, shown, auditor, askers, is_known)

    def _compare(self, batch: Batch, templates: Templates, pace: Pace, tab: Tab, disclosure: Disclosure) -> _Compared:
        session, register, monitor, start = self.session, self.register, self.monitor, time.perf_counter()
        with monitor.stage("screen"):
            allowances_for = partial(self.allowances_for, tab)
            screened = screen_batch(batch, templates, session, register.gallery, self.match, pace, allowances_for)
            batch = batch.refusing(screened.refusals)
            stopped, sample = cut_short(batch, screened)
            pairs = pairs_without(stopped, batch, list_candidates(batch, screened, register.index, self.match))
            put_off = stopped | too_costly(batch, pairs, screened.comparisons)
            pairs = pairs_without(put_off, batch, pairs)
            pairs = np.union1d(pairs, sample) if len(sample) else pairs
        if screened.comparisons:
            monitor.comparisons.inc(screened.comparisons)
            monitor.comparisons_per_second.set(screened.comparisons / (time.perf_counter() - start))
        monitor.candidates.inc(len(pairs))
        with monitor.stage("verdict"):
            shares, keep = register.shares, self.pool.settings.collect
            found = compare(batch, templates, pairs, session, shares, self.match, disclosure, monitor.advance, keep)
            disclosure.auditor.flags(tab, unmatched_flags(screened, pairs, found), screened.either_after)
        strays = charge_flags(tab, screened, pairs, found, register.index)
        return _Compared(found, put_off, strays, flagged_targets(batch, screened.pairs))
