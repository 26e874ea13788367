"""The M-step's regression with a Gaussian prior on its coefficients, for Bayesian models."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.statistics import Statistics, column_slices
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import map_items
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
    statistics: Statistics, noise: Array, prior_precision: Array
) -> ColumnPosterior:
    """Solve (gram / ψ + diag α) m = cross / ψ for every column and component.

    The noise ψ broadcasts to (K, D), and the prior's α to (K, D, M + 1). If neither ψ, α
    nor the Gram matrices vary along D, one system serves all the columns, and the covariances are
    read-only views of its inverse.
    """
    size, *batch = statistics.cross.shape
    systems = np.broadcast_shapes(
        statistics.gram.shape[1:], np.shape(noise), np.shape(prior_precision)[:-1]
    )
    alpha = np.broadcast_to(prior_precision, (*systems, size))
    noise, mean = np.broadcast_to(noise, systems), np.empty(statistics.cross.shape)
    gram = np.broadcast_to(statistics.gram, (len(statistics.gram), *systems))
    packed, explained, log_determinant = np.empty(gram.shape), np.empty(batch), np.empty(systems)
    compiled = statistics.is_worth_compiling()

    def solve(columns: slice) -> None:
        precision = gram[..., columns] / noise[:, columns]
        precision[small.packed_diagonal(size)] += alpha[:, columns].transpose(2, 0, 1)
        target = statistics.cross[..., columns] / noise[:, columns]
        root, mean[..., columns], explained[:, columns] = small.solve(precision, target, compiled)
        log_determinant[:, columns] = -small.log_determinant(root)
        packed[..., columns] = small.packed_inverse(root, compiled)

    map_items(solve, column_slices(size, *systems))
    covariance = small.unpack(packed)
    coefficients = mean.transpose(1, 2, 0)

    # tr(gram · E[c cᵀ]) without the Gram matrices, since gram / ψ is the precision less diag α.
    second_moments = coefficients**2 + covariance.diagonal(axis1=-2, axis2=-1)
    fitted = size + explained - (alpha * second_moments).sum(-1)
    agreement = np.einsum("i...,i...->...", mean, statistics.cross)
    residual = np.maximum(statistics.squares - 2 * agreement + noise * fitted, 0)
    if list(systems) != batch:
        covariance = np.broadcast_to(covariance, (*batch, size, size))
        log_determinant = np.broadcast_to(log_determinant, batch)
    return ColumnPosterior(coefficients, covariance, log_determinant, residual)
