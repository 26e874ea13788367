"""From kernel PCA's coordinates back to rows."""

import numpy as np

from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.nonlinear import kernels
from ppca_tfp.nonlinear.barycentric import barycentric_weights
from ppca_tfp.nonlinear.neighbours import Search, as_matrix
from ppca_tfp.nonlinear.points import as_points
from ppca_tfp.nonlinear.row_ascent import ascend_rows
from ppca_tfp.typing import Array, Indices

# A pre-image starts as a blend of this many training rows, the nearest on the map.
_NEIGHBOURS, _REGULARISER = 30, 0.01


def linear(latent: Array, embedding: Array, rows: Array) -> Array:
    """Regress the training rows (N, D) on their coordinates (N, M), and predict at `latent`."""
    centre = embedding.mean(axis=0)
    return (latent - centre) @ (np.linalg.pinv(embedding - centre) @ rows) + rows.mean(axis=0)


def locally_linear(latent: Array, embedding: Array, rows: Array) -> Array:
    """Blend training rows with the weights that rebuild `latent` from their coordinates."""
    origin, scale = np.zeros(latent.shape[1]), np.ones(latent.shape[1])
    queries, points = as_points(latent, origin, scale), as_points(embedding, origin, scale)
    _, found = Search(points).nearest(queries, min(_NEIGHBOURS, len(points)))
    weights = barycentric_weights(queries, points, found, _REGULARISER)
    return as_matrix(weights, found, len(points)) @ rows


def fixed_point(
    latent: Array, projection: Array, landmarks: Array, gamma: float, start: Array
) -> Array:
    """Minimise ‖φ(x) - Σ_l c_l φ(x_l)‖ for the Gaussian kernel (Mika and others, 1999).

    The point with coordinates z, measured from the landmarks' mean, has c = 1/L + projection z.
    The step is x ← Σ c_l k(x, x_l) x_l / Σ c_l k(x, x_l). As some c are negative it can go
    astray, so a row stops as soon as the denominator, which is the objective, fails to rise.
    """

    def solve(rows: slice) -> Array:
        coefficients = 1 / len(landmarks) + latent[rows] @ projection.T

        def step(moving: Indices, trial: Array) -> tuple[Array, Array]:
            weights = coefficients[moving] * kernels.rbf(trial, landmarks, gamma)
            total = weights.sum(axis=1)
            return total, weights @ landmarks / np.where(total > 0, total, 1)[:, None]

        return ascend_rows(step, start[rows])

    return by_blocks(solve, len(latent), len(landmarks), landmarks.shape[1])
