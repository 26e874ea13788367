"""Affine maps of complete rows, each as one matrix product.

Subtracting the centre first would take as long as the product. It is done only where a column lies
so far from zero, for its spread, that its offset would otherwise cost digits.
"""

from typing import TypeGuard

import numpy as np

from ppca_tfp.data.rows import Rows, less, shows_gaps_early
from ppca_tfp.linalg.threads import map_items, row_slices, sum_items
from ppca_tfp.typing import Array

# Offsets of so many standard deviations cost two digits: of a projection, and of a covariance.
_HARMLESS_OFFSET, _HARMLESS_SQUARED_OFFSET = 100, 10
_ROWS_FOR_SPREAD = 128


def may_be_complete(data: Array | Rows) -> TypeGuard[Array]:
    """Say whether a table is an array whose first rows have no gaps."""
    return isinstance(data, np.ndarray) and not shows_gaps_early(data)


def project(
    data: Array, centre: Array, variance: Array, matrix: Array, shift: Array | float = 0.0
) -> Array:
    """Return (x - centre) A + shift, (N, M), for A (D, M). A row with a gap gives NaN.

    `variance` (D,) is what the columns are expected to have.
    """
    is_far = matrix[centre**2 > _HARMLESS_OFFSET**2 * variance].any()
    offset = np.reshape(shift if is_far else shift - centre @ matrix, (-1, 1))
    # By columns, so that the offset is added in long loops.
    found = np.empty((matrix.shape[1], len(data)))

    def fill(rows: slice) -> None:
        values = less(data[rows], centre) if is_far else data[rows]
        np.matmul(matrix.T, values.T, out=found[:, rows])
        found[:, rows] += offset

    map_items(fill, row_slices(0, *data.shape))
    return found.T


def reconstruct(latent: Array, matrix: Array, centre: Array) -> Array:
    """Return z A + centre, (N, D), for rows z (N, M) and A (M, D)."""
    padded = np.empty((len(latent), len(matrix) + 1), order="F")
    padded[:, :-1], padded[:, -1] = latent, 1
    return padded @ np.vstack([matrix, centre])


def complete_moments(data: Array) -> tuple[Array, Array] | None:
    """Return the mean (D,) and covariance (D, D) of an array; None if it has gaps."""
    if shows_gaps_early(data):
        return None
    some = data[:: max(len(data) // _ROWS_FOR_SPREAD, 1)]
    if is_near_zero(some.mean(axis=0), some.var(axis=0)):
        mean, covariance = _moments_about(data, None)
        if np.isnan(mean).any():
            return None
        if is_near_zero(mean, covariance.diagonal()):
            return mean, covariance
    offset, covariance = _moments_about(data, data[0])
    return None if np.isnan(offset).any() else (data[0] + offset, covariance)


def is_near_zero(mean: Array, variance: Array) -> bool:
    """Say whether columns can be squared without being centred first."""
    return bool((mean**2 <= _HARMLESS_SQUARED_OFFSET**2 * variance).all())


def _moments_about(data: Array, origin: Array | None) -> tuple[Array, Array]:
    def sums(rows: slice) -> tuple[Array, Array]:
        values = data[rows] if origin is None else less(data[rows], origin)
        return np.ones(len(values)) @ values, values.T @ values

    total, products = sum_items(sums, row_slices(0, *data.shape))
    offset = total / len(data)
    return offset, products / len(data) - np.outer(offset, offset)
