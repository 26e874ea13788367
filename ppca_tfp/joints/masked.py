"""Observation distributions that ignore the gaps in a table."""

from typing import Any

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd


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
        """Woodbury's identity: the squared distance is |r - V z|² + |z|².

        As z minimises that expression, no gradient need flow through it.
        """
        observed, unexplained, log_determinant, _, latent = self._given(x)
        distance = tf.reduce_sum(unexplained**2, -1) + tf.reduce_sum(latent**2, -1)
        log_noise = tf.linalg.matvec(observed, tf.math.log(2 * np.pi * self._noise))
        return -(log_noise + log_determinant + distance) / 2

    def _given(self, x: Any) -> tuple[Any, ...]:
        """Return the mask, r - V z, log |P|, P's Cholesky factor, and z = P⁻¹ Vᵀ r.

        Here V = Ψ^-½ W and r = Ψ^-½ (x - μ), both zero in the gaps, and P = I + VᵀV.
        """
        n_columns, rank = self._loadings.shape[-2:]
        std = tf.sqrt(self._noise)[..., None, :]
        residual = x - self._location[..., None, :]
        factor = self._loadings / tf.linalg.matrix_transpose(std)
        if self._mask is None:
            observed = tf.ones([1, n_columns], tf.float64)
            gram = tf.matmul(factor, factor, transpose_a=True)[..., None, :, :]
        else:
            observed = tf.cast(self._mask, tf.float64)
            residual = tf.where(self._mask, residual, tf.zeros([], tf.float64))
            outer = factor[..., None] * factor[..., None, :]
            gram = observed @ tf.reshape(outer, [*outer.shape[:-2], rank**2])
            gram = tf.reshape(gram, [*gram.shape[:-1], rank, rank])
        residual /= std
        log_determinant, root = _log_determinant_and_root(gram + np.eye(rank))
        # Multiplying by P⁻¹ would leave errors in z that, with little noise, swamp the gradient.
        latent = tf.stop_gradient(tf.linalg.cholesky_solve(root, (residual @ factor)[..., None]))
        latent = latent[..., 0]
        unexplained = residual - observed * tf.matmul(latent, factor, transpose_b=True)
        return observed, unexplained, log_determinant, root, latent

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        rows = tfd.MultivariateNormalDiagPlusLowRankCovariance(
            self._location[..., None, :] + tf.zeros([self._n_rows, 1], tf.float64),
            self._noise[..., None, :],
            self._loadings[..., None, :, :],
        )
        return rows.sample(n, seed=seed)


@tf.custom_gradient
def _log_determinant_and_root(matrices: Any) -> Any:
    """log |P| and P's Cholesky factor, differentiable in the first only, whose gradient is P⁻¹."""
    root = tf.linalg.cholesky(matrices)
    log_determinant = 2 * tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root)), -1)

    def gradient(upstream: Any, _: Any) -> Any:
        return upstream[..., None, None] * tf.linalg.inv(matrices)

    return (log_determinant, root), gradient
