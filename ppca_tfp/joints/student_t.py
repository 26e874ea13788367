"""Probabilistic PCA with Student's t noise in each cell, and the priors of `ppca` otherwise.

ν - 1 ~ Gamma(2, rate 0.1),    z_n ~ N(0, I),    x_nd ~ t_ν(w_dᵀ z_n + μ_d, σ).
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfb, tfd
from ppca_tfp.joints.ppca import Program, parameters
from ppca_tfp.joints.units import UNIT_SCALE, Units


def student_t_ppca(
    n_rows: int, n_columns: int, rank: int, mask: Any = None, units: Units = UNIT_SCALE
) -> Any:
    """The joint of the parameters, "degrees_of_freedom", "latent" (N, M) and "x" (N, D).

    "noise_variance" is σ², the square of the noise's scale.
    """

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings, mean, noise = yield from parameters(n_columns, rank, None, units)
        excess = tfd.Gamma(np.float64(2), np.float64(0.1))
        degrees = yield tfd.TransformedDistribution(
            excess, tfb.Shift(np.float64(1)), name="degrees_of_freedom"
        )
        latent = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        cells = tfd.StudentT(degrees, signal, tf.sqrt(noise), name="x")
        yield cells if mask is None else tfd.Masked(cells, mask, name="x")

    return model
