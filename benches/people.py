"""The benchmarks' people, and a check of what they are told."""

import itertools
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from iris_mpc.api import Result
from iris_mpc.client import Person
from iris_mpc.iris import synthetic
from iris_mpc.iris.template import Template

_LEFT_EYES = 512
_strangers = itertools.count()


def resident(number: int, width: int, **fields: Any) -> Person:
    """One of those who fill a database. They share eyes, but never both, so that millions are quick to make."""
    right, left = divmod(number, _LEFT_EYES)
    return Person(_eye(left, width), _eye(_LEFT_EYES + right, width), **fields)


def stranger(width: int, **fields: Any) -> Person:
    """Somebody new."""
    return Person(*synthetic.person(np.random.default_rng([1, next(_strangers)]), width), **fields)


def strangers(count: int, width: int) -> list[Person]:
    return [stranger(width) for _ in range(count)]


def expect(status: str, results: Iterable[Result]) -> list[Result]:
    """A wrong answer has no speed."""
    results = list(results)
    if wrong := [result for result in results if result.status != status]:
        raise RuntimeError(f"expected {status}, got {wrong[0]}")
    return results


def write_people(path: Path, people: Iterable[Person], times: int = 1) -> Path:
    """A JSON Lines file with these people, so many times over."""
    lines = msgspec.json.Encoder(enc_hook=Template.serialize).encode_lines(
        {"left": person.left, "right": person.right, "serial_id": person.serial_id} for person in people
    )
    with path.open("wb") as file:
        file.writelines(itertools.repeat(lines, times))
    return path


@cache
def _eye(number: int, width: int) -> Template:
    return synthetic.eye(np.random.default_rng([0, number]), width)
