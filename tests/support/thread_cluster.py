"""Three real parties, with real stores, as threads of the test. Any of them can be made to crash at a chosen step."""

import itertools
import secrets
import shutil
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.config.settings import load_settings
from iris_mpc.errors import LinkError
from iris_mpc.net.transports.memory import Exchange, local_epochs
from iris_mpc.party import party as party_module
from iris_mpc.party.batch.job import Job, RetryError
from iris_mpc.party.commands.table import command_named
from iris_mpc.party.halt import lift_halt
from iris_mpc.party.monitor import Monitor
from iris_mpc.party.party import Party
from iris_mpc.party.queue.inbox import Inbox
from iris_mpc.tools.trial import init_cluster

WIDTH = 200
PARTIES = (0, 1, 2)


def counted(monitor, name, **labels):
    """A counter's value, as a scrape would find it."""
    return monitor.registry.get_sample_value(f"iris_mpc_{name}_total", labels) or 0


class Crash(BaseException):
    """Nothing in the server catches it."""


class Meeting:
    def __init__(self, *backends):
        """One backend for all three parties, or one for each."""
        self.backends, self._changed, self._waiting = (backends * 3)[:3], threading.Condition(), {}
        self.exchanges, self.halts = [], {}  # by party, the Halts of those that run

    def meet(self, party, timeout_s):
        if halted := {other: notice for other, halts in list(self.halts.items()) if (notice := halts.notice())}:
            for other in halted.keys() - {party}:
                self.halts[party].hear(other, halted[other])
            time.sleep(0.01)
            raise LinkError(f"party {min(halted)} is halted")
        with self._changed:
            seat = self._waiting[party] = []
            if len(self._waiting) == 3:
                self.exchanges.append(Exchange())
                for number, epoch in enumerate(local_epochs(self.backends, self.exchanges[-1])):
                    self._waiting.pop(number).append(epoch)
                self._changed.notify_all()
            if not self._changed.wait_for(lambda: seat, min(timeout_s, 0.02 + 2 * party_module.RETRY_S)):
                del self._waiting[party]
                raise LinkError("waiting for the peers")
            return seat[0]


class Member:
    """One run of one party. `hook(party, step)` is called at each step at which a fault can be injected."""

    def __init__(self, cluster, number):
        self.inbox, self.monitor, self.crashed = Inbox(), Monitor(), False
        self._step = lambda name: cluster.hook(number, name)
        meet = lambda timeout_s: self._watched(cluster.meeting.meet(number, timeout_s))  # noqa: E731
        self.party = Party(
            lambda: cluster.settings[number], cluster.meeting.backends[number], meet, self.inbox, self.monitor
        )
        self._halts, self._number = cluster.meeting.halts, number
        self._halts[number] = self.party.halts
        for name in ("settle", "undo_to", "mark", "mend"):
            self._watch(self.party.store, name)
        for name in ("erase", "put"):
            self._watch(self.party.gallery, name)
        self._watch_commits(self.party.store)
        self._watch_scrubs(self.party.store)
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self):
        try:
            self.party.run()
        except Crash:
            self.crashed = True
        finally:
            del self._halts[self._number]

    def _watched(self, epoch):
        self._watch(epoch.link, "exchange")
        return epoch

    def _watch(self, owner, name):
        method = getattr(owner, name)

        def watched(*args, **options):
            self._step(f"before {name}")
            result = method(*args, **options)
            self._step(f"after {name}")
            return result

        setattr(owner, name, watched)

    def _watch_scrubs(self, store):
        scrub = store.scrub
        store.scrub = lambda: (store.scrubbed or self._step("before scrub"), scrub())[1]

    def _watch_commits(self, store):
        committing = store.committing

        @contextmanager
        def watched(*args):
            with committing(*args):
                self._step("after write")
                yield
                self._step("before commit")
            self._step("after commit")

        store.committing = watched


