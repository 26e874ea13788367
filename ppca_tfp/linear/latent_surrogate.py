"""A trainable mean-field posterior over every row's z, for `tfp.vi` on a full joint."""

from typing import Any

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.typing import Array

# How far a unit step moves a mean, in standard deviations, and a log standard deviation. The
# second is small because its gradient is skewed, which biases Adam.
_MEAN_STEP = 3.0
_SPREAD_STEP = 0.05


class LatentSurrogate:
    """Independent normals for z (N, M), beside a `LinearSurrogate` for the parameters.

    The variables are measured from an anchor, in units of the standard deviation that the current
    W and noise imply: (1 + Σ w_dm² / ψ_d)^-½, summed over a row's observed cells. The means
    start at E[z | x], for `rows` (N, D) in the units of the parameters, with NaN in the gaps.
    """

    def __init__(self, parameters: LinearSurrogate, rows: Array) -> None:
        self._parameters, self._observed = parameters, ~np.isnan(rows)
        start = parameters.density()
        means = predict.latent_means(start, rows)[:, 0]
        zeros = np.zeros_like(means)
        self._anchor = tf.Variable(means, trainable=False)
        self._unit = tf.Variable(self._implied_std(start), trainable=False)
        self._offset, self._log_spread = self.variables = [tf.Variable(zeros), tf.Variable(zeros)]
        self.reanchor()

    def factor(self) -> Any:
        """Return q("latent")."""
        return tfd.Normal(self._mean(), self._std())

    def moments(self) -> tuple[Array, Array]:
        """Return the means and standard deviations, each (N, M)."""
        return self._mean().numpy(), self._std().numpy()

    def reanchor(self) -> None:
        """Standardise z and make W's columns orthogonal, leaving W z + μ as it is.

        The ELBO is nearly flat along these changes, so gradients would take an age to make them.
        """
        mean, std = self.moments()
        centre = mean.mean(axis=0)
        mean -= centre
        root = np.linalg.cholesky(mean.T @ mean / len(mean) + np.diag(np.mean(std**2, axis=0)))
        density = self._parameters.density()
        rotation = np.linalg.svd(density.loadings[0] @ root, full_matrices=False)[2].T
        # Adam's momentum stays meaningful only if no axis flips.
        change = root @ (rotation * np.where(rotation.diagonal() < 0, -1, 1))
        density = density.with_latent_map(change, centre[None])
        self._parameters.move_to(density.coefficients)
        self._anchor.assign(np.linalg.solve(change, mean.T).T)
        for variable in self.variables:
            variable.assign(np.zeros_like(mean))
        self._unit.assign(self._implied_std(density))

    def _implied_std(self, density: Density) -> Array:
        return (1 + self._observed @ (density.loadings[0] ** 2 / density.noise.T)) ** -0.5

    def _mean(self) -> Any:
        return self._anchor + _MEAN_STEP * self._unit * self._offset

    def _std(self) -> Any:
        return self._unit * tf.exp(_SPREAD_STEP * self._log_spread)
