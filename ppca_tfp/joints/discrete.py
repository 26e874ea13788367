"""Counts, ratings and categories, each given f = W z + μ and the noise's deviation σ.

poisson      y ~ N(f, σ²),  x ~ Poisson(exp y)
bernoulli    P(x = 1) = Φ(f / σ)
ordinal      P(x ≤ l) = Φ((τ_l - f) / σ)
categorical  P(x = l) = Π_j Φ(s_lj f_j / σ_j), over the forks j on the path to level l
"""

from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints.ppca import Program
from ppca_tfp.likelihoods.bernoulli import Bernoulli
from ppca_tfp.likelihoods.categorical import Categorical
from ppca_tfp.likelihoods.coding import Coding
from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.typing import Array


def poisson(signal: Any, std: Any, name: str) -> Program:
    """Draw "log_rate_" + name, and the counts."""
    log_rate = yield tfd.Normal(signal, std, name=f"log_rate_{name}")
    yield tfd.Poisson(log_rate=log_rate, name=name)


def bernoulli(signal: Any, std: Any) -> Any:
    """Return the log probabilities (..., 2) of the lower and the higher value."""
    outcome = tfd.ProbitBernoulli(probits=signal / std)
    return tf.stack([outcome.log_prob(0), outcome.log_prob(1)], -1)


def ordinal(signal: Any, std: Any, thresholds: Array) -> Any:
    """Return the log probabilities (..., L) of the levels between thresholds (L - 1,)."""
    below = tfd.Normal(signal[..., None], std).cdf(thresholds)
    none = tf.zeros_like(signal[..., None])
    return tf.math.log(tf.concat([below, none + 1], -1) - tf.concat([none, below], -1))


def categorical(signal: Any, std: Any, turns: Array) -> Any:
    """Return the log probabilities (..., L) of a tree's leaves, for a signal (..., L - 1)."""
    of_turns = tfd.Normal(np.float64(0), 1).log_cdf(turns * (signal / std)[..., None, :])
    return tf.reduce_sum(of_turns * np.abs(turns), -1)


def generative(density: Density, coding: Coding, n_rows: int) -> Any:
    """The joint of "latent" (N, M) and of each column d as "x{d}" (N,), at fitted parameters.

    A level that has a label stands as its position among the column's labels.
    """
    loadings, mean, std = density.loadings[0], density.means[0], np.sqrt(density.noise[0])
    starts = coding.owners.searchsorted(np.arange(len(coding.columns)))

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> Program:
        latent = yield tfd.Normal(tf.zeros([n_rows, density.rank], tf.float64), 1, name="latent")
        signal = tf.matmul(latent, loadings, transpose_b=True) + mean
        for place, (column, first) in enumerate(zip(coding.columns, starts, strict=True)):
            name = f"x{place}"
            if isinstance(column, Categorical):
                own = slice(first, first + column.width)
                logits = categorical(signal[:, own], std[own], column.turns)
                yield tfd.FiniteDiscrete(column.levels, logits, name=name)
            elif isinstance(column, Ordinal):
                given = signal[:, first], std[first]
                is_flag = isinstance(column, Bernoulli) and len(column.levels) == 2
                logits = bernoulli(*given) if is_flag else ordinal(*given, column.thresholds)
                yield tfd.FiniteDiscrete(column.levels, logits, name=name)
            elif column:
                yield from poisson(signal[:, first], std[first], name)
            else:
                yield tfd.Normal(signal[:, first], std[first], name=name)

    return model
