"""Work on blocks of rows, shared between threads.

BLAS would spread only the matrix products over the cores. Giving each thread whole blocks, with
BLAS held to one thread, spreads the elementwise work too and keeps each block in one cache.
"""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from ppca_tfp.typing import Array

Item = TypeVar("Item")
Result = TypeVar("Result")
Sums = TypeVar("Sums", bound=tuple[Any, ...] | np.ndarray)

_BLOCK_CELLS = 2**18
# Each block makes sums for every column, so wide rows get larger blocks, up to a point.
_FEWEST_BLOCK_ROWS, _WIDE_BLOCK_CELLS = 128, 2**22

# glibc hands freed memory back to the system until it has seen one large array freed. Without
# this, every block pays to have its temporaries mapped again, which can triple a pass.
np.empty(30 * 2**20, np.uint8)

_lock = threading.Lock()
_this_thread = threading.local()
_holders = 0
_budget = 1
_limiter: Any = None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it was allowed.

    Idle BLAS threads spin, so a loop over `map_items` should hold this throughout. The limit
    belongs to the process, which is why holders are counted and the last one lifts it.
    """
    global _holders, _budget, _limiter
    with _lock:
        if _holders == 0:
            _budget = max((library.num_threads for library in _blas().lib_controllers), default=1)
            _limiter = _blas().limit(limits=1)
        _holders += 1
    try:
        yield 1 if getattr(_this_thread, "is_worker", False) else _budget
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limiter.restore_original_limits()


def row_slices(start: int, stop: int, width: int, fewest: int = 0) -> list[slice]:
    """Cut rows into equal blocks that fit the cache, when a row needs `width` numbers."""
    width = max(width, 1)
    wide_rows = min(_FEWEST_BLOCK_ROWS, _WIDE_BLOCK_CELLS // width)
    most_rows = max(_BLOCK_CELLS // width, wide_rows, fewest, 1)
    n_blocks = -(-(stop - start) // most_rows)
    edges = [start + (stop - start) * index // n_blocks for index in range(1, n_blocks + 1)]
    return [slice(low, high) for low, high in zip([start, *edges], edges, strict=False)]


def map_items(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed in threads unless already in one."""
    if len(items) <= 1:
        return [function(item) for item in items]
    with serial_blas() as n_threads:
        if n_threads == 1:
            return [function(item) for item in items]
        return list(_pool(n_threads, os.getpid()).map(function, items))


def by_blocks(answer: Callable[[slice], Array], n_rows: int, width: int, n_columns: int) -> Array:
    """Stack `answer(rows)`, (n, n_columns), which holds `width` numbers a row while it works."""
    answers = np.empty((n_rows, n_columns))

    def fill(rows: slice) -> None:
        answers[rows] = answer(rows)

    map_items(fill, row_slices(0, n_rows, width))
    return answers


def sum_items(function: Callable[[Item], Sums], items: Sequence[Item]) -> Sums:
    """Add up `function(item)`, an array or a tuple of arrays, in an order fixed in advance."""
    if len(items) == 1:
        return function(items[0])
    with serial_blas() as n_threads:
        shares = [items[first::n_threads] for first in range(min(n_threads, len(items)))]
        return add_up(map_items(lambda share: add_up(map(function, share)), shares))


def add_up(terms: Iterable[Sums]) -> Sums:
    """Sum arrays, or tuples of arrays field by field, holding one term at a time."""
    return reduce(partial(fieldwise, operator.add), terms)


def fieldwise(operation: Callable[..., Any], first: Sums, *others: Sums) -> Sums:
    """Apply an operation to arrays, or to each field of (named) tuples of arrays."""
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(operation, first, *others))  # type: ignore[return-value]
    return operation(first, *others)


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keep one pool for each process, since a forked child inherits none of its threads."""
    return ThreadPoolExecutor(n_threads, initializer=_become_worker)


def _become_worker() -> None:
    _this_thread.is_worker = True
