"""What `iris-mpc doctor` examines. It is safe beside a running party: it writes nothing and disturbs no link."""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from functools import partial
from ssl import SSLCertVerificationError
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import ByteSize

from iris_mpc.admin.database_check import check_database
from iris_mpc.admin.provision import LISTEN_SETTINGS
from iris_mpc.cluster.names import with_names
from iris_mpc.cluster.tls import PROBE, certificate_fault, pinned_context
from iris_mpc.config.certificate import Certificate, credentials, expiry_warnings
from iris_mpc.config.settings import Settings
from iris_mpc.errors import IrisMpcError, LinkError
from iris_mpc.net.channel.connect import NoAnswerError, probe
from iris_mpc.net.meeting.terms import offers_nccl
from iris_mpc.party.halt import read_halt
from iris_mpc.service import control
from iris_mpc.service.http.listener import bind
from iris_mpc.service.rehearsal import proven_backend
from iris_mpc.upstream.intakes import ENCODINGS

_CONNECT_TIMEOUT_S = 3
_CLOCK_SLACK_S = 60


class Diagnosis(NamedTuple):
    """One line of the doctor's report. Only "fail" makes the command fail."""

    level: Literal["ok", "warn", "fail"]
    subject: str
    text: str


def examine(settings: Settings) -> Iterator[Diagnosis]:
    """Runs every check, whatever the earlier ones found."""
    checks = {"certificate": _certificate, "device": _compute, "disk": _disk, "database": _database, "party": _party}
    checks |= {f"party {peer}": partial(_peer, peer) for peer in range(3) if peer != settings.party}
    for subject, check in checks.items():
        try:
            yield from check(settings)
        except Exception as error:  # a broken driver may raise anything, and the other checks still help
            yield Diagnosis("fail", subject, str(error) if isinstance(error, IrisMpcError) else repr(error))


def _certificate(settings: Settings) -> Iterator[Diagnosis]:
    certificate = Certificate.load(settings)
    warnings = expiry_warnings(settings, certificate)
    yield from (Diagnosis("warn", "certificate", warning) for warning in warnings)
    yield Diagnosis(
        "ok", "certificate", f"goes with the key and the cluster file; valid until {certificate.expiry:%Y-%m-%d}"
    )


def _compute(settings: Settings) -> Iterator[Diagnosis]:
    """Choosing the backend proves its kernels: the CPU's against a plain formula, and a GPU's against the CPU's."""
    backend, choice = proven_backend(settings, encodings=ENCODINGS)
    yield Diagnosis("ok", "device", choice)
    if settings.transport != "auto":
        offers_nccl(settings.transport, backend)  # raises if it cannot work with this device and these extras
    yield Diagnosis("ok", "kernels", "they passed the proof with which a party starts")
    room = backend.capacity(backend.table(settings.cluster.width, settings.screen.eyes))
    yield Diagnosis("ok" if room else "fail", "memory", f"what is free now holds {room:,} people")


def _disk(settings: Settings) -> Iterator[Diagnosis]:
    folder = next(path for path in (settings.data_dir, *settings.data_dir.parents) if path.exists())
    free = ByteSize(shutil.disk_usage(folder).free)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        yield Diagnosis("fail", "disk", f"{folder} is not a folder that this user can write to")
    elif free < settings.min_free_disk:
        yield Diagnosis("fail", "disk", f"{free.human_readable()} free is under min_free_disk: enrolments are rejected")
    else:
        yield Diagnosis("ok", "disk", f"{free.human_readable()} free for {settings.data_dir}")


def _database(settings: Settings) -> Iterator[Diagnosis]:
    yield Diagnosis("ok", "database", check_database(settings))


def _party(settings: Settings) -> Iterator[Diagnosis]:
    if halt := read_halt(settings.data_dir, settings.party):  # whether or not the party runs
        yield Diagnosis("fail", "party", with_names(halt.reason(), settings.cluster))
        return
    try:
        reason = control.call(settings, "status", timeout_s=_CONNECT_TIMEOUT_S)["reason"]
    except control.NotRunningError:
        for name in LISTEN_SETTINGS:
            bind(name, getattr(settings, name)).close()
        yield Diagnosis("ok", "party", "not running; its ports are free")
    else:
        yield Diagnosis("fail" if reason else "ok", "party", f"not ready: {reason}" if reason else "running and ready")


def _peer(peer: int, settings: Settings) -> Iterator[Diagnosis]:
    """At each peer port both ends prove their keys, in a probe that leaves a running party's link alone."""
    card, subject = settings.cluster.parties[peer], f"party {peer}"
    trust = credentials(settings).trust(settings.party, peer, PROBE)
    for address in card.peer_addresses:
        try:
            ahead_s = probe(address, trust, subject, _CONNECT_TIMEOUT_S) - time.time()
        except LinkError as error:
            yield Diagnosis("warn" if isinstance(error, NoAnswerError) else "fail", subject, str(error))
            continue
        yield Diagnosis("ok", subject, f"its peer port {address} proved its key, and accepts ours")
        if abs(ahead_s) > _CLOCK_SLACK_S:
            yield Diagnosis(
                "warn", subject, f"its clock is {abs(ahead_s):,.0f} s {'ahead of' if ahead_s > 0 else 'behind'} ours"
            )
    url = urlsplit(card.api_url)
    try:
        with socket.create_connection((url.hostname, url.port or 443), _CONNECT_TIMEOUT_S) as connection:
            pinned_context(card.certificates).wrap_socket(connection).close()
        yield Diagnosis("ok", subject, f"its API {card.api_url} shows the certificate on its card")
    except SSLCertVerificationError as error:
        yield Diagnosis("fail", subject, f"{card.api_url} shows a certificate that {certificate_fault(error)}")
    except OSError as error:
        yield Diagnosis("warn", subject, f"its API {card.api_url} cannot be reached: {error.strerror or error}")
