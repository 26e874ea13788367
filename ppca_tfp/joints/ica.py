"""Independent component analysis, with PPCA's weak priors on A ("loadings"), μ and σ².

s_nm ~ p_m, of unit variance and not Gaussian,   x_n ~ N(A s_n + μ, σ² I).
"""

from collections.abc import Sequence
from math import gamma
from typing import Any

import numpy as np
from scipy.special import digamma, polygamma

from ppca_tfp.inference.tensorflow import tf, tfb, tfd, tfp
from ppca_tfp.joints._algebra import weighted_grams
from ppca_tfp.joints.masked import masked_normal
from ppca_tfp.joints.ppca import Program, parameters
from ppca_tfp.joints.units import UNIT_SCALE, Units

_QUADRATURE_NODES = 7
_REFINEMENTS = 3


def ica(
    n_rows: int,
    n_columns: int,
    families: Sequence[str],
    mask: Any = None,
    units: Units = UNIT_SCALE,
) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        mixing, mean, noise = yield from parameters(n_columns, len(families), None, units)
        yield from _rows(n_rows, families, mixing, mean, noise, mask)

    return model


def collapsed_ica(
    n_rows: int,
    n_columns: int,
    families: Sequence[str],
    mask: Any = None,
    units: Units = UNIT_SCALE,
) -> Any:
    """The same joint, with each row's sources replaced by their term in the ELBO."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        mixing, mean, noise = yield from parameters(n_columns, len(families), None, units)
        yield BoundedRows(n_rows, families, mixing, mean, noise, mask, name="x")

    return model


def generative(n_rows: int, families: Sequence[str], mixing: Any, mean: Any, noise: Any) -> Any:
    """The joint of "latent" (N, M) and "x" (N, D), for given parameters."""
    return tfd.JointDistributionCoroutineAutoBatched(
        lambda: (yield from _rows(n_rows, families, mixing, mean, noise, None))
    )


def noiseless_marginal(families: Sequence[str], basis: Any, mean: Any) -> Any:
    """p(x) for x = μ + basis (s, e), where e is standard normal and the basis is (D, D)."""
    padded = [*families, *["gaussian"] * (len(basis) - len(families))]
    matrix = tfb.ScaleMatvecLinearOperator(tf.linalg.LinearOperatorFullMatrix(basis))
    return tfd.TransformedDistribution(tfd.Independent(Sources(padded), 1), tfb.Shift(mean)(matrix))


def _rows(
    n_rows: int, families: Sequence[str], mixing: Any, mean: Any, noise: Any, mask: Any
) -> Program:
    sources = yield tfd.Sample(tfd.Independent(Sources(families), 1), n_rows, name="latent")
    signal = tf.matmul(sources, mixing, transpose_b=True) + mean
    yield masked_normal(signal, tf.sqrt(noise), mask, name="x")


def _source(family: str) -> Any:
    """A scalar distribution with zero mean and unit variance."""
    zero, half = np.float64(0), np.sqrt(0.5)
    if family == "peaked":  # The inverse sinh of a Cauchy variable has density 1 / (π cosh y).
        return tfb.Scale(np.float64(2 / np.pi))(tfb.Invert(tfb.Sinh()))(tfd.Cauchy(zero, 1))
    if family == "flat":
        return tfd.GeneralizedNormal(zero, np.sqrt(gamma(0.25) / gamma(0.75)), 4)
    if family == "bimodal":
        modes = tfd.Normal(np.array([-half, half]), half)
        return tfd.MixtureSameFamily(tfd.Categorical(np.zeros(2)), modes)
    if family == "gaussian":
        return tfd.Normal(zero, 1)
    shapes = np.array([0.8, 0.2] if family == "right_skewed" else [0.2, 0.8])
    mean, std = digamma(shapes[0]) - digamma(shapes[1]), np.sqrt(polygamma(1, shapes).sum())
    return tfb.Scale(1 / std)(tfb.Shift(-mean))(tfd.SigmoidBeta(*shapes))


class Sources(tfd.Distribution):
    """A batch of M scalar sources, each "gaussian" or of one of ICA's named densities."""

    def __init__(self, families: Sequence[str], name: str = "Sources") -> None:
        self._families = tuple(families)
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, name=name)

    def _batch_shape(self) -> Any:
        return tf.TensorShape([len(self._families)])

    def _batch_shape_tensor(self) -> Any:
        return tf.constant([len(self._families)])

    def _event_shape(self) -> Any:
        return tf.TensorShape([])

    def _members(self) -> list[tuple[Any, Any]]:
        names = np.array(self._families)
        return [(_source(name), (names == name) * 1.0) for name in sorted(set(self._families))]

    def _log_prob(self, x: Any) -> Any:
        # Sources of another family are set to zero, where no density can overflow.
        return sum(source.log_prob(x * own) * own for source, own in self._members())

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        members, shape = self._members(), [n, len(self._families)]
        seeds = tfp.random.split_seed(seed, len(members))
        return sum(
            source.sample(shape, seed=part) * own
            for (source, own), part in zip(members, seeds, strict=True)
        )


