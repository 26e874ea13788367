"""Many small positive-definite systems, solved together.

Matrix axes come first and the batch last, so each step is one NumPy call along contiguous memory
instead of one LAPACK call a system. A symmetric matrix of size M is *packed* as the
T = M (M + 1) / 2 entries of its lower triangle, row by row.

Where there is enough work to pay for loading Numba, `compiled_systems` takes the same steps.
"""

from functools import cache
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from ppca_tfp.typing import Array, Indices

# A pivot below this share of its diagonal entry is rounding error.
_SMALLEST_PIVOT = 1e-15

# Below this many numbers in all, the cost of a NumPy call outweighs that of a copy.
_FEW_NUMBERS = 2**13

#: What loading Numba costs, in the units of `operations`, and about how many steps a fit takes.
LOADING_NUMBA, USUAL_STEPS = 4.5e8, 40
# The compiled loops fill a vector register with this many systems.
_FEWEST_COMPILED = 8

_lower_triangle = cache(np.tril_indices)


class Solved(NamedTuple):
    """R (M, M, ...) with A⁻¹ = Rᵀ R; A⁻¹ b (M, ...); and bᵀ A⁻¹ b (...)."""

    root: Array
    solution: Array
    explained: Array


def operations(size: Any) -> Any:
    """Count those that factorise and invert a symmetric matrix, and handle its entries."""
    return size**2 * (size / 4 + 5)


def is_worth_compiling(n_systems: float, size: int, n_clusters: int) -> bool:
    """Say whether a fit repays loading Numba, which halves the work on its systems.

    Each cluster has `n_systems` a step. One Gaussian takes few steps, and a mixture more for each
    cluster. It never asks what is loaded already, so a table gets the same answer in every process.
    """
    n_steps = USUAL_STEPS * n_clusters if n_clusters > 1 else USUAL_STEPS / 4
    return n_steps * n_clusters * n_systems * operations(size) / 2 > LOADING_NUMBA


def packed_size(size: int) -> int:
    """Return T, the number of entries in the lower triangle of a matrix of this size."""
    return size * (size + 1) // 2


def matrix_size(packed: Array) -> int:
    """Return M for packed matrices (T, ...)."""
    return (isqrt(8 * len(packed) + 1) - 1) // 2


@cache
def packed_row(row: int) -> slice:
    """Locate entries (row, 0), ..., (row, row) in a packed matrix."""
    return slice(packed_size(row), packed_size(row + 1))


@cache
def packed_positions(size: int) -> Indices:
    """Give the place in a packed matrix of each entry of the full one, (M, M)."""
    rows, columns = np.indices((size, size))
    larger = np.maximum(rows, columns)
    return larger * (larger + 1) // 2 + np.minimum(rows, columns)


@cache
def packed_diagonal(size: int) -> Indices:
    """Give the places of the diagonal in a packed matrix, (M,)."""
    return packed_positions(size).diagonal()


def pack(matrices: Array) -> Array:
    """Symmetric matrices (..., M, M) to packed ones (T, ...)."""
    matrix_first = matrices.transpose(-2, -1, *range(matrices.ndim - 2))
    return matrix_first[_lower_triangle(matrices.shape[-1])]


def unpack(packed: Array) -> Array:
    """Packed matrices (T, ...) to symmetric ones (..., M, M)."""
    return packed[packed_positions(matrix_size(packed))].transpose(*range(2, packed.ndim + 1), 0, 1)


def packed_outer(vectors: Array) -> Array:
    """Return v vᵀ, packed (T, ...), for vectors (M, ...)."""
    if len(vectors) * vectors.size < 2 * _FEW_NUMBERS:
        rows, columns = _lower_triangle(len(vectors))
        return vectors.take(rows, axis=0) * vectors.take(columns, axis=0)
    packed = np.empty((packed_size(len(vectors)), *vectors.shape[1:]))
    for row, entry in enumerate(vectors):
        np.multiply(vectors[: row + 1], entry, out=packed[packed_row(row)])
    return packed


def trace_weights(size: int) -> Array:
    """Return c (T,) with tr(A B) = Σ c a b for packed a and b: 1 on the diagonal, 2 off it."""
    weights = np.full(packed_size(size), 2.0)
    weights[packed_diagonal(size)] = 1.0
    return weights


def trace_weighted(packed: Array) -> Array:
    """Multiply packed matrices (T, ...) by `trace_weights`, in place."""
    np.multiply(packed.T, trace_weights(matrix_size(packed)), out=packed.T)
    return packed


def solve(packed: Array, vectors: Array, compiled: bool = False) -> Solved:
    """Solve A x = b for vectors (M, K, n), and their own packed A (T, K, n) or shared (T, K, 1)."""
    size, *batch = vectors.shape
    if not (compiled and size and packed[0].size == prod(batch) >= _FEWEST_COMPILED):
        return solve_by_root(inverse_cholesky(packed), vectors)
    from ppca_tfp.linalg import compiled_systems

    solved = Solved(np.empty((size, *vectors.shape)), np.empty(vectors.shape), np.empty(batch))
    compiled_systems.solve(*_flat(batch, packed, vectors), _SMALLEST_PIVOT, *_flat(batch, *solved))
    return solved


