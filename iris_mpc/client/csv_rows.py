"""Reads back the rows that `--csv` printed: as they were, as a spreadsheet saves them, or as files that were joined."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from iris_mpc.errors import ConfigError

MAX_LINES_BEFORE_HEADER = 20
_SERIAL_ID = re.compile(r"\s*(\d{1,19})(?:[.,]00?)?\s*")  # 17.0 is 17, but 17.000 may be seventeen thousand


def read_csv(name: str, lines: Iterable[str], columns: Collection[str]) -> Iterator[tuple[str, dict[str, str]]] | None:
    """Each row's file and line, and its cells by column, as they are read. None if no header has one of the columns.

    The lines keep their endings. A row that cannot be trusted raises ConfigError.
    """
    lines = iter(lines)
    for above, line in enumerate(islice(lines, MAX_LINES_BEFORE_HEADER)):
        # A spreadsheet's separator depends on its country.
        found = {mark: len(set(_names(line.replace('"', "").split(mark))).intersection(columns)) for mark in ",;\t"}
        if any(found.values()):
            return _rows(name, above, line, lines, max(found, key=found.__getitem__), columns)
    return None


def serial_id_in(source: str, cell: str) -> int:
    if not (number := _SERIAL_ID.fullmatch(cell)):
        raise ConfigError(f"{source}: a serial_id is a whole number without separators, not {cell[:40]!r}")
    return int(number[1])


def _rows(
    name: str, above: int, first: str, rest: Iterator[str], separator: str, columns: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    last = first
    spaced = f"{separator} " in first  # otherwise a space belongs to the cell
    lines = (last := line for line in chain([first], rest))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    try:
        header = _names(next(reader))
        if twice := [column for column in columns if header.count(column) > 1]:
            raise ConfigError(f"{name} has two columns named {twice[0]}")
        for cells in reader:
            source = f"{name}, line {above + reader.line_num}"
            if not "".join(cells).strip() or _names(cells[:1]) + cells[1:2] == header[:2]:
                continue  # an empty row, or the header again where files have been joined
            if any(cells[len(header) :]):
                raise ConfigError(f"{source}: the row has more cells than the header")
            if len(cells) < len(header) and not last.endswith(("\n", "\r")):
                raise ConfigError(f"{source}: the last row is cut short")  # what is left of 1234 would be 12
            yield source, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise ConfigError(f"{name}, line {above + reader.line_num}: not valid CSV ({error})") from None


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.removeprefix("\ufeff").strip().lower()) for cell in cells]
