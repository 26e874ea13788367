"""The distribution of chosen cells, were they gaps, given their rows' observed cells.

Under one component, with u = (z, 1) and Σ_d the uncertainty in the coefficients, a cell's mean is
w_dᵀ E[z] + μ_d and its variance is ψ_d + w_dᵀ Cov[z] w_d + tr(Σ_d E[u uᵀ]). Each term is a sum
of products of something of the row with something of the column. `Cells` forms those sums for a
whole block at once, and `ScatteredCells` for the chosen cells alone.
"""

import copy
from typing import Any

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import FEW_ROWS, Conditional
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array, Indices


class ColumnTables:
    """What the columns bring to those sums: each (J, K, D), about the density's mean."""

    def __init__(self, density: Density) -> None:
        self.density, self.centre = density, density.mean
        self.coefficients = density.shifted(-self.centre).stacked_coefficients
        self.noise = density.column_noise[None]
        self.covariances: Any = density.uncertainty

    def of_columns(self, columns: Indices) -> "ColumnTables":
        """Return the tables of the chosen columns, which may repeat."""
        part = copy.copy(self)
        part.coefficients, part.noise = (
            self.coefficients.take(columns, -1),
            self.noise[..., columns],
        )
        part.covariances = None if self.covariances is None else self.covariances[:, columns]
        return part

    @cached_property
    def products(self) -> Array:
        """(w, μ) (w, μ)ᵀ, packed and weighted so that a sum of products is a trace."""
        return small.trace_weighted(small.packed_outer(self.coefficients))

    @cached_property
    def uncertainty(self) -> Array:
        """Σ_d, likewise."""
        return small.trace_weighted(small.pack(self.covariances))


class Cells:
    """C cells of a block, given by their `places` in its n x D cells. Answers are (C,)."""

    def __init__(self, tables: ColumnTables, given: Conditional, places: Indices) -> None:
        self._tables, self._density = tables, tables.density
        self.given, self.places = given, places

    @cached_property
    def rows(self) -> Indices:
        """Each cell's row in the block."""
        return self.places // self._density.n_columns

    @cached_property
    def columns(self) -> Indices:
        """Each cell's column."""
        return self.places - self.rows * self._density.n_columns

    @cached_property
    def mean(self) -> Array:
        """The predictive mean."""
        return self.offset + self._tables.centre.take(self.columns)

    @cached_property
    def offset(self) -> Array:
        """The predictive mean less the density's own."""
        return self._sum(self._weighted(self.given.latent), self._tables.coefficients)

    @cached_property
    def variance(self) -> Array:
        """The predictive variance: within components, plus between them."""
        if self._density.n_clusters == 1:
            return self._within
        squares = self._quadratic(self._weighted(small.packed_outer(self.given.latent)))
        return self._within + np.maximum(squares - self.offset**2, 0)

    def components(self) -> tuple[Array, Array]:
        """Return the predictive means and variances under each component, (K, C)."""
        means = self._sum(self.given.latent, self._tables.coefficients, each=True)
        means += self._tables.centre.take(self.columns)
        return means, self._spread(each=True)

    @cached_property
    def sites(self) -> tuple[Indices, Indices]:
        """The places of those that have sites: among these cells, and among the block's sites."""
        sites = self.given.block.sites
        own = sites.rows * self._density.n_columns + sites.columns
        return np.intersect1d(self.places, own, assume_unique=True, return_indices=True)[1:]

    def scatter(self) -> Array:
        """Return the part of each component's variance that is not owed to z, (K, C)."""
        noise = self._tables.noise[0][:, self.columns]
        if self._density.uncertainty is None:
            return noise
        return noise + self._traces(self.given.second_moments(), each=True)

    def transport(self, calibration: Calibration) -> tuple[Array, ...]:
        """Return `Calibration.transport` for these cells."""
        within = self._within if self._density.n_clusters > 1 else None
        return calibration.transport(self.mean, self.variance, within, self.columns)

    @cached_property
    def _within(self) -> Array:
        # With a negative low-rank term, the formula can fall below zero for an observed cell.
        return np.maximum(self._spread(each=False), 0)

    def _spread(self, each: bool) -> Array:
        """Return `each` component's variance (K, C), or else their weighted mean (C,)."""
        given, weighted = self.given, np.asarray if each else self._weighted
        variance = self._sum(
            weighted(np.ones((1, self._density.n_clusters, 1))), self._tables.noise, each
        )
        if self._density.rank:
            variance += self._density.sign * self._quadratic(weighted(given.covariance()), each)
        if self._density.uncertainty is not None:
            variance += self._traces(weighted(given.second_moments()), each)
        return variance

    def _weighted(self, values: Array) -> Array:
        return values if self._density.n_clusters == 1 else values * self.given.responsibilities

    def _quadratic(self, matrices: Array, each: bool = False) -> Array:
        """Return c_dᵀ A c_d for packed A (T, K, n), where c_d is w_d or (w_d, μ_d)."""
        if self._is_short:
            terms = self._tables.coefficients[: small.matrix_size(matrices)].swapaxes(0, 1)[:, None]
            grid = ((small.unpack(matrices) @ terms) * terms).sum(axis=2)
            return self._chosen(grid if each else grid.sum(axis=0))
        return self._sum(matrices, self._tables.products[: len(matrices)], each)

    def _traces(self, moments: Array, each: bool) -> Array:
        """Return tr(Σ_d A) for packed A (T', K, n)."""
        if self._is_short:
            each_row = small.unpack(moments).reshape(*moments.shape[1:], -1)
            grid = each_row @ self._tables.covariances.reshape(
                len(each_row), -1, each_row.shape[2]
            ).swapaxes(1, 2)
            return self._chosen(grid if each else grid.sum(axis=0))
        return self._sum(moments, self._tables.uncertainty, each)

    @property
    def _is_short(self) -> bool:
        return len(self.given.log_density) <= FEW_ROWS

    def _sum(self, per_row: Array, per_column: Array, each: bool = False) -> Array:
        """Sum products of (J, K, n) and (J, K, D) over J, and over K unless `each` is wanted."""
        if each:
            return self._chosen(per_row.transpose(1, 2, 0) @ per_column.swapaxes(0, 1))
        return self._chosen(contract(per_row, per_column))

    def _chosen(self, grid: Array) -> Array:
        """Pick the cells from (..., n, D), or from (..., 1, D) if the rows share it."""
        places = self.places if grid.shape[-2] > 1 else self.columns
        return grid.reshape(*grid.shape[:-2], -1).take(places, -1)


class ScatteredCells(Cells):
    """Cells whose cost does not depend on how many others are not chosen."""

    _is_short = False

    def __init__(self, tables: ColumnTables, given: Conditional, places: Indices) -> None:
        super().__init__(tables, given, places)
        self._tables = tables.of_columns(self.columns)

    def _sum(self, per_row: Array, per_column: Array, each: bool = False) -> Array:
        own = per_row.take(self.rows, -1, mode="clip")  # Complete rows share their one covariance.
        return np.einsum("jkc,jkc->kc" if each else "jkc,jkc->c", own, per_column)


def contract(per_row: Array, per_column: Array) -> Array:
    """Sum the products of (J, K, n) and (J, K, D) over J and K, giving (n, D)."""
    return per_row.reshape(-1, per_row.shape[-1]).T @ per_column.reshape(-1, per_column.shape[-1])
