"""Sums over the other rows of a series, weighted by decay^steps. Rows follow a timeline's order."""

import numpy as np

from ppca_tfp.dynamic.times import BEGINS, RESUMES
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices


def sums_and_counts(values: Array, steps: Indices, decay: Array) -> tuple[Array, Array]:
    """Return `neighbour_sums` of the values (N, D) that are not NaN, and of their weights."""
    counts = neighbour_sums(np.isfinite(values).astype(np.float64), steps, decay)
    return neighbour_sums(np.nan_to_num(values), steps, decay), counts


def neighbour_sums(values: Array, steps: Indices, decay: Array) -> Array:
    """Return Σ w x over the other rows of each row's series, (N, D)."""
    distinct, kinds = np.unique(steps, return_inverse=True)
    carried = decay ** np.where(distinct == RESUMES, np.inf, distinct.clip(0))[:, None]
    carried[distinct == BEGINS] = 0
    return _both_ways(np.ascontiguousarray(values), kinds, carried)


@compiler()
def _both_ways(values: Array, kinds: Indices, carried: Array) -> Array:
    n_rows, n_columns = values.shape
    sums, later = np.zeros(values.shape), np.zeros(n_columns)
    for row in range(1, n_rows):
        for d in range(n_columns):
            sums[row, d] = carried[kinds[row], d] * (sums[row - 1, d] + values[row - 1, d])
    for row in range(n_rows - 2, -1, -1):
        for d in range(n_columns):
            later[d] = carried[kinds[row + 1], d] * (later[d] + values[row + 1, d])
            sums[row, d] += later[d]
    return sums
