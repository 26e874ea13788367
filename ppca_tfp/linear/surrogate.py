"""A trainable posterior over (W, μ) and the noise, for `tfp.vi`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem
from ppca_tfp.joints.factors import CoupledNormal, independent
from ppca_tfp.linear.setting import Setting
from ppca_tfp.linear.variational_model import LinearPosterior
from ppca_tfp.typing import Array


class LinearSurrogate:
    """[W, μ] = means + ε + W η, as in `CoupledNormal`, and a log-normal for the noise variance.

    ε is the uncertainty that would remain if z were known, so its variances are those of a
    regression, 1 / (n_d / ψ_d + prior precision), times a trained factor for each column of
    [W, μ]. η is the uncertainty in the scale and origin of z, with a trained variance for each
    entry. Predictions need only ε, since a row's own z absorbs η.

    Adam moves every variable by about the same amount. So the means are measured from an anchor,
    along both ε and η, in the widths that one row and the prior would allow: a step is then close
    to a natural-gradient step, at any scale.

    If the start has K > 1 components, every factor gains a leading axis of that size. Without
    `is_coupled` there is no η, which suits a joint that has z.
    """

    def __init__(self, setting: Setting, is_coupled: bool = True) -> None:
        self._setting, start, noise = setting, setting.start, setting.noise
        self._start, self._noise, self._is_coupled = start, noise, is_coupled
        coefficients, (n_clusters, _, rank) = start.coefficients, start.loadings.shape
        counts, self._prior_precision = setting.table.counts, setting.prior_precision
        # Where the cells vary by less than their own mean is uncertain, gradients would add nothing
        # but jitter, so the column only follows the axes; unless a prior may pull it elsewhere.
        self._spread = setting.table.variance[:, None] / setting.unit**2
        if setting.units.priors:
            self._spread = np.full_like(self._spread, np.inf)
        self._shares = counts[:, None] / counts.max()
        self._n_rows = np.maximum(counts.max() * start.weights, 1)[:, None, None]
        cells = (self._n_rows * self._shares)[..., 0]
        log_noise = np.log(start.column_noise)
        if noise != "diagonal":
            log_noise, cells = log_noise[:, :1], cells.sum(axis=1, keepdims=True)
        from_prior = 2 * setting.noise_precision * np.exp(2 * log_noise)
        self._noise_cells = np.maximum(cells + from_prior, 1)

        own, shared = np.zeros_like(coefficients), np.zeros((n_clusters, rank, rank + 1))
        self._anchor, self._own_step, self._shared_step, self._usual_coupling = (
            tf.Variable(value, trainable=False) for value in (coefficients, own, shared, shared)
        )
        self._own_offset, self._shared_offset = tf.Variable(own), tf.Variable(shared)
        self._log_own, self._log_coupling = tf.Variable(own[:, :1]), tf.Variable(shared)
        self._log_noise = tf.Variable(log_noise)
        self._log_noise_spread = tf.Variable(np.zeros_like(log_noise))
        self.move_to(coefficients)

    @property
    def variables(self) -> list[Any]:
        """What the optimiser trains."""
        coupled = [self._shared_offset, self._log_coupling] if self._is_coupled else []
        noise = [] if self._noise == "known" else [self._log_noise, self._log_noise_spread]
        return [self._own_offset, self._log_own, *coupled, *noise]

    def factors(self) -> dict[str, Any]:
        """Return q("loadings"), q("mean") and, unless it is known, q("noise_variance")."""
        component = 0 if self._start.n_clusters == 1 else slice(None)
        mean, variance = self._mean()[component], self._own_variance()[component]
        if self._is_coupled:
            axes, coupling = mean[..., :-1], self._coupling()[component]
            parts = {
                "loadings": CoupledNormal(
                    axes, variance[..., :-1], axes, coupling[..., :-1], np.eye(self._start.rank)
                ),
                "mean": CoupledNormal(mean[..., -1:], variance[..., -1:], axes, coupling[..., -1:]),
            }
        else:
            std = tf.sqrt(variance)
            parts = {
                "loadings": independent(tfd.Normal(mean[..., :-1], std[..., :-1])),
                "mean": independent(tfd.Normal(mean[..., -1], std[..., -1])),
            }
        if self._noise != "known":
            entries = component, 0 if self._noise == "isotropic" else slice(None)
            log_noise, log_std = tf.math.log(self._noise_variance()), self._log_noise_std()
            parts["noise_variance"] = independent(
                tfd.LogNormal(log_noise[entries], log_std[entries])
            )
        return parts

    def reanchor(self) -> None:
        """Move the anchor to the current means, and fit the steps to the widths there."""
        self.move_to(self._mean().numpy())

    def move_to(self, coefficients: Array) -> None:
        """Put the means, and the anchor, at [W, μ], (K, D, M + 1)."""
        self._anchor.assign(coefficients)
        for offset in self._own_offset, self._shared_offset:
            offset.assign(np.zeros(offset.shape))
        noise = self._noise_variance().numpy()[..., None]
        is_resolved = self._spread * self._n_rows * self._shares > noise
        self._own_step.assign(is_resolved / np.sqrt(self._shares / noise + self._prior_precision))
        from_prior = np.square(coefficients[..., :-1]).swapaxes(1, 2) @ self._prior_precision
        self._shared_step.assign((1 + from_prior) ** -0.5)
        # Stretching an axis changes a variance twice as fast as shearing it does a covariance.
        from_rows = self._n_rows * (1 + np.eye(*from_prior.shape[1:]))
        self._usual_coupling.assign(1 / (from_rows + from_prior))

    def density(self) -> Density:
        """Return the surrogate's means, with the variances of ε as the uncertainty."""
        mean, variance = self._mean().numpy(), self._own_variance().numpy()
        return Density(
            weights=self._start.weights,
            means=mean[..., -1],
            loadings=mean[..., :-1],
            noise=np.broadcast_to(self._noise_variance(), mean.shape[:2]).copy(),
            uncertainty=variance[..., None] * np.eye(mean.shape[-1]),
        )

    def posterior(self) -> LinearPosterior:
        """Return the whole surrogate in the table's working units, free of TensorFlow."""
        coupling = self._coupling().numpy() if self._is_coupled else None
        log_noise_std = None if self._noise == "known" else self._log_noise_std().numpy()
        density = self._setting.in_working_units(self.density())
        return LinearPosterior(density, log_noise_std, coupling, prior_shares=self._setting.shares)

    def problem(
        self, joint: Callable[[int, Any], Any], batches: Minibatches
    ) -> Problem[LinearPosterior]:
        """Pose the fit of this surrogate to a joint, for `run_vi`."""
        return Problem(joint, batches, self.factors, self.variables, self.posterior, self.reanchor)

    def _mean(self) -> Any:
        mean = self._anchor + self._own_step * self._own_offset
        if not self._is_coupled:
            return mean
        return mean + self._anchor[..., :-1] @ (self._shared_step * self._shared_offset)

    def _own_variance(self) -> Any:
        from_cells = self._n_rows * self._shares / self._noise_variance()[..., None]
        return 1 / (tf.exp(-2 * self._log_own) * from_cells + self._prior_precision)

    def _coupling(self) -> Any:
        return tf.exp(2 * self._log_coupling) * self._usual_coupling

    def _noise_variance(self) -> Any:
        if self._noise == "known":
            return tf.constant(self._start.noise)
        return tf.exp(self._log_noise) + self._setting.floor

    def _log_noise_std(self) -> Any:
        return tf.exp(self._log_noise_spread) * np.sqrt(2 / self._noise_cells)
