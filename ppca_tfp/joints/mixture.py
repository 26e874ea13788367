"""A mixture of PPCA or of factor analysers, with weak priors for data of about unit scale.

π ~ Dirichlet(1),  W_kdm ~ N(0, 1 / M),  μ_kd ~ N(0, 3²),  √ψ ~ HalfNormal(1),
x_n ~ Σ_k π_k N(μ_k, W_k W_kᵀ + Ψ_k).
"""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd, tfp
from ppca_tfp.joints.masked import MaskedLowRankNormal
from ppca_tfp.joints.ppca import Program
from ppca_tfp.joints.units import UNIT_SCALE, Units


def collapsed_mixture(
    n_rows: int,
    n_columns: int,
    n_clusters: int,
    rank: int,
    noise: str = "isotropic",
    mask: Any = None,
    units: Units = UNIT_SCALE,
) -> Any:
    """The joint of the parameters and "x" (N, D), with each row's cluster and z summed out.

    The parameters are "loadings" (K, D, M), "mean" (K, D), "noise_variance", which is (K,) or
    for "diagonal" `noise` (K, D), and "weights" (K,). One cluster has no weights and no K axis.
    """
    clusters = [n_clusters] if n_clusters > 1 else []

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        loadings = yield units.loadings_prior([*clusters, n_columns, rank])
        mean = yield units.mean_prior([*clusters, n_columns], 3)
        if noise == "diagonal":
            variance = yield units.column_noise_prior([*clusters, n_columns])
        else:
            variance = yield units.shared_noise_prior(clusters)
            variance = variance[..., None] if units.scale is None else variance
        rows = MaskedLowRankNormal(mean, loadings, variance, n_rows, mask, name="x")
        if clusters:
            weights = yield tfd.Dirichlet(np.ones(n_clusters), name="weights")
            rows = RowMixture(weights, rows, name="x")
        yield rows

    return model


class RowMixture(tfd.Distribution):
    """A batch of n rows, each from one of the K `components`, whose batch shape is (K, n).

    TFP's `MixtureSameFamily` wants K last, which would repeat the loadings for every row.
    """

    def __init__(self, weights: Any, components: Any, name: str = "RowMixture") -> None:
        self.weights, self.components = tf.convert_to_tensor(weights, tf.float64), components
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, name=name)

    def _batch_shape(self) -> Any:
        return self.components.batch_shape[1:]

    def _batch_shape_tensor(self) -> Any:
        return tf.constant(self._batch_shape(), tf.int32)

    def _event_shape(self) -> Any:
        return self.components.event_shape

    def _log_prob(self, x: Any) -> Any:
        log_joint = self.components.log_prob(x[..., None, :, :])
        return tf.reduce_logsumexp(log_joint + tf.math.log(self.weights)[:, None], axis=-2)

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        label_seed, row_seed = tfp.random.split_seed(seed, 2, salt="RowMixture")
        cluster = tfd.OneHotCategorical(probs=self.weights, dtype=tf.float64)
        labels = cluster.sample([n, self._batch_shape()[0]], seed=label_seed)
        return tf.einsum("snk,sknd->snd", labels, self.components.sample(n, seed=row_seed))
