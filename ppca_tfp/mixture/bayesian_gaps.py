"""Condition full-covariance Gaussians on a row by factorising only the block of its gaps.

With precision Λ, y = x - μ (x being 0 in the gaps), g = Λ y, and subscript m for the gaps,

    x_m | x_o ~ N(-Λ_mm⁻¹ g_m, Λ_mm⁻¹),
    -2 log p(x_o) = yᵀ g - g_mᵀ Λ_mm⁻¹ g_m + log |Λ_mm| - log |Λ| + constant.

The low-rank kernel solves a system as large as the rank for every row and cluster. Here it is as
large as the number of gaps, which is far less work at full rank when most cells are observed.
Clusters lie along the last axis of every array, so that the innermost loops are vectorised.
"""

import numpy as np
from numba import njit

from ppca_tfp.typing import Array, Indices, Mask

#: log π + ½ log |Λ| (K,), μ (D, K) and Λ (D, D, K).
Parameters = tuple[Array, Array, Array]

_NEGLIGIBLE_LOG_RATIO = -8.0
_PIVOTS_PER_LOGARITHM = 16

_compiled = njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")


@_compiled
def condition_rows(
    rows: Array, pulls: Array, model: Parameters, row_weights: Array, scatter: Array
) -> Array:
    """Return the mean and variance (2, n, D) of the gaps in rows (n, D), and 0 where observed.

    pulls : g, (n, D, K).
    scatter : (K, D + 1, D + 1), whose lower triangles gain Σ weight · responsibility · E[u uᵀ]
        for u = (x, 1). Rows of weight 0 skip that work.
    """
    n_rows, n_columns, n_clusters = pulls.shape
    moments = np.zeros((2, n_rows, n_columns))
    factor = np.empty((n_columns + 1, n_columns, n_clusters))
    root, completed = np.empty((n_columns, n_columns)), np.ones(n_columns + 1)
    for row in range(n_rows):
        gaps, shares = _responsibilities(rows[row], pulls[row], model, factor)
        for d in range(n_columns):
            completed[d] = rows[row, d]
        for k in range(n_clusters):
            if shares[k] == 0:
                continue
            _invert(factor, k, len(gaps), root)
            for i in range(len(gaps)):
                mean = variance = 0.0
                for j in range(i, len(gaps)):
                    mean -= root[i, j] * factor[len(gaps), j, k]
                    variance += root[i, j] ** 2
                completed[gaps[i]] = mean
                moments[0, row, gaps[i]] += shares[k] * mean
                moments[1, row, gaps[i]] += shares[k] * (variance + mean**2)
            if row_weights[row] > 0:
                _add_scatter(completed, root, gaps, shares[k] * row_weights[row], scatter[k])
        for d in gaps:
            moments[1, row, d] -= moments[0, row, d] ** 2
    return moments


@_compiled
def draw_rows(rows: Array, pulls: Array, model: Parameters, picks: Array, draws: Array) -> None:
    """Turn the standard normal `draws` (S, n, D) into joint draws of each row's gaps, in place.

    The uniform `picks` (S, n) choose the clusters.
    """
    n_rows, n_columns, n_clusters = pulls.shape
    factor = np.empty((n_columns + 1, n_columns, n_clusters))
    for row in range(n_rows):
        gaps, shares = _responsibilities(rows[row], pulls[row], model, factor)
        for number in range(len(draws)):
            k, left, draw = 0, picks[number, row] - shares[0], draws[number, row]
            while left > 0 and k < n_clusters - 1:
                k += 1
                left -= shares[k]
            # Solve Lᵀ x = ε - L⁻¹ g from the last gap to the first.
            for i in range(len(gaps) - 1, -1, -1):
                total = draw[gaps[i]] - factor[len(gaps), i, k]
                for j in range(i + 1, len(gaps)):
                    total -= factor[j, i, k] * draw[gaps[j]]
                draw[gaps[i]] = total * factor[i, i, k]


@_compiled
def solve_rows(
    is_gap: Mask, pulls: Array, precision: Array, draws: Array, with_variance: bool
) -> Array:
    """Do for one Gaussian, through LAPACK, what `draw_rows` does; return the variances (n, D).

    That is the quicker way for rows with many dozens of gaps. Draws of 0 become the means.
    """
    variances = np.zeros(pulls.shape)
    for row in range(len(pulls)):
        gaps = np.flatnonzero(is_gap[row])
        size = len(gaps)
        block, whitened = np.empty((size, size)), pulls[row][gaps]
        for i in range(size):
            for j in range(size):
                block[i, j] = precision[gaps[i], gaps[j]]
        lower = np.ascontiguousarray(np.linalg.cholesky(block)) if size else block
        for i in range(size):
            for j in range(i):
                whitened[i] -= lower[i, j] * whitened[j]
            whitened[i] /= lower[i, i]
        for number in range(len(draws)):
            target = draws[number, row][gaps] - whitened
            for i in range(size - 1, -1, -1):
                draws[number, row, gaps[i]] = solved = target[i] / lower[i, i]
                for j in range(i):
                    target[j] -= lower[i, j] * solved
        if with_variance:
            variances[row][gaps] = _inverse_diagonal(lower)
    return variances


