"""Making a party: its key, its public card and a first settings file."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit

from iris_mpc.net.identity import make_identity
from iris_mpc.server import files

CERTIFICATE_DAYS = 825


def write_identity(key_file: Path, certificate_file: Path, name: str, api_url: str, days: int) -> str:
    """Writes a new key and its certificate, and returns the certificate."""
    key, certificate = make_identity(name, days, [urlsplit(api_url).hostname or ""])
    files.write(key_file, key)
    files.write(certificate_file, certificate, files.PUBLIC)
    return certificate


def party_file(party: int, *, keys: str, data_dir: str, listen: Sequence[str]) -> str:
    """The text of a first settings file. `listen` has the addresses for clients, for peers and for monitoring."""
    paths = {"cluster_file": "cluster.toml", "key_file": f"{keys}.key", "certificate_file": f"{keys}.crt"}
    groups: list[dict[str, object]] = [
        {"party": party, **paths, "data_dir": data_dir},
        dict(zip(("api_listen", "peer_listen", "monitor_listen"), listen, strict=True)),
        {"batch_size": 64, "device": "auto"},
    ]
    heading = "# One party's settings. `iris-mpc config show` lists them all, and `iris-mpc reload` applies changes.\n"
    return heading + "\n".join(map(tomlkit.dumps, groups))
