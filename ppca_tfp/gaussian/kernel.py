"""Condition a density on the observed cells of a block of rows.

A cell is a value x_d and a precision t_d / ψ_d, where t is 1 for a plain cell and 0 for a gap.
For one component and one row, with sums over the row's observed columns d,

    P = I + s Σ t_d w_d w_dᵀ / ψ_d,        b = Σ t_d w_d (x_d - μ_d) / ψ_d,
    z | x ~ N(s P⁻¹ b, s P⁻¹),
    -2 log p(x) = Σ [log 2πψ_d / t_d + t_d (x_d - μ_d)² / ψ_d] + log |P| - s bᵀ P⁻¹ b.

Each sum is a table with one entry a column, times t, t x or t x². So all rows and components take
three matrix products, and the gaps are marginalised exactly. A `LatentPrior` takes the same sums
to a posterior of its own.

A known error s² makes t = ψ / (ψ + s²). A cell that shows no value, such as one below a limit,
joins the sums as a value and a precision too, which `sites` finds. Heavy tails give each cell a
precision of its own, which `trust` finds, and make log p(x) a lower bound.

If the coefficients are uncertain, their products are replaced by their expectations. That is the
E-step of variational Bayes, and log p(x) becomes the row's term in the evidence lower bound.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import Block, Sites
from ppca_tfp.gaussian.density import Density
from ppca_tfp.limits import check_size
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array

if TYPE_CHECKING:
    from ppca_tfp.gaussian.sites import FittedSites
    from ppca_tfp.gaussian.trust import Trust

#: A table of D x M x M products takes longer to build than this many rows take without it.
FEW_ROWS = 10

# exp is slow where it underflows, and so are products of the subnormal numbers that it leaves.
_SMALLEST_LOG_RATIO = -300.0
# Past this ratio of a column's signal to its noise, a difference of squares has under 8 digits.
_FAINT_NOISE_RATIO = 1e8


@dataclass(frozen=True, eq=False)
class Conditional:
    """What the observed cells of n rows say about each row's component and latent vector.

    Attributes
    ----------
    log_density : (n,) of the observed cells.
    responsibilities : (K, n).
    latent : (M + 1, K, n), the mean of (z, 1) under each component.
    root : R, (M, M, K, n), with P⁻¹ = Rᵀ R. Its last axis is 1 if the rows share it.
    block : the rows, with the precisions that any errors gave them.
    sites : those that stand for the block's `sites`.
    compiled : whether the table is large enough for compiled loops.
    """

    log_density: Array
    responsibilities: Array
    latent: Array
    root: Array
    block: Any = None
    sites: "FittedSites | None" = None
    compiled: bool = False

    @property
    def precision(self) -> Array | None:
        """The block's t, (n, D) or (K, n, D); None if it is the mask."""
        return self.block.precision

    def covariance(self) -> Array:
        """Return P⁻¹, packed: (T, K, n), or (T, K, 1) if the rows share it."""
        return small.packed_inverse(self.root, self.compiled)

    def second_moments(self, weights: Array | None = None) -> Array:
        """Return E[(z, 1) (z, 1)ᵀ] under each component, packed (T', K, n), times any (K, n)."""
        return small.second_moments(self.root, self.latent, weights, self.compiled)

    def of_rows(self, rows: slice) -> "Conditional":
        """Return the part about some of the rows."""
        root = self.root if self.root.shape[-1] == 1 else self.root[..., rows]
        shares, latent = self.responsibilities[:, rows], self.latent[..., rows]
        return Conditional(self.log_density[rows], shares, latent, root, compiled=self.compiled)


