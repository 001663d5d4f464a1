"""Reads from a trail or from receipts who has been erased, and which serial ids have been given out."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from iris_mpc.client.csv_rows import read_csv, serial_id_in
from iris_mpc.errors import ConfigError

MAX_SERIAL_ID = 100_000_000  # a party's memory has a place for each, so a slip of the hand must not go far
_RECEIPT = {"serial_id", "organisation", "time"}


class Erasures(NamedTuple):
    serial_ids: set[int]
    highest: int | None  # the highest serial id that a trail names. None without one, as receipts do not show it
    with_records: set[str]  # the organisations that have erased refused records, which no trail can name


def read_erasures(paths: Iterable[Path], cluster_id: str) -> Erasures:
    """A file is JSON Lines, or CSV with a header. Raises ConfigError at a row that is no trail's and no receipt."""
    erased, highest, with_records = set[int](), None, set[str]()
    for source, row in chain.from_iterable(map(_rows, paths)):
        named = _serial_ids(source, row.get("serial_id"))
        if row.get("cluster", cluster_id) != cluster_id:
            raise ConfigError(f"{source}: it is another cluster's")
        if "kind" in row and "status" in row:
            named += _serial_ids(source, row.get("matched_serial_ids"))
            if row["status"] != "rejected":  # such a request may have named any number
                highest = max([highest or 0, *named])
            if (row["kind"], row["status"]) == ("delete", "deleted"):  # a migration may undo its own
                erased.update(named)
                with_records.update(() if named else [str(row.get("organisation", ""))])
        elif named and row.keys() >= _RECEIPT and not row.keys() & {"reference", "matched_serial_id"}:
            erased.update(named)
        else:
            raise ConfigError(f"{source}: it is neither a row of the trail nor a receipt")
    if beyond := [serial_id for serial_id in (*erased, highest or 0) if serial_id > MAX_SERIAL_ID]:
        raise ConfigError(f"serial id {beyond[0]} is above {MAX_SERIAL_ID}, the highest that a cluster can move to")
    return Erasures(erased, highest, with_records)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its file and line. A trail can be larger than the memory, so they are read one by one."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        start, first = next(numbered, (0, ""))
        if first.lstrip().startswith("{"):
            for number, line in chain([(start, first)], numbered):
                yield f"{path}, line {number}", _json_object(f"{path}, line {number}", line)
        elif first:
            if not (rows := read_csv(str(path), chain(["\n"] * (start - 1), [first], file), ["serial_id"])):
                raise ConfigError(f"{path} is neither JSON Lines, nor CSV with a column serial_id, in UTF-8")
            yield from rows


def _json_object(source: str, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ConfigError(f"{source}: it is not one whole JSON object")
    return row


def _serial_ids(source: str, cell: object) -> list[int]:
    """Of a number, a list, nothing, or the text that any of these becomes in CSV."""
    words = cell if isinstance(cell, list) else [] if cell in (None, "") else str(cell).split("|")
    if not all(serial_ids := [serial_id_in(source, str(word)) for word in words]):
        raise ConfigError(f"{source}: serial ids start at 1")
    return serial_ids
