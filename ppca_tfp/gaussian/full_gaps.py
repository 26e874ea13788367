"""Condition full-covariance Gaussians on a row by factorising only the block of its gaps.

With precision Λ, y = x - μ (x being 0 in the gaps), g = Λ y, and subscript m for the gaps,

    x_m | x_o ~ N(-Λ_mm⁻¹ g_m, Λ_mm⁻¹),
    -2 log p(x_o) = yᵀ g - g_mᵀ Λ_mm⁻¹ g_m + log |Λ_mm| - log |Λ| + constant.

The low-rank kernel solves a system as large as the rank for every row and cluster. Here it is as
large as the number of gaps, which is far less work at full rank when most cells are observed.
Clusters lie along the last axis of every array, so that the innermost loops are vectorised.
Rows have NaN in their gaps, and all arrays are C-contiguous.
"""

import numpy as np
from scipy.special import ndtr

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices, Mask

#: log π + ½ log |Λ| (K,), μ (D, K) and Λ (D, D, K).
Parameters = tuple[Array, Array, Array]

# Pivots are multiplied, to save logarithms, only while that is safe in any units.
_LARGEST_PRODUCT = 1e100
# A pivot below this share of its diagonal entry is rounding error.
_SMALLEST_PIVOT = 1e-15
# A distribution function is looked up in a table, and leaves out the faintest clusters.
_FARTHEST_SCORE, _PER_SCORE, _FAINTEST_LOG_SHARE = 6, 32, 6.0
_NORMAL = ndtr(np.linspace(-1, 1, 2 * _FARTHEST_SCORE * _PER_SCORE + 1) * _FARTHEST_SCORE)

_compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


@_compiled
def condition_rows(
    rows: Array, model: Parameters, cutoff: float, weights: Array, moments: Array, products: Array
) -> float:
    """Add to `moments` and `products`; return Σ log p(x_o) over the rows (n, D), but for its 2π.

    cutoff : a cluster is left out if its log responsibility is this far below the largest.
    weights : (n,) of the rows, in all three sums.
    moments : (2, n, D), which gains E[x] and E[x²] in the gaps; or empty, to skip that work.
    products : (K, D + 1, D + 1), which gains Σ responsibility · E[u uᵀ] for u = (1, x); or empty.
    """
    pulls, factor, positions, scratch = workspace(rows, model)
    inverse, covariance = np.empty((len(factor), len(factor))), np.empty(len(factor))
    completed, shares, total = np.empty(rows.shape[1] + 1), scratch[0], 0.0
    completed[0], no_errors = 1, np.zeros(rows.shape[1])
    for row in range(len(rows)):
        gaps = positions[: _find_gaps(rows[row], positions)]
        weigh(rows[row], pulls[row], model, gaps, no_errors, factor, scratch)
        total += weights[row] * normalise(shares, cutoff)
        for d in range(rows.shape[1]):
            completed[d + 1] = rows[row, d]
        for k in range(len(shares)):
            if shares[k] == 0:
                continue
            invert(factor, k, len(gaps), inverse)
            weight = shares[k] * weights[row]
            for i in range(len(gaps)):
                mean = variance = 0.0
                for p in range(i, len(gaps)):
                    mean -= inverse[p, i] * factor[len(gaps), p, k]
                    variance += inverse[p, i] * inverse[p, i]
                completed[gaps[i] + 1] = mean
                if len(moments):
                    moments[0, row, gaps[i]] += weight * mean
                    moments[1, row, gaps[i]] += weight * (variance + mean * mean)
                if len(products):
                    for j in range(i + 1):
                        covariance[j] = 0
                    for p in range(i, len(gaps)):
                        multiple = weight * inverse[p, i]
                        for j in range(i + 1):
                            covariance[j] += multiple * inverse[p, j]
                    for j in range(i + 1):
                        products[k, gaps[i] + 1, gaps[j] + 1] += covariance[j]
            add_products(products, k, weight, completed)
    mirror(products)
    return total


@_compiled
def add_products(products: Array, k: int, weight: float, completed: Array) -> None:
    """Add weight · u uᵀ to the lower triangle of cluster k's products, if there are any."""
    for i in range(products.shape[1]):
        multiple = weight * completed[i]
        for j in range(i + 1):
            products[k, i, j] += multiple * completed[j]


@_compiled
def mirror(products: Array) -> None:
    """Copy the lower triangles of (K, D + 1, D + 1) to the upper ones."""
    for k in range(len(products)):
        for i in range(products.shape[1]):
            for j in range(i):
                products[k, j, i] = products[k, i, j]


