"""A party's shards in one epoch, which ends for all of them when it ends for one."""

import threading
from collections import Counter
from collections.abc import Sequence

from iris_mpc.net.link import Epoch
from iris_mpc.server.shards.remote import RemoteShard


class Team:
    def __init__(self, epoch: Epoch, others: Sequence[RemoteShard]) -> None:
        self.others = others
        self.loss: str | None = None  # how a shard was lost, if that is what ended the epoch
        self._epoch, self._ending = epoch, threading.Lock()

    def join(self) -> None:
        """Has the other shards meet their peers."""
        for shard in self.others:
            shard.on_end = self.end
            shard.join(self._epoch.id)

    def obstacle(self) -> str | None:
        """Names the first shard that has not met its peers yet. Raises LinkError if one is lost."""
        for shard in self.others:
            shard.check()
            if (report := shard.report).phase != "serving":
                return f"{shard.channel.name} is meeting its peers" + f": {report.obstacle}" * bool(report.obstacle)
        return None

    def bytes_sent(self) -> Counter[tuple[int, int]]:
        """In this epoch, by shard and peer."""
        links = [self._epoch.link.bytes_sent, *(shard.report.bytes_sent for shard in self.others)]
        return Counter({(number, peer): sent[peer] for number, sent in enumerate(links) for peer in sent})

    def end(self, loss: str | None = None) -> None:
        """Wakes every call that waits for a shard or a peer. Any thread may call it, more than once."""
        if self._ending.acquire(blocking=False):
            self.loss = loss
            self._epoch.link.close()
            for shard in self.others:
                shard.channel.close("the epoch has ended")
