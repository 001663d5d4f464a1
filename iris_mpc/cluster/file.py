"""The cluster file, of which every party and client has a copy. It holds no secret."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import field_validator, model_validator

from iris_mpc.cluster.card import Card, Name
from iris_mpc.cluster.retention import RetentionSettings
from iris_mpc.cluster.statistics import StatisticsSettings
from iris_mpc.cluster.toml import described_keys, read_toml, validate
from iris_mpc.iris.settings import NEW_CLUSTER_MATCH, WIDTHS, MatchSettings, ScreenSettings, Section


class Cluster(Section):
    """What the three parties have agreed: their cards, the width of a code and the matching rule."""

    id: Name
    """Names this cluster in every party's data. Keep it when certificates, addresses or shards change."""
    width: int
    """The columns of an iris code. It cannot change once somebody is enrolled."""
    match: MatchSettings = MatchSettings.model_validate({})
    screen: ScreenSettings = ScreenSettings.model_validate({})
    retention: RetentionSettings = RetentionSettings()
    statistics: StatisticsSettings = StatisticsSettings()
    parties: tuple[Card, ...]

    @field_validator("width")
    @classmethod
    def _known_width(cls, width: int) -> int:
        if width not in WIDTHS:
            raise ValueError(f"must be {' or '.join(map(str, WIDTHS))}")
        return width

    @model_validator(mode="after")
    def _three_independent_parties(self) -> Self:
        if len(self.parties) != 3:
            raise ValueError(f"a cluster has 3 parties, not {len(self.parties)}")
        for i, j in ((0, 1), (0, 2), (1, 2)):
            a, b = self.parties[i], self.parties[j]
            if set(a.certificates) & set(b.certificates):
                raise ValueError(f"parties {i} and {j} have the same certificate; each needs a key of its own")
            if len(a.peer_addresses) != len(b.peer_addresses):
                raise ValueError(f"parties {i} and {j} list different numbers of peer_addresses (one for each shard)")
        return self

    @classmethod
    def create(cls, cards: Sequence[Card], width: int) -> Self:
        """A new cluster. The same cards in the same order give the same file, whoever creates it."""
        name = _digest([width, [card.certificates for card in cards]])
        rule = {"match": NEW_CLUSTER_MATCH.model_dump(exclude_none=True), "screen": ScreenSettings().model_dump()}
        rule |= {"retention": RetentionSettings().model_dump(), "statistics": StatisticsSettings().model_dump()}
        return validate(cls, {"id": name, "width": width, "parties": cards, **rule}, "cannot create the cluster")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        return validate(cls, read_toml(path), str(path))

    @property
    def shards(self) -> int:
        return len(self.parties[0].peer_addresses)

    @property
    def fingerprint(self) -> str:
        """A digest of all that the file says, whatever its layout, in groups that are easy to read aloud.

        Settings that it leaves out do not count, so that it keeps its fingerprint when a release adds some.
        """
        digest = _digest(self.model_dump(exclude_unset=True))
        return "-".join(digest[i : i + 4] for i in range(0, len(digest), 4))

    def dump(self) -> str:
        title = "# The cluster file. It holds no secret; every party and client has the same one."
        parts = [f"{title}\n{described_keys(self)}"]
        tables = [name for name in ("match", "screen", "retention", "statistics") if name in self.model_fields_set]
        parts += [f"[{name}]\n{described_keys(getattr(self, name))}" for name in tables]
        parts += [f"[[parties]]  # party {i}\n{described_keys(card)}" for i, card in enumerate(self.parties)]
        return "\n".join(parts)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
