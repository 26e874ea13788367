"""One Gaussian's E-step over a row's gaps, in place of its latent vector.

With precision Λ, y = x - μ (0 in the gaps) and subscript m for the gaps,

    y_m | y_o ~ N(-Λ_mm⁻¹ (Λ y)_m, Λ_mm⁻¹),      |C_oo| = |C| |Λ_mm|.

The kernel solves a system of size M for each row. Here its size is the number of gaps, which is
much less work at a high rank. And the result is a covariance, so the M-step is a whole fit to a
complete table. The mixtures' compiled loops do the same sums, but would make a first fit wait
for Numba.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ppca_tfp.gaussian import small_systems as small
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.rows import Block
from ppca_tfp.gaussian.table import Table
from ppca_tfp.typing import Array, Indices, Mask

_MOST_COLUMNS = 512
_CLEARLY_SLOWER = 3
# Rows are solved together, padded to one size, if it is no more than this times their own,
_MOST_PADDING = 1.3
# or if all their systems together have too few entries to repay another round of calls.
_FEW_ENTRIES = 20_000


class Completion(NamedTuple):
    """Log-likelihood per observed cell, and the table's expected mean (D,) and covariance."""

    objective: float
    mean: Array
    covariance: Array


def cost_ratio(table: Table, rank: int) -> float:
    """Estimate the time of a step by `complete`, as a multiple of one by the kernel."""
    n_rows, n_columns = table.n_rows, table.n_columns
    if table.complete or n_columns > _MOST_COLUMNS:
        return np.inf
    # In rough counts of operations a row, with weights fitted to timings.
    over_latents = (rank + 1) ** 2 * (rank / 3 + 5 + n_columns / 15) + 4 * n_columns
    shared = n_columns * (10 + n_columns / 10) + n_columns**3 / n_rows
    solving = _solving_cost(n_columns - table.n_observed / n_rows)
    if shared + solving < _CLEARLY_SLOWER * over_latents:
        # Uneven gaps cost more than their mean suggests, which takes a pass to find out.
        solving = table.total(_solving_costs) / n_rows
    return float((shared + solving) / over_latents)


def _solving_cost(n_gaps: Array | float) -> Array:
    return np.square(n_gaps + 1) * (n_gaps / 2 + 10)


def _solving_costs(block: Block) -> Array:
    n_gaps = 0 if block.mask is None else block.mask.shape[1] - block.mask.sum(axis=1)
    return _solving_cost(n_gaps).sum()


def complete(density: Density, table: Table) -> Completion:
    """Make one pass over a table, for a single Gaussian in its working units."""
    precision, log_determinant = _precision(density)
    n_columns, centre = table.n_columns, density.means[0]
    width = int(n_columns * (1 - table.n_observed / (table.n_rows * n_columns))) ** 2 // 4
    of_gaps, sums, products, spread = table.total(partial(_sums, centre, precision), width)
    deviance = table.n_rows * log_determinant + of_gaps + np.vdot(precision, products)
    offset = sums / table.n_rows
    covariance = (products + spread) / table.n_rows - np.outer(offset, offset)
    objective = -(deviance / table.n_observed + np.log(2 * np.pi)) / 2
    return Completion(objective, centre + offset, covariance)


def gap_moments(density: Density, data: Array) -> tuple[Array, Array]:
    """Return the mean and variance (N, D) of each cell, for rows with NaN in the gaps."""
    is_gap, variances = np.isnan(data), np.zeros(data.shape)
    values = np.where(is_gap, 0, data - density.means[0])
    for rows, columns, root in _fill(values, is_gap, _precision(density)[0]):
        is_real = columns < data.shape[1]
        cells = np.broadcast_to(rows, columns.shape)[is_real], columns[is_real]
        variances[cells] = np.einsum("ijn,ijn->jn", root, root)[is_real]
    return values + density.means[0], variances


def _precision(density: Density) -> tuple[Array, float]:
    """Return Λ and log |C|. Factorising [W, Ψ^½] keeps digits that forming C would lose."""
    stacked = np.vstack([density.loadings[0].T, np.diag(np.sqrt(density.noise[0]))])
    root = np.triu(lapack.dgeqrf(stacked)[0][: density.n_columns])
    inverse = lapack.dtrtri(root)[0]
    return inverse @ inverse.T, 2 * np.log(np.abs(root.diagonal())).sum()


def _sums(centre: Array, precision: Array, block: Block) -> tuple[float, Array, Array, Array]:
    """Σ log |Λ_mm|, Σ E[y], Σ E[y] E[y]ᵀ and Σ Cov[y]."""
    if sparse.issparse(block.values):
        block = Block(*map(sparse.csr_array.toarray, block))
    n_columns, values = len(centre), block.values - centre
    log_determinant, lower = 0.0, np.zeros((n_columns + 1) ** 2)
    if block.mask is not None:
        values *= block.mask
        for _, columns, root in _fill(values, block.mask == 0, precision):
            log_determinant += small.log_determinant(root).sum()
            places = _places(columns, n_columns).ravel()
            lower += np.bincount(places, small.packed_inverse(root).ravel(), len(lower))
    lower = lower.reshape(n_columns + 1, -1)[:-1, :-1]
    spread = lower + lower.T - np.diag(lower.diagonal())
    return log_determinant, np.ones(len(values)) @ values, values.T @ values, spread


def _fill(
    values: Array, is_gap: Mask, precision: Array
) -> Iterator[tuple[Indices, Indices, Array]]:
    """Write the means of the gaps into y (N, D), for one group of rows at a time.

    Yields a group's rows (n,), the columns of their gaps (k, n), and R (k, k, n) with
    Λ_mm⁻¹ = Rᵀ R. Column D pads a row's gaps to k, with cells that are independent of all others.
    """
    n_columns = len(precision)
    padded = np.zeros((n_columns + 1, n_columns + 1))
    padded[:-1, :-1] = precision
    pulls = values @ padded[:-1]
    for rows, columns in _groups(is_gap):
        is_real = columns < n_columns
        packed = padded.take(_places(columns, n_columns))
        packed[small.packed_diagonal(len(columns))] += ~is_real
        root = small.inverse_cholesky(packed)
        whitened = np.einsum("ijn,jn->in", root, pulls.take(rows * (n_columns + 1) + columns))
        means = np.einsum("jin,jn->in", root, whitened)
        values.put((rows * n_columns + columns)[is_real], -means[is_real])
        yield rows, columns, root


def _groups(is_gap: Mask) -> Iterator[tuple[Indices, Indices]]:
    """Group the rows that have about as many gaps, and list the columns of those, padded."""
    counts = np.count_nonzero(is_gap, axis=1)
    while size := int(counts.max()):
        is_few = np.count_nonzero(counts) * size**2 < _FEW_ENTRIES
        rows = np.flatnonzero(counts > (0 if is_few else size / _MOST_PADDING))
        columns = np.full((len(rows), size), is_gap.shape[1])
        columns[np.arange(size) < counts[rows, None]] = np.nonzero(is_gap[rows])[1]
        counts[rows] = 0
        yield rows, columns.T.copy()


def _places(columns: Indices, n_columns: int) -> Indices:
    """Locate each row's packed Λ_mm, (T, n), in a flattened matrix of size D + 1."""
    places = np.empty((small.packed_size(len(columns)), columns.shape[1]), np.intp)
    for row, start in enumerate(columns * (n_columns + 1)):
        np.add(columns[: row + 1], start, out=places[small.packed_row(row)])
    return places
