"""Coordinates in which a linear model's posterior is about 1 wide in every direction, for HMC."""

from typing import Any

import numpy as np

from ppca_tfp.inference.minibatch import Batch
from ppca_tfp.inference.tensorflow import tf
from ppca_tfp.linear.setting import Setting
from ppca_tfp.typing import Array


class Chart:
    """Coordinates for W, μ and the noise, near the start of a `Setting`.

    An entry of [W, μ] is measured in units of (α + n / ψ)^-½, for n cells and a prior precision α.
    Along the start's axes, W and μ are looser: there the data's variance ψ / n grows by that of z's
    own moments, λ / N.

    A noise variance is its standard error times a softplus. That is linear where the data fix it,
    and logarithmic where they cannot tell it from 0, as in a Heywood case.

    Attributes
    ----------
    centre : the start's position, (P,).
    n_row_coordinates : how many further coordinates the rows have.
    """

    n_row_coordinates = 0

    def __init__(self, setting: Setting) -> None:
        self._setting, start, table = setting, setting.start, setting.table
        self._shape, noise, free = start.coefficients.shape[1:], start.noise[0], np.empty(0)
        if setting.noise != "known":
            self._noise_width = width = _noise_error(setting)
            noise = np.maximum(noise, setting.floor + width)
            excess = ((noise - setting.floor) / width)[: width.size]
            free = excess + np.log(-np.expm1(-excess))
        self._data_precision = (table.counts / noise)[:, None]
        whitened = np.sqrt(self._data_precision / table.n_rows) * start.loadings[0]
        self._axes, lengths, _ = np.linalg.svd(whitened, full_matrices=False)
        self._looseness = 1 + lengths[:, None] ** 2 / np.append(np.full(start.rank, 2), 1)
        width, gains = self._widths(tf.constant(setting.prior_precision[0]))
        columns = self._stretched(np.pad(start.loadings[0], [(0, 0), (0, 1)]) / width, 1 / gains)
        self.centre = np.append(columns, free)
        self._noise_part = slice(np.prod(self._shape), len(self.centre))

    def parameters(self, position: Any) -> tuple[dict[str, Any], Any]:
        """Return the shared variables at positions (..., P), and log |Jacobian| + a constant."""
        return self._given_precision(position, tf.constant(self._setting.prior_precision[0]))

    def variables(self, position: Any, rows: Batch) -> tuple[dict[str, Any], Any]:
        """Do the same for all of the joint's variables, at one position."""
        return self.parameters(position)

    def _given_precision(self, position: Any, precision: Any) -> tuple[dict[str, Any], Any]:
        setting, (width, gains) = self._setting, self._widths(precision)
        grid = position[..., : self._noise_part.start]
        grid = tf.reshape(grid, [*position.shape[:-1], *self._shape])
        coefficients = width * self._stretched(grid, gains)
        values = {
            "loadings": coefficients[..., :-1],
            "mean": setting.start.means[0] + coefficients[..., -1],
        }
        log_jacobian = sum(tf.reduce_sum(tf.math.log(part), [-2, -1]) for part in (width, gains))
        if setting.noise != "known":
            free = position[..., self._noise_part]
            noise = setting.floor + self._noise_width * tf.math.softplus(free)
            values["noise_variance"] = noise if setting.noise == "diagonal" else noise[..., 0]
            log_jacobian += tf.reduce_sum(tf.math.log_sigmoid(free), -1)
        return values, log_jacobian

    def _widths(self, prior: Any) -> tuple[Any, Any]:
        """Return each entry's width (..., D, M + 1), and each axis's gain (..., M, M + 1)."""
        total = prior + self._data_precision
        from_prior = tf.matmul(self._axes**2, prior / total, transpose_a=True)
        return tf.math.rsqrt(total), tf.math.rsqrt(from_prior + (1 - from_prior) / self._looseness)

    def _stretched(self, columns: Any, gains: Any) -> Any:
        along = tf.matmul(self._axes, columns, transpose_a=True)
        return columns + tf.matmul(self._axes, (gains - 1) * along)


