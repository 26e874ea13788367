"""The E-step for cells with errors or sites, each of which has a value m and a precision t / ψ.

Given f = wᵀ z + μ, such a cell's underlying value is y ~ N(f + t (m - f), ψ (1 - t)). So

    E (y - f)² = t E (m - f)² - t (1 - t) E (m - f)² + ψ (1 - t).

The coefficients are regressed on m with the weights t. Regressing them on y would reach the same
maximum, but crawls where t is small. The noise is the mean of the expression above.

Under heavy tails the noise is ψ / ū. Then y takes the share g = t / ū of m - f, and the noise is
the mean of ū E (y - f)², which is that expression with 1 - g for each 1 - t.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, Kernel, sum_over_columns
from ppca_tfp.gaussian.partial_table import kernel_for
from ppca_tfp.gaussian.statistics import Statistics, regress_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array


class PartialSums(NamedTuple):
    """The fields of `Statistics`, and two more, each (K, D).

    excess : Σ [ψ (1 - t) - t (1 - t) E (m - f)²].
    counts : of the cells that are not plain gaps.
    """

    log_likelihood: float
    latent: Array
    gram: Array
    cross: Array
    squares: Array
    excess: Array
    counts: Array


def partial_statistics(density: Density, table: Table) -> Statistics:
    """Make one pass over a table, with `squares` set so that a regression leaves Σ E (y - f)²."""
    kernel, width = kernel_for(table, density)
    sums = table.expectation(partial(partial_sums, kernel), width)
    statistics = Statistics(*sums[:5], slack=sums.counts - sums.gram[-1])
    # The regression's gain is in the sum weighted by t, and must not use up a smaller one.
    before, after = misfit(density, *sums[2:5]), regress_columns(statistics).residual
    share = np.divide(after, before, out=np.ones(before.shape), where=after < before)
    return statistics._replace(squares=sums.squares + np.maximum(sums.excess, sums.excess * share))


def partial_sums(kernel: Kernel, block: Block) -> PartialSums:
    """Return those of one block."""
    return CellSums(kernel, block).partial_sums()


class CellSums:
    """Sums over a block's cells of a function of t, times the moments of u = (z, 1)."""

    def __init__(self, kernel: Kernel, block: Block) -> None:
        self._density, self._block = kernel.density, block
        self._given: Conditional = kernel.condition(block)
        self._mask = np.ones(block.values.shape) if block.mask is None else block.mask
        shares = block.weighted(self._given.responsibilities)
        self._moments = self._given.second_moments(shares)
        if self._density.sign < 0:
            covariance = self._given.covariance()
            self._moments[: len(covariance)] -= 2 * covariance * shares
        if block.sites is not None:
            self._by_row = np.ascontiguousarray(self._moments.transpose(1, 2, 0))

    def partial_sums(self) -> PartialSums:
        """Return what `partial_statistics` adds up."""
        given, density = self._given, self._density
        grades = self._mask if given.precision is None else given.precision
        of_sites = None if given.sites is None else given.sites.precision
        gram, cross, squares = self._sums(grades, of_sites)
        counts = self.informative(slice(-1, None))[0]
        if given.block.trust is None:
            hidden = self._sums(
                None if given.precision is None else grades * (1 - grades),
                None if of_sites is None else of_sites * (1 - of_sites),
            )
            excess = density.noise * (counts - gram[-1]) - misfit(density, *hidden)
        else:
            excess = self._heavy_excess(counts)
        log_likelihood = float(self._block.total(given.log_density))
        latent = self._moments.sum(axis=-1)
        return PartialSums(log_likelihood, latent, gram, cross, squares, excess, counts)

    def _heavy_excess(self, counts: Array) -> Array:
        """Return Σ [ψ (1 - g) - t (1 - g) E (m - f)²], which is 0 for a cell that is exact."""
        block, sites = self._given.block, self._given.sites
        if block.errors is None and sites is None:
            return np.zeros(counts.shape)
        shares, of_sites, hidden_sites = block.precision / block.trust, None, None
        if sites is not None:
            of_sites = sites.precision / sites.trust
            hidden_sites = sites.precision * (1 - of_sites)
        hidden = None if block.errors is None else block.precision * (1 - shares)
        unshared = counts - self._sums(shares, of_sites)[0][-1]
        return self._density.noise * unshared - misfit(
            self._density, *self._sums(hidden, hidden_sites)
        )

    def informative(self, entries: slice = slice(None)) -> Array:
        """Return these entries of Σ E[u uᵀ] over the cells that are not plain gaps, (T', K, D)."""
        marks, sites = self._mask, self._block.sites
        if sites is not None:
            marks = marks.copy()
            marks[sites.rows, sites.columns] = 1
        return sum_over_columns(self._moments[entries], marks.T)

    def _sums(self, of_cells: Array | None, of_sites: Array | None) -> list[Array]:
        """Return the gram, cross and squares of `Statistics`, under these weights."""
        parts = slice(None), small.packed_row(self._density.rank), slice(-1, None)
        sums = []
        for power, part in enumerate(parts):
            moments = self._moments[part]
            if of_cells is None:
                total = np.zeros((*moments.shape[:2], self._density.n_columns))
            else:
                total = sum_over_columns(moments, of_cells.swapaxes(-1, -2))
                of_cells = of_cells * self._block.values if power < 2 else None
            if of_sites is not None:
                from ppca_tfp.gaussian.sites import over_rows

                assert self._given.sites is not None
                assert self._block.sites is not None
                table = np.ascontiguousarray(self._by_row[..., part])
                total += over_rows(table, of_sites, self._block.sites)
                of_sites = of_sites * self._given.sites.value if power < 2 else None
            sums.append(total)
        return [*sums[:2], sums[2][0]]


def misfit(density: Density, gram: Array, cross: Array, squares: Array) -> Array:
    """Return Σ E (m - wᵀ z - μ)² at the density's own coefficients, (K, D)."""
    coefficients = density.stacked_coefficients
    products = small.packed_outer(coefficients)
    if density.uncertainty is not None:
        products += small.pack(density.uncertainty)
    quadratic = np.einsum("tkd,tkd->kd", small.trace_weighted(products), gram)
    return squares - 2 * np.einsum("ikd,ikd->kd", coefficients, cross) + quadratic
