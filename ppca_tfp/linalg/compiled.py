"""Loops compiled by Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles without the GIL, and caches if a folder can be written."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, nogil=True, **options)
        except RuntimeError:
            return njit(function, nogil=True, **options)

    return compiled
