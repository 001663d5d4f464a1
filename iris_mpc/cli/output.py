"""What every command needs in order to print."""

import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import typer

INTERRUPTED, PIPE_CLOSED = 130, 141  # the exit statuses that shells give to SIGINT and SIGPIPE


def printable(text: object) -> str:
    """Spells out control characters, so that users' text cannot steer a terminal or break a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def complain(message: object) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def emit(lines: Iterable[str]) -> None:
    """Prints to standard output now, with colours only on a terminal. If nobody reads any more, exits quietly."""
    try:
        typer.echo("".join(f"{line}\n" for line in lines), nl=False, color=False if os.getenv("NO_COLOR") else None)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        raise typer.Exit(PIPE_CLOSED) from None


def json_line(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, a line a row, whatever the terminal's width."""
    table = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    first, *rest = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    emit([typer.style(first, bold=True), *rest])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back a first Ctrl-C until the block is done."""
    pressed = False

    def hold(*_: object) -> None:
        nonlocal pressed
        if pressed:
            raise KeyboardInterrupt
        pressed = True

    previous = signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed:
        signal.raise_signal(signal.SIGINT)
