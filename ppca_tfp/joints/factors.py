"""Distributions over a model's parameters that TFP lacks."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ppca_tfp.inference.tensorflow import tf, tfb, tfd, tfp
from ppca_tfp.joints._algebra import log_determinant_and_root, plus_diagonal, weighted_grams
from ppca_tfp.joints.masked import MaskedLowRankNormal
from ppca_tfp.typing import Array

_QUARTILE_DRAWS = 400


class _OneEvent(tfd.Distribution):
    """A distribution without batch axes, whose draws have this shape."""

    def __init__(self, shape: Any, name: str) -> None:
        self._shape = tf.TensorShape(shape)
        super().__init__(tf.float64, tfd.FULLY_REPARAMETERIZED, False, True, name=name)

    def _batch_shape(self) -> Any:
        return tf.TensorShape([])

    def _batch_shape_tensor(self) -> Any:
        return tf.constant([], tf.int32)

    def _event_shape(self) -> Any:
        return self._shape

    def _event_shape_tensor(self) -> Any:
        return tf.constant(self._shape, tf.int32)


class CoupledNormal(_OneEvent):
    """Columns c_j = loc_j + ε_j + W η_j, where all entries of ε and η are independent normals.

    Redefining z as A z + b turns (W, μ) into (W A, μ + W b), which N rows fix only to about
    1 / √N however small the noise is. The terms W η are that freedom, which independent entries
    cannot express.

    Parameters
    ----------
    loc, variance : the columns' means and the variances of ε, each (..., D, J).
    axes : W, (..., D, M).
    coupling : the variances of η, (..., M, J).
    turn : (..., J, J). A draw is the columns times this, (..., D, J). With None there must be one
        column, and a draw is that, (..., D).
    """

    def __init__(
        self,
        loc: Any,
        variance: Any,
        axes: Any,
        coupling: Any,
        turn: Array | None = None,
        name: str = "CoupledNormal",
    ) -> None:
        self._loc, self._own, self._axes, self._coupling = (
            tf.convert_to_tensor(part, tf.float64) for part in (loc, variance, axes, coupling)
        )
        self._turn = turn
        super().__init__(self._loc.shape[: -1 if turn is None else None], name)

    def _turned(self, columns: Any, power: int = 1) -> Any:
        return columns[..., 0] if self._turn is None else columns @ self._turn**power

    def _mean(self) -> Any:
        return self._turned(self._loc)

    def _variance(self) -> Any:
        return self._turned(self._own + tf.square(self._axes) @ self._coupling, power=2)

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        return self._at(*self._shocks([n], seed))

    def _sample_and_log_prob(self, sample_shape: Any, seed: Any) -> tuple[Any, Any]:
        """A draw's distance is that of its shocks, less the part of them that cancels.

        It is χ² whatever the parameters, so no gradient need flow through it.
        """
        own, shared = self._shocks(np.ravel(tf.get_static_value(sample_shape)).tolist(), seed)
        by_column, rank = tf.linalg.matrix_transpose, len(self._loc.shape)
        # For each column, the precision of η given the draw is 1 / coupling + Wᵀ W / variance.
        precision = weighted_grams(by_column(tf.math.reciprocal(self._own)), self._axes, self._axes)
        precision = plus_diagonal(precision, by_column(tf.math.reciprocal(self._coupling)))
        log_determinant, root = log_determinant_and_root(precision)
        idle = shared * tf.math.rsqrt(self._coupling)
        idle -= tf.matmul(self._axes, own * tf.math.rsqrt(self._own), transpose_a=True)
        idle = tf.linalg.triangular_solve(root, tf.expand_dims(by_column(idle), -1))
        idle = tf.stop_gradient(idle)
        distance = _total(own * own, rank) + _total(shared * shared, rank)
        distance -= _total(idle * idle, rank + 1)
        logs = tf.math.log(2 * np.pi * self._own), tf.math.log(self._coupling), log_determinant
        volume = tf.add_n(list(map(tf.reduce_sum, logs)))
        return self._at(own, shared), -(volume + distance) / 2 - self._stretch()

    def _shocks(self, leading: list[Any], seed: Any) -> Any:
        *clusters, n_columns, width = self._own.shape
        sizes = [n_columns, self._axes.shape[-1]]
        shape, seed = [*leading, *clusters, sum(sizes), width], tfp.random.sanitize_seed(seed)
        return tf.split(tf.random.stateless_normal(shape, seed, dtype=tf.float64), sizes, -2)

    def _at(self, own: Any, shared: Any) -> Any:
        along = self._axes @ (tf.sqrt(self._coupling) * shared)
        return self._turned(self._loc + tf.sqrt(self._own) * own + along)

    def _stretch(self) -> float:
        if self._turn is None:
            return 0.0
        turns = np.broadcast_to(self._turn, (*self._shape[:-2], *self._turn.shape[-2:]))
        return self._shape[-2] * np.linalg.slogdet(turns)[1].sum()

    def _log_prob(self, x: Any) -> Any:
        columns = x[..., None] if self._turn is None else x @ np.linalg.inv(self._turn)
        by_column = tf.linalg.matrix_transpose
        factors = self._axes[..., None, :, :] * tf.sqrt(by_column(self._coupling))[..., None, :]
        each = MaskedLowRankNormal(by_column(self._loc), factors, by_column(self._own), 1)
        terms = each.log_prob(by_column(columns)[..., None, :])
        return _total(terms, len(self._loc.shape)) - self._stretch()


class SharedVariance(_OneEvent):
    """One variance in D units: a draw (..., 1) from `first`, times `ratios` (..., D).

    The density is that of the first of the D, which fixes the others.
    """

    def __init__(self, first: Any, ratios: Array, name: str = "SharedVariance") -> None:
        self._first, self._ratios = independent(first), ratios
        super().__init__(ratios.shape, name)

    def _mean(self) -> Any:
        return self._first.mean() * self._ratios

    def _variance(self) -> Any:
        return self._first.variance() * self._ratios**2

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        return self._first.sample(n, seed=seed) * self._ratios

    def _log_prob(self, x: Any) -> Any:
        return self._first.log_prob(x[..., :1])


class Restated(_OneEvent):
    """A user's prior on shift + scale · v, as one on v, broadcast to `shape` and in float64."""

    def __init__(self, prior: Any, shape: list[int], shift: Any, scale: Any, name: str) -> None:
        own, rank = prior.batch_shape.concatenate(prior.event_shape), prior.event_shape.rank
        n_batch = len(shape) - rank
        pairs = zip(reversed(own), reversed(shape), strict=False)
        fits = len(own) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)
        if not fits or prior.event_shape != shape[n_batch:]:
            raise ValueError(
                f"priors[{name!r}] has shape {tuple(own)}, which does not broadcast to the "
                f"variable's, {tuple(shape)}."
            )
        self._prior, self._batch = prior, shape[:n_batch]
        self._shift, self._scale = shift, np.broadcast_to(scale, shape)
        super().__init__(shape, name)

    def normal_likeness(self) -> tuple[Array, Array]:
        """Return each entry's mean and precision; without moments, a normal's of like quartiles."""
        try:
            centre, std = self._prior.mean().numpy(), self._prior.stddev().numpy()
        except (NotImplementedError, tf.errors.InvalidArgumentError):
            centre = std = np.nan
        if not np.isfinite(centre + std).all():
            draws = self._prior.sample(_QUARTILE_DRAWS, seed=[0, 0])
            low, centre, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
            std = (high - low) / (2 * ndtri(0.75))
        return (centre - self._shift) / self._scale, (self._scale / std) ** 2

    def _default_event_space_bijector(self) -> Any:
        return tfb.Identity() if self.name in ("loadings", "mean") else tfb.Exp()

    def _sample_n(self, n: Any, seed: Any = None) -> Any:
        draws = tfd.BatchBroadcast(self._prior, to_shape=self._batch).sample(n, seed=seed)
        return (tf.cast(draws, tf.float64) - self._shift) / self._scale

    def _log_prob(self, x: Any) -> Any:
        terms = self._prior.log_prob(tf.cast(self._shift + self._scale * x, self._prior.dtype))
        return _total(tf.cast(terms, tf.float64), len(self._batch)) + np.log(self._scale).sum()


def independent(distribution: Any) -> Any:
    """Make all of a distribution's batch one event."""
    return tfd.Independent(distribution, len(distribution.batch_shape))


def _total(terms: Any, n_axes: int) -> Any:
    return tf.reduce_sum(terms, list(range(-n_axes, 0)))
