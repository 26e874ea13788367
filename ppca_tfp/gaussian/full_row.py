"""Condition full-covariance Gaussians on a row by factorising only the block of its gaps.

With precision Λ, y = x - μ (x being 0 in the gaps), g = Λ y, and subscript m for the gaps,

    x_m | x_o ~ N(-Λ_mm⁻¹ g_m, Λ_mm⁻¹),
    -2 log p(x_o) = yᵀ g - g_mᵀ Λ_mm⁻¹ g_m + log |Λ_mm| - log |Λ| + constant.

The low-rank kernel solves a system as large as the rank for every row and cluster. Here it is as
large as the number of gaps, which is far less work at full rank when most cells are observed.
The loops are short, so they work in `lanes`: across clusters where there are several, and else
along a row of the factor. Rows have NaN in their gaps, and all arrays are C-contiguous.
"""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.lanes import WIDTH, entry, inverse_root, load, padded, plus, store, zeros
from ppca_tfp.typing import Array, Indices

# A product of pivots, which saves their logarithms, is trusted between this and its reciprocal.
_LARGEST_PRODUCT = 1e250
# A pivot below this share of its diagonal entry is rounding error.
_SMALLEST_PIVOT = 1e-15
_ONES, _UNIT_VECTORS = np.ones((1, WIDTH)), np.eye(WIDTH + 1, WIDTH)

#: The rows of `Room.found`.
MEAN, VARIANCE, COVARIANCE = range(3)

compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy", forceinline=True)


class Parameters(NamedTuple):
    """log π + ½ log |Λ| (K,), μ (D, K), and (D + 1, D K), which takes (x, 1) to g."""

    log_peaks: Array
    means: Array
    affine: Array

    @classmethod
    def of(cls, log_peaks: Array, means: Array, precisions: Array) -> Self:
        """Rearrange μ (K, D) and Λ (K, D, D)."""
        n_clusters, n_columns = means.shape
        by_column, affine = _spacious(n_columns, n_clusters), _spacious(n_columns + 1, means.size)
        by_column[:], slabs = means.T, affine.reshape(-1, n_columns, n_clusters)
        slabs[:-1], slabs[-1] = precisions.T, -(precisions @ means[..., None]).T[0]
        return cls(log_peaks, by_column, affine)


class Room(NamedTuple):
    """What the loops need for a block of n rows, of which none has more than M unknown cells.

    pulls : g, (n, D K).
    cells : (D,) the columns of a row's unknown cells, which come first.
    extra : (D,) added to the diagonal of Λ_mm.
    factor : row j holds column j of the Cholesky factor L of Λ_mm, with 1 / L_jj for L_jj, and
        then (L⁻¹ g_m)_j. Entry i of cluster k is in column i · `step` + k.
    logs : log p(x_o, k) in the first row.
    inverse, found : one cluster's L⁻¹ (M, M), and its moments (3, M).
    completed : (1, D + 1), a row u = (1, x).
    """

    pulls: Array
    cells: Indices
    extra: Array
    step: int
    factor: Array
    logs: Array
    inverse: Array
    found: Array
    completed: Array

    @classmethod
    def of(cls, rows: Array, model: Parameters, most: int = 0) -> Self:
        """Make it for the gaps of rows (n, D), or for the `most` unknown cells if that is more."""
        n_columns, n_clusters = model.means.shape
        values, pulls = np.empty((len(rows), n_columns + 1)), _spacious(len(rows), model.means.size)
        most = max(most, _augment(rows, values))
        step, width = 1 if n_clusters == 1 else padded(n_clusters), padded(most + 1)
        completed = np.zeros((1, padded(n_columns + 1)))
        completed[0, 0] = 1
        return cls(
            np.matmul(values, model.affine, out=pulls),
            np.empty(n_columns, np.intp),
            np.zeros(n_columns),
            step,
            np.empty((most, width * step)),
            np.empty((2, padded(n_clusters))),
            np.empty((most, width)),
            np.empty((3, width)),
            completed,
        )


def _spacious(n_rows: int, n_columns: int) -> Array:
    """Return an empty matrix whose last lanes may be read, though they run past its end."""
    return np.empty(n_rows * n_columns + WIDTH)[:-WIDTH].reshape(n_rows, n_columns)


