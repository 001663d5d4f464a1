"""A party's settings, and how they are loaded. The docstrings here become docs/configuration.md."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from iris_mpc.api import MAX_BATCH_SIZE
from iris_mpc.cluster.address import split_address
from iris_mpc.cluster.file import Cluster
from iris_mpc.cluster.toml import read_toml
from iris_mpc.config.sources import NO_FILE, PREFIX, SettingSources, flatten
from iris_mpc.config.tables import CheckpointSettings, ClientName, ClientSettings, Count, Seconds, SqsSettings
from iris_mpc.errors import ConfigError
from iris_mpc.iris.settings import MatchSettings, ScreenSettings


def _host_and_port(address: str) -> str:
    split_address(address)
    return address


def _device_name(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise ValueError('must be "auto", "cpu", "cuda" or "cuda:N"')
    return device


Address = Annotated[str, AfterValidator(_host_and_port)]


@dataclass(frozen=True)
class Origin:
    """What the settings were loaded from."""

    file: Path
    flags: Mapping[str, object]
    cluster: Cluster
    sources: Mapping[str, str]  # by dotted name; absent for a default
    overridden: Mapping[str, Any]  # what the file says, where a variable or a flag wins


class Settings(BaseSettings):
    """All that one party's operator can set. It never changes: `load_settings` makes one, and a reload another."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    party: int = Field(ge=0, le=2)
    """This party's position in the cluster file: 0, 1 or 2. By default, that of the card with its certificate."""
    cluster_file: Path = Path("cluster.toml")
    """The cluster file, which is the same at all three parties."""
    key_file: Path = Path("party.key")
    """This party's private key."""
    certificate_file: Path = Path("party.crt")
    """The certificate of that key, shown to peers and to clients. The cluster file must list it."""
    data_dir: Path = Path("data")
    """The folder for this party's database, checkpoints and control socket."""
    database_url: SecretStr | None = None
    """A PostgreSQL URL. Without one, the party uses SQLite in `data_dir`."""
    min_free_disk: ByteSize = ByteSize(256 * 2**20)
    """With less free disk than this, enrolments are rejected while checks and deletions go on."""
    refresh_interval_days: float = Field(default=30, gt=0, le=3650)
    """A refresh starts by itself so long after the last one. The smallest of the three parties' values is in force."""

    api_listen: Address = "127.0.0.1:8443"
    """Where the HTTPS API listens."""
    peer_listen: Address = "127.0.0.1:9443"
    """Where the party listens for its peers. Further shards take the ports that follow."""
    coordinator_listen: Address = "127.0.0.1:9442"
    """Where the party listens for its own shards, if it has more than one."""
    monitor_listen: Address = "127.0.0.1:9464"
    """Where /livez, /readyz and /metrics listen, in plain HTTP and without authentication."""
    transport: Literal["auto", "tls", "gloo", "nccl"] = "auto"
    """What carries the bulk traffic. "auto" is "tls", but "nccl" for three GPU parties that are all on loopback."""

    batch_size: Count = Field(default=64, le=MAX_BATCH_SIZE)
    """The most requests in a batch. The smallest of the three parties' values is in force."""
    batch_wait_ms: float = Field(default=5, ge=0, le=5000)
    """How long a part-filled batch waits for more requests."""
    device: Annotated[str, AfterValidator(_device_name)] = "auto"
    """One of "auto", "cpu", "cuda" and "cuda:N". A host's shards take its cards in turn, or all share card N."""
    gpu_memory_limit: ByteSize | None = None
    """The most GPU memory to use, such as "40GiB". The rest of the database streams from host memory."""

    peer_timeout: Seconds = 10
    """Seconds after which a silent peer counts as gone."""
    request_timeout: Seconds = 15
    """Seconds after which a request that has reached only some of the parties expires."""
    shutdown_timeout: Seconds = 25
    """Seconds that a stopping party waits for its batch before it abandons it."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe messages to log."""

    checkpoint: CheckpointSettings = CheckpointSettings()
    match: MatchSettings = MatchSettings()
    screen: ScreenSettings = ScreenSettings()
    sqs: SqsSettings = SqsSettings()
    clients: dict[ClientName, ClientSettings] = {}

    _origin: Origin

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def cluster(self) -> Cluster:
        return self._origin.cluster

    def source(self, name: str) -> str:
        """Where the value of a setting, named with dots, comes from."""
        return self._origin.sources.get(name, "default")

    def flat(self) -> dict[str, Any]:
        """Every value, by its name with dots."""
        values = flatten(self.model_dump() | {name: value for name, value in self if isinstance(value, ByteSize)})
        return {".".join(key): value for key, value in values if value != {}}

    def terms(self) -> dict[str, object]:
        """What must be equal at the three parties, by name."""
        agreed = {name: value for name, value in self.flat().items() if name.startswith(("match.", "screen."))}
        agreed |= {f"retention.{name}": float(days) for name, days in self.cluster.retention}
        agreed |= {f"statistics.{name}": value for name, value in self.cluster.statistics}
        return {"width": self.cluster.width, **agreed}

    def departures(self) -> list[str]:
        """The terms in which this party's settings depart from the cluster file."""
        plain = self.model_copy(update={"match": self.cluster.match, "screen": self.cluster.screen}).terms()
        return [name for name, value in self.terms().items() if plain[name] != value]

    def shown(self, name: str) -> str:
        """A value as one would write it in the file, but for secrets."""
        value = self.flat()[name]
        if value is None:
            return "unset"
        if isinstance(value, SecretStr):
            return "(hidden)"
        if name.endswith(".token_sha256"):
            value = [f"{digest[:8]}..." for digest in value]
        return json.dumps(value.human_readable() if isinstance(value, ByteSize) else value, default=str)

    def with_origin(self, origin: Origin) -> Self:
        copy = self.model_copy()
        copy._origin = origin
        return copy

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.screen.eyes == 1 and self.match.one_eye:
            raise ValueError("screen.eyes = 1 screens left eyes only, so it cannot go with match.one_eye")
        if self.screen.eyes == 1 and self.match.lookback > self.match.max_candidates:
            raise ValueError("with screen.eyes = 1, match.lookback may not exceed match.max_candidates")
        hashes = [digest for client in self.clients.values() for digest in set(client.token_sha256)]
        if len(hashes) != len(set(hashes)):
            raise ValueError("two clients have the same token_sha256")
        return self

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """`load_settings` reads the sources one by one, to know where each value comes from."""
        return (init_settings,)


