"""Gross outliers, which a calibrated model winsorises in the rows that it reads and in its fills.

A stray cell draws a cluster or an axis to itself, and the few fills that this ruins are seldom
among the hidden cells. But extremes that the rest of their row predicts are real.
"""

from collections.abc import Callable

import numpy as np

from ppca_tfp.selection.holdout import sparing
from ppca_tfp.typing import Array, Mask

# A column's bulk leaves out this share of its cells at each end, and its fences lie this many
# times the bulk's width beyond it.
_TAIL_SHARE, _FENCE = 0.01, 2


def bulk(sample: Array, tail_share: float) -> tuple[Array, Array, Array]:
    """Return each column's ends (D,) without this share of its cells at each, and its count."""
    ordered, counts = np.sort(sample, axis=0), np.isfinite(sample).sum(axis=0)
    every, depth = np.arange(len(counts)), np.ceil(tail_share * counts).astype(np.intp)
    return ordered[depth, every], ordered[(counts - 1 - depth).clip(0), every], counts


def beyond_bulk(sample: Array, fewest: Array | float) -> tuple[Array, Array]:
    """Return where strays begin in each column of (N, D): nowhere, without its `fewest` cells."""
    first, last, counts = bulk(sample, _TAIL_SHARE)
    has_bulk, reach = (last > first) & (counts >= fewest), _FENCE * (last - first)
    return np.where(has_bulk, first - reach, -np.inf), np.where(has_bulk, last + reach, np.inf)


def fences(
    sample: Array, variance: Array, fewest: Array, predict: Callable[[Mask], Array | None]
) -> tuple[Array, Array]:
    """Return limits (D,) that are finite for the columns with strays.

    `variance` (D,) is that of the table from which the `sample` (N, D) comes, and a column is
    judged only if the sample has its `fewest` (D,) cells. `predict` guesses the cells of a mask.
    """
    (low, high), counts = beyond_bulk(sample, fewest), np.isfinite(sample).sum(axis=0)
    is_stray, width = (sample < low) | (sample > high), (high - low) / (1 + 2 * _FENCE)
    # A stray that the sample missed still shows in the whole table's variance.
    is_fenced = is_stray.any(axis=0) | (variance > width**2)

    # Half at a time, so that a stray keeps the others of its row and of its column to lean on.
    turns = is_stray.cumsum(axis=1) + is_stray.any(axis=1).cumsum()[:, None]
    gains = np.zeros(len(counts))
    for turn in 0, 1:
        hidden = sparing(is_stray & (turns % 2 == turn), counts)
        if hidden.any() and (guess := predict(hidden)) is not None:
            columns, truth = np.nonzero(hidden)[1], sample[hidden]
            fenced = truth.clip(low[columns], high[columns])
            saved = np.square(fenced - truth) - np.square(2 * (guess - truth))
            gains += np.bincount(columns, saved, len(counts))
    # The extremes are real if the model misses them by under half as much as the fences do.
    is_fenced &= gains <= 0
    return np.where(is_fenced, low, -np.inf), np.where(is_fenced, high, np.inf)
