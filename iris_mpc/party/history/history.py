"""Adds a batch to the history: commit first, and settle once all three have."""

import hashlib
import itertools
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from iris_mpc.cluster.retention import RetentionSettings
from iris_mpc.config.settings import Settings
from iris_mpc.net.collectives import all_gather
from iris_mpc.net.link import Epoch
from iris_mpc.party.history.aftermath import statement_file
from iris_mpc.party.history.consent import agreement_file
from iris_mpc.party.history.vouchers import SALT_BYTES, vouch
from iris_mpc.party.history.write import Write
from iris_mpc.store.records import Changes, Head
from iris_mpc.store.retention import with_expiry
from iris_mpc.store.store import Store
from iris_mpc.store.witness import witness

KEPT_CHECKPOINTS = 2  # beside the pinned ones


def open_store(settings: Settings) -> Store:
    """Raises ConfigError if the party is running, or the data is another's."""
    return Store(
        settings.data_dir,
        settings.database_url,
        cluster_id=settings.cluster.id,
        party=settings.party,
        width=settings.cluster.width,
        min_free_disk=settings.min_free_disk,
    )


class History:
    """This party's store as one of three copies of a chain of batches, during one epoch.

    A batch is *committed* when this party has stored it, and *settled* when it knows that all three have.
    """

    def __init__(self, epoch: Epoch, store: Store, retention: RetentionSettings) -> None:
        self.link, self.store, self._retention = epoch.link, store, retention
        self._keys, self._operators_files = epoch.keys, self._read_operators_files()
        self.head = store.origin  # the last settled batch, once `rejoin` has found it
        self._epoch_id, self._names = epoch.id, itertools.count()

    def new_name(self) -> int:
        """A positive 63-bit number for a sharing or a conversion: random, public, and the same at all three."""
        digest = hashlib.blake2b(next(self._names).to_bytes(8), digest_size=8, key=self._epoch_id).digest()
        return int.from_bytes(digest) >> 1 | 1

    def commit(self, write: Write, time: int) -> Head:
        """Stores the batch in one transaction, which is committed only if the peers could write theirs too."""
        before = self.head
        head = with_expiry(replace(write.head, batch=before.batch + 1, time=max(time, before.time)), self._retention)
        entries = vouch(self.link, write.entries, self._salts(len(write.entries))) if write.entries else []
        facts = [fact if fact.time else replace(fact, time=head.time) for fact in write.facts]
        if write.checkpoint:
            checkpoints = (*head.checkpoints, head.as_checkpoint(pinned=False))
            old = [checkpoint for checkpoint in checkpoints if not checkpoint.pinned][:-KEPT_CHECKPOINTS]
            head = replace(head, checkpoints=tuple(checkpoint for checkpoint in checkpoints if checkpoint not in old))
        # The head still holds the digest of the batch before, so the new one chains them.
        public = (self._epoch_id, head, [entry.holding() for entry in entries], facts)
        head = replace(head, digest=hashlib.sha256(msgspec.msgpack.encode(public)).digest())
        with self.store.committing(Changes([head], entries, facts), before.db_len):
            self.link.confirm(head.digest)
        return head

    def settle(self, head: Head) -> None:
        """Records that all three hold this batch, and deletes what it made obsolete."""
        self.store.settle(head)
        self.head = head
        witness(self.store.folder.path, self.store.origin, head.batch)

    def an_operator_has_acted(self) -> bool:
        """Whether any has run `recover --allow` or `reopen` during this epoch, so that it is worth meeting again."""
        return any(all_gather(self.link, self._read_operators_files() != self._operators_files, bool))

    def _read_operators_files(self) -> list[tuple[int, int] | None]:
        folder = self.store.folder.path
        return list(map(_version, (statement_file(folder), *(agreement_file(folder, party) for party in range(3)))))

    def _salts(self, count: int) -> dict[int, bytes]:
        """By peer, so many fresh salts that only this party and that peer can compute."""
        label = b"iris-mpc salts" + self._epoch_id + self.new_name().to_bytes(8)
        return {peer: hashlib.shake_256(key + label).digest(count * SALT_BYTES) for peer, key in self._keys.items()}


def _version(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_mtime_ns
    return None
