"""The moments, draws and distributions of gaps under full-covariance Gaussians, by `full_row`."""

import numpy as np
from scipy.special import ndtr

from ppca_tfp.gaussian.full_row import (
    COVARIANCE,
    MEAN,
    VARIANCE,
    Parameters,
    Room,
    add_products,
    compiled,
    find_covariance,
    find_gaps,
    find_moments,
    normalise,
    weigh,
)
from ppca_tfp.typing import Array, Mask

# A distribution function is looked up in a table, and leaves out the faintest clusters.
_FARTHEST_SCORE, _PER_SCORE, _FAINTEST_LOG_SHARE = 6, 32, 6.0
_NORMAL = ndtr(np.linspace(-1, 1, 2 * _FARTHEST_SCORE * _PER_SCORE + 1) * _FARTHEST_SCORE)


@compiled
def condition_rows(
    rows: Array,
    model: Parameters,
    room: Room,
    cutoff: float,
    weights: Array,
    moments: Array,
    products: Array,
) -> float:
    """Add to `moments` and `products`; return Σ log p(x_o) over the rows (n, D), but for its 2π.

    weights : (n,) of the rows, in all three sums.
    moments : (2, n, D), which gains E[x] and E[x²] in the gaps; or empty, to skip that work.
    products : as from `no_products`, which gains Σ responsibility · E[u uᵀ]; or empty.
    """
    cells, found, completed = room.cells, room.found, room.completed
    (n_columns, n_clusters), total = model.means.shape, 0.0
    for row in range(len(rows)):
        size = find_gaps(rows, row, cells)
        weigh(rows, row, size, model, room)
        total += weights[row] * normalise(room.logs, n_clusters, cutoff)
        for d in range(n_columns if len(products) else 0):
            completed[0, d + 1] = rows[row, d]
        for k in range(n_clusters):
            weight = room.logs[0, k] * weights[row]
            if weight == 0:
                continue
            find_moments(k, size, room)
            for i in range(size if len(moments) else 0):
                moments[0, row, cells[i]] += weight * found[MEAN, i]
                moments[1, row, cells[i]] += weight * (found[VARIANCE, i] + found[MEAN, i] ** 2)
            if len(products):
                for i in range(size):
                    completed[0, cells[i] + 1] = found[MEAN, i]
                    find_covariance(i, size, room)
                    own = np.uint64(k * (n_columns + 1) + cells[i] + 1)
                    for j in range(i + 1):
                        products[own, np.uint64(cells[j] + 1)] += weight * found[COVARIANCE, j]
                add_products(products, k, weight, room)
    return total


@compiled
def draw_rows(
    rows: Array, model: Parameters, room: Room, cutoff: float, picks: Array, draws: Array
) -> None:
    """Turn the standard normal `draws` (n, S, D) into completed rows, in place.

    Each row's gaps are drawn jointly, from a cluster chosen by the uniform `picks` (n, S).
    Draws of 0 become that cluster's conditional means.
    """
    cells, factor, step, solved = room.cells, room.factor, room.step, room.found
    n_clusters = len(model.log_peaks)
    for row in range(len(rows)):
        size = find_gaps(rows, row, cells)
        weigh(rows, row, size, model, room)
        normalise(room.logs, n_clusters, cutoff)
        for number in range(draws.shape[1]):
            k, left = 0, picks[row, number] - room.logs[0, 0]
            while left > 0 and k < n_clusters - 1:
                k += 1
                left -= room.logs[0, k]
            # Solve Lᵀ x = ε - L⁻¹ g from the last gap to the first.
            for i in range(size - 1, -1, -1):
                target = draws[row, number, cells[i]] - factor[i, size * step + k]
                for j in range(i + 1, size):
                    target -= factor[i, np.uint64(j * step + k)] * solved[0, np.uint64(j)]
                solved[0, i] = target * factor[i, i * step + k]
            for d in range(rows.shape[1]):
                draws[row, number, d] = rows[row, d]
            for i in range(size):
                draws[row, number, cells[i]] = solved[0, i]


@compiled
def add_distributions(
    rows: Array,
    model: Parameters,
    room: Room,
    weight: float,
    chosen: Mask,
    points: Array,
    sums: Array,
) -> None:
    """Add weight · P(x ≤ point) to `sums`, for `points` (C, G) of the `chosen` gaps (n, D)."""
    cells, n_clusters, first = room.cells, len(model.log_peaks), 0
    for row in range(len(rows)):
        size = find_gaps(rows, row, cells)
        weigh(rows, row, size, model, room)
        normalise(room.logs, n_clusters, _FAINTEST_LOG_SHARE)
        cell = first
        for k in range(n_clusters):
            own = weight * room.logs[0, k]
            if own == 0:
                continue
            find_moments(k, size, room)
            cell = first
            for i in range(size):
                if not chosen[row, cells[i]]:
                    continue
                mean, scale = room.found[MEAN, i], _PER_SCORE / np.sqrt(room.found[VARIANCE, i])
                for g in range(points.shape[1]):
                    place = (points[cell, g] - mean) * scale + _FARTHEST_SCORE * _PER_SCORE
                    place = min(max(place, 0.0), len(_NORMAL) - 1.5)
                    left = np.uint64(place)
                    rise = _NORMAL[left + np.uint64(1)] - _NORMAL[left]
                    sums[cell, g] += own * (_NORMAL[left] + (place - left) * rise)
                cell += 1
        first = cell
