"""How an epoch gets its register: as the last one left it, or from the store."""

from dataclasses import dataclass

import structlog

from iris_mpc.gallery.gallery import Gallery
from iris_mpc.gallery.index import Index
from iris_mpc.mpc import Session
from iris_mpc.net.collectives import all_gather
from iris_mpc.party.history.audit import audit
from iris_mpc.party.history.history import History
from iris_mpc.party.history.register import Register
from iris_mpc.party.monitor import Monitor
from iris_mpc.store.records import Head

log = structlog.get_logger()


@dataclass(frozen=True)
class Kept:
    """What a planned meeting takes from one epoch into the next. It holds no key."""

    head: Head
    index: Index
    shard_runs: list[bytes]
    patient_until: float  # for so long the party stays ready while it waits for its peers


def resume_register(kept: Kept | None, history: History, gallery: Gallery, monitor: Monitor) -> Register | None:
    """None unless the last epoch ended as planned at all three, and nothing has changed since. One round."""
    unchanged = kept is not None and (kept.head, kept.shard_runs) == (history.head, gallery.shard_runs())
    if not all(all_gather(history.link, unchanged, bool)) or not kept:
        return None
    log.info("met anew, with fresh keys", batch=history.head.batch)
    return Register(history, gallery, monitor.repaired_rows.inc, kept.index)


def load_register(session: Session, history: History, gallery: Gallery, monitor: Monitor) -> Register:
    monitor.not_ready = "checking the database against the peers'"
    register = Register(history, gallery, monitor.repaired_rows.inc, Index())
    with monitor.stage("load"):
        audit(register, session, monitor)
    log.info("ready", batch=history.head.batch, db_len=history.head.db_len, transport=monitor.transport)
    return register