@_compiled
def draw_rows(rows: Array, model: Parameters, cutoff: float, picks: Array, draws: Array) -> None:
    """Turn the standard normal `draws` (n, S, D) into completed rows, in place.

    Each row's gaps are drawn jointly, from a cluster chosen by the uniform `picks` (n, S).
    Draws of 0 become that cluster's conditional means.
    """
    pulls, factor, positions, scratch = workspace(rows, model)
    target, shares, no_errors = np.empty(len(factor)), scratch[0], np.zeros(rows.shape[1])
    for row in range(len(rows)):
        gaps = positions[: _find_gaps(rows[row], positions)]
        weigh(rows[row], pulls[row], model, gaps, no_errors, factor, scratch)
        normalise(shares, cutoff)
        for number in range(draws.shape[1]):
            k, left = 0, picks[row, number] - shares[0]
            while left > 0 and k < len(shares) - 1:
                k += 1
                left -= shares[k]
            for i in range(len(gaps)):
                target[i] = draws[row, number, gaps[i]] - factor[len(gaps), i, k]
            for d in range(rows.shape[1]):
                draws[row, number, d] = rows[row, d]
            # Solve Lᵀ x = ε - L⁻¹ g from the last gap to the first.
            for i in range(len(gaps) - 1, -1, -1):
                draws[row, number, gaps[i]] = solved = target[i] * factor[i, i, k]
                for j in range(i):
                    target[j] -= factor[i, j, k] * solved


@_compiled
def add_distributions(
    rows: Array, model: Parameters, weight: float, chosen: Mask, points: Array, sums: Array
) -> None:
    """Add weight · P(x ≤ point) to `sums`, for `points` (C, G) of the `chosen` gaps (n, D)."""
    pulls, factor, positions, scratch = workspace(rows, model)
    inverse, shares = np.empty((len(factor), len(factor))), scratch[0]
    no_errors, first = np.zeros(rows.shape[1]), 0
    for row in range(len(rows)):
        gaps = positions[: _find_gaps(rows[row], positions)]
        weigh(rows[row], pulls[row], model, gaps, no_errors, factor, scratch)
        normalise(shares, _FAINTEST_LOG_SHARE)
        cell = first
        for k in range(len(shares)):
            if shares[k] == 0:
                continue
            invert(factor, k, len(gaps), inverse)
            cell = first
            for i in range(len(gaps)):
                if not chosen[row, gaps[i]]:
                    continue
                mean = variance = 0.0
                for p in range(i, len(gaps)):
                    mean -= inverse[p, i] * factor[len(gaps), p, k]
                    variance += inverse[p, i] * inverse[p, i]
                scale, own = _PER_SCORE / np.sqrt(variance), weight * shares[k]
                for g in range(points.shape[1]):
                    place = (points[cell, g] - mean) * scale + _FARTHEST_SCORE * _PER_SCORE
                    place = min(max(place, 0.0), len(_NORMAL) - 1.5)
                    left = np.uint64(place)
                    rise = _NORMAL[left + np.uint64(1)] - _NORMAL[left]
                    sums[cell, g] += own * (_NORMAL[left] + (place - left) * rise)
                cell += 1
        first = cell


@_compiled
def workspace(rows: Array, model: Parameters) -> tuple[Array, Array, Indices, Array]:
    """Return g (n, D, K), and room for one row's factors, its gaps and three numbers a cluster."""
    _, means, precisions = model
    n_columns, n_clusters = means.shape
    values, positions, most = np.empty(rows.shape), np.empty(n_columns, np.intp), 0
    for row in range(len(rows)):
        most = max(most, _find_gaps(rows[row], positions))
        for d in range(n_columns):
            values[row, d] = 0.0 if np.isnan(rows[row, d]) else rows[row, d]
    flat = np.dot(values, precisions.reshape(n_columns, means.size))
    pulls, offset = flat.reshape(len(rows), n_columns, n_clusters), np.empty(n_clusters)
    for d in range(n_columns):
        for k in range(n_clusters):
            offset[k] = 0
        for j in range(n_columns):
            for k in range(n_clusters):
                offset[k] += precisions[d, j, k] * means[j, k]
        for row in range(len(rows)):
            for k in range(n_clusters):
                pulls[row, d, k] -= offset[k]
    return pulls, np.empty((most + 1, most + 1, n_clusters)), positions, np.empty((3, n_clusters))


@_compiled
def _find_gaps(row: Array, positions: Indices) -> int:
    size = 0
    for d in range(len(row)):
        positions[size] = d
        size += np.isnan(row[d])
    return size