class BoundedRows(tfd.Distribution):
    """A batch of n rows, whose `log_prob` is a lower bound on that of their observed cells.

    The bound is E_q[log p(x | s) + log p(s)] + H[q], for a Gaussian q(s) with full covariance.
    Each row's q is found afresh, by a few steps from its posterior under normal sources, so a fit
    holds nothing for a row and can take minibatches. As q nearly maximises the bound, no gradient
    need flow through it. The parameters take no batch axes.
    """

    def __init__(
        self,
        n_rows: int,
        families: Sequence[str],
        mixing: Any,
        mean: Any,
        noise: Any,
        mask: Any = None,
        name: str = "BoundedRows",
    ) -> None:
        arguments = dict(locals())
        self._n_rows, self._sources, self._mask = n_rows, Sources(families), mask
        self._mixing, self._location, self._noise = mixing, mean, noise
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, arguments, name=name)

    def _batch_shape(self) -> Any:
        return tf.TensorShape([self._n_rows])

    def _batch_shape_tensor(self) -> Any:
        return tf.constant([self._n_rows])

    def _event_shape(self) -> Any:
        return self._location.shape

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        first, second = tfp.random.split_seed(seed)
        signal = tf.linalg.matvec(self._mixing, self._sources.sample([n, self._n_rows], first))
        return tfd.Normal(signal + self._location, tf.sqrt(self._noise)).sample(seed=second)

    def gap_posterior(self, x: Any) -> tuple[Any, Any, Any]:
        """Return m (n, D), F (n, D, M) and ψ, for which under q a gap is m + F ε + N(0, ψ)."""
        _, factor, residual, gram = self._whitened(x)
        mean, covariance, _ = self._posterior(gram, residual @ factor)
        signal = tf.matmul(mean, self._mixing, transpose_b=True) + self._location
        return signal, self._mixing @ tf.linalg.cholesky(covariance), self._noise

    def _whitened(self, x: Any) -> tuple[Any, ...]:
        """Return the mask, V = Ψ^-½ A, Ψ^-½ (x - μ) with 0 in the gaps, and each row's VᵀV."""
        observed = tf.ones_like(x) if self._mask is None else tf.cast(self._mask, tf.float64)
        factor = self._mixing / tf.sqrt(self._noise)[..., None]
        residual = tf.math.multiply_no_nan(x - self._location, observed) / tf.sqrt(self._noise)
        gram = weighted_grams(observed, factor, factor)
        return observed, factor, residual, gram

    def _log_prob(self, x: Any) -> Any:
        (observed, factor, residual, gram), rank = self._whitened(x), self._mixing.shape[-1]
        mean, covariance, prior = map(
            tf.stop_gradient,
            self._posterior(tf.stop_gradient(gram), tf.stop_gradient(residual @ factor)),
        )
        misfit = residual - observed * tf.matmul(mean, factor, transpose_b=True)
        deviance = tf.reduce_sum(
            tf.square(misfit) + observed * tf.math.log(2 * np.pi * self._noise), -1
        )
        deviance += tf.reduce_sum(gram * covariance, [-2, -1])
        entropy = tf.linalg.slogdet(covariance)[1] + rank * (1 + np.log(2 * np.pi))
        return tf.reduce_sum(prior, -1) + (entropy - deviance) / 2

    def _posterior(self, gram: Any, linear: Any) -> tuple[Any, Any, Any]:
        """Return q's mean (n, M) and covariance (n, M, M), and E_q[log p(s)], (n, M)."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
        weights /= weights.sum()

        def expectations(mean: Any, covariance: Any) -> tuple[Any, Any, Any]:
            """E_q of log p(s) and of its first two derivatives, the last by Stein's lemma."""
            std = tf.sqrt(tf.linalg.diag_part(covariance))
            values, slopes = tfp.math.value_and_gradient(
                self._sources.log_prob, mean + std * nodes[:, None, None]
            )
            value, slope = tf.tensordot(weights, values, 1), tf.tensordot(weights, slopes, 1)
            return value, slope, tf.tensordot(weights * nodes, slopes, 1) / std

        def refine(step: Any, mean: Any, covariance: Any, _: Any) -> tuple[Any, ...]:
            value, slope, bend = expectations(mean, covariance)
            # Newton's steps overshoot in a straight tail; the secant from zero does not.
            caution = tf.maximum(-bend, -tf.math.divide_no_nan(slope, mean))
            pull = (linear + slope + caution * mean)[..., None]
            better = tf.linalg.solve(gram + tf.linalg.diag(caution), pull)[..., 0]
            tighter = tf.linalg.inv(gram + tf.linalg.diag(tf.maximum(-bend, 0.01)))
            is_last = step == _REFINEMENTS
            return (
                step + 1,
                tf.where(is_last, mean, better),
                tf.where(is_last, covariance, tighter),
                value,
            )

        covariance = tf.linalg.inv(gram + np.eye(gram.shape[-1]))
        mean = tf.linalg.matvec(covariance, linear)
        start = (0, mean, covariance, tf.zeros_like(mean))
        return tf.while_loop(lambda step, *_: step <= _REFINEMENTS, refine, start)[1:]
