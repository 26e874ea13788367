"""The E-step of a mixture with full covariances, worked through the precisions Λ = C⁻¹.

The shared kernel would treat a full covariance as rank D - 1, at D³ operations for each row with
gaps. Here a row with g gaps (m; the rest are o) costs D² + g³, since

    x_m | x_o ~ N(μ_m - Λ_mm⁻¹ Λ_mo (x_o - μ_o), Λ_mm⁻¹),      |C_oo| = |C| |Λ_mm|,

and the Mahalanobis distance of x_o is that of the whole row with x_m at this mean.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import small_systems as small
from ppca_tfp.gaussian.kernel import normalise
from ppca_tfp.gaussian.table import Block, Table
from ppca_tfp.gaussian.threads import add_up
from ppca_tfp.typing import Array, Mask

# Rows less responsible than this are left out of a cluster's sums, which most rows then are.
_NEGLIGIBLE_RESPONSIBILITY = 1e-14
_PANEL_COLUMNS = 16
_MOST_COLUMNS_EXPANDED = 20
_WORST_CONDITION_EXPANDED = 1e7


class Gaussians(NamedTuple):
    """π (K,), μ (K, D), and lower-triangular L (K, D, D) with C = L Lᵀ."""

    weights: Array
    means: Array
    roots: Array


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
        gaps = block.mask == 0
        n_gaps = gaps.sum(axis=1)
        groups = (n_gaps == count for count in np.unique(n_gaps))
        return add_up(self._of_rows(block.values[rows], gaps[rows]) for rows in groups)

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

    def _of_rows(self, values: Array, gaps: Mask) -> Moments:
        """Sum over rows (n, D) that all have the same number g of gaps."""
        n_clusters, n_columns = self._means.shape
        missing = np.nonzero(gaps)[1].reshape(len(values), -1).T
        if len(missing) == 0:
            return self._of_complete_rows(values)
        cells = slice(None), np.arange(len(values)), missing
        larger, smaller = np.tril_indices(len(missing))
        pairs = missing[larger] * n_columns + missing[smaller]
        pairs = pairs[:, None] + n_columns**2 * np.arange(n_clusters)[:, None]
        root = small.inverse_cholesky(self.precisions.take(pairs))

        residuals = values - self._means[:, None]
        residuals *= ~gaps
        pull = (residuals @ self.precisions)[cells].swapaxes(0, 1)
        shift = small.multiply(root.swapaxes(0, 1), small.multiply(root, pull))
        residuals[cells] = -shift.swapaxes(0, 1)
        white = residuals @ self._inverse.swapaxes(1, 2)
        deviance = np.einsum("knd,knd->kn", white, white) + small.log_determinant(root)
        log_density, responsibilities = normalise(self._log_peaks - deviance / 2)

        weighted = np.ones((n_clusters, len(values), n_columns + 1))
        np.add(residuals, self._means[:, None], out=weighted[..., 1:])
        weighted *= np.sqrt(responsibilities)[..., None]
        products = weighted.swapaxes(1, 2) @ weighted
        covariance = small.packed_inverse(root) * responsibilities
        covariance[larger == smaller] /= 2
        lower = np.bincount(pairs.ravel(), covariance.ravel(), self.precisions.size)
        lower = lower.reshape(self.precisions.shape)
        products[:, 1:, 1:] += lower + lower.swapaxes(1, 2)
        return Moments(log_density.sum(), products)
