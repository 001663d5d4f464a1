"""What goes wrong in a seeded run of the simulation. The seed fixes the requests and the faults, not the timing."""

import random
import shutil
from contextlib import closing, contextmanager, suppress
from functools import partial

from iris_mpc.compute.cpu import CpuBackend
from iris_mpc.errors import IrisMpcError, LinkError, StoreError, UnreachableError
from iris_mpc.party.batch.poison import MAX_FAILED_BATCHES
from tests.support import damage
from tests.support.power import Power
from tests.support.simulation import COMMIT_STEPS, GROUPS, REJOIN_STEPS, Simulation
from tests.support.stored import cached, stored
from tests.support.thread_cluster import PARTIES, Crash, ThreadCluster

TURNS = 6
WRITES = ["enroll", "enroll", "import", "return", "replace", "delete"]
MISHAPS = [
    *("crash", "crash", "lose_message", "kill", "lose_power"),
    *("flip_rows", "damage_cache", "fail_checkpoint"),
    *("fail_store", "go_back", "remove_store", "restore_backup"),
    *("give_command", "refresh", "roll_back"),
]


def mishaps_of(seed):
    return random.Random(f"mishaps {seed}").choices(MISHAPS, k=TURNS)


def run_seed(directory, seed, monkeypatch):
    rng = random.Random(f"cluster {seed}")
    match = {"max_failed_verifications": 10**6, "answers_a_person": 10**6}
    if seed >= 500:
        match |= {"unaudited_answers": 0, "flags_an_audit": 1}
    options = {"batch_size": rng.choice([1, 3, 64]), "match": match}
    capacities = [rng.choice([7, 10**6, 10**7, 10**8, 10**9]) for _ in PARTIES]
    backends = [_machine(rng, capacity) for capacity in capacities]
    with closing(Power(monkeypatch)) as power, ThreadCluster(directory, backends=backends, **options) as cluster:
        simulation = Simulation(cluster, seed)
        simulation.model.capacity = min(capacities)
        mishaps = Mishaps(simulation, power)
        for turn, name in enumerate(mishaps_of(seed)):
            # Each turn has a stream of its own, so that what timing changes in one does not change the next.
            simulation.rng = rng = random.Random(f"turn {turn} of {seed}")
            if turn == 2:
                simulation.quiet()
            simulation.write(rng.choices(WRITES, k=rng.randint(1, 4)))
            mishaps.copies.append(damage.copy_store(cluster, simulation.victim))
            getattr(mishaps, name)(rng)
            simulation.script.clear()
            if rng.random() < 0.3:
                simulation.read()
        simulation.finish()


def _machine(rng, capacity):
    """A backend as on a machine with its own number of cores, and memory for so many people."""
    backend = CpuBackend()
    backend.lanes, backend.chunk_pairs = rng.choice([1, 6, 12]), 1 << rng.choice([12, 15, 18])
    backend.capacity = lambda _: capacity
    return backend


