"""Quantiles of many one-dimensional Gaussian mixtures at once."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ppca_tfp.typing import Array, Indices

_MOST_STEPS = 100
_TOLERANCE, _NEWTON_TOLERANCE = 1e-11, 1e-6


class CellMixtures(NamedTuple):
    """One mixture for each cell 0, 1, ..., as a flat list of terms sorted by cell.

    Term t adds weights[t] N(means[t], stds[t]²) to cell cells[t]. A cell's weights sum to 1.
    """

    cells: Indices
    weights: Array
    means: Array
    stds: Array

    def quantile(self, level: float) -> Array:
        """Solve F(x) = level for each cell by Newton's method, kept within a bracket.

        The smallest and largest of the terms' own quantiles bracket the answer. Steps are taken
        on the probit of F, which is straight for a Gaussian and nearly so in a mixture's tails.
        """
        cells, weights, means, stds = self
        if len(cells) == 0:
            return np.empty(0)
        target = ndtri(level)
        own = means + target * stds
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        low, high = np.minimum.reduceat(own, starts), np.maximum.reduceat(own, starts)
        answer: Array = np.clip(np.bincount(cells, weights * own), low, high)
        unsolved = np.arange(len(starts))
        for _ in range(_MOST_STEPS):
            guess = answer[unsolved]
            scores = (guess[cells] - means) / stds
            probit = ndtri(np.minimum(np.bincount(cells, weights * ndtr(scores)), 1))
            low = np.where(probit < target, guess, low)
            high = np.where(probit < target, high, guess)
            with np.errstate(all="ignore"):
                slope = np.bincount(cells, weights / stds * np.exp(-0.5 * scores**2))
                newton = guess - (probit - target) * np.exp(-0.5 * probit**2) / slope
            step = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
            # A Newton step squares the error, so one from this near needs no checking.
            allowed = np.where(step == newton, _NEWTON_TOLERANCE, _TOLERANCE)
            is_open = (np.abs(probit - target) > allowed) & (low < step) & (step < high)
            answer[unsolved] = np.where(is_open | (step == newton), step, guess)
            if not is_open.any():
                break
            unsolved, low, high = unsolved[is_open], low[is_open], high[is_open]
            kept = is_open[cells]
            cells = (np.cumsum(is_open) - 1)[cells[kept]]
            weights, means, stds = weights[kept], means[kept], stds[kept]
        return answer
