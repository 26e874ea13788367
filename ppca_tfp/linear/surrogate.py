"""A trainable posterior over (W, μ) and the noise, for `tfp.vi`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.inference.vi import Problem
from ppca_tfp.joints.factors import CoupledNormal
from ppca_tfp.linear.setting import Setting
from ppca_tfp.linear.variational_model import LinearPosterior
from ppca_tfp.typing import Array


class _Moments(NamedTuple):
    """The means of [W, μ] and the variances of ε and η; the noise, and its log's deviation."""

    mean: Any
    variance: Any
    coupling: Any
    noise: Any
    log_noise_std: Any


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
        parts = {"own_offset": own, "log_own": own[:, :1]}
        if is_coupled:
            parts |= {"shared_offset": shared, "log_coupling": shared}
        if noise != "known":
            parts |= {"log_noise": log_noise, "log_noise_spread": np.zeros_like(log_noise)}
        self._trained = _Packed(parts)
        frame = {"anchor": own, "own_step": own, "shared_step": shared, "usual_coupling": shared}
        self._frame, self.variables = _Packed(frame), [self._trained.variable]
        self.move_to(coefficients)

    def factors(self) -> dict[str, Any]:
        """Return q("coefficients"), of [W, μ], and unless it is known, q("noise_variance")."""
        now = self._moments(self._trained.tensors() | self._frame.tensors(), tf.exp)
        mean, variance, coupling, noise, log_noise_std = now
        if self._start.n_clusters == 1:
            mean, variance, coupling = (
                part if part is None else tf.squeeze(part, 0) for part in now[:3]
            )
        if self._is_coupled:
            factor = CoupledNormal(mean, variance, mean[..., :-1], coupling, np.eye(mean.shape[-1]))
        else:
            factor = tfd.Normal(mean, tf.sqrt(variance))
        if self._noise == "known":
            return {"coefficients": factor}
        shape = mean.shape[: -2 if self._noise == "isotropic" else -1]
        arguments = (tf.reshape(part, shape) for part in (tf.math.log(noise), log_noise_std))
        return {"coefficients": factor, "noise_variance": tfd.LogNormal(*arguments)}

    def reanchor(self) -> None:
        """Move the anchor to the current means, and fit the steps to the widths there."""
        self.move_to(self._now().mean)

    def move_to(self, coefficients: Array) -> None:
        """Put the means, and the anchor, at [W, μ], (K, D, M + 1)."""
        noise = self._now().noise[..., None]
        is_resolved = self._spread * self._n_rows * self._shares > noise
        from_prior = np.square(coefficients[..., :-1]).swapaxes(1, 2) @ self._prior_precision
        # Stretching an axis changes a variance twice as fast as shearing it does a covariance.
        from_rows = self._n_rows * (1 + np.eye(*from_prior.shape[1:]))
        self._trained.assign(own_offset=0, shared_offset=0)
        self._frame.assign(
            anchor=coefficients,
            own_step=is_resolved / np.sqrt(self._shares / noise + self._prior_precision),
            shared_step=(1 + from_prior) ** -0.5,
            usual_coupling=1 / (from_rows + from_prior),
        )

    def density(self) -> Density:
        """Return the surrogate's means, with the variances of ε as the uncertainty."""
        mean, variance, _, noise, _ = self._now()
        return Density(
            weights=self._start.weights,
            means=mean[..., -1],
            loadings=mean[..., :-1],
            noise=np.broadcast_to(noise, mean.shape[:2]).copy(),
            uncertainty=variance[..., None] * np.eye(mean.shape[-1]),
        )

    def posterior(self) -> LinearPosterior:
        """Return the whole surrogate in the table's working units, free of TensorFlow."""
        now, setting = self._now(), self._setting
        density = setting.in_working_units(self.density())
        return LinearPosterior(density, now.log_noise_std, now.coupling, None, setting.shares)

    def problem(
        self, joint: Callable[[int, Any], Any], batches: Minibatches
    ) -> Problem[LinearPosterior]:
        """Pose the fit of this surrogate to a joint, for `run_vi`."""
        return Problem(joint, batches, self.factors, self.variables, self.posterior, self.reanchor)

    def _now(self) -> _Moments:
        return self._moments(self._trained.arrays() | self._frame.arrays(), np.exp)

    def _moments(self, parts: dict[str, Any], exp: Callable[[Any], Any]) -> _Moments:
        """Work on tensors while tracing, and on arrays between stages, which is much quicker."""
        mean = parts["anchor"] + parts["own_step"] * parts["own_offset"]
        coupling = log_noise_std = None
        if self._is_coupled:
            mean += parts["anchor"][..., :-1] @ (parts["shared_step"] * parts["shared_offset"])
            coupling = exp(2 * parts["log_coupling"]) * parts["usual_coupling"]
        noise = self._start.noise
        if self._noise != "known":
            noise = exp(parts["log_noise"]) + self._setting.floor
            log_noise_std = exp(parts["log_noise_spread"]) * np.sqrt(2 / self._noise_cells)
        from_cells = self._n_rows * self._shares / noise[..., None]
        variance = 1 / (exp(-2 * parts["log_own"]) * from_cells + self._prior_precision)
        return _Moments(mean, variance, coupling, noise, log_noise_std)


class _Packed:
    """Named arrays in one variable, since each variable costs a call at every step."""

    def __init__(self, parts: dict[str, Array]) -> None:
        self._shapes = {name: part.shape for name, part in parts.items()}
        self._sizes = [part.size for part in parts.values()]
        self.variable = tf.Variable(np.concatenate(list(parts.values()), axis=None))

    def tensors(self) -> dict[str, Any]:
        pieces = zip(self._shapes.items(), tf.split(self.variable, self._sizes), strict=True)
        return {name: tf.reshape(piece, shape) for (name, shape), piece in pieces}

    def arrays(self) -> dict[str, Array]:
        pieces = np.split(self.variable.numpy(), np.cumsum(self._sizes)[:-1])
        pairs = zip(self._shapes.items(), pieces, strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pairs}

    def assign(self, **changes: Array | float) -> None:
        values = self.arrays() | changes
        parts = [np.broadcast_to(values[name], shape) for name, shape in self._shapes.items()]
        self.variable.assign(np.concatenate(parts, axis=None, dtype=np.float64))
