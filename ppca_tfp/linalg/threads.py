"""Work on blocks of rows, shared between threads.

BLAS would spread only the matrix products over the cores. Giving each thread whole blocks, with
BLAS held to one thread, spreads the elementwise work too and keeps each block in one cache.
"""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial, reduce
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from ppca_tfp.linalg.heap import expect_arrays
from ppca_tfp.typing import Array

Item = TypeVar("Item")
Result = TypeVar("Result")
Sums = TypeVar("Sums", bound=tuple[Any, ...] | np.ndarray)

_BLOCK_CELLS = 2**18
# Each block makes sums for every column, so wide rows get larger blocks, up to a point.
_FEWEST_BLOCK_ROWS, _WIDE_BLOCK_CELLS = 128, 2**22

_lock = threading.Lock()
_this_thread = threading.local()
# The limit on BLAS that is in force, the thread that set it, and what BLAS was allowed before.
_limit: Any = None
_holder: int | None = None
_budget = 1


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    """Count the threads to use where threadpoolctl knows no BLAS, as with Apple's Accelerate."""
    stated = os.environ.get("VECLIB_MAXIMUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    return max(int(stated), 1) if stated.isdecimal() else cpu_count()


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it was allowed.

    Idle BLAS threads spin, so a loop over `map_items` should hold this throughout. The limit
    belongs to the process, but only the thread that set it can lift it. So the first caller does
    both, and any that outlasts it sets the limit again at its next pass.
    """
    global _limit, _holder, _budget
    is_worker = getattr(_this_thread, "is_worker", False)
    with _lock:
        if is_first := _holder is None and not is_worker:
            _budget = max((lib.num_threads for lib in _blas().lib_controllers), default=_cores())
            _limit, _holder = _blas().limit(limits=1).__enter__(), threading.get_ident()
    try:
        yield 1 if is_worker else _budget
    finally:
        if is_first:
            with _lock:
                _holder = None
                _limit.__exit__(None, None, None)


def _after_fork() -> None:
    """A child has only the thread that forked, so neither the pool nor any other holder."""
    global _holder
    _pool.cache_clear()
    _lock.release()
    if _holder not in (None, threading.get_ident()):
        with _limit:
            _holder = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork
    )


def row_slices(start: int, stop: int, width: int, fewest: int = 0) -> list[slice]:
    """Cut rows into equal blocks that fit the cache, when a row needs `width` numbers."""
    width = max(width, 1)
    wide_rows = min(_FEWEST_BLOCK_ROWS, _WIDE_BLOCK_CELLS // width)
    most_rows = max(_BLOCK_CELLS // width, wide_rows, fewest, 1)
    expect_arrays(min(most_rows, stop - start) * width)
    n_blocks = -(-(stop - start) // most_rows)
    edges = [start + (stop - start) * index // n_blocks for index in range(1, n_blocks + 1)]
    return [slice(low, high) for low, high in zip([start, *edges], edges, strict=False)]


def map_items(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed in threads unless already in one."""
    if len(items) <= 1:
        return [function(item) for item in items]
    with serial_blas() as n_threads:
        futures = _submitted(function, items, n_threads) if n_threads > 1 else []
        try:
            return [*(future.result() for future in futures), *map(function, items[len(futures) :])]
        finally:
            for future in futures:
                future.cancel()


def _submitted(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Future[Result]]:
    """Hand the pool as many items as it takes. Once the main thread has returned, that is none."""
    futures = []
    try:
        for item in items:
            futures.append(_pool(n_threads).submit(function, item))
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    return futures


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
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, initializer=_become_worker)


def _become_worker() -> None:
    _this_thread.is_worker = True
    # MKL, and any BLAS on OpenMP, may keep a limit for each thread. If not, the holder lifts this.
    with _lock:
        if _holder is not None:
            _blas().select(internal_api="mkl", threading_layer="openmp").limit(limits=1)