class ThreadCluster:
    def __init__(self, directory, databases=None, backends=(), **settings):
        init_cluster(directory, WIDTH)
        self.directory, self.backend, self.members = directory, CpuBackend(), {}
        self.meeting, self.hook = Meeting(*backends or [self.backend]), lambda party, step: None
        self.settings, self.errors_expected, self.halts_expected = [None] * 3, False, False
        for number, url in zip(PARTIES, databases or [None] * 3, strict=True):
            self.configure(number, **{"batch_wait_ms": 0, "database_url": url, **settings})

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.hook = lambda party, step: None
        self.kill()

    def configure(self, *parties, **settings):
        for number in parties or PARTIES:
            flags = self.settings[number].origin.flags if self.settings[number] else {}
            self.settings[number] = load_settings(self.directory / f"party{number}.toml", **{**flags, **settings})

    def data(self, party):
        return self.settings[party].data_dir

    def monitor(self, party=0):
        return self.members[party].monitor

    def counted(self, name, party=0, **labels):
        return counted(self.monitor(party), name, **labels)

    def start(self, *parties):
        """Starts those that are stopped or have crashed."""
        for number in parties or PARTIES:
            if number not in self.members or not self.members[number].thread.is_alive():
                self.members[number] = Member(self, number)

    def stop(self, *parties):
        self._end(parties, Party.stop)

    def kill(self, *parties):
        self._end(parties, Party.abandon)

    def _end(self, parties, how):
        ending = [self.members.pop(number) for number in parties or PARTIES if number in self.members]
        for member in ending:
            how(member.party)
        for member in ending:
            member.thread.join(60)
            assert not member.thread.is_alive()
        self._check(ending)

    def _check(self, members):
        """The server survives its own bugs, which must not let a test pass."""
        failed = any(counted(member.monitor, "internal_errors") for member in members)
        assert self.errors_expected or not failed, "a party has logged an internal error"
        halts = [member.monitor.halt for member in members if member.monitor.halt]
        assert self.halts_expected or not halts, f"honest parties have halted: {halts}"
        assert self.halts_expected or not any(exchange.out_of_step for exchange in self.meeting.exchanges)

    def lift_halts(self, *parties):
        for number in parties or PARTIES:
            lift_halt(self.data(number), number)

    def back_up(self, party, to):
        self.kill(party)
        shutil.rmtree(to, ignore_errors=True)
        shutil.copytree(self.data(party), to, ignore=shutil.ignore_patterns("reserve"))

    def restore(self, party, backup=None):
        """Without a backup, the party is left empty."""
        self.kill(party)
        shutil.rmtree(self.data(party))
        if backup:
            shutil.copytree(backup, self.data(party))

    def reasons(self):
        return [self.members[n].monitor.not_ready if n in self.members else "stopped" for n in PARTIES]

    def wait(self, condition, timeout_s=60):
        deadline, polls = time.monotonic() + timeout_s, itertools.count()
        while not condition():
            if next(polls) % 25 == 0:  # reading the metrics at every poll would slow the parties' threads
                self._check(self.members.values())
            assert time.monotonic() < deadline, self.reasons()
            time.sleep(0.002)

    def wait_ready(self):
        """Restarts crashed parties meanwhile."""
        self.wait(lambda: self.start() or not any(self.reasons()))

    def wait_reason(self, text):
        self.wait(lambda: all(text in (reason or "") for reason in self.reasons()))

    def command(self, name, batch=0, party=0):
        self.wait_ready()
        return self.give(name, party, **({"batch": batch} if name == "release" else {})).result(60)

    def give(self, name, party=0, **arguments):
        """Gives a command without waiting for its reply."""
        return self.members[party].party.command(command_named(name, arguments))

    def attempt(self, requests):
        """The three parties' answers to each request, with None where a party gave none."""
        copies = split(requests)
        for number in PARTIES:
            self.members[number].inbox.submit(copies[number])
        jobs = [job for copy in copies for job in copy]
        self.wait(lambda: all(job.answer.done() for job in jobs) or any(self.reasons()))
        for number in PARTIES:
            self.members[number].inbox.withdraw(copies[number], "the client has gone")
        return [[_answer(job) for job in same] for same in zip(*copies, strict=True)]

    def answers(self, requests):
        """Tries until all three have answered everything alike."""
        for _ in range(50):
            self.wait_ready()
            answers = self.attempt(requests)
            if all(all(three) for three in answers):
                assert all(a.result == b.result == c.result for a, b, c in answers)
                return [three[0] for three in answers]
        raise AssertionError(f"no progress: {self.reasons()}")

    def run(self, *requests):
        return [answer.result for answer in self.answers(requests)]


def _answer(job):
    try:
        return job.answer.result(60)
    except RetryError:
        return None


def split(requests):
    """Each party's jobs, from one fresh attempt."""
    copies = [], [], []
    for request in requests:
        job = Job(queue_id=secrets.token_hex(16), **{"client": "test"} | request.public())
        bits = request.bits()
        a, b = (np.frombuffer(secrets.token_bytes(bits.size), np.uint8).reshape(bits.shape) for _ in range(2))
        for copy, part in zip(copies, request.parts(bits, a, b), strict=True):
            copy.append(replace(job, part=part.tobytes(), answer=type(job.answer)()))
    return copies
