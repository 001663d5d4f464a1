"""The text of the kernels, as the compiler gets it."""

import re
from pathlib import Path

from iris_mpc.compute.backend import PRIME, SCREEN_BITS

_PACKAGE = Path(__file__).resolve().parents[2]
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"  # wheel, checkout

FAMILIES = ("random", "gates", "arithmetic", "seal", "table")
FAMILIES_BY_WIDTH = ("fragments", "products", "scores")


def source(family: str) -> str:
    """One family with its headers written out, so that CuPy's cache notices a change in any of them."""
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (FOLDER / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"$', lambda line: expand(line[1]), text, flags=re.MULTILINE)

    return expand(f"{family}.cu")


def kernel_names(text: str) -> list[str]:
    return re.findall(r"^KERNEL\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", text, re.MULTILINE)


def options(width: int | None) -> tuple[str, ...]:
    shape = (f"-DWIDTH={width}", f"-DP={PRIME[width]}", f"-DBITS={SCREEN_BITS}") if width else ()
    return ("-std=c++17", *shape)
