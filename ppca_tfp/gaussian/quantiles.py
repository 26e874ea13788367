"""Quantiles of the one-dimensional Gaussian mixtures that predict each gap."""

import math

import numpy as np
from scipy.special import ndtri

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

# A component that holds less than this share of the tail cannot move its quantile visibly.
_NEGLIGIBLE_SHARE = 1e-10
_MOST_STEPS = 100
# Halley's step cubes the error, so one this short, in standard deviations, needs no checking.
_LAST_STEP = 1e-3
_LAST_LOG_RATIO = 1e-12
# Beyond this many standard deviations above its mean, a component lies wholly below.
_WHOLLY_BELOW = 7.5

_compiled = compiler(error_model="numpy")


def quantiles(weights: Array, rows: Indices, means: Array, variances: Array, level: float) -> Array:
    """Return for each cell the x at which Σ_k r_k Φ((x - m_k) / √v_k) = level, (C,).

    The weights r are (K, n), for the cells' sorted `rows` (C,). The m and v are (K, C).
    """
    # An upper quantile is a lower one in the mirror, where its small tail keeps its precision.
    side, tail = (1.0, level) if level <= 0.5 else (-1.0, 1 - level)
    return _each_cell(weights, rows, means, variances, side, tail, ndtri(tail))


@_compiled
def _each_cell(
    weights: Array,
    rows: Indices,
    means: Array,
    variances: Array,
    side: float,
    tail: float,
    score: float,
) -> Array:
    found, cell = np.empty(len(rows)), 0
    for row in range(weights.shape[1]):
        live = np.flatnonzero(weights[:, row] > _NEGLIGIBLE_SHARE * tail)
        shares, centres, stds = weights[:, row][live], np.empty(len(live)), np.empty(len(live))
        while cell < len(rows) and rows[cell] == row:
            for term, k in enumerate(live):
                centres[term], stds[term] = side * means[k, cell], math.sqrt(variances[k, cell])
            found[cell] = side * _lower_quantile(shares, centres, stds, tail, score)
            cell += 1
    return found


@_compiled
def _lower_quantile(weights: Array, means: Array, stds: Array, tail: float, score: float) -> float:
    """Solve log F(x) = log tail by Halley's method, given score = Φ⁻¹(tail).

    The terms' own quantiles bracket the answer, and a step that leaves the bracket is replaced by
    bisection. The first guess is the quantile of a Gaussian with the mixture's moments.
    """
    low, high, narrowest, mean, square = np.inf, -np.inf, np.inf, 0.0, 0.0
    for k in range(len(weights)):
        own, offset = means[k] + score * stds[k], means[k] - means[0]
        low, high, narrowest = min(low, own), max(high, own), min(narrowest, stds[k])
        mean += weights[k] * offset
        square += weights[k] * (offset**2 + stds[k] ** 2)
    x = min(max(means[0] + mean + score * math.sqrt(max(square - mean**2, 0)), low), high)
    for _ in range(_MOST_STEPS if low < high else 0):
        mass, density, bend = _distribution(x, weights, means, stds)
        excess, slope = math.log(mass / tail), density / mass
        low, high = (x, high) if excess < 0 else (low, x)
        step = -excess / slope
        # Between distant modes, Halley's correction would shorten the step to a crawl.
        correction = step * (bend / density - slope) / 2
        if abs(correction) < 0.5:
            step /= 1 + correction
        if abs(step) < _LAST_STEP * narrowest:
            return x + step
        following = x + step if low < x + step < high else (low + high) / 2
        if abs(excess) < _LAST_LOG_RATIO or not low < following < high:
            break
        x = following
    return x


@_compiled
def _distribution(x: float, weights: Array, means: Array, stds: Array) -> tuple[float, ...]:
    """Return F(x) and its first two derivatives."""
    mass = density = bend = 0.0
    for k in range(len(weights)):
        z = (x - means[k]) / stds[k]
        if z > _WHOLLY_BELOW:
            mass += weights[k]
        else:
            height = weights[k] * math.exp(-z * z / 2) / (stds[k] * math.sqrt(2 * math.pi))
            mass += weights[k] * math.erfc(-z / math.sqrt(2)) / 2
            density += height
            bend -= height * z / stds[k]
    return mass, density, bend
