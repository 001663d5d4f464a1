"""Prints results as they arrive, as JSON Lines or as a table, and keeps nothing but their counts."""

import sys
from collections import Counter
from collections.abc import Sequence

import typer

from iris_mpc.api import MAX_REQUEST_ID_LEN, Result
from iris_mpc.cli.output import emit, json_line, printable

MATCHES_SHOWN = 10
_COLOURS = {"duplicate": "yellow", "not_verified": "yellow", "rejected": "red"}


class Report:
    def __init__(self, as_json: bool) -> None:
        self.counts: Counter[str] = Counter()
        self._as_json = as_json
        self._replayed = 0

    def add(self, results: Sequence[Result]) -> None:
        if not (self._as_json or self.counts):
            emit([typer.style(_columns("request", "status", "serial id", "details"), bold=True)])
        emit(map(json_line if self._as_json else _row, results))
        self.counts.update(result.status for result in results)
        self._replayed += sum(result.replayed for result in results)

    def summarise(self, seconds: float) -> None:
        if not (total := self.counts.total()):
            print("warning: the input holds no records", file=sys.stderr)
        if self._as_json or not total:
            return
        statuses = ", ".join(f"{count:,} {status}" for status, count in self.counts.most_common())
        replayed = f" ({self._replayed:,} replayed from earlier)" if self._replayed else ""
        emit(["", f"{total:,} request{'s' * (total != 1)} in {seconds:.1f} s: {statuses}{replayed}"])


def _columns(request: str, status: str, serial_id: object, details: str, colour: str | None = None) -> str:
    status = typer.style(f"{status:12}", fg=colour) if colour else f"{status:12}"
    return f"{request:{MAX_REQUEST_ID_LEN}}  {status}  {serial_id:>9}  {details}".rstrip()


def _row(result: Result) -> str:
    notes = (result.error, _matches(result), "replayed" * result.replayed)
    details = printable("; ".join(filter(None, notes)))
    colour = _COLOURS.get(result.status, "green")
    return _columns(printable(result.request_id), result.status, result.serial_id or "", details, colour)


def _matches(result: Result) -> str:
    names = []
    for match in result.matches[:MATCHES_SHOWN]:
        notes = (match.reference, "mirrored" * match.mirrored, "one eye" * (match.eyes_compared == 1))
        note = ", ".join(filter(None, notes))
        names.append(f"{match.serial_id} ({note})" if note else str(match.serial_id))
    if len(result.matches) > MATCHES_SHOWN:
        names.append(f"and {len(result.matches) - MATCHES_SHOWN:,} more")
    return f"matches {', '.join(names)}" if names else ""
