"""A loss of power at a party of a thread cluster: what was written and not synced is lost, block by block."""

import os
import random
from contextlib import suppress
from pathlib import Path

from iris_mpc.errors import StoreError
from iris_mpc.store.database import DatabaseLostError
from tests.support import damage
from tests.support.stored import STORE_FILES

_BLOCK = 4096


class Power:
    """Remembers what each of the cache's files held when it was last synced."""

    def __init__(self, monkeypatch):
        self._synced, self._held, fsync = {}, [], os.fsync

        def remembering(file):
            if (path := Path(f"/proc/self/fd/{file}").readlink()).suffix == ".spectra":
                with suppress(FileNotFoundError):
                    self._held.append(copy := os.open(path, os.O_RDONLY))  # or another file might get its inode
                    self._synced[os.fstat(copy).st_ino] = os.pread(copy, os.fstat(copy).st_size, 0)
            fsync(file)

        monkeypatch.setattr(os, "fsync", remembering)

    def close(self):
        for file in self._held:
            os.close(file)

    def cut(self, cluster, party, seed):
        """The party must then be ended. Its files become what they were at this moment, less what was not synced."""
        store, folder = cluster.members[party].party.store, cluster.data(party)
        with suppress(StoreError), store.database._turn():
            image = {name: (folder / name).read_bytes() for name in ("store.sqlite", "store.sqlite-wal")}
            if store.database._sqlite.pragma("synchronous") < 2:  # SQLite then syncs its log only for a checkpoint
                image["store.sqlite-wal"] = b""
            close = store.close

            def close_without_power():
                with STORE_FILES:
                    close()
                    for name, content in image.items():
                        (folder / name).write_bytes(content)
                self._lose_unsynced(cluster, party, random.Random(seed))

            store.close = close_without_power
            store.database._failure = DatabaseLostError("the power is off")

    def _lose_unsynced(self, cluster, party, rng):
        (cluster.data(party) / "strikes").unlink(missing_ok=True)
        for path in damage.checkpoint_files(cluster, party):
            now, share_lost = path.read_bytes(), rng.choice([0.5, 1])
            then = self._synced.get(path.stat().st_ino, b"").ljust(len(now), b"\0")[: len(now)]
            blocks = (
                (then if rng.random() < share_lost else now)[at : at + _BLOCK] for at in range(0, len(now), _BLOCK)
            )
            path.write_bytes(data := b"".join(blocks))
            self._synced[path.stat().st_ino] = data
            self._held.append(os.open(path, os.O_RDONLY))
