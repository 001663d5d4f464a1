"""What a shard keeps in the data folder of its host: its checkpoint, and a lock."""

import shutil
from contextlib import closing, suppress

from iris_mpc.compute.backend import Backend
from iris_mpc.errors import ConfigError
from iris_mpc.server.settings import Settings
from iris_mpc.server.shards.shard import Shard
from iris_mpc.store.folder import DataFolder
from iris_mpc.store.spectra_files import SpectraFiles

_CHECKPOINTS = "checkpoints"


def lock_folder(settings: Settings, number: int) -> DataFolder:
    """Raises ConfigError if that shard is running on this folder. Shard 0's lock is the store's."""
    return DataFolder(settings.data_dir / f"shard{number}" if number else settings.data_dir, settings.min_free_disk)


def open_shard(settings: Settings, number: int, backend: Backend, locked: DataFolder) -> Shard:
    """An empty shard. Checkpoints for another number of shards are removed."""
    cluster, eyes = settings.cluster, settings.screen.eyes
    files = SpectraFiles(
        settings.data_dir / _CHECKPOINTS,
        owner=f"{cluster.id} {settings.party}",
        width=cluster.width,
        eyes=eyes,
        shard=number,
        shards=cluster.shards,
    )
    return Shard(backend, files, cluster.width, eyes, locked.has_room)


def sweep(settings: Settings) -> None:
    """Removes the checkpoints of shards that have moved to another host, as deletions would not reach them.

    Call it when all the party's shards are running: one whose lock here is free then runs elsewhere.
    """
    for number in range(settings.cluster.shards):
        for folder in list((settings.data_dir / _CHECKPOINTS).glob(f"*/shard{number}")):
            with suppress(ConfigError, FileNotFoundError), closing(lock_folder(settings, number)):
                shutil.rmtree(folder)
