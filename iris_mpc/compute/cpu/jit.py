"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., None])

INT = numba.int64


def reads(dtype: str, dimensions: int) -> Any:
    return numba.types.Array(getattr(numba, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int) -> Any:
    return numba.types.Array(getattr(numba, dtype), dimensions, "C")


def kernel(*arguments: Any) -> Callable[[F], F]:
    """Compiles a function for these argument types, at import. It runs without the GIL and checks no index.

    Numba's cache notices a change only in the kernel's own file, not in the code that it inlines from others.
    """

    def compile_(function: F) -> F:
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        try:
            return cast(F, numba.njit(numba.void(*arguments), cache=True, **options)(function))
        except (RuntimeError, OSError):  # the cache has nowhere to go, or its disk is full
            return cast(F, numba.njit(numba.void(*arguments), **options)(function))

    return compile_