def solve_by_root(root: Array, vectors: Array) -> Solved:
    """Do the same given R."""
    whitened = multiply(root, vectors)
    explained = np.einsum("i...,i...->...", whitened, whitened)
    return Solved(root, multiply(root.swapaxes(0, 1), whitened), explained)


def second_moments(
    root: Array, means: Array, weights: Array | None = None, compiled: bool = False
) -> Array:
    """Return c (A⁻¹ + v vᵀ), packed, for `means` v (M', K, n) and any `weights` c (K, n).

    A⁻¹ is padded with zeros if M' exceeds M.
    """
    size, *batch = means.shape
    if compiled and root.size and root[0, 0].size == prod(batch) >= _FEWEST_COMPILED:
        from ppca_tfp.linalg import compiled_systems

        packed = np.empty((packed_size(size), *batch))
        rest = _flat(batch, means, np.ones(batch) if weights is None else weights, packed)
        compiled_systems.moments(*_flat(batch, root), len(root), *rest)
        return packed
    packed = packed_outer(means)
    if len(root):
        packed[: packed_size(len(root))] += packed_inverse(root)
    if weights is not None:
        packed *= weights
    return packed


def _flat(batch: list[int], *arrays: Array) -> list[Array]:
    return [np.ascontiguousarray(array).reshape(-1, prod(batch)) for array in arrays]


def inverse_cholesky(packed: Array) -> Array:
    """Return lower-triangular R (M, M, ...) with A⁻¹ = Rᵀ R, for packed A (T, ...).

    R is the inverse of the Cholesky factor L. Step j finds column j of L; that completes its row
    j, which no later step needs, so row j of R takes its place.
    """
    size = matrix_size(packed)
    positions, floors = packed_positions(size), _SMALLEST_PIVOT * packed[packed_diagonal(size)]
    root = np.zeros((size, size, *packed.shape[1:]))
    if 0 < floors.size <= size**2 and _by_lapack(packed[positions], floors, root):
        return root
    for j, floor in enumerate(floors):
        column = packed.take(positions[j, j:], axis=0)
        if j > 0:
            column -= np.einsum("ik...,k...->i...", root[j:, :j], root[j, :j])
        reciprocal = np.divide(1, np.sqrt(np.maximum(column[0], floor)), out=root[j, j])
        np.multiply(column[1:], reciprocal, out=root[j + 1 :, j])
        if j > 0:
            np.einsum("i...,ik...->k...", root[j, :j] * -reciprocal, root[:j, :j], out=root[j, :j])
    return root


def _by_lapack(matrices: Array, floors: Array, root: Array) -> bool:
    """Fill `root` a system at a time, which suits few systems. False if a pivot is too small."""
    for system in np.ndindex(floors.shape[1:]):
        lower, failure = dpotrf(matrices[..., *system], lower=True)
        if failure or not (lower.diagonal() ** 2 >= floors[:, *system]).all():
            return False
        root[..., *system] = dtrtri(lower, lower=True, overwrite_c=True)[0]
    return True


def log_determinant(root: Array) -> Array:
    """Return log |A| (...) from R."""
    diagonal = np.einsum("ii...->i...", root)
    try:
        with np.errstate(under="raise", over="raise"):
            return -2 * np.log(diagonal.prod(axis=0))  # Logarithms are the dear part.
    except FloatingPointError:
        return -2 * np.log(diagonal).sum(axis=0)


def packed_inverse(root: Array, compiled: bool = False) -> Array:
    """Return A⁻¹ = Rᵀ R, packed (T, ...)."""
    if 0 < root[:1, :1].size <= len(root):  # Few systems, as in `inverse_cholesky`.
        matrices = np.ascontiguousarray(np.moveaxis(root, (0, 1), (-2, -1)))
        return pack(matrices.swapaxes(-1, -2) @ matrices)
    if compiled:
        return second_moments(root, np.zeros(root.shape[1:]), compiled=True)
    packed = np.empty((packed_size(len(root)), *root.shape[2:]))
    for row in range(len(root)):
        below = root[row:]
        np.einsum(
            "k...,kj...->j...", below[:, row], below[:, : row + 1], out=packed[packed_row(row)]
        )
    return packed


def multiply(matrices: Array, vectors: Array) -> Array:
    """Multiply vectors (M, K, n) by their own matrices (M, M, K, n) or shared ones (M, M, K, 1)."""
    if matrices.shape[-1] > 1:
        return np.einsum("ij...,j...->i...", matrices, vectors)
    shared = np.ascontiguousarray(matrices[..., 0].transpose(2, 0, 1))
    return (shared @ vectors.swapaxes(0, 1)).swapaxes(0, 1)