def no_products(n_clusters: int, n_columns: int) -> Array:
    """Return zeros for `add_products`, with K (D + 1) padded rows."""
    return np.zeros((n_clusters * (n_columns + 1), padded(n_columns + 1)))


def as_matrices(products: Array, n_columns: int) -> Array:
    """Return those sums as symmetric matrices, (K, D + 1, D + 1)."""
    lower = products.reshape(-1, n_columns + 1, products.shape[1])[..., : n_columns + 1]
    return np.where(np.tri(n_columns + 1, dtype=bool), lower, lower.swapaxes(1, 2))


@compiled
def _augment(rows: Array, values: Array) -> int:
    """Write (x, 1) for each row, and return the most gaps in any."""
    most = 0
    for row in range(len(rows)):
        size, values[row, -1] = 0, 1
        for d in range(rows.shape[1]):
            values[row, d] = 0.0 if np.isnan(rows[row, d]) else rows[row, d]
            size += np.isnan(rows[row, d])
        most = max(most, size)
    return most


@compiled
def find_gaps(rows: Array, row: int, cells: Indices) -> int:
    """List a row's gaps in `cells`, and return their number."""
    size = 0
    for d in range(rows.shape[1]):
        cells[size] = d
        size += np.isnan(entry(rows, row, d))
    return size


@compiled
def weigh(rows: Array, row: int, size: int, model: Parameters, room: Room) -> None:
    """Fill `factor` and `logs`, for a row with `size` unknown cells."""
    logs, factor, step = room.logs, room.factor, room.step
    if step == 1:
        _factorise_one(rows, row, size, model, room)
    else:
        _factorise_together(rows, row, size, model, room)
    for k in range(len(model.log_peaks)):
        if 1 / _LARGEST_PRODUCT < logs[1, k] < _LARGEST_PRODUCT:
            log_pivots = np.log(logs[1, k])
        else:
            log_pivots = 0.0
            for j in range(size):
                log_pivots += np.log(entry(factor, j, j * step + k))
        logs[0, k] = model.log_peaks[k] + 0.5 * logs[0, k] + log_pivots


@compiled
def _factorise_together(rows: Array, row: int, size: int, model: Parameters, room: Room) -> None:
    """Also leave g_mᵀ Λ_mm⁻¹ g_m - yᵀ g, and the product of the 1 / L_jj, in `logs`."""
    pulls, cells, factor, step, affine = (
        room.pulls,
        room.cells,
        room.factor,
        room.step,
        model.affine,
    )
    n_clusters, ones = len(model.log_peaks), load(_ONES, 0, 0)
    for k in range(0, n_clusters, WIDTH):
        total, pivots = zeros(), ones
        for d in range(rows.shape[1]):
            value = 0.0 if np.isnan(entry(rows, row, d)) else entry(rows, row, d)
            shortfall = plus(load(model.means, d, k), -value, ones)
            total = plus(total, shortfall, load(pulls, row, d * n_clusters + k))
        for j in range(size):
            column, own, squares = cells[j], j * step + k, zeros()
            for p in range(j):
                squares = plus(squares, load(factor, p, own), load(factor, p, own))
            diagonal = load(affine, column, column * n_clusters + k)
            pivot = plus(plus(diagonal, room.extra[column], ones), -1.0, squares)
            reciprocal = scaled = inverse_root(pivot, plus(zeros(), _SMALLEST_PIVOT, diagonal))
            store(factor, j, own, reciprocal)
            for i in range(j + 1, size + 1):
                other, known = i * step + k, zeros()
                for p in range(j):
                    known = plus(known, load(factor, p, own), load(factor, p, other))
                if i < size:
                    wanted = load(affine, column, cells[i] * n_clusters + k)
                else:
                    wanted = load(pulls, row, column * n_clusters + k)
                scaled = plus(zeros(), reciprocal, plus(wanted, -1.0, known))
                store(factor, j, other, scaled)
            total, pivots = plus(total, scaled, scaled), plus(zeros(), pivots, reciprocal)
        store(room.logs, 0, k, total)
        store(room.logs, 1, k, pivots)


