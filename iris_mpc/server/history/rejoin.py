"""At the start of an epoch: brings the three stores to one settled history."""

import time
from statistics import median_low

import msgspec
import structlog

from iris_mpc.errors import LinkError
from iris_mpc.server.collective import pool, swap
from iris_mpc.server.context import Context
from iris_mpc.server.history.commit import Draft, commit
from iris_mpc.server.history.decide import Standing, decide
from iris_mpc.server.people.fetch import common_part
from iris_mpc.store.paging import pages
from iris_mpc.store.records import Changes, Entry, Head, Rollback, Tombstone, serial_key

log = structlog.get_logger()

_ROWS_PER_PAGE = 512


def rejoin(context: Context) -> None:
    """Sets `context.head`. Raises Impasse, at all three parties, before anything is changed."""
    link, store = context.link, context.store
    standings = _standings(context)
    decision = decide(standings)
    kept = decision.keeps[link.party]
    if kept < standings[link.party].head.batch:
        log.info("undoing what the peers do not hold", after_batch=kept)
    store.undo_to(kept)  # damaged rows beyond the head go too
    if (done := min(decision.keeps)) < decision.head.batch:
        _repair(context, decision.keeps.index(done), done, decision.head)
    _settle(context, decision.head)
    if decision.rollbacks:
        _roll_back(context, decision.rollbacks)
    store.mark(recovering=False, rollback=None)


def _standings(context: Context) -> list[Standing]:
    store = context.store
    standings = pool(context.link, Standing(store.head(), store.marks()), Standing)
    mine = tuple(store.head_at(standing.head.batch) == standing.head for standing in standings)
    holds = pool(context.link, mine, tuple[bool, bool, bool])
    return [msgspec.structs.replace(standing, holds=held) for standing, held in zip(standings, holds, strict=True)]


def _settle(context: Context, head: Head) -> None:
    context.link.confirm()  # all three hold it now
    context.store.settle(head)
    context.head = head


def _repair(context: Context, patient: int, done: int, head: Head) -> None:
    """Copies batches to the patient, a page a transaction. A donor sends only their common component."""
    link, store = context.link, context.store
    log.info("repairing a party from the other two", repaired=patient, batches=head.batch - done)
    while done < head.batch:
        context.monitor.not_ready = f"rebuilding party {patient}: batch {done} of {head.batch}"
        offer = head.batch if link.party == patient else store.page_end(done, head.batch, _ROWS_PER_PAGE)
        end = min(pool(link, offer, int))
        outgoing = dict.fromkeys(link.peers, Changes())
        if link.party != patient:
            page = store.changes(done + 1, end)
            common = [common_part(entry, link, patient) for entry in page.entries]
            outgoing[patient] = msgspec.structs.replace(page, entries=common)
        received = swap(link, outgoing, Changes)
        if link.party == patient:
            with store.committing(_merge(received[link.next], received[link.prev]), head.db_len):
                pass
        done = end
        context.monitor.advance()
    if store.head() != head:
        raise LinkError("the repair did not reach the peers' history")


def _merge(from_next: Changes, from_prev: Changes) -> Changes:
    """What either donor has intact."""
    entries: dict[tuple[int, int], Entry] = {(e.serial_id, e.stamp): e for e in from_next.entries}
    for entry in from_prev.entries:
        key = entry.serial_id, entry.stamp
        entries[key] = entry.holding(entries.get(key, entry).own, entry.prev)
    heads, facts = {*from_next.heads, *from_prev.heads}, {*from_next.facts, *from_prev.facts}
    return Changes(list(heads), list(entries.values()), list(facts))


def _roll_back(context: Context, rollbacks: list[Rollback]) -> None:
    """An ordinary batch that hides those since the checkpoint. The state that it leaves is pinned, as the backup."""
    head = context.head
    target = next(view for view in (*head.checkpoints, head) if view.batch == rollbacks[0].batch)
    keys = sorted({serial_key(serial_id) for rollback in rollbacks for serial_id in rollback.deleted})
    known = {tombstone.key for page in pages(keys) for tombstone in context.store.facts(Tombstone, page)}
    missing = set[bytes]().union(*pool(context.link, [key for key in keys if key not in known], list[bytes]))
    backup = head.as_checkpoint(pinned=True)
    draft = Draft(
        head={
            "timeline": max(rollback.timeline for rollback in rollbacks) + 1,
            "rolled_back_by": tuple(rollback.name for rollback in rollbacks),
            "db_len": max(head.db_len, *(rollback.db_len for rollback in rollbacks)),
            "undone": (*target.undone, (target.batch + 1, head.batch)),
            "checkpoints": (*(c for c in head.checkpoints if c.batch != head.batch), backup),
        },
        facts=[Tombstone(key, head.batch + 1) for key in sorted(missing)],
    )
    _settle(context, commit(context, draft, median_low(pool(context.link, int(time.time()), int))))
    log.warning("rolled back", to_batch=target.batch, backup=backup.batch, timeline=context.head.timeline)
