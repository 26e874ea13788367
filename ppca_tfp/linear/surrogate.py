"""A trainable mean-field posterior over (W, μ) and the noise, for `tfp.vi`."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.typing import Array

# Higher than EM's floor, because gradients lose twice as many digits as values do.
_NOISE_FLOOR = 100 * RELATIVE_NOISE_FLOOR


class LinearSurrogate:
    """Independent normals for the entries of W and μ, and a log-normal for the noise variance.

    Adam moves every variable by about the same amount, so the variables are chosen to make that
    right at any scale. The means are [W, μ] = anchor + A · offset, where A Aᵀ = W Wᵀ + Ψ at the
    anchor: a step in `offset` is then close to a natural-gradient step. The standard deviations
    are multiples of √(ψ_d / n_d), which is near their optimum.

    Parameters
    ----------
    start : the first means, for data of about unit scale. If it has K > 1 components, every
        factor gains a leading axis of that size.
    counts : n_d, the observed cells in each column, (D,).
    noise : "isotropic", "diagonal", or "known" to keep that of `start`.
    """

    def __init__(self, start: Density, counts: Array, noise: str) -> None:
        self._start, self._noise = start, noise
        self._counts = counts[:, None] / start.n_clusters
        coefficients = start.coefficients
        log_noise = np.log(start.column_noise)
        log_noise = log_noise if noise == "diagonal" else log_noise[:, :1]
        self._anchor = tf.Variable(coefficients, trainable=False)
        self._noise_root = tf.Variable(np.ones_like(coefficients[..., :1]), trainable=False)
        self._stretch = tf.Variable(np.zeros_like(start.loadings), trainable=False)
        self._offset = tf.Variable(np.zeros_like(coefficients))
        self._log_spread = tf.Variable(np.zeros_like(coefficients))
        self._log_noise = tf.Variable(log_noise)
        self._log_noise_spread = tf.Variable(np.zeros_like(log_noise))
        self._noise_cells = self._counts[:, 0] if noise == "diagonal" else self._counts.sum()
        self.reanchor()

    @property
    def variables(self) -> list[Any]:
        """What the optimiser trains."""
        noise = [] if self._noise == "known" else [self._log_noise, self._log_noise_spread]
        return [self._offset, self._log_spread, *noise]

    def factors(self) -> dict[str, Any]:
        """Return q("loadings"), q("mean") and, unless it is known, q("noise_variance")."""
        mean, std = self._mean(), self._std()
        parts = {
            "loadings": (tfd.Normal, mean[..., :-1], std[..., :-1]),
            "mean": (tfd.Normal, mean[..., -1], std[..., -1]),
        }
        if self._noise != "known":
            log_noise, log_std = tf.math.log(self._noise_variance()), self._log_noise_std()
            if self._noise == "isotropic":
                log_noise, log_std = log_noise[:, 0], log_std[:, 0]
            parts["noise_variance"] = (tfd.LogNormal, log_noise, log_std)
        component = 0 if self._start.n_clusters == 1 else slice(None)
        return {
            name: independent(family(loc[component], scale[component]))
            for name, (family, loc, scale) in parts.items()
        }

    def reanchor(self) -> None:
        """Move the anchor to the current means, and fit A to the covariance there.

        A = Ψ^½ (I + B Bᵀ), with B = U (√(1 + s²) - 1)^½ from the SVD U s Vᵀ of Ψ^-½ W.
        """
        mean = self._mean().numpy()
        self.move_to(mean)
        whitened = mean[..., :-1] / self._noise_root.numpy()
        axes, strengths, _ = np.linalg.svd(whitened, full_matrices=False)
        self._stretch.assign(axes * np.sqrt(np.hypot(1, strengths) - 1)[:, None])

    def move_to(self, coefficients: Array) -> None:
        """Put the means at [W, μ], (K, D, M + 1), with A = Ψ^½, which suits a joint that has z."""
        noise = np.broadcast_to(self._noise_variance(), coefficients.shape[:2])
        self._anchor.assign(coefficients)
        self._offset.assign(np.zeros_like(coefficients))
        self._noise_root.assign(np.sqrt(noise)[..., None])
        self._stretch.assign(tf.zeros_like(self._stretch))

    def density(self) -> Density:
        """Return the surrogate's means, with its variances as the uncertainty."""
        mean, variance = self._mean().numpy(), self._std().numpy() ** 2
        return Density(
            weights=self._start.weights,
            means=mean[..., -1],
            loadings=mean[..., :-1],
            noise=np.broadcast_to(self._noise_variance(), mean.shape[:2]).copy(),
            uncertainty=variance[..., None] * np.eye(mean.shape[-1]),
        )

    def log_noise_std(self) -> Array | None:
        """Return the standard deviation of the log noise variance, or None if it is known."""
        return None if self._noise == "known" else np.squeeze(self._log_noise_std().numpy())

    def _mean(self) -> Any:
        along = tf.matmul(self._stretch, self._offset, transpose_a=True)
        return self._anchor + self._noise_root * (self._offset + self._stretch @ along)

    def _std(self) -> Any:
        return tf.exp(self._log_spread) * tf.sqrt(self._noise_variance()[..., None] / self._counts)

    def _noise_variance(self) -> Any:
        if self._noise == "known":
            return tf.constant(self._start.noise)
        return tf.exp(self._log_noise) + _NOISE_FLOOR

    def _log_noise_std(self) -> Any:
        return tf.exp(self._log_noise_spread) * np.sqrt(2 / self._noise_cells)


def independent(distribution: Any) -> Any:
    """Make all of a distribution's batch one event."""
    return tfd.Independent(distribution, len(distribution.batch_shape))
