"""What the commands print."""

import sys


def printable(text: object) -> str:
    """Spells out control characters, so that users' text cannot steer a terminal or break a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def complain(message: object) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
