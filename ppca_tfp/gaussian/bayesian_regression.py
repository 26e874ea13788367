"""The M-step's regression with a Gaussian prior on its coefficients, for Bayesian models."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import small_systems as small
from ppca_tfp.gaussian.statistics import Statistics
from ppca_tfp.typing import Array


class ColumnPosterior(NamedTuple):
    """The Gaussian posterior of each column's coefficients (w, μ), in each component.

    coefficients : its mean, (K, D, M + 1).
    covariance : (K, D, M + 1, M + 1), to serve as a density's `uncertainty`.
    log_determinant : of that covariance, (K, D).
    residual : Σ E[(x_d - wᵀ z - μ)²] over observed cells, averaged over the posterior, (K, D).
    """

    coefficients: Array
    covariance: Array
    log_determinant: Array
    residual: Array


def regress_with_prior(
    statistics: Statistics, noise: Array, prior_precision: Array, prior_mean: Array | float = 0.0
) -> ColumnPosterior:
    """Solve (gram / ψ + diag α) m = cross / ψ + α m₀ for every column and component.

    The noise ψ broadcasts to (K, D), and the prior's α and m₀ to (K, D, M + 1).
    """
    size, *batch = statistics.cross.shape
    alpha = np.broadcast_to(prior_precision, (*batch, size))
    precision = statistics.gram / np.broadcast_to(noise, batch)
    precision[small.packed_diagonal(size)] += alpha.transpose(2, 0, 1)
    root = small.inverse_cholesky(precision)
    target = statistics.cross / noise + (alpha * prior_mean).transpose(2, 0, 1)
    mean = small.multiply(root.swapaxes(0, 1), small.multiply(root, target))
    covariance = small.packed_inverse(root)
    weighted_gram = small.trace_weights(size)[:, None, None] * statistics.gram
    residual = (
        statistics.squares
        - 2 * np.einsum("i...,i...->...", mean, statistics.cross)
        + np.einsum("t...,t...->...", weighted_gram, small.packed_outer(mean) + covariance)
    )
    return ColumnPosterior(
        mean.transpose(1, 2, 0),
        small.unpack(covariance),
        -small.log_determinant(root),
        np.maximum(residual, 0),
    )
