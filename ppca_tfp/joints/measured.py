"""Probabilistic PCA of a table with detection limits and error bars.

The parameters and z_n are as in `ppca`, and y_n ~ N(W z_n + μ, σ² I). A cell that is seen is
x_nd ~ N(y_nd, s_nd²). Of a gap it is known only that `above` < y_nd < `below`.
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.masked import masked_normal
from ppca_tfp.joints.ppca import Program, parameters
from ppca_tfp.joints.units import UNIT_SCALE, Units


def measured_ppca(
    n_rows: int,
    n_columns: int,
    rank: int,
    mask: Any = None,
    below: Any = np.inf,
    above: Any = -np.inf,
    errors: Any = 0.0,
    units: Units = UNIT_SCALE,
) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), seen where `mask` is.

    With a mask there is also "within" (N, D), to be pinned to 1: each gap lies within its limits.
    The limits, which may be infinite, and the errors broadcast to (N, D).
    """

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from parameters(n_columns, rank, None, units)
        latent = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        yield masked_normal(signal, tf.sqrt(noise + np.square(errors)), mask, name="x")
        if mask is not None:
            underlying = tfd.Normal(signal, tf.sqrt(noise))
            chance = _chance_below(underlying, below) - _chance_below(underlying, above)
            chance = tf.where(mask, tf.ones_like(chance), chance)
            yield tfd.Bernoulli(probs=chance, name="within")

    return model


def _chance_below(underlying: Any, limit: Any) -> Any:
    """An infinite limit would make the gradient NaN."""
    is_finite = np.isfinite(limit)
    beyond = np.greater(limit, 0).astype(np.float64)
    return tf.where(is_finite, underlying.cdf(np.where(is_finite, limit, 0.0)), beyond)
