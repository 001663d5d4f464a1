"""What can be looked up in a store."""

from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import TypeVar, cast

from sqlalchemy import func, select

from iris_mpc.store.database import Database
from iris_mpc.store.facts import Fact, Tombstone, TrailRecord, kind_of
from iris_mpc.store.records import Changes, Entry, Head, has_expired
from iris_mpc.store.rows import select_entries, select_facts, select_heads, select_newest_head, select_public
from iris_mpc.store.schema import batches, entries, facts

F = TypeVar("F", bound=Fact)


class StoreReader:
    """The half of a `Store` that changes nothing. Any thread may use it, and waits for the one connection."""

    def __init__(self, database: Database, origin: Head) -> None:
        self.database, self._transaction = database, database.transaction
        self.origin = origin  # the head before the first batch
        self._settled = origin  # the last settled head that is known, which says what has expired

    def head(self) -> Head:
        """The state after the last batch committed; or, if that record is damaged, after the last one intact."""
        with self._transaction() as connection:
            return select_newest_head(connection) or self.origin

    def head_at(self, batch: int) -> Head | None:
        """None if that batch is missing or damaged."""
        with self._transaction() as connection:
            return next(iter(select_heads(connection, batches.c.batch == batch)), None) if batch else self.origin

    def page_end(self, after: int, last: int, rows: int, fact_bytes: int) -> int:
        """The batch up to which about `rows` rows a table, or facts of about that size, were written since `after`."""
        sized = select(facts.c.batch, func.length(facts.c.record).label("size")).where(facts.c.batch > after)
        with self._transaction() as connection:
            columns = (table.c.batch for table in (batches, entries, facts))
            ends = [connection.scalar(select(c).where(c > after).order_by(c).offset(rows).limit(1)) for c in columns]
            sizes = connection.execute(sized.order_by(facts.c.batch).limit(rows)).all()
        totals = accumulate(row.size for row in sizes)
        ends += [row.batch for row, total in zip(sizes, totals, strict=True) if total > fact_bytes]
        return min(end for end in (*ends, last) if end is not None)

    def changes(self, first: int, last: int) -> Changes:
        with self._transaction() as connection:
            return Changes(
                select_heads(connection, batches.c.batch.between(first, last)),
                select_entries(connection, entries.c.batch.between(first, last)),
                select_facts(connection, facts.c.batch.between(first, last)),
            )

    def entries(self, serial_ids: Collection[int]) -> list[Entry]:
        """Every version of these people that has an intact component."""
        if not serial_ids:
            return []
        with self._transaction() as connection:
            return select_entries(connection, entries.c.serial_id.in_(list(serial_ids)))

    def facts(self, kind: type[F], keys: Collection[bytes]) -> list[F]:
        if not keys:
            return []
        with self._transaction() as connection:
            found = select_facts(connection, facts.c.kind == kind_of(kind), facts.c.key.in_(list(keys)))
        return self._unexpired(kind, found)

    def public_entries(self, serial_ids: Collection[int]) -> list[Entry]:
        """Every version of these people, without shares and unchecked."""
        with self._transaction() as connection:
            return select_public(connection, entries.c.serial_id.in_(list(serial_ids)))

    def public_page(self, after: int, rows: int) -> list[Entry]:
        """As `public_entries`, for the next people after a serial id: about so many rows, and none at the end."""
        later = entries.c.serial_id > after
        with self._transaction() as connection:
            last = connection.scalar(
                select(entries.c.serial_id).where(later).order_by("serial_id").offset(rows).limit(1)
            )
            return select_public(connection, later, *([] if last is None else [entries.c.serial_id <= last]))

    def fact_pages(self, kind: type[F], rows: int, first: bytes = b"", end: bytes | None = None) -> Iterator[list[F]]:
        """The facts with keys from `first` to just before `end`, in that order. Each page is its own transaction."""
        while True:
            wanted = [facts.c.kind == kind_of(kind), facts.c.key >= first, *([facts.c.key < end] if end else [])]
            with self._transaction() as connection:
                last = connection.scalar(select(facts.c.key).where(*wanted).order_by("key").offset(rows - 1).limit(1))
                page = select_facts(connection, *wanted, *([] if last is None else [facts.c.key <= last]))
            yield sorted(self._unexpired(kind, page), key=lambda fact: (fact.key, fact.batch))
            if last is None:
                return
            first = last + b"\0"

    def deleted_between(self, first: int, last: int) -> list[int]:
        with self._transaction() as connection:
            found = select_facts(connection, facts.c.kind == kind_of(Tombstone), facts.c.batch.between(first, last))
        return [cast(Tombstone, tombstone).serial_id for tombstone in found]

    def last_trail_record_before(self, time: int) -> int:
        """The batch of the newest record of the trail that is older, or 0. It takes two steps through an index."""
        of_trail = facts.c.kind == kind_of(TrailRecord)
        newest = select(facts.c.time).where(of_trail, facts.c.time < time).order_by(facts.c.time.desc()).limit(1)
        with self._transaction() as connection:
            if (second := connection.scalar(newest)) is None:
                return 0
            batch = func.max(facts.c.batch + 0)  # the sum keeps a planner from walking back through all the batches
            return int(connection.scalar(select(batch).where(of_trail, facts.c.time == second)))

    def _unexpired(self, kind: type[F], found: list[Fact]) -> list[F]:
        name = kind_of(kind)
        return [cast(F, fact) for fact in found if not has_expired(self._settled, name, fact.time)]
