"""Leading eigenvectors of a table's covariance S = XᵀX / N, by the route that suits its shape."""

from dataclasses import dataclass

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.eigen import SPARE_DIRECTIONS, Product, facing, leading_eigenpairs, orthonormal
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Part of an eigendecomposition.

    Attributes
    ----------
    variances : eigenvalues in decreasing order: all min(N, D), or only the M that were sought.
    axes : (D, M) orthonormal eigenvectors of the first M.
    total : the sum of all D eigenvalues.
    centre : (D,) the point that the axes pass through, in working units.
    """

    variances: Array
    axes: Array
    total: float
    centre: Array | float = 0.0

    @property
    def distortion(self) -> Array:
        """The mean squared distance of a row from its projection on 0, 1, 2, ... axes."""
        beyond = max(self.total - self.variances.sum(), 0)
        return np.append(np.cumsum(self.variances[::-1])[::-1], 0) + beyond

    @classmethod
    def of(cls, density: Density) -> "Spectrum":
        """Return the first M eigenpairs of a covariance W Wᵀ + σ² I."""
        axes, lengths, _ = np.linalg.svd(density.loadings[0], full_matrices=False)
        noise, (mean,) = density.noise[0], density.means
        return cls(lengths**2 + noise[0], axes, float(lengths @ lengths + noise.sum()), mean)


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

    def report(variances: Array) -> None:
        history.append(np.maximum(variances, 0).sum() / total if total else 1.0)
        controls.report(history[-1])

    product = Product(lambda axes: _covariance_times(table, axes) - excess * axes, table.n_columns)
    variances, axes, converged = leading_eigenpairs(
        product, rank, rng, tol=controls.tol, max_steps=controls.max_iter, report=report
    )
    return Fit(Spectrum(np.maximum(variances, 0), axes, total), np.array(history), converged)


def zero_noise_em(table: Table, start: Array, controls: Controls) -> Fit[Spectrum]:
    """Alternate least squares for z and for W, from a `start` (D, M), without gaps (Roweis, 1998).

    With orthonormal W, the E-step is Z = X W. The M-step Xᵀ Z (Zᵀ Z)⁻¹ then spans S W, which is
    all that matters. The history is minus the log of the share of the variance left over.
    """
    total = float(table.variance.sum())

    def step(axes: Array) -> tuple[float, Array]:
        image = _covariance_times(table, axes)
        left_over = 1 - np.vdot(axes, image) / (total or 1)
        return -np.log(left_over + RELATIVE_NOISE_FLOOR), facing(orthonormal(image), axes)

    def unflatten(vector: Array) -> Array:
        return facing(orthonormal(leap := vector.reshape(start.shape)), leap)

    fit = run_em(step, orthonormal(start), controls, Coordinates(np.ravel, unflatten))
    axes = fit.parameters
    within = matrix_spectrum(axes.T @ _covariance_times(table, axes), axes.shape[1])
    return fit.with_parameters(Spectrum(within.variances, axes @ within.axes, total))


def _covariance_times(table: Table, directions: Array) -> Array:
    """Return S V for V (D, M) without forming S, with gaps at their column's mean."""
    products = table.total(lambda rows: rows.weighted((rows.values @ directions).T) @ rows.values)
    return products.T / table.n_rows