class Mishaps:
    """Each method named in MISHAPS makes one thing go wrong, now or during the next requests."""

    def __init__(self, simulation, power):
        self.simulation, self.cluster, self.victim = simulation, simulation.cluster, simulation.victim
        self.power, self.backup = power, None
        self.copies = []  # of the victim's store, after each turn's requests

    # Processes and messages

    def crash(self, rng):
        for _ in range(rng.randint(1, 2)):
            step = rng.choice(COMMIT_STEPS + REJOIN_STEPS)
            self.simulation.faults.plan(rng.choice(GROUPS), step, after=rng.randint(0, 1))

    def lose_message(self, rng):
        step = rng.choice(["before exchange", "after exchange"])
        self.simulation.faults.plan(rng.choice(GROUPS), step, rng.choice([Crash, LinkError]), rng.randrange(150))

    def kill(self, rng):
        self.cluster.kill(*rng.choice(GROUPS))

    def lose_power(self, rng):
        """First in the middle of a batch, and then just after a deletion has been answered."""

        def cut(party, seed):
            self.power.cut(self.cluster, party, seed)
            raise Crash

        simulation, party, group = self.simulation, rng.choice(PARTIES), rng.choice(GROUPS)
        simulation.command("checkpoint")
        simulation.script.append((party, rng.choice(COMMIT_STEPS[:4]), partial(cut, party, rng.random())))
        simulation.write(["enroll"])
        simulation.write(["delete"])
        for party in group:
            self.power.cut(self.cluster, party, rng.random())
        self.cluster.kill(*group)
        for party in group:
            assert not simulation.model.deleted & cached(self.cluster, party).keys(), "an erasure was not synced"

    # Damage

    def flip_rows(self, rng):
        if self.simulation.quiet():
            self.simulation.flipped_rows += 3
            for _ in range(3):
                damage.flip_any_row(self.cluster, self.victim, rng)
            if rng.random() < 0.5:
                self.cluster.kill(self.victim)

    def damage_cache(self, rng):
        self.cluster.stop(party := rng.choice(PARTIES))
        damage.damage_checkpoint(self.cluster, party, rng)

    def fail_checkpoint(self, rng):
        party, other = rng.sample(PARTIES, 2)
        with self._failing_cache(party, rng):
            reply = self.simulation.command("checkpoint", other)
            if self._has_succeeded(reply, party):
                missing = self.simulation.model.people.keys() - cached(self.cluster, party)
                assert not missing, f"a checkpoint succeeded, though party {party} could not write it"

    # One running party's store

    def fail_store(self, rng):
        """So many batches in a row, the last of them once it is stored."""

        def fail():
            self.cluster.members[party].party.store.database.fail(error := StoreError("a planned failure"))
            raise error

        party, times = rng.choice(PARTIES), rng.choice([1, 2, MAX_FAILED_BATCHES])
        self.simulation.await_refresh()
        steps = ["after write"] * (times - 1) + [rng.choice(["after commit", "after put"])]
        self.simulation.script.extend((party, step, fail) for step in steps)
        self.simulation.write(["enroll"])

    def go_back(self, rng):
        """As in a failover: while the party is idle, or between the commit of a batch and its answer."""
        put_back = partial(damage.put_back, self.cluster, self.victim, rng.choice(self.copies[:-1] or self.copies))
        if rng.random() < 0.5:
            put_back()
        else:
            self.simulation.script.append((self.victim, "after commit", put_back))
        self.simulation.write(["enroll"])

    def remove_store(self, rng):
        folder = self.cluster.data(self.victim)
        match rng.choice(["store.sqlite", "store.sqlite-wal", "the folder", "its content"]):
            case "the folder":
                shutil.rmtree(folder, ignore_errors=True)
            case "its content":
                with suppress(KeyError), damage.held_still(self.cluster, self.victim):
                    (folder / "store.sqlite").write_bytes(b"")
            case name:
                (folder / name).unlink(missing_ok=True)

    def restore_backup(self, rng):
        if self.backup is None:
            self.cluster.back_up(self.victim, backup := self.cluster.directory / "backup")
            self.backup = backup
        else:
            self.cluster.restore(self.victim, rng.choice([self.backup, self.backup, None]))

    # Operators

    def give_command(self, rng):
        self.simulation.heal()
        self.cluster.give(rng.choice(["refresh", "checkpoint"]), rng.choice(PARTIES))

    def refresh(self, rng):
        """As `iris-mpc refresh` does it, and often while a peer cannot write its cache."""
        simulation, cluster, (party, other) = self.simulation, self.cluster, rng.sample(PARTIES, 2)
        if not simulation.quiet():
            return
        old = [[*stored(cluster, p).pieces, *cached(cluster, p).values()] for p in PARTIES]
        with self._failing_cache(party if rng.random() < 0.6 else None, rng):
            if not self._has_succeeded(simulation.command("refresh", other), party):
                return
            simulation.await_refresh()
            if not self._has_succeeded(simulation.command("flush", other), party):
                return
        simulation.check_keys()
        for party, pieces in enumerate(old):
            data, excused = damage.all_bytes(cluster, party), simulation.flipped_rows * (party == self.victim)
            kept = sum(piece in data for piece in pieces)
            assert kept <= excused, f"a refresh succeeded, though party {party} keeps old shares"

    def roll_back(self, rng):
        if self.simulation.checkpoints:
            self.simulation.roll_back(*rng.choice(self.simulation.checkpoints))

    def _has_succeeded(self, reply, party):
        """A failure must name the party whose cache fails, unless the cluster was not ready."""
        if isinstance(reply, IrisMpcError):
            assert isinstance(reply, UnreachableError) or f"party {party} " in str(reply)
        return not isinstance(reply, IrisMpcError)

    @contextmanager
    def _failing_cache(self, party, rng):
        """Until the block ends or the party restarts, it cannot write records, or cannot even overwrite them."""

        def refuse(*_):
            raise OSError("a planned failure")

        self.simulation.heal()
        files, method = self.cluster.members[party or 0].party._own_shard._files, rng.choice(["write", "_put"])
        if party is not None:
            setattr(files, method, refuse)
        yield
        vars(files).pop(method, None)
