"""The cache of one shard's spectra: a record for each slot, rewritten in place when the slot changes.

A record names the shares and the conversion that it came from, so it never needs trusting: one that is stale, torn or
damaged is converted again. An empty slot is a hole, so disk use and loading time follow the people alive.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from iris_mpc import disk
from iris_mpc.compute import SPECTRUM_ROWS
from iris_mpc.errors import ConfigError, StoreError
from iris_mpc.gallery.cache.sparse import extents, free_zeros

FORMAT = 2
SLOTS_PER_FILE = 4096
_SLOTS_PER_READ = 32

TAG = np.dtype([("stamp", "<i8"), ("conversion", "<i8"), ("eyes", "<i8")])  # all zero for an empty slot
Page: TypeAlias = tuple[NDArray[np.int64], NDArray[np.void], NDArray[np.uint16]]  # slots, tags and spectra


def remove_cache(folder: Path) -> None:
    """Raises StoreError unless the folder is gone for good. Other shards may be removing it at the same time."""
    try:
        while os.path.lexists(folder):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        with suppress(FileNotFoundError):
            disk.sync(folder.parent)
    except OSError as error:
        raise StoreError(f"the spectra in {folder} could not be erased: {error}") from None


@contextmanager
def _opened(path: Path, flags: int = os.O_RDWR) -> Iterator[int]:
    file = os.open(path, flags, 0o600)
    try:
        yield file
    finally:
        os.close(file)


class SpectraFiles:
    """One shard's folder of records. Opening it removes the caches of any other format or layout."""

    def __init__(self, root: Path, *, owner: str, width: int, eyes: int, shard: int, shards: int) -> None:
        """`owner` names the cluster and the party: anybody else's records read as damaged."""
        layout = root / f"v{FORMAT}-eyes{eyes}-shards{shards}"
        self.folder = layout / f"shard{shard}"
        self._folders = root, layout, self.folder
        self._expected: set[int] = set()  # the numbers of the files that have records, unless somebody removed them
        try:
            self._make_folders()
        except OSError as error:
            raise ConfigError(f"cannot use the folder {error.filename}: {error.strerror}") from None
        for other in set(root.glob("v[0-9]*")) - {layout}:  # deletions would not reach it
            remove_cache(other)
        self._owner = f"{owner} {width} {layout.name} {shard}"
        self._record = np.dtype([("checksum", "<u8"), ("tag", TAG), ("spectra", "<u2", (eyes, width, SPECTRUM_ROWS))])

    def load(self) -> Iterator[Page]:
        """Yields the slots, tags and spectra of intact records, a few at a time, and blanks the others."""
        for path in sorted(self.folder.glob("[0-9]" * 8 + ".spectra")):
            number, size = int(path.stem), self._record.itemsize
            with _opened(path) as file:
                count = min(SLOTS_PER_FILE, os.fstat(file).st_size // size)
                if os.fstat(file).st_size > count * size:  # half a record
                    os.ftruncate(file, count * size)
                done = 0
                for start, end in list(extents(file)):
                    places = range(max(done, start // size), -(-end // size))
                    for first in places[::_SLOTS_PER_READ]:
                        yield from self._read(file, number, first, min(_SLOTS_PER_READ, places.stop - first))
                    done = places.stop
            if number not in self._expected:
                path.unlink(missing_ok=True)

    def write(self, slots: NDArray[np.int64], tags: NDArray[np.void], spectra: NDArray[np.uint16]) -> None:
        records = np.empty(len(slots), self._record)
        records["tag"], records["spectra"] = tags, spectra
        records["checksum"] = self._checksums(slots, records)
        self._make_folders()
        for slot, record in zip(slots.tolist(), self._bytes(records), strict=True):
            path, offset = self._place(slot)
            with _opened(path, os.O_CREAT | os.O_RDWR) as file:
                self._put(file, offset, record.data)
            self._expected.add(slot // SLOTS_PER_FILE)

    def blank(self, slots: NDArray[np.int64]) -> None:
        """Overwrites whatever these slots hold with zeros, durably, and then frees their room."""
        size = self._record.itemsize
        for number in np.unique(slots // SLOTS_PER_FILE).tolist():
            path, _ = self._place(number * SLOTS_PER_FILE)
            offsets = (slots[slots // SLOTS_PER_FILE == number] % SLOTS_PER_FILE * size).tolist()
            with suppress(FileNotFoundError), _opened(path) as file:
                for offset in offsets:
                    if (held := os.pread(file, size, offset)).strip(b"\0"):  # filling a hole would need room
                        self._put(file, offset, memoryview(bytes(len(held))))
                os.fsync(file)  # first, or the disk would keep the old bytes in the freed blocks
                for offset in offsets:
                    free_zeros(file, offset, offset + size)
                if not any(extents(file)):
                    self._expected.discard(number)
                    path.unlink()

    def sync(self, slots: NDArray[np.int64]) -> None:
        for number in np.unique(slots // SLOTS_PER_FILE).tolist():
            with suppress(FileNotFoundError):  # everybody in it has been erased
                disk.sync(self._place(number * SLOTS_PER_FILE)[0])

    def vanished(self) -> list[slice]:
        """The slots of the files that something else has removed since the last call."""
        gone = [number for number in self._expected if not os.path.lexists(self._place(number * SLOTS_PER_FILE)[0])]
        self._expected.difference_update(gone)
        return [slice(number * SLOTS_PER_FILE, (number + 1) * SLOTS_PER_FILE) for number in gone]

    def clear(self) -> None:
        """Removes all records, which then count as vanished. Raises StoreError."""
        remove_cache(self.folder)

    def _make_folders(self) -> None:
        for folder in self._folders:
            folder.mkdir(0o700, exist_ok=True)

    def _read(self, file: int, number: int, first: int, count: int) -> Iterator[Page]:
        records, size = np.empty(count, self._record), self._record.itemsize
        records = records[: os.preadv(file, [records.view(np.uint8).data], first * size) // size]
        slots = number * SLOTS_PER_FILE + first + np.arange(len(records))
        intact = records["checksum"] == self._checksums(slots, records)
        self.blank(slots[~intact][self._bytes(records[~intact]).any(axis=1)])
        if intact.any():
            self._expected.add(number)
            keep = slice(None) if intact.all() else intact
            yield slots[keep], records["tag"][keep], records["spectra"][keep]

    def _put(self, file: int, offset: int, data: memoryview) -> None:
        if os.pwrite(file, data, offset) < len(data):
            raise OSError(f"no room in {self.folder}")

    def _place(self, slot: int) -> tuple[Path, int]:
        number, index = divmod(slot, SLOTS_PER_FILE)
        return self.folder / f"{number:08}.spectra", index * self._record.itemsize

    def _bytes(self, records: NDArray[np.void]) -> NDArray[np.uint8]:
        return records.view(np.uint8).reshape(len(records), self._record.itemsize)

    def _checksums(self, slots: NDArray[np.int64], records: NDArray[np.void]) -> NDArray[np.uint64]:
        seeds = (xxhash.xxh3_64_intdigest(f"{self._owner} {slot}".encode()) for slot in slots.tolist())
        sums = [xxhash.xxh3_64_intdigest(r[8:].data, s) for r, s in zip(self._bytes(records), seeds, strict=True)]
        return np.array(sums, np.uint64)
