"""The generative topographic mapping, for centred data of about unit scale.

W_bd ~ N(0, 1 / λ),  μ_d ~ N(0, 1),  σ ~ HalfNormal(1),
k_n ~ Uniform{1, ..., K},  x_n ~ N(Wᵀ φ(z_k) + μ, σ² I).
"""

from typing import Any

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.masked import masked_normal
from ppca_tfp.joints.ppca import Program
from ppca_tfp.joints.units import UNIT_SCALE
from ppca_tfp.typing import Array


def gtm(
    n_rows: int, n_columns: int, basis: Array, regularisation: float = 0.1, mask: Any = None
) -> Any:
    """The joint of "weights" (B, D), "mean", "noise_variance" and "x" (N, D), with k summed out.

    `basis` is φ at the nodes, (K, B), with no constant. Only cells where `mask` is true count.
    """
    n_nodes, n_basis = basis.shape
    node_mask = None if mask is None else tf.convert_to_tensor(mask)[:, None]

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        zeros = tf.zeros([n_basis, n_columns], tf.float64)
        weights = yield tfd.Normal(zeros, regularisation**-0.5, name="weights")
        mean = yield UNIT_SCALE.mean_prior([n_columns], 1)
        noise = yield UNIT_SCALE.shared_noise_prior([])
        nodes = tf.broadcast_to(tf.matmul(basis, weights) + mean, [n_rows, n_nodes, n_columns])
        cells = masked_normal(nodes, tf.sqrt(noise), node_mask, name="cells")
        evenly = tfd.Categorical(logits=tf.zeros(n_nodes, tf.float64))
        yield tfd.MixtureSameFamily(evenly, tfd.Independent(cells, 1), name="x")

    return model
