"""The command's side of a migration, from its options to its report."""

import fcntl
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing

import msgspec

from iris_mpc.config.settings import Settings
from iris_mpc.config.tables import CLIENT_NAME
from iris_mpc.errors import ConfigError, IrisMpcError
from iris_mpc.service import control
from iris_mpc.upstream.galois import require_width
from iris_mpc.upstream.migration.calls import RECALL, Migration, RowAnswer
from iris_mpc.upstream.migration.changes import changed_rows, check_origin
from iris_mpc.upstream.migration.copying import Pass, State
from iris_mpc.upstream.migration.journal import CopyJournal
from iris_mpc.upstream.migration.own_party import OwnParty
from iris_mpc.upstream.migration.pages import Pages
from iris_mpc.upstream.migration.plan import PAGE_ROWS
from iris_mpc.upstream.migration.source import Source

_ORIGIN_FILE = "migration.origin"


def migrate(
    settings: Settings,
    url: str,
    schema: str | None = None,
    discard: Collection[int] = (),
    timeout_s: float | None = None,
    *,
    ahead: bool = False,
    organisation: str | None = None,
) -> Iterator[State]:
    """Runs one pass, and yields several times a second. `timeout_s` bounds the time without progress."""
    require_width(settings.cluster.width)
    if settings.sqs.start_empty:
        raise ConfigError("with sqs.start_empty, requests would run before the migration: turn it off and restart")
    with ExitStack() as stack:
        source = stack.enter_context(closing(Source(url, schema, settings.party, timeout_s)))
        control.call(settings, "status", timeout_s=timeout_s)
        origin = stack.enter_context((settings.data_dir / _ORIGIN_FILE).open("a+"))
        try:
            fcntl.flock(origin, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"`iris-mpc migrate` is running for party {settings.party} already") from None
        journal = stack.enter_context(closing(CopyJournal(settings.data_dir)))
        party, state = OwnParty(settings, timeout_s), State(source.total)
        while not (standing := party.exchange(None)):
            state.waiting = party.trouble
            yield state
            party.require_progress(state.waiting)
        migration = standing.migration or Migration(_organisation(settings, organisation, None))
        _organisation(settings, organisation, migration)
        if beyond := [row for row in discard if not 1 <= row <= max(source.total, migration.rows)]:
            raise ConfigError(f"--discard {beyond[0]}: the table's ids run from 1 to {source.total}")
        if not migration.ended and journal.is_ahead_of(standing.timeline, migration.turn):
            journal.clear()
        check_origin(source, origin, begun=migration.rows > 0, copied=len(journal) > 0)
        if migration.ended:
            _report_again(party, source, journal, migration, discard, state)
        else:
            pages = stack.enter_context(closing(Pages(source, settings.party, frozenset(discard))))
            yield from Pass(party, source, journal, pages, state, migration, discard, ahead=ahead).steps(standing)
            state.copied, state.deleted, state.notes = len(journal), journal.deleted(), journal.notes()
        state.waiting = None
        yield state


def _organisation(settings: Settings, named: str | None, migration: Migration | None) -> str:
    """Whose the people become: as named, as before, or as the SQS intake's."""
    if named is not None and not re.fullmatch(CLIENT_NAME, named):
        raise ConfigError("--organisation: a name has up to 64 letters, digits, hyphens and underscores")
    organisation = named or (migration.organisation if migration else settings.sqs.organisation)
    if migration and organisation != migration.organisation:
        raise ConfigError(f"--organisation: this migration began for {migration.organisation}")
    if settings.sqs.queue_url and organisation != settings.sqs.organisation:
        raise ConfigError(f"sqs.organisation must be {organisation} too, or the intake could not change these people")
    return organisation


def _report_again(
    party: OwnParty, source: Source, journal: CopyJournal, migration: Migration, discard: Collection[int], state: State
) -> None:
    """After the end, which needs no other operator. Raises if upstream has gone on since."""
    too_late = "The migration has ended, and takes no more. Stop upstream; to start again, empty the data folders"
    if source.total != migration.rows and set(range(source.total + 1, migration.rows + 1) or [0]) - set(discard):
        lengths = f"from a table of {migration.rows:,} rows, and this one has {source.total:,}"
        raise ConfigError(f"the cluster holds people {lengths}. {too_late}")
    state.total, state.ended = migration.rows, True
    if len(journal) == migration.rows:
        if row := next(changed_rows(source, journal, source.total), None):
            raise IrisMpcError(f"row {row} has changed since it was copied. {too_late}")
        state.copied, state.deleted, state.notes = len(journal), journal.deleted(), journal.notes()
        return
    for first in range(1, migration.rows + 1, PAGE_ROWS):
        rows = list(range(first, min(first + PAGE_ROWS, migration.rows + 1)))
        if len(answers := msgspec.convert(party.call(RECALL, rows), list[RowAnswer])) < len(rows):
            raise ConfigError("the migration has ended, and this party no longer has its report")
        state.copied += len(answers)
        state.deleted += sum(answer.fate == "deleted" for answer in answers)
        state.notes += sorted((answer.row, answer.text) for answer in answers if answer.text)
