"""Dynamic PPCA: shared factors and each column's own noise, both of which persist in time.

z_t ~ N(A z_(t-1), I),  u_t ~ N(ρ ∘ u_(t-1), diag q),  x_t ~ N(μ + W z_t + u_t, diag ψ),
A_jk ~ N(0, 1 / 4M),    ρ_d ~ Uniform(0, 1),           z_1, u_1 ~ N(0, I).

W and μ are as in `ppca`, and √q and √ψ are half-normal. The rows are one series, a step apart.
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.ppca import Program
from ppca_tfp.joints.units import UNIT_SCALE, Units


def dynamic_ppca(n_rows: int, n_columns: int, rank: int, units: Units = UNIT_SCALE) -> Any:
    """The joint of the parameters and "x" (N, D), with z and u integrated out by TFP's filter."""
    columns = tf.ones(n_columns, tf.float64)

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings = yield units.loadings_prior([n_columns, rank])
        mean = yield units.mean_prior([n_columns], 1)
        square = tf.zeros([rank, rank], tf.float64)
        transition = yield tfd.Normal(square, 0.5 / np.sqrt(rank), name="transition")
        persistence = yield tfd.Uniform(0 * columns, columns, name="persistence")
        own = yield tfd.HalfNormal(columns, name="own_deviation")
        white = yield tfd.HalfNormal(columns, name="white_deviation")
        yield state_space(n_rows, loadings, mean, transition, persistence, own**2, white**2)

    return model


def state_space(
    n_steps: int,
    loadings: Any,
    mean: Any,
    transition: Any,
    persistence: Any,
    own_variance: Any,
    noise_variance: Any,
    innovation: Any = None,
    drift: Any = None,
    first: Any = None,
) -> Any:
    """The distribution of a series "x" given the parameters, over the state (z, u).

    By default z's `innovation` covariance is I, the state has no `drift`, and the distribution of
    the `first` state is standard normal.
    """
    n_columns, rank = loadings.shape
    linalg, zeros = tf.linalg, tf.zeros(rank + n_columns, tf.float64)

    def beside(shared: Any, own: Any) -> Any:
        own = linalg.diag(tf.concat([zeros[:rank], own], 0))
        return tf.pad(shared, [[0, n_columns], [0, n_columns]]) + own

    root = tf.eye(rank, dtype=tf.float64) if innovation is None else linalg.cholesky(innovation)
    return tfd.LinearGaussianStateSpaceModel(
        n_steps,
        transition_matrix=beside(transition, persistence),
        transition_noise=tfd.MultivariateNormalTriL(
            zeros if drift is None else drift, beside(root, tf.sqrt(own_variance))
        ),
        observation_matrix=tf.concat([loadings, tf.eye(n_columns, dtype=tf.float64)], 1),
        observation_noise=tfd.MultivariateNormalDiag(mean, tf.sqrt(noise_variance)),
        initial_state_prior=tfd.MultivariateNormalDiag(zeros) if first is None else first,
        name="x",
    )
