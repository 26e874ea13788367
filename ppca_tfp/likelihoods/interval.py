"""A cell that is known only to lie between two limits: p(cell | y) = 1 if low < y < high.

Either limit may be infinite. Under y ~ N(m, V), with a and b the limits in standard units,

    Z = Φ(b) - Φ(a),    E[y] = m + √V (φ(a) - φ(b)) / Z,
    1 - Var[y] / V = (b φ(b) - a φ(a)) / Z + (φ(a) - φ(b))² / Z².
"""

import math

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
# Beyond so many standard deviations Φ nears underflow, and a short continued fraction is exact.
_FAR = 30.0
# If the log density changes by less than this, the midpoint rule beats a difference of Φ.
_NARROW = 1e-4

_compiled = compiler(error_model="numpy")


@_compiled
def tilt(mean: float, variance: float, low: float, high: float) -> tuple[float, float, float]:
    """Return log Z, its derivative in the mean, and minus its second derivative."""
    precision = 1 / math.sqrt(variance)
    a, b, slope = (low - mean) * precision, (high - mean) * precision, precision
    if a + b > 0:  # Φ keeps its digits only in the lower tail.
        a, b, slope = -b, -a, -slope
    if (b - a) * max(1.0, -b) < _NARROW:
        middle, width = (a + b) / 2, (high - low) * precision
        log_mass = math.log(width) - middle**2 / 2 - _LOG_ROOT_2PI
        return log_mass, middle * slope, (1 - width**2 / 12) / variance
    if b > -_FAR:
        mass, at_a, at_b = math.erfc(-b / math.sqrt(2)) / 2, 0.0, _density(b)
        if a > -np.inf:
            mass, at_a = mass - math.erfc(-a / math.sqrt(2)) / 2, _density(a)
        log_mass, least = math.log(mass), 0.0
    else:  # All three as multiples of φ(b).
        at_a, at_b = math.exp((b - a) * (b + a) / 2), 1.0
        mass = _mills_ratio(-b) - at_a * _mills_ratio(-a)
        log_mass, least = math.log(mass) - b**2 / 2 - _LOG_ROOT_2PI, 1 - 1 / b**2
    shift = (at_a - at_b) / mass
    removed = shift**2 + (b * at_b - (a * at_a if at_a else 0.0)) / mass
    return log_mass, shift * slope, min(max(removed, least), 1.0) / variance


@_compiled
def _density(x: float) -> float:
    return math.exp(-x * x / 2 - _LOG_ROOT_2PI)


@_compiled
def _mills_ratio(x: float) -> float:
    """Φ(-x) / φ(x), for a large x, by Laplace's continued fraction."""
    return 1 / (x + 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / x)))))


@_compiled
def truncated(mean: Array, variance: Array, low: Array, high: Array) -> Array:
    """Return log Z and the mean and variance, (3, C), of Gaussians (C,) cut to their limits."""
    found = np.empty((3, len(mean)))
    for at in range(len(mean)):
        found[0, at], slope, bend = tilt(mean[at], variance[at], low[at], high[at])
        found[1, at] = min(max(mean[at] + variance[at] * slope, low[at]), high[at])
        found[2, at] = variance[at] * max(1 - variance[at] * bend, 0.0)
    return found


def quantile(mean: Array, variance: Array, low: Array, high: Array, score: Array | float) -> Array:
    """Return the quantiles of those cut Gaussians at the levels Φ(score), (C,)."""
    std = np.sqrt(variance)
    a, b = (low - mean) / std, (high - mean) / std
    side = np.where(a > -b, -1, 1)
    log_level = np.logaddexp(
        log_ndtr(side * a) + log_ndtr(-score), log_ndtr(side * b) + log_ndtr(score)
    )
    return np.clip(mean + side * std * ndtri_exp(np.minimum(log_level, 0)), low, high)
