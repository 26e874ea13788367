"""Columns that describe a group, such as a subject's sex, and so are the same in all its rows.

Rows follow the timeline's order, and `starts` (G,) says where each group begins.
"""

import numpy as np

from ppca_tfp.typing import Array, Indices

# How often a column that varies freely may agree within every group by luck.
_FALSE_ALARMS = 1e-3


def constant_columns(cells: Array, starts: Indices) -> Indices:
    """Return the columns of (N, D) that vary only between groups, beyond what luck explains."""
    counts = np.add.reduceat(np.isfinite(cells), starts, dtype=np.intp)
    n_agreements = (counts - 1).clip(0).sum(axis=0)
    found = []
    for column in np.flatnonzero(
        ~(np.fmax.reduceat(cells, starts) > np.fmin.reduceat(cells, starts)).any(axis=0)
    ):
        own = cells[:, column]
        sizes = np.unique(own[~np.isnan(own)], return_counts=True)[1]
        # The chance that two cells are equal.
        chance = sizes @ sizes / max(sizes.sum(), 1) ** 2
        if chance ** n_agreements[column] < _FALSE_ALARMS:
            found.append(column)
    return np.array(found, np.intp)


def shared(cells: Array, starts: Indices) -> Array:
    """Fill the gaps of (N, J) with their group's value, if it shows one and only one."""
    least = np.fmin.reduceat(cells, starts)
    agreed = np.where(least == np.fmax.reduceat(cells, starts), least, np.nan)
    return np.where(np.isnan(cells), spread(agreed, starts, len(cells)), cells)


def group_means(cells: Array, starts: Indices) -> Array:
    """Replace each row of (N, ...) by its group's mean."""
    sizes = np.diff(starts, append=len(cells))
    return spread((np.add.reduceat(cells, starts).T / sizes).T, starts, len(cells))


def spread(by_group: np.ndarray, starts: Indices, n_rows: int) -> np.ndarray:
    """Repeat each group's row (G, ...) for all of its rows."""
    return np.repeat(by_group, np.diff(starts, append=n_rows), axis=0)