@_compiled
def weigh(
    row: Array,
    pull: Array,
    model: Parameters,
    gaps: Indices,
    extra: Array,
    factor: Array,
    scratch: Array,
) -> None:
    """Leave log p(x_o, k) in `scratch[0]`. `extra` (D,) is added to the diagonal of Λ_mm.

    `factor` receives the Cholesky factor L of Λ_mm with its diagonal inverted, then a row L⁻¹ g_m.
    """
    log_peaks, means, precisions = model
    size, n_clusters = len(gaps), len(log_peaks)
    shares, pivots = scratch[0], scratch[1]
    if n_clusters == 1:
        _factorise_one(precisions, pull, gaps, extra, factor.reshape(len(factor), len(factor)))
    else:
        _factorise_together(precisions, pull, gaps, extra, factor, scratch[2])
    for k in range(n_clusters):
        shares[k], pivots[k] = log_peaks[k], 1
    for d in range(len(row)):
        value = 0.0 if np.isnan(row[d]) else row[d]
        for k in range(n_clusters):
            shares[k] -= 0.5 * (value - means[d, k]) * pull[d, k]
    for j in range(size):
        for k in range(n_clusters):
            shares[k] += 0.5 * factor[size, j, k] * factor[size, j, k]
            pivots[k] *= factor[j, j, k]
        is_extreme = False
        for k in range(n_clusters):
            is_extreme |= (pivots[k] > _LARGEST_PRODUCT) | (pivots[k] < 1 / _LARGEST_PRODUCT)
        if j == size - 1 or is_extreme:
            for k in range(n_clusters):
                shares[k] += np.log(pivots[k])
                pivots[k] = 1


@_compiled
def normalise(shares: Array, cutoff: float) -> float:
    """Turn log p(x_o, k) into responsibilities in place, and return log p(x_o)."""
    peak, total, n_clusters = -np.inf, 0.0, len(shares)
    for k in range(n_clusters):
        peak = max(peak, shares[k])
    for k in range(n_clusters):
        shares[k] = np.exp(shares[k] - peak) if peak - shares[k] < cutoff else 0
        total += shares[k]
    for k in range(n_clusters):
        shares[k] /= total
    return peak + np.log(total)


@_compiled
def _factorise_together(
    precisions: Array, pull: Array, gaps: Indices, extra: Array, factor: Array, entry: Array
) -> None:
    size, n_clusters = len(gaps), len(entry)
    for j in range(size):
        for i in range(j, size + 1):
            source = precisions[gaps[j], gaps[i]] if i < size else pull[gaps[j]]
            for k in range(n_clusters):
                entry[k] = source[k]
            for p in range(j):
                for k in range(n_clusters):
                    entry[k] -= factor[i, p, k] * factor[j, p, k]
            if i == j:
                for k in range(n_clusters):
                    floor = _SMALLEST_PIVOT * precisions[gaps[j], gaps[j], k]
                    factor[j, j, k] = 1 / np.sqrt(max(entry[k] + extra[gaps[j]], floor))
            else:
                for k in range(n_clusters):
                    factor[i, j, k] = entry[k] * factor[j, j, k]


@_compiled
def _factorise_one(
    precisions: Array, pull: Array, gaps: Indices, extra: Array, factor: Array
) -> None:
    """With no clusters to vectorise over, run along the factor's rows, four at a time."""
    size = len(gaps)
    for j in range(size):
        for i in range(j + 1):
            factor[j, i] = precisions[gaps[j], gaps[i], 0]
        factor[j, j] += extra[gaps[j]]
        factor[size, j] = pull[gaps[j], 0]
    for j in range(size):
        floor, i = _SMALLEST_PIVOT * factor[j, j], j
        while i + 3 <= size:
            first = second = third = fourth = 0.0
            for p in range(j):
                first += factor[i, p] * factor[j, p]
                second += factor[i + 1, p] * factor[j, p]
                third += factor[i + 2, p] * factor[j, p]
                fourth += factor[i + 3, p] * factor[j, p]
            factor[i, j] -= first
            factor[i + 1, j] -= second
            factor[i + 2, j] -= third
            factor[i + 3, j] -= fourth
            i += 4
        for rest in range(i, size + 1):
            total = 0.0
            for p in range(j):
                total += factor[rest, p] * factor[j, p]
            factor[rest, j] -= total
        factor[j, j] = 1 / np.sqrt(max(factor[j, j], floor))
        for below in range(j + 1, size + 1):
            factor[below, j] *= factor[j, j]


@_compiled
def invert(factor: Array, k: int, size: int, inverse: Array) -> None:
    """Write cluster k's lower-triangular L⁻¹ to `inverse`, so that Λ_mm⁻¹ = inverseᵀ inverse."""
    for i in range(size):
        own = inverse[i]
        for p in range(i):
            own[p], earlier, multiple = 0, inverse[p], factor[i, p, k] * factor[i, i, k]
            for j in range(p + 1):
                own[j] -= multiple * earlier[j]
        own[i] = factor[i, i, k]
