"""A run's results, as JSON and as Markdown."""

import math
import platform
import re
from pathlib import Path
from typing import Self

import msgspec
import psutil
from msgspec import Struct

from benches.harness import Cell, Row, Target, cores

DEFAULT_PATH = Path("results/benches.json")


class Table(Struct):
    rows: list[Row]
    seconds: float  # that the benchmark took


class Results(Struct):
    machine: str
    device: str
    tiny: bool
    tables: dict[str, Table] = {}

    @classmethod
    def load(cls, path: Path) -> Self:
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    processor = model[1] if model else platform.machine()
    return f"{cores()} cores of {processor}, {memory:.0f} GiB of memory, Python {platform.python_version()}"


def markdown(rows: list[Row]) -> str:
    titles = list(dict.fromkeys(title for row in rows for title in row))
    lines = [titles, *([_text(row.get(title)) for title in titles] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, line, widths))} |" for line in lines)


def _text(cell: Cell) -> str:
    if isinstance(cell, Target):
        bound = f"≥ {cell.least:,g}" if cell.least is not None else f"≤ {cell.most:,g}"
        return f"{_text(cell.value)} ({bound})" if cell.met else f"**{_text(cell.value)} (not {bound})**"
    if isinstance(cell, float):
        return f"{cell:,.{min(2, max(0, 2 - math.floor(math.log10(abs(cell) or 100))))}f}"
    return f"{cell:,}" if isinstance(cell, int) else cell or ""
