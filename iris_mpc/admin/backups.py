"""Backing one party's store up, and restoring it."""

from contextlib import closing
from itertools import chain
from pathlib import Path

from iris_mpc.config.files import refuse_existing
from iris_mpc.config.settings import Settings
from iris_mpc.errors import ConfigError
from iris_mpc.party.history.aftermath import forget_statement, known_after
from iris_mpc.party.history.history import open_store
from iris_mpc.store.backup import dump, load, snapshot
from iris_mpc.store.backup_file import BackupHeader, read_backup, write_backup
from iris_mpc.store.engine import locate
from iris_mpc.store.party_row import Owner
from iris_mpc.store.records import Head


def back_up(settings: Settings, path: Path) -> BackupHeader:
    """The party may be running, under this release or an older one."""
    refuse_existing([path])
    with snapshot(locate(settings.database_url, settings.data_dir)) as connection:
        header, rows = dump(connection)
        _check_owner(header, settings, "the database")
        write_backup(path, chain([header], rows))
    return header


def restore_backup(settings: Settings, path: Path, *, overwrite: bool = False) -> BackupHeader:
    """In one transaction. Even with `overwrite`, the erasures and serial ids that the store knew of are remembered."""
    with path.open("rb") as file:
        header, rows = read_backup(file)
        _check_owner(header, settings, str(path))
        with closing(open_store(settings)) as store:
            present, restored = store.head(), header.head or store.origin
            if not overwrite and _would_lose(present, restored):
                raise ConfigError(
                    f"party {settings.party}'s store is at batch {present.batch}, which the backup of batch "
                    f"{restored.batch} does not hold: back the store up if it may be needed, and add --overwrite"
                )
            known = known_after(store, restored.batch)
            forget_statement(settings.data_dir)
            with store.database.transaction() as connection:
                load(connection, header, rows, known)
            store.database.erase()
    return header


def _would_lose(present: Head, restored: Head) -> bool:
    is_older = present.batch < restored.batch and present.time <= restored.time
    return present.digest != restored.digest and not is_older


def _check_owner(header: BackupHeader, settings: Settings, what: str) -> None:
    owner = Owner(settings.cluster.id, settings.party, settings.cluster.width)
    owner.require(Owner(header.cluster_id, header.party, header.width), what)
