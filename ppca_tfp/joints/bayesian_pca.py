"""Bayesian PCA (Bishop, 1998), for data of about unit scale.

α_m^-½ ~ HalfNormal(1 / √M),  W_dm ~ N(0, 1 / α_m),  μ_d ~ N(0, 1),  σ ~ HalfNormal(1),
z_n ~ N(0, I),  x_n ~ N(W z_n + μ, σ² I).

A column of W that the data do not need is switched off by a large precision α_m.
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.masked import MaskedLowRankNormal, masked_normal
from ppca_tfp.joints.ppca import Program
from ppca_tfp.joints.units import UNIT_SCALE, Units


def bayesian_pca(
    n_rows: int, n_columns: int, rank: int, mask: Any = None, units: Units = UNIT_SCALE
) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank, units)
        latent = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        yield masked_normal(signal, tf.sqrt(noise), mask, name="x")

    return model


def collapsed_bayesian_pca(
    n_rows: int, n_columns: int, rank: int, mask: Any = None, units: Units = UNIT_SCALE
) -> Any:
    """The same joint with z integrated out: x_n ~ N(μ, W Wᵀ + σ² I)."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank, units)
        yield MaskedLowRankNormal(mean, loadings, noise, n_rows, mask, name="x")

    return model


def precision_factor(squares: Any) -> dict[str, Any]:
    """Return the arguments of the log-normal q(α) that best suits E[W_dm²], (D, M).

    It leaves out the default prior on α, which counts for about one loading beside D.
    """
    n_columns = squares.shape[0]
    centre = -tf.math.log(tf.reduce_mean(squares, axis=0)) - 1 / n_columns
    return {"loc": centre, "scale": np.full(centre.shape, np.sqrt(2 / n_columns))}


def _parameters(n_columns: int, rank: int, units: Units) -> Program:
    """Draw "precision" (M,), "loadings" (D, M), "mean" (D,) and "noise_variance".

    α is the precision of W's rows once they are divided by `units.scale`.
    """
    precision = yield units.precision_prior(rank)
    std = precision**-0.5 * (units.unit / units.widest)[..., None]
    loadings = yield tfd.Normal(np.zeros([n_columns, rank]), std, name="loadings")
    mean = yield units.mean_prior([n_columns], 1)
    noise = yield units.shared_noise_prior([])
    return loadings, mean, noise
