"""Values of a discrete column that so few rows have that their effect would be those rows."""

import numpy as np

from ppca_tfp.imputer.factors import Factor, fewest_rows
from ppca_tfp.typing import Array

#: A number with no more values than this is discrete.
MOST_VALUES = 7
_ROWS_PROBED = 200


def detached(cells: Array, factors: dict[int, Factor]) -> Array:
    """Move each such cell of a table (N, D) to a new row of its own, at the end.

    The value keeps its share of the column, but nothing can be learned of the rows that had it.
    """
    probed = np.sort(cells[:_ROWS_PROBED], axis=0)
    is_few = (np.diff(probed, axis=0) > 0).sum(axis=0) < MOST_VALUES
    moved = []
    for column in sorted({*np.flatnonzero(is_few).tolist(), *factors}):
        rows = np.flatnonzero(~np.isnan(cells[:, column]))
        own, fewest = cells[rows, column], fewest_rows(len(rows))
        own = factors[column].classes[own.astype(np.intp)] if column in factors else own
        _, places, counts = np.unique(own, return_inverse=True, return_counts=True)
        is_discrete = column in factors or len(counts) <= min(MOST_VALUES, len(rows) / 10)
        if is_discrete and counts.max(initial=0) >= fewest:
            moved += [(row, column) for row in rows[counts[places] < fewest]]
    if not moved:
        return cells
    rows, columns = np.transpose(moved)
    table = np.vstack([cells, np.full((len(moved), cells.shape[1]), np.nan)])
    table[len(cells) + np.arange(len(moved)), columns] = cells[rows, columns]
    table[rows, columns] = np.nan
    return table
