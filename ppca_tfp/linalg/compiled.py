"""Loops compiled by Numba, with as little compiling and loading as each use needs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

from numba import njit, typeof
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from ppca_tfp.caching import cached_property


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles without the GIL, and caches if a folder can be written."""
    return partial(_Loop, options=options)


class _Loop:
    """A function that Python or another loop can call.

    Numba would give every function two wrappers, for callers in Python and in C, which take as
    long to compile as a short loop does. Here a loop has one only if Python calls it.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._compile = partial(njit, function, nogil=True, no_cfunc_wrapper=True, **options)
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        return self._for_python(*arguments)

    @cached_property
    def _for_python(self) -> Any:
        dispatcher: Any = self._compile()
        with suppress(RuntimeError):  # No folder can be written.
            dispatcher._cache = _Cache(dispatcher.py_func)
        return dispatcher

    @cached_property
    def _for_loops(self) -> Any:
        return self._compile(no_cpython_wrapper=True)

    @property
    def _numba_type_(self) -> Any:
        return typeof(self._for_loops)


class _Cache(FunctionCache):
    """Loads machine code without importing the compiler's library, which takes 0.3 s."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