class Kernel:
    """The per-column tables of a density, ready to meet blocks in the same coordinates.

    `n_rows` is about how many rows it will meet, which decides whether to use compiled loops.
    Under heavy tails, a block's trust starts from its entry in any `trusts`, and replaces it.
    """

    def __init__(
        self, density: Density, n_rows: int = 0, trusts: dict[Any, Array] | None = None
    ) -> None:
        self._compiled = small.is_worth_compiling(n_rows, density.rank + 1, density.n_clusters)
        self._trusts = trusts
        # Another prior has its own approximation, which the variational one would only blur.
        self.density = density = density if density.prior is None else density.point_estimate()
        self._precision = 1 / density.noise
        self._log_peaks = np.log(self._precision / (2 * np.pi)) / 2
        self._coefficients = density.stacked_coefficients
        self._linear_table = self._coefficients * self._precision
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(density.weights)[:, None]

    @property
    def width(self) -> int:
        """About how many numbers are held for each row of a block."""
        density = self.density
        if density.prior is not None:
            return density.prior.width
        cells = 0 if density.tails is None else density.n_columns
        return density.n_clusters * (small.packed_size(density.rank + 1) + cells)

    @property
    def partial_width(self) -> int:
        """The same for a block with errors or sites, which may differ between components."""
        return self.width + self.density.means.size

    def condition(self, block: Block, squares: Array | None = None) -> Conditional:
        """Condition on a block's cells. Pass `block.squares` if it is at hand."""
        if self.density.tails is not None:
            block, squares = self._with_trust(block), None
        elif block.errors is not None and block.mask is not None:
            noise = (
                self.density.noise[:, None] if len(self.density.noise) > 1 else self.density.noise
            )
            block = block._replace(precision=block.mask * noise / (noise + block.errors))
            squares = None
        sums, fitted = self._sums(block, squares), None
        if block.sites is not None:
            fitted = self._add_sites(block, block.sites, *sums)
        log_joint, latent, root = self._posterior(block, *sums)
        return Conditional(*normalise(log_joint), latent, root, block, fitted, self._compiled)

    def complete_gain(self) -> tuple[Array, Array]:
        """Return G (D, M) and g (M,) with E[z] = x G + g for one Gaussian's complete rows."""
        rank = self.density.rank
        cross = self._complete_row[small.packed_row(rank)][:rank]
        terms = np.concatenate([self._linear_table[:rank], -cross], axis=-1)
        gain = self.density.sign * small.solve_by_root(self._complete_root, terms).solution[:, 0].T
        return gain[:-1], gain[-1]

    def _with_trust(self, block: Block) -> Block:
        if self._trusts is None or not isinstance(block.ids, slice):
            return self._trust.weigh(block)
        key = block.ids.start, block.ids.stop
        weighed: Any = self._trust.weigh(block, self._trusts.get(key))
        self._trusts[key] = weighed.trust
        return weighed

    @cached_property
    def _trust(self) -> "Trust":
        from ppca_tfp.gaussian.trust import Trust  # Only heavy tails need Numba.

        return Trust(self.density)

    def _sums(self, block: Block, squares: Array | None) -> tuple[Array, Array, Array]:
        """Return the sums over columns that are linear, quadratic and constant in (w, μ)."""
        linear = sum_over_columns(self._linear_table, block.graded(block.values))
        quadratic = self._complete_row if block.mask is None else self._quadratic(block)
        constant = sum_over_columns(
            self._precision / -2, block.squares if squares is None else squares
        )
        if block.precision is not None:
            constant = constant + log_precisions(block) / 2 + block.bound
        return linear, quadratic, constant

    def _posterior(
        self, block: Block, linear: Array, quadratic: Array, constant: Array
    ) -> tuple[Array, Array, Array]:
        """Turn the sums into log p(x, k), the mean of (z, 1) and R, reusing their memory."""
        rank, prior = self.density.rank, self.density.prior
        # The packed products of (w, μ) end with the row (μ w, μ²).
        precision, cross = quadratic[: small.packed_size(rank)], quadratic[small.packed_row(rank)]
        log_joint = linear[rank] + cross[rank]
        log_joint += constant
        linear[:rank] -= cross[:rank]
        linear[rank] = 1
        if rank == 0:
            root = np.empty((0, 0, *cross.shape[1:]))
        elif prior is None:
            root, mean, explained = (
                small.solve_by_root(self._complete_root, linear[:rank])
                if block.mask is None
                else small.solve(self._with_prior(precision), linear[:rank], self._compiled)
            )
            log_joint += (self.density.sign * explained - small.log_determinant(root)) / 2
            np.multiply(mean, self.density.sign, out=linear[:rank])
            if self._has_faint_noise and isinstance(block.values, np.ndarray) and not block.sites:
                log_joint = self._at_mode(block, linear[:, 0]) - small.log_determinant(root) / 2
        else:
            linear[:rank], root, evidence = prior.posterior(precision, linear[:rank], block.ids)
            log_joint += evidence
        log_joint += self._log_weights
        return log_joint, linear, root

    def _add_sites(
        self, block: Block, sites: Sites, linear: Array, quadratic: Array, constant: Array
    ) -> "FittedSites":
        """Fit the sites, and add them to the sums in place."""
        from ppca_tfp.gaussian.sites import fit_sites, over_columns  # Only they need Numba.

        coefficients, noise, linear_table, quadratic_table = self._site_tables
        given = self._posterior(block, linear.copy(), quadratic.copy(), constant)
        fitted, heights = fit_sites(
            sites, coefficients, noise, self.density.sign, given, self.density.tails, block.recall
        )
        linear += over_columns(linear_table, fitted.precision * fitted.value, sites)
        quadratic += over_columns(quadratic_table, fitted.precision, sites)
        quadratic[-1] += heights
        return fitted

    @cached_property
    def _site_tables(self) -> list[Array]:
        """The coefficients, the noise and both tables, less the peaks, each as (K, D, ...)."""
        quadratic = self._quadratic_table.transpose(1, 2, 0).copy()
        quadratic[..., -1] -= self._log_peaks
        density, linear = self.density, self._linear_table.transpose(1, 2, 0)
        return [part.copy() for part in (density.coefficients, density.column_noise, linear)] + [
            quadratic
        ]

    def _quadratic(self, block: Block) -> Array:
        """Return Σ t_d times the quadratic table, (T', K, n), with each log 2πψ_d counted once."""
        assert block.mask is not None
        grades = block.mask if block.precision is None else block.precision
        if isinstance(grades, np.ndarray) and grades.shape[-2] <= FEW_ROWS and grades.ndim == 2:
            quadratic = self._row_by_row(grades)
        else:
            quadratic = sum_over_columns(self._quadratic_table, grades)
        if block.precision is not None:
            quadratic[-1] += sum_over_columns(self._log_peaks, block.mask - grades)
        return quadratic

    @cached_property
    def _quadratic_table(self) -> Array:
        """E[(w, μ) (w, μ)ᵀ] / ψ, packed (T', K, D), but that the last entry is log N(0 | μ, ψ)."""
        shape = (small.packed_size(self.density.rank + 1), *self.density.means.shape)
        check_size("Conditioning on gaps", shape, "Use a model with fewer latent dimensions.")
        table = small.packed_outer(self._coefficients)
        if self.density.uncertainty is not None:
            table += small.pack(self.density.uncertainty)
        table *= self._precision
        table[-1] = self._log_peaks - table[-1] / 2
        return table

    def _row_by_row(self, grades: Array) -> Array:
        """Sum that table for the rows (n, D) of t, without forming it."""
        precision, uncertainty = self._precision[:, None] * grades, self.density.uncertainty
        terms = self._coefficients.swapaxes(0, 1)[:, None]
        products = (terms * precision[:, :, None]) @ terms.swapaxes(2, 3)
        if uncertainty is not None:
            products += np.einsum("knd,kdij->knij", precision, uncertainty)
        products[..., -1, -1] = self._log_peaks @ grades.T - products[..., -1, -1] / 2
        return small.pack(products)

    @cached_property
    def _complete_row(self) -> Array:
        return self._row_by_row(np.ones((1, self.density.n_columns)))

    @cached_property
    def _complete_root(self) -> Array:
        precision = self._complete_row[: small.packed_size(self.density.rank)].copy()
        return small.inverse_cholesky(self._with_prior(precision))

    def _with_prior(self, precision: Array) -> Array:
        """Turn the packed Σ t w wᵀ / ψ into P, in place."""
        if self.density.sign < 0:
            precision *= -1
        for place in small.packed_diagonal(self.density.rank).tolist():
            precision[place] += 1
        return precision

    @cached_property
    def _has_faint_noise(self) -> bool:
        """Whether this is one plain Gaussian, whose noise is lost beside its signal."""
        density = self.density
        if density.n_clusters > 1 or density.sign < 0 or density.uncertainty is not None:
            return False
        ratios = np.einsum("mkd,mkd->kd", self._linear_table[:-1], self._coefficients[:-1])
        return bool(ratios.max() > _FAINT_NOISE_RATIO)

    def _at_mode(self, block: Block, latent: Array) -> Array:
        """Return -Σ [log 2πψ_d + t_d (x_d - w_dᵀ z - μ_d)² / ψ_d] / 2 - |z|² / 2, (n,).

        At the posterior mean (z, 1), (M + 1, n), that is log p(x) + log |P| / 2, and nothing in it
        cancels.
        """
        residuals = block.values - latent.T @ self._coefficients[:, 0]
        cells = self._log_peaks - block.graded(np.square(residuals)) * self._precision / 2
        if block.mask is not None:
            cells *= block.mask
        rest = (log_precisions(block) - np.square(latent[:-1]).sum(axis=0)) / 2
        return cells.sum(axis=1) + rest + block.bound


