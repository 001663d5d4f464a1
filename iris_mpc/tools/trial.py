"""A trial cluster: three parties on one machine, listening on loopback only."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, cast, get_args

from iris_mpc.admin import provision
from iris_mpc.api import DEFAULT_ORGANISATION
from iris_mpc.client.config import new_client
from iris_mpc.cluster.card import Card
from iris_mpc.cluster.file import Cluster
from iris_mpc.config import files
from iris_mpc.config.settings import Settings, load_settings
from iris_mpc.config.tables import CLIENT_NAME, Right
from iris_mpc.errors import ConfigError, UnreachableError
from iris_mpc.iris.settings import WIDTHS
from iris_mpc.service import control

PARTIES = (0, 1, 2)
PORTS = 50
MAX_TRIAL_SHARDS = 8
DEFAULT_BASE_PORT = 18400


class Ports(NamedTuple):
    api: int
    monitor: int
    coordinator: int  # where the party's own shards reach it
    peer: int  # of shard 0; further shards follow

    @classmethod
    def of(cls, party: int, base_port: int) -> Self:
        first = base_port + party * (PORTS // 3)
        return cls(*range(first, first + 4))


def free_base_port() -> int:
    """The first of PORTS loopback ports that are free now, below those that systems hand to outgoing connections."""
    bases = range(20_000, 32_000, PORTS)
    for base in random.SystemRandom().sample(bases, len(bases)):
        with suppress(OSError):
            for port in range(base, base + PORTS):
                socket.create_server(("127.0.0.1", port)).close()
            return base
    raise ConfigError(f"found no {PORTS} free ports in a row")


def init_cluster(
    directory: Path | str,
    width: int = 256,
    base_port: int = DEFAULT_BASE_PORT,
    shards: int = 1,
    organisations: Sequence[str] = (),
) -> None:
    """Writes the cluster file, three parties' keys and settings, and clients that have every right.

    client.toml belongs to the default organisation, and each further one gets a client-NAME.toml.
    """
    directory = Path(directory)
    if width not in WIDTHS:
        raise ConfigError(f"the width must be {' or '.join(map(str, WIDTHS))}")
    if not 1 <= shards <= MAX_TRIAL_SHARDS:
        raise ConfigError(f"a trial cluster has 1 to {MAX_TRIAL_SHARDS} shards")
    if not 1 <= base_port <= 2**16 - PORTS:
        raise ConfigError(f"the base port must be from 1 to {2**16 - PORTS}")
    if not all(re.fullmatch(CLIENT_NAME, name) and name != "trial" for name in organisations):
        raise ConfigError("an organisation's name has up to 64 letters, digits, - and _, and is not trial")
    clients = {"client.toml": ("trial", DEFAULT_ORGANISATION)}
    clients |= {f"client-{name}.toml": (name, name) for name in organisations}
    names = ["cluster.toml", *clients, "keys", "data", *(f"party{party}.toml" for party in PARTIES)]
    files.refuse_existing(directory / name for name in names)

    for folder in (directory, directory / "keys", directory / "data"):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    cards = [_init_party(directory, party, Ports.of(party, base_port), shards) for party in PARTIES]
    files.write(directory / "cluster.toml", Cluster.create(cards, width).dump(), files.PUBLIC)
    for file, (name, organisation) in clients.items():
        text, hashes = new_client(name, "cluster.toml")
        files.write(directory / file, text)
        for party, digest in zip(PARTIES, hashes, strict=True):
            table = {"token_sha256": [digest], "rights": list(get_args(Right)), "organisation": organisation}
            files.edit_toml(directory / f"party{party}.toml", {"clients": {name: table}})


def _init_party(directory: Path, party: int, ports: Ports, shards: int) -> Card:
    name, keys = f"party{party}", f"keys/party{party}"
    listen = [f"127.0.0.1:{port}" for port in (ports.api, ports.peer, ports.monitor)]
    file = directory / f"{name}.toml"
    files.write(file, provision.party_file(keys, f"data/{name}", listen, party))
    files.edit_toml(file, {"coordinator_listen": f"127.0.0.1:{ports.coordinator}"})
    return provision.new_identity(
        directory / f"{keys}.key",
        directory / f"{keys}.crt",
        provision.CERTIFICATE_DAYS,
        name=name,
        api_url=f"https://{listen[0]}",
        peer_addresses=[f"127.0.0.1:{ports.peer + shard}" for shard in range(shards)],
    )


class TrialCluster:
    """Runs the parties of a trial cluster as real processes. They stop when this process ends, however it ends.

    As a context manager, it starts the three, waits until they are ready, and stops them on exit.
    """

    def __init__(self, directory: Path | str, env: Mapping[str, str] | None = None) -> None:
        self.directory = Path(directory).absolute()
        self.client_config = self.directory / "client.toml"
        self.env = dict(env or {})  # added to the parties' environment
        self.processes: dict[int, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def config(self, party: int) -> Path:
        return self.directory / f"party{party}.toml"

    def settings(self, party: int) -> Settings:
        return load_settings(self.config(party))

    def log(self, party: int) -> Path:
        return self.directory / f"party{party}.log"

    def configure(self, *parties: int, **settings: Any) -> None:
        """Edits the parties' files, as in `configure(batch_size=256, checkpoint={"interval": 5})`.

        Here and below, naming no party means all three.
        """
        for party in parties or PARTIES:
            files.edit_toml(self.config(party), settings)

    def reload(self, *parties: int, **settings: Any) -> list[dict[str, Any]]:
        """Edits the files, has the parties reload them, and returns what each reports."""
        self.configure(*parties, **settings)
        return [control.call(self.settings(party), "reload") for party in parties or PARTIES]

    def launch(self, party: int, output: Any) -> subprocess.Popen[bytes]:
        """Starts one party that logs to `output`, which is what Popen takes as stdout."""
        self.processes[party] = subprocess.Popen(
            [sys.executable, "-m", "iris_mpc", "serve", "--config", self.config(party), "--stop-with-stdin"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | self.env,
            start_new_session=True,  # Ctrl-C is for the supervisor, which stops the parties in good order
        )
        return self.processes[party]

    def start(self, *parties: int, wait: bool = True) -> None:
        """Starts those that are not running. With `wait`, and once all three run, waits until they are ready."""
        for party in parties or PARTIES:
            if party not in self.processes:
                with open(self.log(party), "ab", opener=lambda path, flags: os.open(path, flags, files.PRIVATE)) as log:
                    self.launch(party, log)
        if wait and len(self.processes) == len(PARTIES):
            self.wait_ready()

    def stop(self, *parties: int, timeout_s: float = 60) -> list[int]:
        """Sends SIGTERM, and returns the exit statuses."""
        return self._end(parties, signal.SIGTERM, timeout_s)

    def kill(self, *parties: int) -> None:
        self._end(parties, signal.SIGKILL, 60)

    def wait_ready(self, timeout_s: float = 120) -> None:
        deadline = time.monotonic() + timeout_s
        settings = [self.settings(party) for party in PARTIES]
        while reasons := [f"party {party}: {why}" for party in PARTIES if (why := _not_ready(settings[party]))]:
            for party, process in self.processes.items():
                if process.poll() is not None:
                    last = self.log(party).read_text(errors="replace").strip().rpartition("\n")[2]
                    raise UnreachableError(f"party {party} exited with status {process.returncode}: {last}")
            if time.monotonic() > deadline:
                raise UnreachableError(f"the cluster is not ready after {timeout_s:g} s: {'; '.join(reasons)}")
            time.sleep(0.1)

    def _end(self, parties: Iterable[int], number: int, timeout_s: float) -> list[int]:
        ending = [self.processes.pop(party) for party in parties or PARTIES if party in self.processes]
        for process in ending:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)  # in case it is frozen
        for process in ending:
            try:
                process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                process.kill()
            finally:
                if process.stdin:
                    process.stdin.close()
        return [process.wait() for process in ending]


def _not_ready(settings: Settings) -> str | None:
    try:
        return cast(str | None, control.call(settings, "status", timeout_s=5)["reason"])
    except UnreachableError:
        return "not listening"
