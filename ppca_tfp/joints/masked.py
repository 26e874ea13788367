"""Observation distributions that ignore the gaps in a table."""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints._algebra import log_determinant_and_root, plus_diagonal, solved, weighted_grams


def masked_normal(loc: Any, scale: Any, mask: Any, name: str) -> Any:
    """Independent normal cells, of which only those where `mask` is true count; all, for None."""
    cells = tfd.Normal(loc, scale, name=name)
    return cells if mask is None else tfd.Masked(cells, mask, name=name)


class MaskedLowRankNormal(tfd.Distribution):
    """A batch of n rows from N(mean, W Wᵀ + diag(noise)), each scored on its observed cells.

    TFP's `MultivariateNormalDiagPlusLowRankCovariance` is the same density, but takes no mask.

    Parameters
    ----------
    mean : (..., D).
    loadings : W, (..., D, M).
    noise : variances that broadcast with `mean`.
    n_rows : n. The batch shape is (..., n).
    mask : (n, D), true where observed, or None if every cell is.
    """

    def __init__(
        self,
        mean: Any,
        loadings: Any,
        noise: Any,
        n_rows: int,
        mask: Any = None,
        name: str = "MaskedLowRankNormal",
    ) -> None:
        arguments = dict(locals())
        self._location = tf.convert_to_tensor(mean, tf.float64)
        self._loadings = tf.convert_to_tensor(loadings, tf.float64)
        self._noise = tf.convert_to_tensor(noise, tf.float64) + tf.zeros_like(self._location)
        self._n_rows, self._mask = n_rows, mask
        super().__init__(tf.float64, tfd.FULLY_REPARAMETERIZED, False, True, arguments, name=name)

    def _batch_shape(self) -> Any:
        return self._location.shape[:-1].concatenate([self._n_rows])

    def _batch_shape_tensor(self) -> Any:
        return tf.constant(self._batch_shape(), tf.int32)

    def _event_shape(self) -> Any:
        return self._location.shape[-1:]

    def gap_posterior(self, x: Any) -> tuple[Any, Any, Any]:
        """Return m (..., n, D), F (..., n, D, M) and ψ, for which a gap is m + F ε + N(0, ψ)."""
        _, _, _, root, latent = self._given(x)
        mean = tf.matmul(latent, self._loadings, transpose_b=True) + self._location[..., None, :]
        factor = tf.matmul(self._loadings[..., None, :, :], tf.linalg.inv(root), transpose_b=True)
        return mean, factor, self._noise[..., None, :]

    def _log_prob(self, x: Any) -> Any:
        """Woodbury's identity: the squared distance is |Ψ^-½ (r - W z)|² + |z|².

        As z minimises that expression, no gradient need flow through it.
        """
        observed, unexplained, log_determinant, _, latent = self._given(x)
        distance = tf.linalg.matvec(tf.square(unexplained), self._precision)
        log_noise = tf.linalg.matvec(observed, tf.math.log(2 * np.pi * self._noise))
        return -0.5 * (log_noise + log_determinant + distance + tf.reduce_sum(latent * latent, -1))

    @property
    def _precision(self) -> Any:
        return tf.math.reciprocal(self._noise)

    def _given(self, x: Any) -> tuple[Any, ...]:
        """Return the mask, r - W z, log |P|, P's Cholesky factor, and z = P⁻¹ Wᵀ Ψ⁻¹ r.

        Here r = x - μ and W are zero in the gaps, and P = I + Wᵀ Ψ⁻¹ W.
        """
        loadings, n_columns = self._loadings, self._loadings.shape[-2]
        weighted = loadings * tf.expand_dims(self._precision, -1)
        residual = x - np.ones([x.shape[-2], 1]) @ tf.expand_dims(self._location, -2)
        # Multiplying by P⁻¹ would leave errors in z that, with little noise, swamp the gradient.
        if self._mask is None:
            observed = tf.ones([1, n_columns], tf.float64)
            gram = tf.expand_dims(tf.matmul(loadings, weighted, transpose_a=True), -3)
            log_determinant, root = log_determinant_and_root(plus_diagonal(gram, 1))
            linear = tf.matmul(weighted, residual, transpose_a=True, transpose_b=True)
            latent = tf.linalg.matrix_transpose(solved(tf.squeeze(root, -3), linear))
            signal = tf.matmul(latent, loadings, transpose_b=True)
        else:
            observed = tf.cast(self._mask, tf.float64)
            residual = tf.math.multiply_no_nan(residual, observed)
            gram = weighted_grams(observed, loadings, weighted)
            log_determinant, root = log_determinant_and_root(plus_diagonal(gram, 1))
            latent = tf.squeeze(solved(root, tf.expand_dims(residual @ weighted, -1)), -1)
            signal = observed * tf.matmul(latent, loadings, transpose_b=True)
        return observed, residual - signal, log_determinant, root, latent

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        rows = tfd.MultivariateNormalDiagPlusLowRankCovariance(
            self._location[..., None, :] + tf.zeros([self._n_rows, 1], tf.float64),
            self._noise[..., None, :],
            self._loadings[..., None, :, :],
        )
        return rows.sample(n, seed=seed)
