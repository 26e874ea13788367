"""Leading eigenvectors of a table's covariance S = XᵀX / N, by the route that suits its shape."""

from dataclasses import dataclass

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.eigen import SPARE_DIRECTIONS, Product, leading_eigenpairs, orthonormal
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Part of an eigendecomposition.

    Attributes
    ----------
    variances : eigenvalues in decreasing order: all min(N, D), or only the M that were sought.
    axes : (D, M) orthonormal eigenvectors of the first M.
    total : the sum of all D eigenvalues.
    """

    variances: Array
    axes: Array
    total: float

    @property
    def distortion(self) -> Array:
        """The mean squared distance of a row from its projection on 0, 1, 2, ... axes."""
        beyond = max(self.total - self.variances.sum(), 0)
        return np.append(np.cumsum(self.variances[::-1])[::-1], 0) + beyond

    def leading(self, rank: int) -> "Spectrum":
        """Keep the first `rank` axes."""
        return Spectrum(self.variances, self.axes[:, :rank], self.total)


def choose_route(table: Table, rank: int) -> str:
    """Decompose the smaller of XᵀX and X Xᵀ, unless even that dwarfs the subspace sought."""
    is_large = min(table.n_rows, table.n_columns) > 50 * (rank + SPARE_DIRECTIONS)
    if is_large or (table.n_rows < table.n_columns and not table.is_at_hand):
        return "power"
    return exact_route(table)


def exact_route(table: Table) -> str:
    """Name the cheaper of the two routes that give every eigenvalue."""
    return "covariance" if table.n_rows >= table.n_columns else "gram"


def decompose(
    table: Table, rank: int, route: str, rng: np.random.Generator, controls: Controls
) -> Fit[Spectrum]:
    """Find a complete table's first `rank` axes, by "covariance", "gram" or "power"."""
    if route == "power":
        return power_iteration(table, rank, rng, controls)
    spectrum = exact_spectrum(table, rank, route)
    captured = spectrum.variances[:rank].sum() / spectrum.total if spectrum.total else 1.0
    return Fit(spectrum, history=np.array([captured]), converged=True)


def exact_spectrum(table: Table, rank: int, route: str) -> Spectrum:
    """Decompose S itself, in O(N D² + D³), or for "gram" X Xᵀ / N, in O(N² D).

    That shares S's eigenvalues, and its eigenvector v gives S's Xᵀ v.
    """
    if route == "gram":
        values = table.block().values
        found = matrix_spectrum(values @ values.T / table.n_rows, rank)
        axes = orthonormal((found.axes.T @ values).T)
    else:
        axes = (found := matrix_spectrum(table.covariance(), rank)).axes
    return Spectrum(found.variances[: min(table.data.shape)], axes, found.total)


def matrix_spectrum(covariance: Array, rank: int) -> Spectrum:
    """Decompose a covariance (D, D) that is already at hand."""
    variances, axes, _ = leading_eigenpairs(covariance, rank, every_value=True)
    variances = np.maximum(variances, 0)
    return Spectrum(variances, axes, float(variances.sum()))


def power_iteration(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[Spectrum]:
    """Multiply a block of directions by S again and again, in O(N D M) a step.

    The history is the share of the variance captured.

    If column d is observed in a share p_d of the rows, the matrix decomposed is an unbiased
    estimate of diag(p) S diag(p): gaps count as the mean, and the diagonal's excess is removed.
    """
    share = table.counts / table.n_rows
    excess = (table.variance * share * (1 - share))[:, None]
    total = float(table.variance @ share**2)
    history: list[float] = []

    def times(directions: Array) -> Array:
        def product(block: Block) -> Array:
            return block.weighted((block.values @ directions).T) @ block.values

        return table.total(product).T / table.n_rows - excess * directions

    def report(variances: Array) -> None:
        history.append(np.maximum(variances, 0).sum() / total if total else 1.0)
        controls.report(history[-1])

    product, tol, max_steps = Product(times, table.n_columns), controls.tol, controls.max_iter
    variances, axes, converged = leading_eigenpairs(
        product, rank, rng, tol=tol, max_steps=max_steps, report=report
    )
    return Fit(Spectrum(np.maximum(variances, 0), axes, total), np.array(history), converged)
