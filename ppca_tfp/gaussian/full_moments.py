"""The E-step of Gaussians with full covariances, worked through the precisions Λ = C⁻¹.

Complete rows take a few matrix products. Rows with gaps go to the compiled loops of `full_gaps`.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import normalise
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import add_up, map_items, row_slices
from ppca_tfp.typing import Array

# Rows less responsible than this are left out of a cluster's sums, which most rows then are.
_NEGLIGIBLE_RESPONSIBILITY = 1e-14
_CUTOFF = -np.log(_NEGLIGIBLE_RESPONSIBILITY)
_PANEL_COLUMNS = 16
_MOST_COLUMNS_EXPANDED = 20
_WORST_CONDITION_EXPANDED = 1e7


class Gaussians(NamedTuple):
    """π (K,), μ (K, D), and lower-triangular L (K, D, D) with C = L Lᵀ."""

    weights: Array
    means: Array
    roots: Array

    @classmethod
    def of(cls, density: Density) -> "Gaussians":
        """Restate a density of sign 1. Factorising [W, Ψ^½] keeps digits that C would lose."""
        noise = np.sqrt(density.column_noise)[..., None] * np.eye(density.n_columns)
        stacked = np.hstack([density.loadings.swapaxes(1, 2), noise])
        upper = np.asarray(np.linalg.qr(stacked, mode="r"))
        roots = upper.swapaxes(1, 2) * np.sign(np.einsum("kdd->kd", upper))[:, None]
        return cls(density.weights, density.means, roots)


class Moments(NamedTuple):
    """Σ log p(observed cells), and Σ r_k E[(1, x) (1, x)ᵀ] as (K, D + 1, D + 1)."""

    log_likelihood: float
    products: Array


class Whitener:
    """The inverse factors of a mixture, ready to meet blocks in the same coordinates."""

    def __init__(self, gaussians: Gaussians) -> None:
        weights, self._means, roots = gaussians
        self._inverse = np.linalg.inv(roots)
        self.precisions = self._inverse.swapaxes(1, 2) @ self._inverse
        self.log_determinants = 2 * np.log(np.einsum("kdd->kd", roots)).sum(axis=1)
        self._log_peaks = (np.log(weights) - self.log_determinants / 2)[:, None]
        self._affine = np.concatenate([-self._inverse @ self._means[..., None], self._inverse], 2)

    def moments(self, table: Table) -> Moments:
        """Make one pass over a table."""
        n_clusters, n_columns = self._means.shape
        condition = np.max(np.einsum("kdd->kd", self.precisions) @ table.variance)
        is_narrow = n_columns <= min(4 * n_clusters, _MOST_COLUMNS_EXPANDED)
        if table.complete and is_narrow and condition < _WORST_CONDITION_EXPANDED:
            sums = table.total(self._by_expansion, n_clusters + small.packed_size(n_columns + 1))
        else:
            held = min(n_columns, _PANEL_COLUMNS) if table.complete else n_columns
            sums = table.total(self._of_block, n_clusters * held + n_columns)
        return Moments(sums[0] - table.n_observed * np.log(2 * np.pi) / 2, sums[1])

    def gap_moments(self, data: Array) -> tuple[Array, Array]:
        """Return the mean and variance (N, D) of each gap in `data`, and 0 for other cells."""
        from ppca_tfp.gaussian.full_gaps import condition_rows

        sums, model = np.zeros((len(data), 2, data.shape[1])), self._clusters_last

        def add(part: slice) -> None:
            rows, no_products = data[part].copy(), np.empty((0, 0, 0))
            condition_rows(rows, model, _CUTOFF, np.zeros(len(rows)), sums[part], no_products)

        map_items(add, row_slices(0, len(data), self._means.size))
        # The variance is a difference of squares, and below this share of them it is rounding.
        return sums[:, 0], np.maximum(sums[:, 1] - sums[:, 0] ** 2, 1e-15 * sums[:, 1])

    @cached_property
    def _panels(self) -> list[Array]:
        """Bands of the rows of L⁻¹ [-μ, I], each without the zeros above the diagonal."""
        ends = range(_PANEL_COLUMNS, self._means.shape[1] + _PANEL_COLUMNS, _PANEL_COLUMNS)
        return [np.concatenate(self._affine[:, e - _PANEL_COLUMNS : e, : e + 1]) for e in ends]

    @cached_property
    def _quadratic(self) -> Array:
        """log π N(x | μ, C), but for a constant, as weights (K, T) on the products of (1, x)."""
        weights = small.pack(self._affine.swapaxes(1, 2) @ self._affine).T
        weights *= small.trace_weights(self._affine.shape[2]) / -2
        weights[:, :1] += self._log_peaks
        return weights

    @cached_property
    def _clusters_last(self) -> tuple[Array, Array, Array]:
        return self._log_peaks[:, 0].copy(), self._means.T.copy(), self.precisions.T.copy()

    def _by_expansion(self, block: Block) -> Moments:
        """Both steps are linear in the products of (1, x), which all the clusters can share.

        That is quickest for a few columns, but loses digits as the covariances near singularity.
        """
        rows = np.ones((block.values.shape[1] + 1, len(block.values)))
        rows[1:] = block.values.T
        products = small.packed_outer(rows)
        log_density, responsibilities = normalise(self._quadratic @ products)
        return Moments(log_density.sum(), small.unpack(products @ responsibilities.T))

    def _of_block(self, block: Block) -> Moments:
        if block.mask is None:
            return self._of_complete_rows(block.values)
        values, mask = block.values, block.mask
        if sparse.issparse(mask):
            values, mask = map(sparse.csr_array.toarray, (values, mask))
        is_complete = mask.all(axis=1)
        rows = np.where(mask == 0, np.nan, values)[~is_complete]
        sums = self._of_rows_with_gaps(np.ascontiguousarray(rows))
        if not is_complete.any():
            return sums
        return add_up([sums, self._of_complete_rows(values[is_complete])])

    def _of_complete_rows(self, values: Array) -> Moments:
        n_clusters, n_columns = self._means.shape
        rows = np.empty((len(values), n_columns + 1))
        rows[:, 0], rows[:, 1:] = 1, values
        distances = np.zeros((n_clusters, len(rows)))
        for panel in self._panels:
            white = (panel @ rows[:, : panel.shape[1]].T).reshape(n_clusters, -1, len(rows))
            distances += np.einsum("kdn,kdn->kn", white, white)
        log_density, responsibilities = normalise(self._log_peaks - distances / 2)
        products = np.empty((n_clusters, n_columns + 1, n_columns + 1))
        for cluster, shares in enumerate(responsibilities):
            live = np.flatnonzero(shares > _NEGLIGIBLE_RESPONSIBILITY)
            weighted = rows.take(live, axis=0)
            weighted *= np.sqrt(shares.take(live))[:, None]
            np.matmul(weighted.T, weighted, out=products[cluster])
        return Moments(log_density.sum(), products)

    def _of_rows_with_gaps(self, rows: Array) -> Moments:
        # Numba takes a moment to load, which a complete table is spared.
        from ppca_tfp.gaussian.full_gaps import condition_rows

        n_clusters, n_columns = self._means.shape
        lower = np.zeros((n_clusters, n_columns + 1, n_columns + 1))
        weights, unused = np.ones(len(rows)), np.zeros((len(rows), 2, n_columns))
        total = condition_rows(rows, self._clusters_last, _CUTOFF, weights, unused, lower)
        return Moments(total, lower + np.tril(lower, -1).swapaxes(1, 2))
