"""Draws for a column that piles up at a limit, such as zeros or a saturated sensor.

Gaussians can only crowd around such a value. So observed cells are drawn again, and an increasing
map takes the quantiles of those draws to the quantiles of the cells. If the draws are precise, or
already have the right distribution, it changes nothing.
"""

import numpy as np

from ppca_tfp.typing import Array

_MOST_KNOTS = 200
# Leaving the draws alone is worth this many cells.
_PRIOR_CELLS = 5


def fit_knots(draws: Array, truth: Array) -> Array:
    """Return the map's knots (2, Q), as draws and then values, from draws (S, C) of cells (C,)."""
    size = min(len(truth), _MOST_KNOTS)
    levels = (np.arange(size) + 0.5) / size
    drawn, values = np.quantile(draws, levels), np.sort(truth)[(levels * len(truth)).astype(int)]
    drawn += (values - drawn) * _PRIOR_CELLS / (_PRIOR_CELLS + len(truth))
    steps = np.diff(values, prepend=-np.inf, append=np.inf) > 0
    return np.array([drawn, values])[:, steps[:-1] | steps[1:]]


def mapped(draws: Array, knots: Array) -> Array:
    """Interpolate between the knots, and go on with a slope of 1 beyond them."""
    return np.interp(draws, *knots) + (draws - draws.clip(knots[0, 0], knots[0, -1]))