def load_settings(path: Path | str, **flags: object) -> Settings:
    """A flag beats a variable, then a .env file beside `path`, the file itself, the cluster file and the default.

    Flags that are None are unset. Raises ConfigError.
    """
    path = Path(path).absolute()
    layers = SettingSources(Settings, path)
    layers.add_file({} if path.name == NO_FILE else read_toml(path))
    layers.add_variables()
    layers.add_flags(flags)

    given = layers.merged()
    cluster_file, certificate_file = (
        path.parent / str(given.get(name, Settings.model_fields[name].default))
        for name in ("cluster_file", "certificate_file")
    )
    cluster = Cluster.load(cluster_file)
    layers.add_base("cluster file", cluster.model_dump(include={"match", "screen"}))
    if "party" not in given:
        layers.add_base("cluster file", {"party": _position(certificate_file, cluster)})
    try:
        settings = Settings(**layers.merged())
    except ValidationError as error:
        raise layers.explain(error) from None
    paths = {name: path.parent / value for name, value in settings if isinstance(value, Path)}
    origin = Origin(path, flags, cluster, layers.sources(), layers.overridden())
    return settings.model_copy(update=paths).with_origin(origin)


def _position(certificate_file: Path, cluster: Cluster) -> int:
    try:
        words = certificate_file.read_text("utf-8-sig", "replace").split()
    except OSError as error:
        raise ConfigError(f"{certificate_file}: {error.strerror}") from None
    for party, card in enumerate(cluster.parties):
        if words in map(str.split, card.certificates):
            return party
    raise ConfigError(f"{certificate_file}: is on none of the three cards in the cluster file")
