"""Adds a batch to the history: commit first, and settle once all three have."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import msgspec

from iris_mpc.compute.backend import Array
from iris_mpc.server.context import Context
from iris_mpc.server.job import Answer, Job
from iris_mpc.store.records import Changes, Entry, Fact, Head, Tombstone

KEPT_CHECKPOINTS = 2  # beside the pinned ones


@dataclass
class Draft:
    """What a batch wants to write, and to do once that is settled."""

    head: dict[str, Any] = field(default_factory=dict)  # the fields of Head that change
    entries: list[Entry] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    current: list[Entry] = field(default_factory=list)  # those of `entries` that go into the in-memory database
    spectra: Array = None  # theirs
    answers: list[tuple[Job, Answer]] = field(default_factory=list)
    checkpoint: bool = False
    pinned: bool = False

    @property
    def writes(self) -> bool:
        return bool(self.head or self.entries or self.facts or self.checkpoint)


def commit(context: Context, draft: Draft, time: int) -> Head:
    """Writes the draft in one transaction, which is committed only if the peers could write theirs too."""
    before = context.head
    head = msgspec.structs.replace(before, batch=before.batch + 1, time=max(time, before.time), **draft.head)
    if draft.checkpoint:
        checkpoints = (*head.checkpoints, head.as_checkpoint(pinned=draft.pinned))
        old = [checkpoint for checkpoint in checkpoints if not checkpoint.pinned][:-KEPT_CHECKPOINTS]
        head = msgspec.structs.replace(head, checkpoints=tuple(c for c in checkpoints if c not in old))
    public = (context.epoch_id, head, [entry.holding() for entry in draft.entries], draft.facts)
    head = msgspec.structs.replace(head, digest=hashlib.sha256(msgspec.msgpack.encode(public)).digest())
    if draft.current:
        context.shards.reserve(head.db_len)
    with context.store.committing(Changes([head], draft.entries, draft.facts), before.db_len):
        context.link.confirm()
    return head


def settle(context: Context, draft: Draft, head: Head) -> None:
    """Erases what the batch deleted and brings memory up to date. Only then may its answers leave."""
    context.store.settle(head)
    context.head = head
    deleted = [fact.serial_id for fact in draft.facts if isinstance(fact, Tombstone)]
    context.index.set(deleted, [(0, 0)] * len(deleted))
    context.shards.erase(deleted)
    if draft.current:
        context.index.set([e.serial_id for e in draft.current], [(e.stamp, e.eyes) for e in draft.current])
        context.shards.put(draft.current, context.new_name(), draft.spectra)
