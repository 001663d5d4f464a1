"""Whom `delete` is to erase: serial ids, or rows as other commands print them and as a spreadsheet saves them."""

import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from iris_mpc.cli.cells import unescape
from iris_mpc.client.csv_rows import read_csv, serial_id_in
from iris_mpc.client.files import STDIN, label, parse_record
from iris_mpc.client.records import split_records
from iris_mpc.errors import ConfigError, TemplateError

COLUMNS = ("serial_id", "reference")


class Target(NamedTuple):
    serial_id: int | None
    reference: str | None
    source: str | None = None


def read_targets(arguments: list[str]) -> list[Target]:
    """Each argument is a serial id, a file or `-`. All are read before any is sent, so a wrong list erases nobody."""
    targets = []
    for argument in arguments:
        if argument.isdecimal() or not (argument == STDIN or Path(argument).exists()):
            targets.append(Target(_word(argument, "name a file that exists, or a reference with --reference"), None))
        elif argument == STDIN:
            targets += _listed("standard input", sys.stdin.buffer.read())
        else:
            targets += _listed(argument, Path(argument).read_bytes())
    return targets


def _listed(name: str, data: bytes) -> Iterator[Target]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f'{name} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None
    if text.lstrip().startswith(("{", "[")):
        return _json_targets(name, text)
    if rows := read_csv(name, io.StringIO(text, newline=""), COLUMNS):
        return _csv_targets(rows)
    advice = f"{name} must hold serial ids alone, or --json or --csv rows with a serial_id or reference column"
    return (Target(_word(word, advice), None) for word in text.split())


def _word(word: str, advice: str) -> int:
    if not (word.isdecimal() and len(word) < 20):
        raise ConfigError(f"a SERIAL_ID is a whole number, not {word[:40]!r}; {advice}")
    return int(word)


def _json_targets(name: str, text: str) -> Iterator[Target]:
    for record in split_records(io.StringIO(text, newline=None)):
        source = f"{name}, line {record.line}"
        try:
            fields = parse_record(record)
            _refuse_rejected(source, fields)
            yield _target(source, *(label(fields, column) for column in COLUMNS))
        except TemplateError as error:
            raise ConfigError(f"{source}: {error}") from None


def _csv_targets(rows: Iterable[tuple[str, dict[str, str]]]) -> Iterator[Target]:
    for source, fields in rows:
        _refuse_rejected(source, fields)
        yield _target(source, *(unescape(fields.get(column, "")) or None for column in COLUMNS))


def _refuse_rejected(source: str, fields: Mapping[str, Any]) -> None:
    """A rejected result echoes its reference, which may be somebody else's: that is often why it was rejected."""
    if fields.get("status") == "rejected" and fields.get("error_code"):
        raise ConfigError(
            f"{source}: the row is a rejected request's result, so it may name the wrong person; take such rows out"
        )


def _target(source: str, serial_id: str | None, reference: str | None) -> Target:
    if not (serial_id and serial_id.strip()):
        if reference is None:
            raise ConfigError(f"{source}: the row has neither a serial_id nor a reference")
        return Target(None, reference, source)
    return Target(serial_id_in(source, serial_id), reference, source)
