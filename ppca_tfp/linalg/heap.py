"""Letting each block of a pass reuse the memory that the last one freed.

glibc hands freed memory back to the system, so every block would pay to have its temporaries
mapped again. That can triple a pass, and smaller blocks do not help. No setting is changed here.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

# glibc first maps every array of 128 kB or more by itself, and adapts that size up to 32 MB.
_SMALL_BYTES, _SCRATCH_BYTES = 2**16, 30 * 2**20


def expect_arrays(n_numbers: int) -> None:
    """Prepare for temporaries of this size. Small ones are reused anyway."""
    if 8 * n_numbers > _SMALL_BYTES:
        _free_a_large_array()


@cache
def _free_a_large_array() -> None:
    """glibc keeps twice the largest array that it has seen freed. This one is never touched."""
    np.empty(_SCRATCH_BYTES, np.uint8)


@contextmanager
def scratch_space() -> Iterator[None]:
    """Hold free memory in this thread's heap, if glibc is told not to adapt, as in Dask's workers.

    Only the top of a heap is handed back. So the small arrays under the one that is kept become a
    hole, which serves arrays of any size until that one goes too.
    """
    count = _SCRATCH_BYTES // _SMALL_BYTES if "MALLOC_TRIM_THRESHOLD_" in os.environ else 0
    arrays = [np.empty(_SMALL_BYTES, np.uint8) for _ in range(count)]
    del arrays[:-1]
    yield
