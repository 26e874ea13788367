"""Leading eigenvectors of a table's covariance S = XᵀX / N, by the route that suits its shape."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array

_SPARE_DIRECTIONS = 6
_MOST_BLOCKS_KEPT = 12
_ROUNDING = 1e-15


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
    is_large = min(table.n_rows, table.n_columns) > 50 * (rank + _SPARE_DIRECTIONS)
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
    spectrum = (covariance_spectrum if route == "covariance" else gram_spectrum)(table, rank)
    captured = spectrum.variances[:rank].sum() / spectrum.total if spectrum.total else 1.0
    return Fit(spectrum, history=np.array([captured]), converged=True)


def covariance_spectrum(table: Table, rank: int) -> Spectrum:
    """Decompose S itself, in O(N D² + D³)."""
    spectrum = matrix_spectrum(table.covariance(), rank)
    return Spectrum(spectrum.variances[: table.n_rows], spectrum.axes, spectrum.total)


def matrix_spectrum(covariance: Array, rank: int) -> Spectrum:
    """Decompose a covariance (D, D) that is already at hand."""
    variances, axes = _leading_eigenpairs(covariance, rank)
    return Spectrum(variances, axes, float(variances.sum()))


def gram_spectrum(table: Table, rank: int) -> Spectrum:
    """Decompose X Xᵀ / N, in O(N² D). It shares S's eigenvalues, and its v gives S's Xᵀ v."""
    values = table.block().values
    variances, row_axes = _leading_eigenpairs(values @ values.T / table.n_rows, rank)
    axes = orthonormal((row_axes.T @ values).T)
    return Spectrum(variances[: table.n_columns], axes, float(variances.sum()))


def power_iteration(
    table: Table, rank: int, rng: np.random.Generator, controls: Controls
) -> Fit[Spectrum]:
    """Multiply a block of directions by S again and again, in O(N D M) a step.

    The answer is sought in the span of all the recent blocks, not only the last, which needs far
    fewer steps (Musco and Musco, 2015). The history is the share of the variance captured.

    If column d is observed in a share p_d of the rows, the matrix decomposed is an unbiased
    estimate of diag(p) S diag(p): gaps count as the mean, and the diagonal's excess is removed.
    """
    n_columns, share = table.n_columns, table.counts / table.n_rows
    excess = (table.variance * share * (1 - share))[:, None]
    total = float(table.variance @ share**2)
    size = min(rank + _SPARE_DIRECTIONS, n_columns)
    basis = images = np.empty((n_columns, 0))
    history: list[float] = []
    earlier = np.full(rank, -np.inf)
    with serial_blas():
        block = orthonormal(rng.standard_normal((n_columns, size)))
        while True:
            image = covariance_product(table, block) - excess * block
            basis, images = np.hstack([basis, block]), np.hstack([images, image])
            variances, rotation = np.linalg.eigh(basis.T @ images)
            variances, rotation = np.maximum(variances[::-1][:rank], 0), rotation[:, ::-1][:, :size]
            history.append(variances.sum() / total if total else 1.0)
            controls.report(history[-1])
            # Each by itself, since one huge eigenvalue would hide the others' progress in a sum.
            has_settled = (
                variances - earlier <= controls.tol * variances + _ROUNDING * variances[:1]
            )
            converged, earlier = bool(has_settled.all()) or basis.shape[1] == n_columns, variances
            if converged or len(history) >= controls.max_iter:
                spectrum = Spectrum(variances, basis @ rotation[:, :rank], total)
                return Fit(spectrum, np.array(history), converged)
            if basis.shape[1] >= _MOST_BLOCKS_KEPT * size:
                basis = basis @ rotation
                images = image = images @ rotation
            block = image[:, : n_columns - basis.shape[1]]
            # Twice, because once leaves rounding error along the basis when S is of low rank.
            for _ in range(2):
                block = orthonormal(block - basis @ (basis.T @ block))
            if np.abs(basis.T @ block).max() > 1e-8:
                block = orthonormal(np.hstack([basis, block]))[:, basis.shape[1] :]


def covariance_product(table: Table, directions: Array) -> Array:
    """Return S V for V (D, M) without forming S, with gaps at their column's mean."""

    def product(block: Block) -> Array:
        return (block.values @ directions).T @ block.values

    return table.total(product).T / table.n_rows


def orthonormal(columns: Array) -> Array:
    """Return orthonormal columns, of which the first j span the first j given."""
    return linalg.qr(columns, mode="economic", check_finite=False)[0]


def _leading_eigenpairs(matrix: Array, rank: int) -> tuple[Array, Array]:
    """Return every eigenvalue of a symmetric matrix, largest first, and `rank` eigenvectors."""
    size = len(matrix)
    if size < 100 or not 0 < rank < size // 4:
        values, vectors = np.linalg.eigh(matrix)
        return np.maximum(values[::-1], 0), vectors[:, ::-1][:, :rank]
    # One reduction to tridiagonal form serves both; SciPy's `eigh` would make it twice.
    workspace = 64 * size
    with serial_blas():
        reflectors, diagonal, band, tau, _ = linalg.lapack.dsytrd(matrix.T, 1, workspace)
        values = linalg.eigvalsh_tridiagonal(diagonal, band, lapack_driver="sterf")
        _, vectors = linalg.eigh_tridiagonal(
            diagonal, band, select="i", select_range=(size - rank, size - 1)
        )
        vectors[1:] = linalg.lapack.dormqr(
            "L", "N", reflectors[1:, :-1], tau, vectors[1:], workspace
        )[0]
    return np.maximum(values[::-1], 0), vectors[:, ::-1]
