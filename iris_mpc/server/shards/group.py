"""A party's shards as one database of serial ids. Serial id n is in slot (n - 1) // S of shard (n - 1) % S."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from iris_mpc.compute.backend import Array, Backend
from iris_mpc.match.screen import Flags, Pace, Queries
from iris_mpc.mpc.session import Session
from iris_mpc.server.shards.shard import Shard, ShardStatus
from iris_mpc.server.shards.writer import Written
from iris_mpc.store.records import Entry
from iris_mpc.store.spectra_files import TAG

T = TypeVar("T")


class ShardGroup:
    def __init__(self, backend: Backend, shards: Sequence[Shard], eyes: int) -> None:
        self._backend, self._shards, self.eyes = backend, shards, eyes
        self._others = ThreadPoolExecutor(len(shards), "shard")

    def load(self, advance: Callable[[], None]) -> int:
        return sum(self._each(lambda _, shard: shard.load(advance)))

    def tags(self, db_len: int) -> NDArray[np.void]:
        """By serial id less one: at least `db_len`, and more if a checkpoint held more."""
        parts, count = self._each(lambda _, shard: shard.tags()), len(self._shards)
        tags = np.zeros(max(db_len, count * max(map(len, parts))), TAG)
        for number, part in enumerate(parts):
            tags[number::count][: len(part)] = part
        return tags

    def reserve(self, db_len: int) -> None:
        self._each(lambda number, shard: shard.reserve(self._slots_up_to(db_len, number)))

    def put(self, entries: Sequence[Entry], conversion: int, spectra: Array) -> None:
        slots, homes = self._place([entry.serial_id for entry in entries])
        tags = np.array([(entry.stamp, conversion, entry.eyes) for entry in entries], TAG)

        def put(number: int, shard: Shard) -> None:
            if len(mine := np.flatnonzero(homes == number)):
                shard.put(slots[mine], tags[mine], rows_of(self._backend, spectra, mine))

        self._each(put)

    def erase(self, serial_ids: Sequence[int]) -> None:
        if serial_ids:
            slots, homes = self._place(serial_ids)
            self._each(lambda number, shard: shard.erase(slots[homes == number]))

    def screen(
        self, session: Session, queries: Queries, either_after: int, limit: int, pace: Pace, advance: Callable[[], None]
    ) -> Flags:
        """As match.screen, with serial ids for slots. Those above `either_after` are under the either-eye rule."""
        parts = self._each(
            lambda n, shard: shard.screen(session, queries, self._slots_up_to(either_after, n), limit, pace, advance)
        )
        return Flags(
            query=np.concatenate([part.query for part in parts]),
            slot=np.concatenate([part.slot * len(parts) + number + 1 for number, part in enumerate(parts)]),
            mirrored=np.concatenate([part.mirrored for part in parts]),
            counts=np.sum([part.counts for part in parts], axis=0),
            comparisons=sum(part.comparisons for part in parts),
        )

    def checkpoint(self, batch: int) -> None:
        self._each(lambda _, shard: shard.checkpoint(batch))

    def status(self) -> ShardStatus:
        """The party's, with its capacity in serial ids."""
        parts = self._each(lambda _, shard: shard.status())
        written = [part.written for part in parts]
        return ShardStatus(
            capacity=min(part.capacity for part in parts) * len(parts),
            resident_share=sum(part.resident_share for part in parts) / len(parts),
            written=Written(
                min(w.batch for w in written),
                max(w.seconds for w in written),
                next((w.error for w in written if w.error), None),
            ),
            stalled_s=max(part.stalled_s for part in parts),
        )

    def close(self, *, finish: bool) -> None:
        for shard in self._shards:
            shard.close(finish=finish)
        self._others.shutdown()

    def _place(self, serial_ids: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return np.divmod(np.array(serial_ids, np.int64) - 1, len(self._shards))

    def _slots_up_to(self, serial_id: int, number: int) -> int:
        return len(range(number, serial_id, len(self._shards)))

    def _each(self, call: Callable[[int, Shard], T]) -> list[T]:
        """Calls all shards at once, the first from this thread."""
        others = [self._others.submit(call, number, shard) for number, shard in enumerate(self._shards) if number]
        return [call(0, self._shards[0]), *(future.result() for future in others)]


def rows_of(backend: Backend, array: Array, rows: NDArray[np.int64]) -> Array:
    """Those rows, which ascend, of a device array; without a copy if that is all of them."""
    return array if len(rows) == len(array) else array[backend.to_device(rows)]
