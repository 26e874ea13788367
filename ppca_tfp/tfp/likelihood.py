"""The distribution of "x" for n rows, seen through a mask of their observed cells.

`x` is (n, D), with a valid value in each gap, and `mask` is (n, D) and true where observed.
"""

from typing import Any, Protocol

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd, tfp


class Likelihood(Protocol):
    """What fitting and prediction need of "x". Leading axes, such as a mixture's, broadcast."""

    def log_prob(self, x: Any, mask: Any) -> Any:
        """Return log p(observed cells), (n,)."""

    def moments(self, x: Any, mask: Any) -> tuple[Any, Any]:
        """Return the mean and variance of each gap given its row's observed cells, (n, D)."""

    def draw(self, x: Any, mask: Any, seed: Any) -> Any:
        """Draw each row's gaps jointly, (n, D)."""


def likelihood_of(distribution: Any) -> Likelihood:
    """Open a distribution over a table into its cells, or say why its gaps cannot be left out."""
    inner = unwrapped(distribution)
    if isinstance(inner, tfd.MultivariateNormalDiag):
        inner = tfd.Normal(inner.mean(), inner.stddev())
    if inner.event_shape.rank == 0:
        return Cells(inner)
    if hasattr(inner, "gap_posterior"):
        return Correlated(inner)
    if is_a(inner, "MixtureSameFamily"):
        logits = inner.mixture_distribution.logits_parameter()
        return Mixture(logits, likelihood_of(inner.components_distribution), axis=-2)
    if hasattr(inner, "components") and hasattr(inner, "weights"):
        return Mixture(tf.math.log(inner.weights), likelihood_of(inner.components), axis=-3)
    raise ValueError(
        f'"x" is a {type(inner).__name__}, which does not factorise over cells, so its gaps cannot '
        "be left out. Give each row latent variables, and make the cells independent given them."
    )


def is_a(distribution: Any, name: str) -> bool:
    """Around a distribution of one's own, TFP's wrappers return their private base classes."""
    return type(distribution).__name__.lstrip("_") == name


def unwrapped(distribution: Any) -> Any:
    """Strip the wrappers that only add up log densities. The result broadcasts to a draw."""
    while is_a(distribution, "Independent") or (
        is_a(distribution, "Sample") and distribution.batch_shape.rank == 0
    ):
        distribution = distribution.distribution
    return distribution


class Cells:
    """Independent cells."""

    def __init__(self, cells: Any) -> None:
        self.cells = cells

    def log_prob(self, x: Any, mask: Any) -> Any:
        """Add up the observed cells."""
        each = self.cells.log_prob(tf.cast(x, self.cells.dtype))
        return tf.reduce_sum(tf.where(mask, each, tf.zeros([], each.dtype)), -1)

    def moments(self, x: Any, mask: Any) -> tuple[Any, Any]:
        """Return TFP's formulas, or NaN if it has none. With no mean, the variance is infinite."""
        try:
            mean, variance = self.cells.mean(), self.cells.variance()
            moments = mean, tf.where(tf.math.is_nan(mean), tf.cast(np.inf, mean.dtype), variance)
        except NotImplementedError:
            moments = np.nan, np.nan
        mean, variance = (tf.cast(moment, x.dtype) + tf.zeros_like(x) for moment in moments)
        return mean, variance

    def draw(self, x: Any, mask: Any, seed: Any) -> Any:
        """Draw every cell."""
        shape = tf.broadcast_static_shape(x.shape, self.cells.batch_shape)
        leading = shape[: shape.rank - self.cells.batch_shape.rank]
        return tf.cast(self.cells.sample(leading, seed=seed), x.dtype)


class Correlated:
    """Rows of `ppca_tfp.joints` whose Gaussian latent variables have been integrated out."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def log_prob(self, x: Any, mask: Any) -> Any:
        """Score the rows as they do themselves."""
        return self._rows.copy(mask=mask).log_prob(x)

    def moments(self, x: Any, mask: Any) -> tuple[Any, Any]:
        """Return m and |f|² + ψ, for gaps that are m + f ε + N(0, ψ)."""
        mean, factor, noise = self._rows.copy(mask=mask).gap_posterior(x)
        return mean, tf.reduce_sum(factor**2, -1) + noise

    def draw(self, x: Any, mask: Any, seed: Any) -> Any:
        """Draw one ε for each row, and then its noise."""
        mean, factor, noise = self._rows.copy(mask=mask).gap_posterior(x)
        first, second = tfp.random.split_seed(seed)
        shocks = tf.random.stateless_normal(
            [*mean.shape[:-1], factor.shape[-1]], first, dtype=x.dtype
        )
        return tfd.Normal(mean + tf.linalg.matvec(factor, shocks), noise**0.5).sample(seed=second)


class Mixture:
    """Rows that each come from one of K `components`, whose cells have that `axis` of size K."""

    def __init__(self, logits: Any, components: Likelihood, axis: int) -> None:
        self._log_weights, self._components, self._axis = (
            tf.nn.log_softmax(logits),
            components,
            axis,
        )

    def log_prob(self, x: Any, mask: Any) -> Any:
        """Sum over the components."""
        return tf.reduce_logsumexp(self._log_joint(x, mask), -1)

    def moments(self, x: Any, mask: Any) -> tuple[Any, Any]:
        """Weigh the components by their responsibilities."""
        weights = tf.nn.softmax(self._log_joint(x, mask))
        means, variances = self._components.moments(*self._spread(x, mask))
        mean = self._blend(weights, means)
        between = tf.square(means - tf.expand_dims(mean, self._axis))
        return mean, self._blend(weights, variances + between)

    def draw(self, x: Any, mask: Any, seed: Any) -> Any:
        """Draw each row's component, and then its cells."""
        first, second = tfp.random.split_seed(seed)
        chosen = tfd.OneHotCategorical(self._log_joint(x, mask), dtype=x.dtype).sample(seed=first)
        return self._blend(chosen, self._components.draw(*self._spread(x, mask), second))

    def _spread(self, x: Any, mask: Any) -> tuple[Any, Any]:
        return (x[:, None], mask[:, None]) if self._axis == -2 else (x, mask)

    def _log_joint(self, x: Any, mask: Any) -> Any:
        each = self._components.log_prob(*self._spread(x, mask))
        return self._log_weights + (each if self._axis == -2 else tf.transpose(each))

    def _blend(self, weights: Any, cells: Any) -> Any:
        return tf.einsum("nk,nkd->nd" if self._axis == -2 else "nk,knd->nd", weights, cells)
