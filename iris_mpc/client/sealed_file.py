"""Sealing people into a file, which may grow all day. Nothing in it is ever overwritten."""

import os
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from iris_mpc.api import Result
from iris_mpc.client.line_file import LineFile
from iris_mpc.client.person import Person
from iris_mpc.client.records import MAX_RECORD_CHARS
from iris_mpc.client.sealed import SealedRecord
from iris_mpc.client.sealing import Sealer
from iris_mpc.errors import ConfigError
from iris_mpc.refusals import Refusal

AT_ONCE = 64  # records that share one wait for the disk
_Held = tuple[bytes, tuple[int, ...]]


class SealResult(Struct, frozen=True):
    """What became of one record."""

    request_id: str | None
    reference: str | None
    status: Literal["sealed", "rejected"]
    replayed: bool = False
    """The file held this record already."""
    error: str | None = None
    error_code: str | None = None
    source: str | None = None
    """The file and line that it came from."""


def seal_into(
    path: str | os.PathLike[str], sealer: Sealer, people: Iterable[Person | Result], at_once: int = AT_ONCE
) -> Iterator[list[SealResult]]:
    """Adds the people to the file, `at_once` at a time, and yields their results once they are on the disk."""
    with LineFile(path) as file:
        held = set(_contents(file))
        lines: list[bytes] = []
        results: list[SealResult] = []
        try:
            for person in people:
                results.append(_seal(person, sealer, held, lines))
                if len(results) >= at_once:
                    group, lines = lines, []
                    file.append(group)
                    yield results
                    results = []
        finally:
            file.append(lines)  # also when the input fails, or after Ctrl-C: it may not be there to read again
        if results:
            yield results


def _seal(person: Person | Result, sealer: Sealer, held: set[_Held], lines: list[bytes]) -> SealResult:
    if isinstance(person, Result):
        return SealResult(person.request_id, person.reference, "rejected", False, person.error, person.error_code)
    record = sealer.seal(person)
    if isinstance(record, Refusal):
        error = f"{person.source}: {record.message}" if person.source else record.message
        return SealResult(
            person.request_id, person.reference, "rejected", False, error, str(record.code), person.source
        )
    replayed = _held(record) in held
    if not replayed:
        lines.append(msgspec.json.encode(record))
        held.add(_held(record))
    return SealResult(record.request_id, record.reference, "sealed", replayed, source=person.source)


def _contents(file: LineFile) -> Iterator[_Held]:
    """Of the file's intact records. Raises ConfigError if it is a file of something else, such as plain templates."""
    decoder = msgspec.json.Decoder(SealedRecord)
    for line in file.lines(MAX_RECORD_CHARS):
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError) as error:
            cut_short = line.startswith(b'{"'[: len(line)]) and not isinstance(error, msgspec.ValidationError)
            if b'"iris_codes"' in line or not (cut_short or b'"sealed"' in line):
                raise ConfigError(f"{file.path} holds other things than sealed records; name another file") from None
        else:
            if record.sealed.record == record.digest():
                yield _held(record)


def _held(record: SealedRecord) -> _Held:
    return record.content(), record.known_matches
