"""Bayesian PCA (Bishop, 1998), for data of about unit scale.

log α_m ~ N(0, 5²),  W_dm ~ N(0, 1 / α_m),  μ_d ~ N(0, 1),  log σ² ~ N(0, 10²),
z_n ~ N(0, I),       x_n ~ N(W z_n + μ, σ² I).

A column of W that the data do not need is switched off by a large precision α_m.
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.masked import MaskedLowRankNormal, masked_normal
from ppca_tfp.joints.ppca import Program


def bayesian_pca(n_rows: int, n_columns: int, rank: int, mask: Any = None) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank)
        latent = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        yield masked_normal(signal, tf.sqrt(noise), mask, name="x")

    return model


def collapsed_bayesian_pca(n_rows: int, n_columns: int, rank: int, mask: Any = None) -> Any:
    """The same joint with z integrated out: x_n ~ N(μ, W Wᵀ + σ² I)."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank)
        yield MaskedLowRankNormal(mean, loadings, noise, n_rows, mask, name="x")

    return model


def _parameters(n_columns: int, rank: int) -> Program:
    """Draw "precision" (M,), "loadings" (D, M), "mean" (D,) and "noise_variance"."""
    precision = yield tfd.LogNormal(np.zeros(rank), 5, name="precision")
    loadings = yield tfd.Normal(np.zeros([n_columns, rank]), precision**-0.5, name="loadings")
    mean = yield tfd.Normal(np.zeros(n_columns), 1, name="mean")
    noise = yield tfd.LogNormal(np.float64(0), 10, name="noise_variance")
    return loadings, mean, noise
