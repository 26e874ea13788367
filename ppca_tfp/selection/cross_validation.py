"""Test a fitted model on cells that are hidden from it, for `calibration` to learn from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.selection import strays
from ppca_tfp.selection.apart import find_separations
from ppca_tfp.selection.calibration import PRIOR_CELLS, HiddenCells, Marginals, calibrate
from ppca_tfp.selection.holdout import N_FOLDS, count_folds, hide_cells, sparing
from ppca_tfp.typing import Array, Mask

#: Takes rows (N, D) and chosen gaps (N, D) to their mean and any variance, (C,), by rows.
GapMoments = Callable[[Array, Mask], tuple[Array, Array | None]]

# Each fold costs a refit, so folds are added only until this many cells have been hidden.
_ENOUGH_CELLS = 1000
# Rows that are held out of a complete table lose up to this share of their cells.
_MOST_NEW_GAPS = 0.6


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A model, and rows to test it on.

    Attributes
    ----------
    sample : (N, D), some or all of the rows that it was fitted to.
    marginals : of all those rows.
    moments : its predictions.
    leverage : h, the weight of a fitted cell in its own prediction.
    refit : fits its like to the chosen rows (N,) of a table (N, D), and returns those predictions,
        or None if the rows are too few. Without this, the model's own errors over 1 - h serve.
    """

    sample: Array
    marginals: Marginals
    moments: GapMoments
    leverage: float
    refit: Callable[[Array, Mask], GapMoments | None] | None

    def run(self, most_folds: int, rng: np.random.Generator) -> Calibration | None:
        """Return the corrections, or None if no cell could be tested."""
        sample, (counts, _, variance) = self.sample, self.marginals
        fences = strays.fences(sample, variance, np.minimum(counts, PRIOR_CELLS), self._guesses)
        wanted = _ENOUGH_CELLS if self.refit else sample.size
        folds = _order_free_folds(sample, wanted, most_folds, rng)
        shown, by_rows = sample.clip(*fences), not np.isnan(sample).any()
        tested = [cells for fold in folds if (cells := self._test(fold, shown, by_rows))]
        if not tested:
            return None
        cells = HiddenCells(*map(np.concatenate, zip(*tested, strict=True)))
        return calibrate(sample, self.marginals, cells, self._stated, fences)

    @cached_property
    def _stated(self) -> Array | None:
        empty = np.full((1, self.sample.shape[1]), np.nan)
        return self.moments(empty, np.isnan(empty))[1]

    def _guesses(self, hidden: Mask) -> Array | None:
        cells = self._test(hidden, self.sample, by_rows=False)
        return None if cells is None else cells.mean

    def _test(self, hidden: Mask, shown: Array, by_rows: bool) -> HiddenCells | None:
        """Pair this fit's variances with the errors of one that never saw the cells, or rows."""
        rows, columns, truth = hidden.any(axis=1), np.nonzero(hidden)[1], shown[hidden]
        question = np.where(hidden, np.nan, shown)[rows], hidden[rows]
        training = ~np.logical_and(rows, by_rows)
        own, variance = self.moments(*question)
        if self.refit is None:
            mean = truth + (own - truth) / (1 - self.leverage)
        elif moments := self.refit(np.where(hidden, np.nan, self.sample), training):
            mean = moments(*question)[0]
        else:
            return None
        if variance is None or self._stated is None:
            return HiddenCells(columns, truth, mean, np.ones(len(mean)))
        # An exact relation that holds with cells to spare is no overfit, and a rough fit blurs it.
        is_exact = (variance < RESOLUTION * self._stated[columns]) & (2 * self.leverage < 1)
        return HiddenCells(columns, truth, np.where(is_exact, own, mean), variance)


def _order_free_folds(data: Array, wanted: int, most: int, rng: np.random.Generator) -> list[Mask]:
    """Return folds (N, D) that follow the cells, whatever the order of the rows and columns.

    The gaps that a fit to a complete table meets are in new rows, so there each fold has its own.
    Columns that go missing together, as on one form of a survey, are hidden together.
    """
    table = Table(data, standardise=True)
    sizes = np.abs(table.block().values)
    rows, columns = (np.argsort(sizes.sum(axis).round(6), kind="stable") for axis in (1, 0))
    shuffle = rng.permutation(len(data)).argsort()
    rows, keys = rows[shuffle], rng.random(data.shape)[shuffle]
    gaps = np.isnan(data[rows][:, columns])
    is_usable = ~gaps & (table.variance > 0)[columns]
    turns = np.arange(len(data))[:, None]
    if table.complete:
        is_usable &= keys < _MOST_NEW_GAPS * (turns + 1) / len(data)
    n_folds = count_folds(is_usable.sum(), wanted, most)
    if table.complete:
        folds = [sparing(is_usable & (turns % N_FOLDS == k), table.counts) for k in range(n_folds)]
    else:
        folds = hide_cells(gaps, is_usable, n_folds, rng, keys)
        for number, (form, _) in enumerate(find_separations(data[:, columns], is_rough=True)):
            for k, fold in enumerate(folds):
                together = is_usable & ((turns + number) % N_FOLDS == k)
                fold[:, form] = sparing(together, table.counts[columns])[:, form]
    return [fold[rows.argsort()][:, columns.argsort()] for fold in folds if fold.any()]
