"""The settings in force, and how a reload changes them while the party runs."""

import asyncio
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypedDict

import structlog

from iris_mpc.cluster.file import Cluster
from iris_mpc.config.certificate import Certificate
from iris_mpc.config.settings import Settings, load_settings
from iris_mpc.errors import ConfigError

log = structlog.get_logger()

LIVE = {  # the settings that a reload applies
    *("batch_size", "batch_wait_ms", "request_timeout", "shutdown_timeout", "min_free_disk", "checkpoint"),
    *("refresh_interval_days", "clients", "log_level", "cluster_file", "key_file", "certificate_file"),
}
_IDENTITY = ("id", "width", "shards")  # a cluster file that differs in these is another cluster's
_AGREED_TABLES = ("retention", "statistics")  # the parties compare these as they were at the start


class ReloadReport(TypedDict):
    """What a reload changed, what must wait for a restart, and what in the file a variable or a flag overrides."""

    changed: list[str]
    needs_restart: list[str]
    overridden: list[str]


def is_live(name: str) -> bool:
    return name.partition(".")[0] in LIVE


class LiveSettings:
    """The settings and the certificate that a reload may replace. Any thread calls it for the settings in force."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.certificate = Certificate.load(settings)
        self.watchers: list[Callable[[Settings], None]] = []  # called after each reload
        self._reloading = asyncio.Lock()

    def __call__(self) -> Settings:
        return self._settings

    def reload(self) -> ReloadReport:
        """Reads the files again and applies what can change. On ConfigError, nothing has changed."""
        return self._apply(*self._read())

    async def reload_in_thread(self) -> ReloadReport:
        """The same, but a slow disk cannot hold up the event loop. The watchers are still called in it."""
        async with self._reloading:
            return self._apply(*await asyncio.to_thread(self._read))

    def _read(self) -> tuple[Settings, Settings, Certificate]:
        old = self._settings
        try:
            wanted = load_settings(old.origin.file, **old.origin.flags)
            new = apply_live(old, wanted)
            return wanted, new, Certificate.load(new, in_use=self.certificate)
        except ConfigError as error:
            log.error("reload refused; the old settings stay", reason=str(error))
            raise ConfigError(f"the old settings stay: {error}") from None

    def _apply(self, wanted: Settings, new: Settings, certificate: Certificate) -> ReloadReport:
        old = self._settings
        report = ReloadReport(
            changed=list(_differences(old, new)),
            needs_restart=list(_differences(new, wanted)),
            overridden=[f"{name} is set by {wanted.source(name)}" for name in wanted.origin.overridden],
        )
        if certificate.pem != self.certificate.pem:
            report["changed"].append(f"certificate: a new one, valid until {certificate.expiry:%Y-%m-%d}")
        self._settings, self.certificate = new, certificate
        for watcher in self.watchers:
            watcher(new)
        (log.warning if report["needs_restart"] or report["overridden"] else log.info)("reloaded", **report)
        return report


def apply_live(old: Settings, wanted: Settings) -> Settings:
    """The old settings, with the wanted values of those that can change while running."""
    sources = {name: source for name, source in old.origin.sources.items() if not is_live(name)}
    sources |= {name: source for name, source in wanted.origin.sources.items() if is_live(name)}
    cluster = old.cluster
    if all(getattr(cluster, name) == getattr(wanted.cluster, name) for name in _IDENTITY):
        cluster = cluster.model_copy(update={"parties": wanted.cluster.parties})
    origin = replace(wanted.origin, sources=sources, cluster=cluster)
    return old.model_copy(update={name: getattr(wanted, name) for name in LIVE}).with_origin(origin)


def _differences(old: Settings, new: Settings) -> Iterator[str]:
    added, removed = new.clients.keys() - old.clients.keys(), old.clients.keys() - new.clients.keys()
    yield from (f"clients.{name}: added" for name in sorted(added))
    yield from (f"clients.{name}: removed" for name in sorted(removed))
    before, after = old.flat(), new.flat()
    for name, value in after.items():
        if before.get(name, value) != value:
            yield f"{name}: {old.shown(name)} -> {new.shown(name)}"
    yield from _cluster_differences(old.cluster, new.cluster)


def _cluster_differences(old: Cluster, new: Cluster) -> Iterator[str]:
    for name in _IDENTITY:
        if getattr(old, name) != getattr(new, name):
            yield f"the cluster's {name}: {getattr(old, name)} -> {getattr(new, name)}"
    for table in _AGREED_TABLES:
        for (name, was), (_, wanted) in zip(getattr(old, table), getattr(new, table), strict=True):
            if was != wanted:
                yield f"{table}.{name}: {json.dumps(was)} -> {json.dumps(wanted)}"
    for party, (before, after) in enumerate(zip(old.parties, new.parties, strict=True)):
        if names := [name for name, value in after if getattr(before, name) != value]:
            yield f"party {party}'s card: {', '.join(names)}"
