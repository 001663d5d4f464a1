"""One party's durable truth. It knows nothing of the other two."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import delete, select

from iris_mpc.errors import ConfigError, StoreError, StoreFullError
from iris_mpc.store import party_row
from iris_mpc.store.engine import DatabaseUrl, choose_database
from iris_mpc.store.facts import kind_of
from iris_mpc.store.folder import DataFolder
from iris_mpc.store.purge import erase_people, only_adds_trail, purge, purge_ahead
from iris_mpc.store.reader import F, StoreReader
from iris_mpc.store.records import Changes, Entry, Head, LocalState
from iris_mpc.store.retention import prune
from iris_mpc.store.rows import insert_changes, select_entries, select_heads
from iris_mpc.store.schema import batches, entries, facts


class Store(StoreReader):
    """One party's database: the head of every batch, the shares of every person, and the facts that batches left.

    Each method is one transaction, and raises StoreError. One thread writes; others wait for the one connection.
    Once the database has failed, or is not as this party left it, every method raises until `reopen`.
    """

    def __init__(
        self, data_dir: Path, database_url: DatabaseUrl, *, cluster_id: str, party: int, width: int, min_free_disk: int
    ) -> None:
        self._owner, self.scrubbed = party_row.Owner(cluster_id, party, width), False
        self.takes_only_erasures = False  # as `is_full` last found: they free more room than they take
        self._reached = 0  # the last batch that this process has settled
        self._has_expired_rows = False
        self._only_trail: Head | None = None  # the last batch committed, if it makes nothing obsolete
        self._unmarked = 0  # such a batch once it is settled, until the next commit marks it so
        with ExitStack() as stack:
            self.folder = DataFolder(data_dir, min_free_disk)
            stack.callback(self.folder.close)
            origin = Head(digest=hashlib.sha256(b"iris-mpc history " + cluster_id.encode()).digest())
            super().__init__(choose_database(database_url, self.folder), origin)
            self.engine = self.database.engine
            stack.callback(self.database.close)
            self._open()
            stack.callback(self._mark_before_closing)
            self.close = stack.pop_all().close

    def reopen(self) -> None:
        """Verifies the database, or connects again if it has failed. It may then be older than before, or another.

        So call this only before an epoch, whose start compares the store with the peers' and rebuilds the memory.
        """
        if self.database.is_open:
            return self.database.verify()
        self.scrubbed, self._settled = False, self.origin
        try:
            self._open()
            if self.head().batch < self._unmarked:  # otherwise it lacks only the mark, and has lost nothing
                self._unmarked = 0
            if self.local_state().settled < self._reached:
                self.mark(reached=self._reached)
        except (ConfigError, StoreError) as error:
            if self.database.is_open:
                self.database.fail(StoreError(str(error)))
            raise StoreError(str(error)) from None

    def is_full(self) -> bool:
        """Whether only deletions and other small records should be written."""
        full = self.database.is_full()
        self.database.keep_reserve(spend=full)
        self.takes_only_erasures = full and self.database.is_nearly_out()
        return full

    def local_state(self) -> LocalState:
        """A batch that this party has settled counts as settled even if the database has lost it since."""
        with self._transaction() as connection:
            state = party_row.select_local_state(connection)
        return msgspec.structs.replace(state, settled=max(state.settled, state.reached, self._unmarked))

    def mark(self, **changes: Any) -> None:
        with self._transaction() as connection:
            party_row.mark(connection, **changes)

    @contextmanager
    def committing(self, changes: Changes, db_len: int) -> Iterator[None]:
        """Writes the changes on top of `db_len` serial ids, runs the block, and commits unless that fails."""
        with self._transaction() as connection:
            insert_changes(connection, changes, db_len)
            if self._unmarked:
                party_row.mark(connection, settled=self._unmarked)
            yield
        self._unmarked, self._only_trail = 0, changes.heads[0] if only_adds_trail(changes, self._settled) else None

    def settle(self, head: Head) -> None:
        """Records that all three have committed `head`, and deletes what it made obsolete. `scrub` erases that.

        A batch of checks would spend a second synced transaction on that record alone, so the next commit makes it.
        A crash before then is one between commit and settling, which the next meeting sorts out.
        """
        self._has_expired_rows |= head.expired != self._settled.expired
        if head == self._only_trail:
            self.database.verify()  # the answers leave next, and it may have gone back since the commit
            self._settled, self._unmarked, self._reached = head, head.batch, head.batch
            self._only_trail = None
            return self.prune()
        with self._transaction() as connection:
            self._settled, settled = head, party_row.select_local_state(connection).settled
            before = next(iter(select_heads(connection, batches.c.batch == settled)), self.origin)
        if settled == head.batch:  # a party whose disk is full can then start without writing
            self._reached = settled
            return None
        if self.database.is_full():
            self.scrubbed &= not purge_ahead(self._transaction, before, head)
        with self._transaction() as connection:
            if purge(connection, before, head):
                self.scrubbed = False
            party_row.mark(connection, settled=head.batch, reached=0)
        self._reached, self._unmarked = head.batch, 0
        return self.prune()

    def prune(self) -> None:
        """Deletes some of the rows that have expired, if there are any. They have stopped counting already."""
        if self._has_expired_rows:
            with suppress(StoreFullError), self._transaction() as connection:
                self._has_expired_rows = prune(connection, self._settled)

    def scrub(self) -> bool:
        """Whether deleted rows are gone from the files. They stay while another program is reading the database.

        An idle party calls this regularly, so now and then it also verifies the database, prunes, and gives space back.
        """
        self.prune()
        if not self.scrubbed:
            self.scrubbed = self.database.erase()
        if self.scrubbed and self.database.tidy():
            self.scrubbed = self.database.erase()
        return self.scrubbed

    def undo_to(self, batch: int) -> None:
        """Forgets every later batch. With 0, forgets everything."""
        with self._transaction() as connection:
            for table in (batches, entries, facts):
                connection.execute(delete(table).where(table.c.batch > batch) if batch else delete(table))
            settled = max(party_row.select_local_state(connection).settled, self._unmarked)
            party_row.mark(connection, settled=min(batch, settled), reached=0)
        self._reached, self._unmarked, self._only_trail = min(batch, self._reached), 0, None
        if batch < self._settled.batch:
            self._settled = self.origin
        self.scrubbed = False

    def replace_facts(self, kind: type[F], first: bytes, end: bytes, repaired: Collection[F]) -> None:
        """Puts these facts in place of all of their kind, damaged or not, with keys from `first` to before `end`."""
        with self._transaction() as connection:
            connection.execute(
                delete(facts).where(facts.c.kind == kind_of(kind), facts.c.key >= first, facts.c.key < end)
            )
            insert_changes(connection, Changes(facts=list(repaired)))
        self.scrubbed = False

    def mend(self, serial_id: int, repaired: Collection[Entry]) -> None:
        """Replaces a person's damaged rows with these entries."""
        with self._transaction() as connection:
            intact = select_entries(connection, entries.c.serial_id == serial_id)
            merged = {(entry.version, entry.batch): entry for entry in (*intact, *repaired)}
            connection.execute(delete(entries).where(entries.c.serial_id == serial_id))
            insert_changes(connection, Changes(entries=list(merged.values())), db_len=serial_id)

    def drop_strays(self, stamps: Mapping[int, int]) -> None:
        """Given the true stamp of some serial ids, deletes rows that carry it under another id, by damage.

        A stamp of 0 says that the person was deleted, though only the peers may still have the tombstone.
        """
        deleted = [serial_id for serial_id, stamp in stamps.items() if not stamp]
        homes = {stamp: serial_id for serial_id, stamp in stamps.items() if stamp}
        with self._transaction() as connection:
            erase_people(connection, deleted)
            found = connection.execute(select(entries.c.serial_id, entries.c.stamp).where(entries.c.stamp.in_(homes)))
            for serial_id, stamp in found.all():
                if serial_id != homes[stamp]:
                    connection.execute(delete(entries).filter_by(serial_id=serial_id, stamp=stamp))
        self.scrubbed = False

    def _open(self) -> None:
        self.database.open()
        with self._transaction() as connection:
            party_row.claim(connection, self._owner, f"the database of {self.folder.path}")

    def _mark_before_closing(self) -> None:
        if self._unmarked:
            with suppress(StoreError):
                self.mark(settled=self._unmarked)
