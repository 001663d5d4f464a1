"""What an operator does to a stopped party's store."""

from contextlib import closing
from dataclasses import dataclass

from iris_mpc.errors import ConfigError
from iris_mpc.server.settings import Settings
from iris_mpc.store.records import Head, Rollback
from iris_mpc.store.store import Store


def open_store(settings: Settings) -> Store:
    """Raises ConfigError if the party is running, or the data is another's."""
    return Store(
        settings.data_dir,
        settings.database_url.get_secret_value() if settings.database_url else None,
        cluster_id=settings.cluster.id,
        party=settings.party,
        width=settings.cluster.width,
        min_free_disk=settings.min_free_disk,
    )


def mark_for_recovery(settings: Settings) -> None:
    """Permits the peers to rebuild this party. Nothing is changed before they are there to do it."""
    with closing(open_store(settings)) as store:
        store.mark(recovering=True)


def intact_head(store: Store) -> Head:
    if head := store.head():
        return head
    raise ConfigError(f"the history in {store.folder.path} is damaged: run `iris-mpc recover` for this party")


@dataclass(frozen=True)
class RollbackPlan:
    store: Store
    head: Head
    rollback: Rollback | None  # None takes back a rollback that the cluster has not carried out yet

    def apply(self) -> None:
        """One atomic write. The three parties carry it out together when they next meet."""
        self.store.mark(rollback=self.rollback)


def plan_rollback(store: Store, batch: int) -> RollbackPlan:
    head, marks = intact_head(store), store.marks()
    if batch == head.batch and marks.rollback and marks.rollback.batch != batch:
        return RollbackPlan(store, head, None)
    batches = [checkpoint.batch for checkpoint in head.checkpoints]
    if batch not in batches:
        choices = f"those with one are {', '.join(map(str, batches))}" if batches else "there is none yet"
        raise ConfigError(f"batch {batch} has no checkpoint in {store.folder.path}: {choices}")
    deleted = tuple(store.deleted_between(batch + 1, marks.settled))
    return RollbackPlan(store, head, Rollback(batch, head.timeline, head.db_len, deleted))
