"""Centre a similarity matrix and take its leading eigenvectors: kernel PCA, MDS and Isomap.

With H = I - 11ᵀ/L and H K H = U Λ Uᵀ among L landmarks, a row whose similarities to them are k
has coordinates Λ^(-1/2) Uᵀ (k - mean k). If every row is a landmark this is exact. Otherwise it is
Nyström's approximation (Williams and Seeger, 2001), in O(N L) time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linalg.eigen import leading_eigenpairs
from ppca_tfp.linalg.threads import by_blocks, map_items, row_slices, sum_items
from ppca_tfp.linear.model import axis_signs
from ppca_tfp.nonlinear.points import is_uncertain, partners
from ppca_tfp.typing import Array, Indices

#: Takes points (n, D + 2) and partners (L, D + 2) to their similarities (n, L).
Similarity = Callable[[Array, Array], Array]

_SPARE_AXES, _LANDMARKS_A_SPARE_AXIS = 30, 8
_ROUNDING = 1e-13


class Embedding(NamedTuple):
    """Coordinates (N, M), their sums of squares (M,), and the map k -> k @ projection - shift."""

    coordinates: Array
    eigenvalues: Array
    projection: Array
    shift: Array


def similarity_matrix(similarity: Similarity, points: Array) -> Array:
    """Return the expected similarity of every pair of points, (L, L), computing each once."""
    matrix, others = np.empty((len(points), len(points))), partners(points)

    def fill(rows: slice) -> None:
        own = points[rows]
        part = similarity(own, others[: rows.stop])
        if is_uncertain(own):
            np.fill_diagonal(part[:, rows], similarity(own, own).diagonal())
        matrix[rows, : rows.stop] = part
        matrix[: rows.start, rows] = part[:, : rows.start].T

    map_items(fill, row_slices(0, len(points), 2 * len(points))[::-1])
    return matrix


def embed_exactly(
    matrix: Array,
    rank: int,
    rng: np.random.Generator,
    weights: Array | None = None,
    tolerance: float = 1e-10,
) -> Embedding:
    """Embed the rows of a symmetric matrix (L, L), which is overwritten.

    Rows count in proportion to `weights` (L,), if given. An axis whose eigenvalue is negative, or
    only rounding error, is set to 0. `tolerance` bounds the eigenvectors' relative residuals.
    """
    size = len(matrix)
    shares = np.full(size, 1 / size) if weights is None else weights / weights.sum()
    centre, roots = shares @ matrix, np.sqrt(size * shares)[:, None]
    magnitude = max(matrix.max(), -matrix.min())
    matrix -= centre
    matrix -= (centre - shares @ centre)[:, None]
    if weights is not None:
        matrix *= roots
        matrix *= roots.T
    values, vectors, _ = leading_eigenpairs(matrix, rank, rng, tol=tolerance)
    is_real = values > _ROUNDING * size * magnitude
    values = np.where(is_real, values, 0)
    vectors = vectors / roots
    vectors = (vectors - shares @ vectors) * axis_signs(vectors)
    projection = vectors * roots**2 / np.sqrt(np.where(is_real, values, np.inf))
    return Embedding(vectors * np.sqrt(values), values, projection, centre @ projection)


def embed_by_landmarks(
    matrix: Array,
    weights: Array,
    to_landmarks: Callable[[slice], Array],
    n_rows: int,
    rank: int,
    rng: np.random.Generator,
) -> Embedding:
    """Embed all rows, given the landmarks' matrix (L, L) and any rows' similarities to them.

    Each landmark stands for `weights` (L,) rows. Their own axes carry the sampling error of L rows.
    So they only propose a subspace, with axes to spare, within which the principal axes of all N
    rows are found.
    """
    # Path lengths have negative eigenvalues, and an axis near that crossing inflates other rows.
    n_spare = min(rank + _SPARE_AXES, (len(matrix) - rank) // _LANDMARKS_A_SPARE_AXIS)
    proposed = embed_exactly(matrix, rank + n_spare, rng, weights, ROUGH.tol)
    features = project(to_landmarks, n_rows, proposed.projection)
    mean = features.mean(axis=0)
    features -= mean
    values, rotation = np.linalg.eigh(features.T @ features)
    is_real = proposed.eigenvalues[:rank] > 0
    values, rotation = values[::-1][:rank] * is_real, rotation[:, ::-1][:, :rank] * is_real
    rotation *= axis_signs(features @ rotation)
    return Embedding(features @ rotation, values, proposed.projection @ rotation, mean @ rotation)


def eigen_error(
    to_probes: Callable[[slice], Array], probes: Indices, coordinates: Array, eigenvalues: Array
) -> float:
    """Return ‖K Z - Z Λ‖ / ‖K Z‖ on a few rows, given any rows' similarities to those.

    It is 0 for exact eigenvectors, and so measures what the landmarks have missed.
    """
    coordinates = coordinates / (np.abs(coordinates).max() or 1.0)
    slices = row_slices(0, len(coordinates), len(probes))
    product = sum_items(lambda rows: to_probes(rows).T @ coordinates[rows], slices)
    residual = product - coordinates[probes] * eigenvalues
    unit = np.abs(product).max()
    spread = np.var(product / unit, axis=0).sum() if unit and eigenvalues.any() else 0
    return float(np.sqrt(np.var(residual / unit, axis=0).sum() / spread)) if spread else 0.0


def project(to_landmarks: Callable[[slice], Array], n_rows: int, projection: Array) -> Array:
    """Return K @ projection, (N, M), holding only a block of K (N, L) at a time."""
    return by_blocks(lambda rows: to_landmarks(rows) @ projection, n_rows, *projection.shape)
