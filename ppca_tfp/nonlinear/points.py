"""Rows with gaps as points whose ordinary distances and inner products are the expected ones.

Under a fitted density a row has a mean m and a total variance v. For two different rows,

    E ‖x - x'‖² = ‖m - m'‖² + v + v',        E xᵀx' = mᵀm'.

Both are what (m, √v, 0) and (m', 0, √v') give, so any kernel or neighbour search takes gaps once
rows have these two extra coordinates. A *point* is the first form, and its *partner* the second.
A point with itself gives the remaining case: a distance of 0, and E xᵀx = mᵀm + v.
"""

from typing import Any

import numpy as np

from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array


def as_points(data: Array, origin: Array, scale: Array) -> Array:
    """Return (data - origin) / scale with two more columns of zeros, (N, D + 2). Gaps stay NaN."""
    points = np.zeros((len(data), data.shape[1] + 2))
    is_scaled = (scale != 1).any()

    def fill(rows: slice) -> None:
        part = np.subtract(data[rows], origin, out=means(points)[rows])
        if is_scaled:
            part /= scale

    map_items(fill, row_slices(0, *data.shape))
    return points


def expected_points(data: Array, origin: Array, scale: Array, density: Any) -> Array:
    """Return (m, √v, 0) for each row, (N, D + 2), given a fitted density model."""
    points = as_points(density.impute(data), origin, scale)
    deviations = density.impute_std(data)
    points[:, -2] = np.sqrt(np.einsum("nd,nd,d->n", deviations, deviations, scale**-2.0))
    return points


def partners(points: Array) -> Array:
    """Return (m, 0, √v). Complete rows are their own partners, and are not copied."""
    if not is_uncertain(points):
        return points
    return np.column_stack([means(points), points[:, -1], points[:, -2]])


def means(points: Array) -> Array:
    """Return m, (..., D), as a view."""
    return points[..., :-2]


def variances(points: Array) -> Array:
    """Return v, (...,), of points or of partners."""
    return np.square(points[..., -2:]).sum(axis=-1)


def is_uncertain(points: Array) -> bool:
    """Tell whether any of these rows had a gap."""
    return bool(points[:, -2].any())
