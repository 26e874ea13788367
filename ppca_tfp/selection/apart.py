"""Columns that are all but never observed in one row, as when two forms ask different questions.

The table says nothing of how two such columns relate, beyond what the columns seen with both
imply. A model still settles on some relation and is sure of it, and no hidden cell can test it.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import pdtr

from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

# Two columns are apart if they share fewer rows than this, and too few for chance at this level.
_FEWEST_SHARED_ROWS, _FALSE_ALARMS = 10, 0.1
# Each costs one more prediction of its rows.
_MOST_SEPARATIONS = 4
_MOST_COLUMNS_PAIRED = 256


@record("separation")
class Separation(NamedTuple):
    """Some columns (D,), and the columns (D,) that they are not seen with."""

    columns: Mask
    others: Mask


def find_separations(data: Array, is_rough: bool = False) -> list[Separation]:
    """Group the columns of a table (N, D) by the columns that they are not seen with.

    Gaps at random also leave some pairs unseen, but there a hidden cell is no better off than a
    gap, so those pairs do not count. A search that `is_rough` serves only to widen intervals. It
    allows a false alarm, and looks for the others in only some of a wide table's columns.
    """
    n_rows, n_columns = data.shape
    counts = np.isfinite(data).sum(axis=0)
    gappy = np.flatnonzero(counts + counts.min() < n_rows + _FEWEST_SHARED_ROWS)
    seen, counts = np.isfinite(data[:, gappy]).astype(np.float32), counts[gappy]
    level = (1 if is_rough else _FALSE_ALARMS) / n_columns**2
    stride = 1 + is_rough * (n_columns // _MOST_COLUMNS_PAIRED)
    columns_of: dict[bytes, list[int]] = {}
    for part in row_slices(0, len(gappy), len(gappy) // stride):
        shared = seen[:, part].T @ seen[:, ::stride]
        expected = np.outer(counts[part], counts[::stride]) / n_rows
        is_apart = (shared < _FEWEST_SHARED_ROWS) & (expected > -np.log(level))
        is_apart[is_apart] = pdtr(shared[is_apart], expected[is_apart]) < level
        for column, others in zip(gappy[part], is_apart, strict=True):
            if others.any():
                columns_of.setdefault(others.tobytes(), []).append(column)
    # Sorting puts like patterns side by side, and too many are merged with their neighbours.
    size = min(len(columns_of), _MOST_SEPARATIONS)
    columns, others = np.zeros((2, size, n_columns), bool)
    for place, pattern in enumerate(sorted(columns_of)):
        group = place * size // len(columns_of)
        columns[group, columns_of[pattern]] = True
        others[group, gappy[::stride]] |= np.frombuffer(pattern, bool)
    return list(map(Separation, columns, others))
