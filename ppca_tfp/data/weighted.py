"""Rows with weights, which the fitting code sees as a table of repeated rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.data.rows import Block, Rows, as_rows
from ppca_tfp.linalg.threads import Sums
from ppca_tfp.typing import Array, Indices

# A resample of this many rows gives every weight to within 0.01% of their sum.
_RESAMPLED_ROWS = 2**13
_FEWEST_SINGLE_ROWS, _ROWS_READ = 0.1, 200


class FrequencyWeightsWarning(UserWarning):
    """Whole weights were read as numbers of repeats, but look like a survey's."""


class WeightedRows(Rows):
    """A table of Σ w rows, in which row n of `cells` stands w_n times.

    Sums visit each row once, with its weight. Work that picks single rows, such as a start or a
    minibatch, gets the repeats. If the weights are not whole, those are a systematic resample.
    """

    def __init__(self, cells: Array | Rows, weights: Array) -> None:
        super().__init__(cells)
        ends = np.cumsum(weights)
        if not are_counts(weights):
            # On this grid any sum of weights is exact, so a column without gaps counts N cells.
            step = np.spacing(2 * ends[-1])
            ends = (
                ends / ends[-1] * max(round(ends[-1]), min(np.count_nonzero(weights), 2)) / step
            ).round() * step
        self._ends, self.weights = ends, np.diff(ends, prepend=0)

    @property
    def shape(self) -> tuple[int, int]:
        """(Σ w, D)."""
        return int(self._ends[-1]), self.cells.shape[1]

    def origins(self, rows: slice | Indices) -> Indices:
        """Return the row of `cells` that each of the chosen rows repeats."""
        places = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return np.searchsorted(self._ends, places + 0.5)

    def _read(self, rows: slice | Indices) -> Array:
        return self.cells[self.origins(rows)]

    def resample(self) -> Array:
        """Return rows that count alike and stand for these: the repeats, if whole and few."""
        size = max(2 * len(self.weights), _RESAMPLED_ROWS)
        if len(self) <= size and are_counts(self.weights):
            return self[:]
        return self.cells[np.searchsorted(self._ends, (np.arange(size) + 0.5) / size * len(self))]

    def weighing(self, statistic: Callable[[Block], Sums]) -> Callable[[Block], Sums]:
        """Return a statistic for blocks of `cells`, which first gives them their weights."""
        return partial(_weigh, statistic, self.weights)

    def total(
        self, statistic: Callable[[Block], Sums], centre: Array, scale: Array | None, width: int
    ) -> Sums:
        """Add `statistic(block)` over the distinct rows."""
        return as_rows(self.cells).total(self.weighing(statistic), centre, scale, width)


def _weigh(statistic: Callable[[Block], Sums], weights: Array, block: Block) -> Sums:
    return statistic(block._replace(weights=weights[block.ids]))


def with_weights(data: Array | Rows, sample_weight: ArrayLike | None) -> Array | Rows:
    """Return the table that a user's weights make."""
    if sample_weight is None:
        return data
    weights = as_counts(sample_weight, len(data))
    return data if (weights == 1).all() else WeightedRows(data, weights)


class Counts(np.ndarray):
    """Weights (N,) that say how many rows each one stands for, even if they are not whole."""


def as_counts(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return how many rows each one stands for, (N,)."""
    weights = np.asarray(checked_weights(sample_weight, n_rows))
    is_absolute = isinstance(sample_weight, Counts) or are_counts(weights)
    return weights if is_absolute else effective_counts(weights)


def are_counts(weights: Array) -> bool:
    """Whole weights that add up exactly are counts. Any others are relative, as a survey's are."""
    return bool((weights == weights.round()).all() and np.spacing(weights.sum()) < 1)


def seem_relative(data: WeightedRows) -> bool:
    """Whether whole weights are unlikely to count repeats, and so may be a survey's.

    Where the columns' values can combine into more rows than were drawn, many rows occur just once.
    """
    weights = data.weights[data.weights > 0]
    if not are_counts(weights) or np.mean(weights == 1) >= _FEWEST_SINGLE_ROWS:
        return False
    some = np.sort(data.cells[:_ROWS_READ], axis=0)
    n_values = 1 + (np.diff(some, axis=0) > 0).sum(axis=0)
    return bool(np.log(n_values).sum() > np.log(len(data)))


def effective_counts(weights: Array) -> Array:
    """Scale weights to add up to the effective number of rows, (Σ w)² / Σ w² (Kish, 1965)."""
    shares = weights / weights.max()
    return shares * (shares.sum() / (shares @ shares))


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return a user's weights (N,), which may be one for all rows, or None for ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.ma.filled(np.ma.asarray(sample_weight, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers ({error}).") from None
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight needs one number for each of {n_rows:,} rows; got {weights.shape}."
        )
    weights = np.broadcast_to(weights, n_rows)
    if (is_bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = is_bad.argmax()
        raise ValueError(
            f"sample_weight must be finite and not negative; row {row} has {weights[row]}."
        )
    if n_rows and not weights.any():
        raise ValueError("sample_weight is zero for every row.")
    return weights