@compiled
def _factorise_one(rows: Array, row: int, size: int, model: Parameters, room: Room) -> None:
    """Do the same for a single Gaussian."""
    pulls, cells, factor, total, pivots = room.pulls, room.cells, room.factor, 0.0, 1.0
    for d in range(rows.shape[1]):
        value = 0.0 if np.isnan(entry(rows, row, d)) else entry(rows, row, d)
        total += (entry(model.means, d, 0) - value) * entry(pulls, row, d)
    for j in range(size):
        # The lanes on either side of a row are never used, but stray values could be slow.
        store(factor, j, j - j % WIDTH, zeros())
        store(factor, j, size - size % WIDTH, zeros())
        for i in range(j, size):
            factor[j, i] = entry(model.affine, cells[j], cells[i])
        factor[j, size] = entry(pulls, row, cells[j])
    for j in range(size):
        diagonal, squares = entry(factor, j, j), 0.0
        for p in range(j):
            squares += entry(factor, p, j) * entry(factor, p, j)
        pivot = diagonal + room.extra[cells[j]] - squares
        reciprocal = 1 / np.sqrt(max(pivot, _SMALLEST_PIVOT * diagonal))
        for i in range(j - j % WIDTH, size + 1, WIDTH):
            known = zeros()
            for p in range(j):
                known = plus(known, entry(factor, p, j), load(factor, p, i))
            store(factor, j, i, plus(zeros(), reciprocal, plus(load(factor, j, i), -1.0, known)))
        factor[j, j] = reciprocal
        total, pivots = total + entry(factor, j, size) ** 2, pivots * reciprocal
    room.logs[0, 0], room.logs[1, 0] = total, pivots


@compiled
def normalise(logs: Array, n_clusters: int, cutoff: float) -> float:
    """Turn log p(x_o, k) into responsibilities in place, and return log p(x_o).

    A cluster gets none if its log responsibility is `cutoff` below the largest.
    """
    peak, total = -np.inf, 0.0
    if n_clusters == 1:
        peak, logs[0, 0] = logs[0, 0], 1
        return peak
    for k in range(n_clusters):
        peak = max(peak, logs[0, k])
    for k in range(n_clusters):
        logs[0, k] = np.exp(logs[0, k] - peak) if peak - logs[0, k] < cutoff else 0
        total += logs[0, k]
    for k in range(n_clusters):
        logs[0, k] /= total
    return peak + np.log(total)


@compiled
def find_moments(k: int, size: int, room: Room) -> None:
    """Fill `inverse`, and the unknown cells' MEAN and VARIANCE, for cluster k."""
    factor, inverse, step = room.factor, room.inverse, room.step
    for j in range(0, size, WIDTH):
        mean = variance = zeros()
        for i in range(j, size):
            own, known = i * step + k, zeros()
            for p in range(j, i):
                known = plus(known, entry(factor, p, own), load(inverse, p, j))
            unit = load(_UNIT_VECTORS, min(i - j, WIDTH), 0)
            solved = plus(zeros(), entry(factor, i, own), plus(unit, -1.0, known))
            store(inverse, i, j, solved)
            mean = plus(mean, -entry(factor, i, size * step + k), solved)
            variance = plus(variance, solved, solved)
        store(room.found, MEAN, j, mean)
        store(room.found, VARIANCE, j, variance)


@compiled
def find_covariance(i: int, size: int, room: Room) -> None:
    """Then fill the COVARIANCE of the i-th unknown cell with those up to it."""
    for j in range(0, i + 1, WIDTH):
        total = zeros()
        for p in range(i, size):
            total = plus(total, entry(room.inverse, p, i), load(room.inverse, p, j))
        store(room.found, COVARIANCE, j, total)


@compiled
def add_products(products: Array, k: int, weight: float, room: Room) -> None:
    """Add weight · u uᵀ to the lower triangle of cluster k's products."""
    completed, size = room.completed, len(room.cells) + 1
    for j in range(0, size, WIDTH):
        weighted = plus(zeros(), weight, load(completed, 0, j))
        for i in range(j, size):
            row = k * size + i
            store(products, row, j, plus(load(products, row, j), entry(completed, 0, i), weighted))
