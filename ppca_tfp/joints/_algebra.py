"""Batches of small matrices in TensorFlow.

In float64 its powers and broadcasts take ten times as long as its products, so whatever is as large
as a table is made by products alone.
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf


def weighted_grams(weights: Any, left: Any, right: Any) -> Any:
    """Return Σ_d weights[n, d] left_d right_dᵀ, (..., n, M, M), for `left` (..., D, M)."""
    rank, outer = left.shape[-1], tf.expand_dims(left, -1) @ tf.expand_dims(right, -2)
    grams = weights @ tf.reshape(outer, [*outer.shape[:-2], rank**2])
    return tf.reshape(grams, [*grams.shape[:-1], rank, rank])


def plus_diagonal(matrices: Any, diagonal: Any) -> Any:
    """Add a number, or vectors (..., M), to the diagonals of matrices (..., M, M)."""

    @tf.custom_gradient
    def added(matrices: Any, diagonal: Any) -> Any:
        total = tf.linalg.set_diag(matrices, tf.linalg.diag_part(matrices) + diagonal)
        return total, lambda upstream: (upstream, tf.linalg.diag_part(upstream))

    return added(matrices, diagonal + tf.zeros(matrices.shape[:-1], tf.float64))


def solved(root: Any, right: Any) -> Any:
    """Return (L Lᵀ)⁻¹ B, with no gradient."""
    half = tf.linalg.triangular_solve(root, right)
    return tf.stop_gradient(tf.linalg.triangular_solve(root, half, adjoint=True))


@tf.custom_gradient
def log_determinant_and_root(matrices: Any) -> Any:
    """log |P| and P's Cholesky factor, differentiable in the first only, whose gradient is P⁻¹."""
    root = tf.linalg.cholesky(matrices)
    log_determinant = 2 * tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root)), -1)

    def gradient(upstream: Any, _: Any) -> Any:
        diagonal = tf.expand_dims(upstream, -1) + np.zeros(matrices.shape[-1])
        return solved(root, tf.linalg.diag(diagonal))

    return (log_determinant, root), gradient
