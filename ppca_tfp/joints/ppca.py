"""Probabilistic PCA, with weak priors for data of about unit scale.

W_dm ~ N(0, 1 / M),  μ_d ~ N(0, 1),  σ ~ HalfNormal(1),
z_n ~ N(0, I),       x_n ~ N(W z_n + μ, σ² I).

`units` restates the priors for data of any other scale, here and in the other joints.
"""

from collections.abc import Generator
from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.masked import MaskedLowRankNormal, masked_normal
from ppca_tfp.joints.units import UNIT_SCALE, Units

Program = Generator[Any, Any, Any]


def ppca(
    n_rows: int,
    n_columns: int,
    rank: int,
    noise_variance: float | None = None,
    mask: Any = None,
    units: Units = UNIT_SCALE,
) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from parameters(n_columns, rank, noise_variance, units)
        latent = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        yield masked_normal(signal, tf.sqrt(noise), mask, name="x")

    return model


def collapsed_ppca(
    n_rows: int,
    n_columns: int,
    rank: int,
    noise_variance: float | None = None,
    mask: Any = None,
    units: Units = UNIT_SCALE,
) -> Any:
    """The same joint with z integrated out: x_n ~ N(μ, W Wᵀ + σ² I)."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from parameters(n_columns, rank, noise_variance, units)
        yield MaskedLowRankNormal(mean, loadings, noise, n_rows, mask, name="x")

    return model


def parameters(
    n_columns: int, rank: int, noise_variance: float | None, units: Units = UNIT_SCALE
) -> Program:
    """Draw "loadings" (D, M), "mean" (D,) and, unless it is given, "noise_variance"."""
    loadings = yield units.loadings_prior([n_columns, rank])
    mean = yield units.mean_prior([n_columns], 1)
    if noise_variance is not None:
        return loadings, mean, np.asarray(noise_variance, np.float64)
    noise = yield units.shared_noise_prior([])
    return loadings, mean, noise