class RelevanceChart(Chart):
    """Adds the precision α of each column of W, as in Bayesian PCA.

    The width (α + n / σ²)^-½ then follows the prior's funnel while a column is off, and is constant
    once the data hold it. `log_width` is that of log α.
    """

    def __init__(self, setting: Setting, log_width: Array) -> None:
        super().__init__(setting)
        self._log_width = log_width
        self.centre = np.append(self.centre, np.log(setting.prior_precision[0, 0, :-1]) / log_width)

    def parameters(self, position: Any) -> tuple[dict[str, Any], Any]:
        """Return the shared variables at positions (..., P), and log |Jacobian| + a constant."""
        log_alpha = self._log_width * position[..., self._noise_part.stop :]
        rank = log_alpha.shape[-1]
        of_mean = self._setting.prior_precision[0] * np.eye(rank + 1)[-1]
        precision = tf.exp(log_alpha)[..., None, :] @ np.eye(rank, rank + 1) + of_mean
        values, log_jacobian = self._given_precision(position, precision)
        values["precision"] = tf.exp(log_alpha)
        return values, log_jacobian + tf.reduce_sum(log_alpha, -1)


class SourcesChart(Chart):
    """Adds each row's sources, which cannot be integrated out unless they are Gaussian.

    They are measured from the posterior that Gaussian sources would have at the same parameters:
    s = L⁻ᵀ (L⁻¹ b + ε), for its precision L Lᵀ and linear term b. So they move with A and σ²,
    which would otherwise be held in place by all N of them.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.n_row_coordinates = setting.table.n_rows * setting.start.rank

    def variables(self, position: Any, rows: Batch) -> tuple[dict[str, Any], Any]:
        """Return all of the joint's variables at one position, and log |Jacobian| + a constant."""
        values, log_jacobian = self.parameters(position)
        factor = values["loadings"] * tf.math.rsqrt(values["noise_variance"])
        (n_rows, n_columns), rank = rows.values.shape, factor.shape[1]
        observed = np.ones((1, n_columns)) if rows.mask is None else tf.cast(rows.mask, tf.float64)
        residual = observed * (rows.values - values["mean"]) / tf.sqrt(values["noise_variance"])
        gram = tf.tensordot(observed, factor[:, :, None] * factor[:, None, :], 1)
        shocks = tf.reshape(position[len(self.centre) :], [n_rows, rank])
        values["latent"], log_roots = _gaussian_at(gram + np.eye(rank), residual @ factor, shocks)
        return values, log_jacobian - n_rows * tf.reduce_mean(log_roots)


def _gaussian_at(precision: Any, linear: Any, shocks: Any) -> tuple[Any, Any]:
    """Return L⁻ᵀ (L⁻¹ b + ε), (n, M), and log |L|, (n,), by eliminating one variable at a time.

    XLA fuses these few array operations, where it would loop over the rows' own factorisations.
    """
    steps = []
    for _ in range(shocks.shape[1]):
        pivot, rest = precision[:, 0, :1], precision[:, 0, 1:]
        steps.append((pivot, rest / pivot, linear[:, :1] / pivot))
        linear = linear[:, 1:] - linear[:, :1] * (rest / pivot)
        precision = precision[:, 1:, 1:] - rest[:, :, None] * (rest / pivot)[:, None, :]
    later = shocks[:, :0]
    for index, (pivot, slopes, mean) in reversed(list(enumerate(steps))):
        mean -= tf.reduce_sum(slopes * later, 1, keepdims=True)
        later = tf.concat([mean + shocks[:, index, None] * tf.math.rsqrt(pivot), later], 1)
    return later, sum(tf.math.log(pivot[:, 0]) for pivot, _, _ in steps) / 2


def _noise_error(setting: Setting) -> Array:
    """Return the standard error of each noise variance, from Fisher's n_d (C⁻¹)_dd² / 2."""
    start, counts = setting.start, setting.table.counts
    noise = start.noise[0]
    axes, lengths, _ = np.linalg.svd(start.loadings[0] / np.sqrt(noise)[:, None], False)
    across = np.maximum(1 - np.square(axes).sum(axis=1), 0)
    if setting.noise == "diagonal":
        information = counts * ((across + axes**2 @ (1 / (1 + lengths**2))) / noise) ** 2 / 2
    else:
        squares = across + axes**2 @ (1 + lengths**2) ** -2
        information = np.sum(counts * squares / noise**2, keepdims=True) / 2
    return (information + setting.noise_precision) ** -0.5
