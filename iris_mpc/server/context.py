"""What the steps of one epoch share."""

import hashlib
from dataclasses import dataclass, field
from itertools import count

from iris_mpc.iris.settings import MatchSettings
from iris_mpc.mpc.session import Session
from iris_mpc.net.link import Link
from iris_mpc.server.monitor import Monitor
from iris_mpc.server.people.index import Index
from iris_mpc.server.shards.group import ShardGroup
from iris_mpc.store.records import Head
from iris_mpc.store.store import Store


@dataclass
class Context:
    epoch_id: bytes
    session: Session
    store: Store
    shards: ShardGroup
    monitor: Monitor
    match: MatchSettings
    width: int
    head: Head  # the last settled batch
    index: Index = field(default_factory=Index)
    _names: "count[int]" = field(default_factory=count)

    @property
    def link(self) -> Link:
        return self.session.link

    def new_name(self) -> int:
        """A positive 63-bit number for a sharing or a conversion: random, public, and the same at all three."""
        digest = hashlib.blake2b(next(self._names).to_bytes(8), digest_size=8, key=self.epoch_id).digest()
        return int.from_bytes(digest) >> 1 | 1