def log_precisions(block: Block) -> Array | float:
    """Return Σ log t_d over the observed cells, (n,) or (K, n)."""
    if block.log_precisions is not None:
        return block.log_precisions
    if block.precision is None or block.mask is None:
        return 0.0
    return np.log(block.precision + (1 - block.mask)).sum(axis=-1)


def sum_over_columns(table: Array, cells: Array) -> Array:
    """Contract a table (..., D) with a block's cells (n, D), giving (..., n).

    Cells (K, n, D) meet a table (..., K, D) component by component.
    """
    if cells.ndim == 3:
        stacked = table.reshape(-1, *table.shape[-2:]).swapaxes(0, 1) @ cells.swapaxes(1, 2)
        return np.ascontiguousarray(stacked.swapaxes(0, 1)).reshape(*table.shape[:-1], -1)
    rows = table.reshape(math.prod(table.shape[:-1]), table.shape[-1])
    # A product with sparse cells comes back transposed in memory.
    flat = np.ascontiguousarray(rows @ cells.T)
    return flat.reshape(*table.shape[:-1], cells.shape[0])


def normalise(log_joint: Array) -> tuple[Array, Array]:
    """Turn log p(x, k), (K, n), into log p(x) and p(k | x), reusing its memory."""
    if len(log_joint) == 1:
        return log_joint[0], np.ones_like(log_joint)
    peak = log_joint.max(axis=0)
    log_joint -= peak
    joint = np.exp(np.maximum(log_joint, _SMALLEST_LOG_RATIO, out=log_joint), out=log_joint)
    total = joint.sum(axis=0)
    joint *= 1 / total
    return peak + np.log(total), joint
