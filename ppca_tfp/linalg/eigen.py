"""The leading eigenvalues and eigenvectors of a symmetric matrix."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from ppca_tfp.linalg.threads import serial_blas
from ppca_tfp.typing import Array

#: An iteration carries this many directions beyond those sought, which speeds the last of them.
SPARE_DIRECTIONS = 6

#: Half the digits of a float. A smaller share of a variance may be a solver's own error.
RESOLUTION = 1e-8

_MOST_BLOCKS_KEPT = 12
_EPSILON = np.finfo(np.float64).eps


class Product(NamedTuple):
    """A symmetric matrix A of this `size`, known only by `times`, which takes V (D, k) to A V."""

    times: Callable[[Array], Array]
    size: int

    @classmethod
    def gram(cls, rows: Array) -> "Product":
        """Return XᵀX, for rows X (n, D)."""
        return cls(lambda directions: rows.T @ (rows @ directions), rows.shape[1])


class Eigenpairs(NamedTuple):
    """Eigenvalues, largest first; M orthonormal eigenvectors (D, M); and whether they met `tol`."""

    values: Array
    vectors: Array
    converged: bool = True


def leading_eigenpairs(
    matrix: Array | Product,
    rank: int,
    rng: np.random.Generator | None = None,
    *,
    start: Array | None = None,
    tol: float = 0.0,
    max_steps: int = 1000,
    report: Callable[[Array], None] = lambda values: None,
    every_value: bool = False,
) -> Eigenpairs:
    """Return the `rank` largest eigenvalues and their vectors.

    An array is decomposed directly, which can give `every_value`. But if it is large and there is
    an `rng`, Lanczos's method runs until the vectors' relative residuals are within `tol`.

    A `Product` is applied to a block of directions once a step, from any `start` (D, k) and then
    random ones, until no value changes by a share over `tol`, or for `max_steps`. `report` is told
    the values at each step.
    """
    if not isinstance(matrix, Product):
        if rng is None or len(matrix) < 100 + 25 * rank:
            return _directly(matrix, rank, every_value)
        return _lanczos(matrix, rank, rng.uniform(-1, 1, len(matrix)), tol)
    assert rng is not None
    block = rng.standard_normal((matrix.size, min(rank + SPARE_DIRECTIONS, matrix.size)))
    if start is not None:
        block = np.hstack([start, block])[:, : block.shape[1]]
    with serial_blas():
        return _block_lanczos(matrix, rank, orthonormal(block), tol, max_steps, report)


def orthonormal(columns: Array) -> Array:
    """Return orthonormal columns, of which the first j span the first j given."""
    if not columns.size or len(columns) < columns.shape[1]:
        return np.linalg.qr(columns)[0]
    workspace = 64 * columns.shape[1]
    reflectors, tau, *_ = lapack.dgeqrf(columns, workspace)
    return lapack.dorgqr(reflectors, tau, workspace, overwrite_a=True)[0]


def facing(columns: Array, target: Array) -> Array:
    """Turn columns (..., D, M₀) as near as they go to `target` (D, M): orthogonal Procrustes."""
    return columns @ nearest_rotation(columns.swapaxes(-1, -2) @ target)


def nearest_rotation(matrices: Array) -> Array:
    """Return the nearest matrices with orthonormal columns or rows (Schönemann, 1966)."""
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


def _lanczos(matrix: Array, rank: int, start: Array, tol: float) -> Eigenpairs:
    # The product is bound by memory, and dsymv reads only one triangle. ARPACK's tolerance is
    # absolute for small eigenvalues, hence the unit.
    unit = max(matrix.max(), -matrix.min())
    if unit == 0:
        return Eigenpairs(np.zeros(rank), np.eye(len(matrix), rank))
    product = LinearOperator(
        matrix.shape, lambda vector: linalg.blas.dsymv(1 / unit, matrix.T, vector), dtype=np.float64
    )
    try:
        values, vectors = eigsh(product, rank, which="LA", v0=start, tol=tol)
    except ArpackError:
        return _directly(matrix, rank, False)
    return Eigenpairs(unit * values[::-1], vectors[:, ::-1])


def _block_lanczos(
    matrix: Product,
    rank: int,
    block: Array,
    tol: float,
    max_steps: int,
    report: Callable[[Array], None],
) -> Eigenpairs:
    """Seek the answer in the span of all the recent blocks, not only the last.

    That needs far fewer steps than power iteration does (Musco and Musco, 2015).
    """
    size, width = block.shape
    basis = images = np.empty((size, 0))
    values = np.full(rank, -np.inf)
    for step in range(1, max_steps + 1):
        image = matrix.times(block)
        basis, images = np.hstack([basis, block]), np.hstack([images, image])
        earlier, (values, turn, _) = values, _directly(basis.T @ images, width, False)
        values = values[:rank]
        report(values)
        # Each by itself, since one huge eigenvalue would hide the others' progress in a sum.
        has_settled = values - earlier <= tol * np.abs(values) + 4 * _EPSILON * values[:1]
        converged = bool(has_settled.all()) or basis.shape[1] == size
        if converged or step == max_steps:
            break
        if basis.shape[1] >= _MOST_BLOCKS_KEPT * width:
            basis = basis @ turn
            images = image = images @ turn
        block = _beyond(basis, image[:, : size - basis.shape[1]])
    return Eigenpairs(values, basis @ turn[:, :rank], converged)


def _beyond(basis: Array, block: Array) -> Array:
    """Return orthonormal columns that extend an orthonormal basis to span the block too."""
    # Twice, because once leaves rounding error along the basis when the matrix is of low rank.
    for _ in range(2):
        block = orthonormal(block - basis @ (basis.T @ block))
        if np.abs(basis.T @ block).max() < _EPSILON * len(basis):
            return block
    return orthonormal(np.hstack([basis, block]))[:, basis.shape[1] :]


def _directly(matrix: Array, rank: int, every_value: bool) -> Eigenpairs:
    size = len(matrix)
    # Past a sixth of the vectors, it is quicker to find them all. Among tied eigenvalues, the
    # routines that find only a few can give up or lose count.
    if 0 < 6 * rank <= size and every_value:
        with suppress(linalg.LinAlgError):
            return _with_every_value(matrix, rank)
    elif 0 < 6 * rank <= size:
        values, vectors, count, _, failed = lapack.dsyevr(
            matrix.T, range="I", il=size - rank + 1, iu=size
        )
        if count == rank and not failed:
            return Eigenpairs(values[:rank][::-1], vectors[:, ::-1])
    values, vectors = np.linalg.eigh(matrix)
    return Eigenpairs(values[::-1][: size if every_value else rank], vectors[:, ::-1][:, :rank])


def _with_every_value(matrix: Array, rank: int) -> Eigenpairs:
    """One reduction to tridiagonal form serves both; SciPy's `eigh` would make it twice."""
    size, workspace = len(matrix), 64 * len(matrix)
    with serial_blas():
        reflectors, diagonal, band, tau, _ = lapack.dsytrd(matrix.T, 1, workspace)
        _, vectors = linalg.eigh_tridiagonal(
            diagonal, band, select="i", select_range=(size - rank, size - 1), check_finite=False
        )
        vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], tau, vectors[1:], workspace)[0]
    return Eigenpairs(lapack.dsterf(diagonal, band)[0][::-1], vectors[:, ::-1])
