"""Condition a density on the observed cells of a block of rows.

For one component and one row, with sums over the row's observed columns d,

    P = I + s Σ w_d w_dᵀ / ψ_d,        b = Σ w_d (x_d - μ_d) / ψ_d,
    z | x ~ N(s P⁻¹ b, s P⁻¹),
    -2 log p(x) = Σ [log 2πψ_d + (x_d - μ_d)² / ψ_d] + log |P| - s bᵀ P⁻¹ b.

Each sum is a table with one entry a column, times the 0/1 mask or the zero-filled values. So all
rows and components take three matrix products, and the gaps are marginalised exactly.

If the coefficients are uncertain, their products are replaced by their expectations. That is the
E-step of variational Bayes, and log p(x) becomes the row's term in the evidence lower bound.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.limits import check_size
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array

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
    root : R, (M, M, K, n), with P⁻¹ = Rᵀ R. Its last axis is 1 if the rows are all complete.
    """

    log_density: Array
    responsibilities: Array
    latent: Array
    root: Array

    def covariance(self) -> Array:
        """Return P⁻¹, packed: (T, K, n), or (T, K, 1) if the rows are all complete."""
        return small.packed_inverse(self.root)

    def second_moments(self) -> Array:
        """Return E[(z, 1) (z, 1)ᵀ] under each component, packed (T', K, n)."""
        moments = small.packed_outer(self.latent)
        covariance = self.covariance()
        moments[: len(covariance)] += covariance
        return moments

    def weighted(self, values: Array) -> Array:
        """Multiply (..., K, n) by the responsibilities."""
        return values if len(self.responsibilities) == 1 else values * self.responsibilities


class Kernel:
    """The per-column tables of a density, ready to meet blocks in the same coordinates."""

    def __init__(self, density: Density) -> None:
        self.density = density
        self._precision = 1 / density.noise
        self._log_normaliser = np.log(2 * np.pi * density.noise)
        self._coefficients = density.stacked_coefficients
        self._linear_table = self._coefficients * self._precision
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(density.weights)[:, None]

    @property
    def width(self) -> int:
        """About how many numbers are held for each row of a block."""
        return self.density.n_clusters * small.packed_size(self.density.rank + 1)

    def condition(self, block: Block, squares: Array | None = None) -> Conditional:
        """Condition on a block's observed cells. Pass `block.values ** 2` if it is at hand."""
        rank, sign = self.density.rank, self.density.sign
        if squares is None:
            squares = block.values**2
        linear = sum_over_columns(self._linear_table, block.values)
        if block.mask is None:
            quadratic, root = self._complete_row
        else:
            quadratic = sum_over_columns(self._quadratic_table, block.mask)
            root = self._factorise(quadratic)

        # The packed products of (w, μ) end with the row (μ w, μ²).
        cross = quadratic[small.packed_row(rank)]
        deviance = -2 * linear[rank]
        deviance += cross[rank]
        deviance += sum_over_columns(self._precision, squares)
        if rank > 0:
            whitened = small.multiply(root, linear[:rank] - cross[:rank])
            deviance += small.log_determinant(root)
            deviance -= sign * np.einsum("i...,i...->...", whitened, whitened)
            np.multiply(small.multiply(root.swapaxes(0, 1), whitened), sign, out=linear[:rank])
        linear[rank] = 1
        if self._has_faint_noise and isinstance(block.values, np.ndarray):
            deviance = self._deviance_of_residuals(block, linear[:, 0]) + small.log_determinant(
                root
            )
        deviance *= -0.5
        deviance += self._log_weights
        return Conditional(*normalise(deviance), latent=linear, root=root)

    @cached_property
    def _has_faint_noise(self) -> bool:
        """Whether this is one plain Gaussian, whose noise is lost beside its signal."""
        density = self.density
        if density.n_clusters > 1 or density.sign < 0 or density.uncertainty is not None:
            return False
        ratios = np.einsum("mkd,mkd->kd", self._linear_table[:-1], self._coefficients[:-1])
        return bool(ratios.max() > _FAINT_NOISE_RATIO)

    def _deviance_of_residuals(self, block: Block, latent: Array) -> Array:
        """Return Σ [log 2πψ_d + (x_d - w_dᵀ z - μ_d)² / ψ_d] + |z|², (n,), for (z, 1) (M + 1, n).

        At the posterior mean that is the deviance less log |P|, and nothing in it cancels.
        """
        cells = np.square(block.values - latent.T @ self._coefficients[:, 0]) * self._precision
        cells += self._log_normaliser
        if block.mask is not None:
            cells *= block.mask
        return cells.sum(axis=1) + np.square(latent[:-1]).sum(axis=0)

    def _factorise(self, quadratic: Array) -> Array:
        """Return R from the summed table, whose leading entries are turned into P in place."""
        rank = self.density.rank
        precision = quadratic[: small.packed_size(rank)]
        if self.density.sign < 0:
            precision *= -1
        precision[small.packed_diagonal(rank)] += 1
        return small.inverse_cholesky(precision)

    @cached_property
    def _quadratic_table(self) -> Array:
        """E[(w, μ) (w, μ)ᵀ] / ψ, packed (T', K, D), with log 2πψ added to the last entry."""
        shape = (small.packed_size(self.density.rank + 1), *self.density.means.shape)
        check_size("Conditioning on gaps", shape, "Use a model with fewer latent dimensions.")
        table = small.packed_outer(self._coefficients)
        if self.density.uncertainty is not None:
            table += small.pack(self.density.uncertainty)
        table *= self._precision
        table[-1] += self._log_normaliser
        return table

    @cached_property
    def _complete_row(self) -> tuple[Array, Array]:
        """The quadratic table summed over every column, without forming it, and its R."""
        products = self._linear_table.swapaxes(0, 1) @ self._coefficients.transpose(1, 2, 0)
        if self.density.uncertainty is not None:
            products += np.einsum("...dij,...d->...ij", self.density.uncertainty, self._precision)
        products[:, -1, -1] += self._log_normaliser.sum(axis=1)
        quadratic = small.pack(products)[..., None]
        return quadratic, self._factorise(quadratic)


def sum_over_columns(table: Array, cells: Array) -> Array:
    """Contract a table (..., D) with a block's cells (n, D), giving (..., n)."""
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
