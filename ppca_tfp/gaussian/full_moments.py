"""Gaussians with full covariances, conditioned through their precisions Λ = C⁻¹.

Complete rows take a few matrix products. Rows with gaps go to the compiled loops of `full_gaps`,
which are imported only then, since Numba takes a moment to load.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import normalise
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import add_up, map_items, row_slices
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

if TYPE_CHECKING:
    from ppca_tfp.gaussian.full_row import Parameters, Room

# A responsibility of exp(-32) is lost in rounding.
_EXACT_CUTOFF = 32.0
_PANEL_COLUMNS = 16
_MOST_COLUMNS_EXPANDED = 20
_WORST_CONDITION = 1e7


class Moments(NamedTuple):
    """Σ log p(observed cells), and Σ r_k E[(1, x) (1, x)ᵀ] as (K, D + 1, D + 1)."""

    log_likelihood: float
    products: Array


@record("gaussians")
@dataclass(frozen=True, eq=False)
class Gaussians:
    """p(x) = Σ_k π_k N(x | μ_k, L_k L_kᵀ). Rows (N, D) have NaN in their gaps.

    Attributes
    ----------
    weights : π, (K,).
    means : μ, (K, D).
    packed_roots : the lower triangles of L, (T, K). They may be in single precision, since
        rounding a factor, unlike its covariance, cannot make it invalid.
    cutoff : a row ignores a cluster whose log responsibility is below minus this.
    """

    weights: Array
    means: Array
    packed_roots: np.ndarray
    cutoff: float = _EXACT_CUTOFF

    @classmethod
    def of(cls, density: Density) -> Self:
        """Restate a density of sign 1. Factorising [W, Ψ^½] keeps digits that C would lose."""
        noise = np.sqrt(density.column_noise)[..., None] * np.eye(density.n_columns)
        stacked = np.hstack([density.loadings.swapaxes(1, 2), noise])
        upper = np.asarray(np.linalg.qr(stacked, mode="r"))
        roots = upper.swapaxes(1, 2) * np.sign(diagonals(upper))[:, None]
        return cls(density.weights, density.means, small.pack(roots))

    @classmethod
    def from_covariances(cls, weights: Array, means: Array, covariances: Array) -> Self:
        """Factorise positive-definite matrices (K, D, D)."""
        return cls(weights, means, small.pack(np.asarray(np.linalg.cholesky(covariances))))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leave what is cached out of a pickle."""
        return type(self), (self.weights, self.means, self.packed_roots, self.cutoff)

    @property
    def roots(self) -> Array:
        """L, (K, D, D)."""
        return small.unpack(self.packed_roots) * np.tri(self.means.shape[1])

    @property
    def covariances(self) -> Array:
        """C, (K, D, D)."""
        roots = self.roots
        return roots @ roots.swapaxes(1, 2)

    @cached_property
    def for_loops(self) -> "Parameters":
        """The parameters, as the compiled loops take them."""
        from ppca_tfp.gaussian.full_row import Parameters

        inverse = self._inverse_roots()
        return Parameters.of(self._log_peaks, self.means, inverse.swapaxes(1, 2) @ inverse)

    @property
    def precision_diagonals(self) -> Array:
        """Those of Λ, (K, D), for a fit to complete rows, which needs no more of it."""
        return np.einsum("kij,kij->kj", self._affine, self._affine)[:, 1:]

    @cached_property
    def log_determinants(self) -> Array:
        """log |C|, (K,)."""
        pivots = self.packed_roots[small.packed_diagonal(self.means.shape[1])]
        return 2 * np.log(pivots, dtype=np.float64).sum(axis=0)

    def moments(self, table: Table) -> Moments:
        """Make the E-step: one pass over a table, in whose working units the clusters are."""
        n_clusters, n_columns = self.means.shape
        is_narrow = table.complete and n_columns <= min(4 * n_clusters, _MOST_COLUMNS_EXPANDED)
        if is_narrow and max(self.precision_diagonals @ table.variance) < _WORST_CONDITION:
            sums = table.total(self._by_expansion, n_clusters + small.packed_size(n_columns + 1))
        else:
            held = min(n_columns, _PANEL_COLUMNS) if table.complete else n_columns
            sums = table.expectation(self._of_block, n_clusters * held + n_columns)
        return Moments(sums[0] - table.seen_counts.sum() * np.log(2 * np.pi) / 2, sums[1])

    def log_joint(self, rows: Array) -> Array:
        """Return log π N(x | μ, C) + D log(2π) / 2, (K, n), for complete rows (1, x)."""
        distances = np.zeros((len(self.weights), len(rows)))
        for panel in self._panels:
            white = (panel @ rows[:, : panel.shape[1]].T).reshape(len(distances), -1, len(rows))
            distances += np.einsum("kdn,kdn->kn", white, white)
        return self._log_peaks[:, None] - distances / 2

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the `chosen` (N, D) gaps, by rows."""
        return average_gap_moments([self], data, chosen)

    def add_distributions(
        self, data: Array, chosen: Mask, weight: float, points: Array, sums: Array
    ) -> None:
        """Add weight · P(x ≤ point) to `sums`, at `points` (C, G) for the `chosen` (N, D) gaps."""
        from ppca_tfp.gaussian.full_gaps import add_distributions

        ends = np.append(0, chosen.sum(axis=1).cumsum())
        for part in row_slices(0, len(data), self.means.size):
            own, inputs = slice(ends[part.start], ends[part.stop]), self._loop_inputs(data[part])
            add_distributions(*inputs, weight, chosen[part].copy(), points[own], sums[own])

    def filled(self, data: Array) -> Array:
        """Return rows with each gap at its conditional mean, under a single Gaussian."""
        return self.completed(data, np.zeros((len(data), 1)), np.zeros(data.shape)[:, None])[0]

    def completed(self, data: Array, picks: Array, shocks: Array) -> Array:
        """Complete rows S times, from uniform picks (N, S) and standard normal shocks (N, S, D).

        The shocks are overwritten, and returned as (S, N, D).
        """
        from ppca_tfp.gaussian.full_gaps import draw_rows

        for part in row_slices(0, len(data), self.means.size):
            draw_rows(*self._loop_inputs(data[part]), self.cutoff, picks[part], shocks[part])
        return shocks.swapaxes(0, 1)

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete rows several times, each row's gaps jointly: (n_draws, N, D)."""
        shocks = rng.standard_normal((len(data), n_draws, data.shape[1]))
        return self.completed(data, rng.random(shocks.shape[:2]), shocks)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        if len(self.weights) == 1:
            return self.means + rng.standard_normal((n_rows, self.means.size)) @ self.roots[0].T
        return self.sample_gaps(np.full_like(self.means[:1], np.nan), n_rows, rng)[:, 0]

    def _inverse_roots(self) -> Array:
        roots = np.ascontiguousarray(self.roots)
        for root in roots:
            dtrtri(root.T, overwrite_c=True)
        return roots

    @cached_property
    def _log_peaks(self) -> Array:
        return np.log(self.weights) - self.log_determinants / 2

    def _loop_inputs(self, rows: Array) -> tuple[Array, "Parameters", "Room"]:
        from ppca_tfp.gaussian.full_row import Room

        rows = np.require(rows, requirements=["C", "W"])  # Other kinds would be compiled anew.
        return rows, self.for_loops, Room.of(rows, self.for_loops)

    @cached_property
    def _affine(self) -> Array:
        """L⁻¹ [-μ, I], (K, D, D + 1), which takes (1, x) to a standard normal vector."""
        inverse = self._inverse_roots()
        return np.concatenate([-inverse @ self.means[..., None], inverse], axis=2)

    @cached_property
    def _panels(self) -> list[Array]:
        """Bands of its rows, each without the zeros above the diagonal."""
        ends = range(_PANEL_COLUMNS, self.means.shape[1] + _PANEL_COLUMNS, _PANEL_COLUMNS)
        return [np.concatenate(self._affine[:, e - _PANEL_COLUMNS : e, : e + 1]) for e in ends]

    @cached_property
    def _quadratic(self) -> Array:
        """log π N(x | μ, C), but for a constant, as weights (K, T) on the products of (1, x)."""
        weights = small.pack(self._affine.swapaxes(1, 2) @ self._affine).T
        weights *= small.trace_weights(self._affine.shape[2]) / -2
        weights[:, 0] += self._log_peaks
        return weights

    def _by_expansion(self, block: Block) -> Moments:
        """Both steps are linear in the products of (1, x), which all the clusters can share.

        That is quickest for a few columns, but loses digits as the covariances near singularity.
        """
        rows = np.ones((block.values.shape[1] + 1, len(block.values)))
        rows[1:] = block.values.T
        products = small.packed_outer(rows)
        log_density, responsibilities = normalise(self._quadratic @ products)
        sums = products @ block.weighted(responsibilities).T
        return Moments(float(block.total(log_density)), small.unpack(sums))

    def _of_block(self, block: Block) -> Moments:
        values, mask = block.values, block.mask
        if block.errors is not None or block.sites is not None:
            return self._of_partly_known_rows(block)
        weights = block.weighted(np.ones(values.shape[0]))
        if mask is None:
            return self._of_complete_rows(values, weights)
        if sparse.issparse(mask):
            values, mask = map(sparse.csr_array.toarray, (values, mask))
        rows, is_complete = np.where(mask, values, np.nan), mask.all(axis=1)
        # Matrix products repay their calls once they spare the loops a block's worth of work.
        if len(row_slices(0, int(is_complete.sum()), self.means.size * rows.shape[1])) < 2:
            return self._of_rows_with_gaps(rows, weights)
        gappy = self._of_rows_with_gaps(rows[~is_complete], weights[~is_complete])
        return add_up([gappy, self._of_complete_rows(rows[is_complete], weights[is_complete])])

    def _of_complete_rows(self, values: Array, weights: Array) -> Moments:
        n_clusters, n_columns = self.means.shape
        rows = np.empty((len(values), n_columns + 1))
        rows[:, 0], rows[:, 1:] = 1, values
        log_density, responsibilities = normalise(self.log_joint(rows))
        products = np.empty((n_clusters, n_columns + 1, n_columns + 1))
        for cluster, shares in enumerate(responsibilities):
            live = np.flatnonzero(shares > np.exp(-self.cutoff))
            weighted = rows.take(live, axis=0)
            weighted *= np.sqrt(shares.take(live) * weights.take(live))[:, None]
            np.matmul(weighted.T, weighted, out=products[cluster])
        return Moments(float(log_density @ weights), products)

    def _of_rows_with_gaps(self, rows: Array, weights: Array) -> Moments:
        from ppca_tfp.gaussian.full_gaps import condition_rows
        from ppca_tfp.gaussian.full_row import as_matrices, no_products

        sums, no_moments = no_products(*self.means.shape), np.empty((0, 0, 0))
        total = condition_rows(*self._loop_inputs(rows), self.cutoff, weights, no_moments, sums)
        return Moments(total, as_matrices(sums, rows.shape[1]))

    def _of_partly_known_rows(self, block: Block) -> Moments:
        from ppca_tfp.gaussian.full_partial import condition_block

        return Moments(*condition_block(block, self.for_loops))


def average_gap_moments(mixtures: Sequence[Gaussians], data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps under an even blend of mixtures."""
    from ppca_tfp.gaussian.full_gaps import condition_rows

    def of_rows(part: slice) -> Array:
        rows, no_products = data[part], np.empty((0, 0))
        sums, weights = np.zeros((2, *rows.shape)), np.full(len(rows), 1 / len(mixtures))
        for mixture in mixtures:
            condition_rows(*mixture._loop_inputs(rows), mixture.cutoff, weights, sums, no_products)
        return sums.reshape(2, -1).compress(chosen[part].ravel(), axis=1)

    slices = row_slices(0, len(data), mixtures[0].means.size) or [slice(0)]
    mean, square = np.hstack(map_items(of_rows, slices))
    # The variance is a difference of squares, and below this share of them it is rounding.
    return np.array([mean, np.maximum(square - mean**2, 1e-15 * square)])


def diagonals(matrices: Array) -> Array:
    """Return a writeable view (K, D) of the diagonals of (K, D, D)."""
    return np.einsum("kdd->kd", matrices)