@_compiled
def _inverse_diagonal(lower: Array) -> Array:
    """Return the diagonal of (L Lᵀ)⁻¹, building L⁻¹ a row at a time."""
    inverse, diagonal = np.eye(len(lower)), np.zeros(len(lower))
    for i in range(len(lower)):
        own = inverse[i]
        for p in range(i):
            earlier, multiple = inverse[p], lower[i, p]
            for j in range(p + 1):
                own[j] -= multiple * earlier[j]
        for j in range(i + 1):
            own[j] /= lower[i, i]
            diagonal[j] += own[j] ** 2
    return diagonal


@_compiled
def _responsibilities(
    row: Array, pull: Array, model: Parameters, factor: Array
) -> tuple[Indices, Array]:
    """Return a row's gaps and p(k | row), with negligible clusters at exactly 0."""
    log_peaks, means, precisions = model
    gaps, size = np.empty(len(row), np.intp), 0
    for d in range(len(row)):
        gaps[size] = d
        size += np.isnan(row[d])
    deviance = _factorise(precisions, pull, gaps[:size], factor)
    for d in range(len(row)):
        value = 0.0 if np.isnan(row[d]) else row[d]
        for k in range(len(deviance)):
            deviance[k] += (value - means[d, k]) * pull[d, k]
    shares, peak, total = deviance, -np.inf, 0.0
    for k in range(len(shares)):
        shares[k] = log_peaks[k] - deviance[k] / 2
        peak = max(peak, shares[k])
    for k in range(len(shares)):
        shares[k] = np.exp(shares[k] - peak) if shares[k] - peak > _NEGLIGIBLE_LOG_RATIO else 0
        total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total
    return gaps[:size], shares


@_compiled
def _factorise(precisions: Array, pull: Array, gaps: Indices, factor: Array) -> Array:
    """Return log |Λ_mm| - g_mᵀ Λ_mm⁻¹ g_m, (K,).

    `factor` receives the Cholesky factor L of Λ_mm with its diagonal inverted, then a row L⁻¹ g_m.
    """
    size, n_clusters = len(gaps), pull.shape[1]
    deviance, pivots = np.zeros(n_clusters), np.ones(n_clusters)
    entry = np.empty(n_clusters)
    for j in range(size):
        for i in range(j, size + 1):
            source = precisions[gaps[i], gaps[j]] if i < size else pull[gaps[j]]
            for k in range(n_clusters):
                entry[k] = source[k]
            for p in range(j):
                for k in range(n_clusters):
                    entry[k] -= factor[i, p, k] * factor[j, p, k]
            if i == j:
                for k in range(n_clusters):
                    pivots[k] *= entry[k]
                    factor[j, j, k] = 1 / np.sqrt(entry[k])
            else:
                for k in range(n_clusters):
                    factor[i, j, k] = entry[k] * factor[j, j, k]
        for k in range(n_clusters):
            deviance[k] -= factor[size, j, k] ** 2
        if j == size - 1 or (j + 1) % _PIVOTS_PER_LOGARITHM == 0:
            for k in range(n_clusters):
                deviance[k] += np.log(pivots[k])
                pivots[k] = 1
    return deviance


@_compiled
def _invert(factor: Array, k: int, size: int, root: Array) -> None:
    """Write cluster k's upper-triangular L⁻ᵀ to `root`, so that Λ_mm⁻¹ = root rootᵀ."""
    for i in range(size):
        root[i, i] = factor[i, i, k]
        for j in range(i + 1, size):
            total = 0.0
            for p in range(i, j):
                total -= factor[j, p, k] * root[i, p]
            root[i, j] = total * factor[j, j, k]


@_compiled
def _add_scatter(
    completed: Array, root: Array, gaps: Indices, weight: float, scatter: Array
) -> None:
    for i in range(len(completed)):
        weighted = weight * completed[i]
        for j in range(i + 1):
            scatter[i, j] += weighted * completed[j]
    for i in range(len(gaps)):
        for j in range(i + 1):
            covariance = 0.0
            for p in range(i, len(gaps)):
                covariance += root[i, p] * root[j, p]
            scatter[gaps[i], gaps[j]] += weight * covariance
