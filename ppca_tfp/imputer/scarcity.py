"""Caution for columns of only a few cells, too few for hidden cells to show how members do there.

A column of n cells and variance s² mixes its own mean and variance into each prediction. Any two
cells lie on a line, and each further one halves the chance of such a fluke. And a vague prediction,
of variance v, is weighed against a prior of variance n s². So the members keep the share

    (1 - 2^(2 - n)) n s² / (n s² + v).

Each coefficient fitted to the cells makes a variance too small by about (n + 1) / (n - 1), which is
put back. Error bars then widen as Student's t, on n - 1 degrees of freedom, exceeds a Gaussian.

A function takes the `Marginals` of the column of each of C cells.
"""

import numpy as np
from scipy.special import ndtri, stdtr

from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array

# What a member is taken to fit for a column: a level and two slopes.
_COEFFICIENTS = 3
# A Gaussian all but never gives a larger score.
_GAUSSIAN_REACH = 6


def fluke_chance(counts: Array) -> Array:
    """Return the chance that so many cells fit a relation that is not there."""
    return 0.5 ** np.maximum(counts - 2, 0)


def without(marginals: Marginals, cells: Array) -> Marginals:
    """Take each cell (C,) out of its column. If the rest agree, the variance is kept."""
    counts, mean, whole = marginals
    rest, offset = counts - 1, cells - mean
    variance = counts / rest * (whole - offset**2 / rest)
    varies = variance > RELATIVE_NOISE_FLOOR * whole
    return Marginals(rest, mean - offset / rest, np.where(varies, variance, whole))


def optimism(marginals: Marginals) -> Array:
    """Return the factor (C,) by which fitting a column's cells understates its variance."""
    return (1 + 2 / _freedom(marginals)) ** _COEFFICIENTS


def tempered(marginals: Marginals, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Correct the means and variances (C,) of predictions."""
    prior, freedom = marginals.counts * marginals.variance, _freedom(marginals)
    kept = (1 - fluke_chance(marginals.counts)) * prior / (prior + variance)
    shift, own = marginals.mean - mean, marginals.variance * (1 + 2 / freedom)
    variance = kept * variance + (1 - kept) * (own + kept * shift**2)
    return mean + (1 - kept) * shift, variance * marginals.student_factor


def gaussian_scores(marginals: Marginals, scores: Array) -> Array:
    """Draw in the tails that Student's t explains, for scores (C,) of tempered predictions.

    Otherwise one cell of a very short column could set the intervals of the whole table.
    """
    tail = stdtr(_freedom(marginals), -np.abs(scores) * np.sqrt(marginals.student_factor))
    return np.sign(scores) * np.minimum(np.abs(scores), -ndtri(tail))


def bounded_scores(marginals: Marginals, scores: Array) -> Array:
    """Rein in the standard scores (..., C) of a member that has run wild.

    No column of n cells can show a tail that reaches beyond a score of √n (Samuelson, 1968).
    """
    reach = np.maximum(np.sqrt(marginals.counts), _GAUSSIAN_REACH)
    return scores.clip(-reach, reach)


def _freedom(marginals: Marginals) -> Array:
    return np.maximum(marginals.counts - 1, 1)
