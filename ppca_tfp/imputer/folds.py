"""The cells that the Imputer hides from itself."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.typing import Array, Indices, Mask

_PARTS = 10
_MOST_FOLDS = 5
_WANTED_CELLS = 2500
_FEWEST_COLUMN_CELLS = 3
# Gaps clump if those of a row, or of successive rows, go together by this much more than chance.
_CLUMPING = 0.25
_ROW_RUNS = 20


class HiddenCells(NamedTuple):
    """C cells, in folds that are hidden one at a time.

    masks : (N, D) for each fold. The other fields list the folds in turn, each by rows.
    columns : (C,) the column of each cell.
    truth : (C,) its value.
    unit, low, high : (C,) its column's standard deviation, and the limits of a prediction.
    """

    masks: list[Mask]
    columns: Indices
    truth: Array
    unit: Array
    low: Array
    high: Array

    def errors(self, predictions: Array) -> Array:
        """Return the errors (C,) in standard deviations. No outlier can make one very large."""
        return (
            np.clip(predictions, self.low, self.high) - np.clip(self.truth, self.low, self.high)
        ) / self.unit


def hide_cells(
    data: Array, warps: list[Warp], domain: Domain, rng: np.random.Generator
) -> HiddenCells:
    """Hide a tenth of each column's cells, and further tenths if that makes too few to judge by."""
    is_usable = np.isfinite(warps[-1].forward(data, keep_corroborated=False))
    counts = is_usable.sum(axis=0)
    is_usable &= counts >= _FEWEST_COLUMN_CELLS
    order = np.where(is_usable, rng.random(data.shape), 1).argsort(axis=0).argsort(axis=0)
    parts = (order + rng.integers(_PARTS, size=data.shape[1])) % _PARTS
    n_folds = int(np.clip(np.ceil(_WANTED_CELLS * _PARTS / counts.sum()), 1, _MOST_FOLDS))
    masks = [is_usable & (parts == fold) for fold in range(n_folds)]
    gaps = np.isnan(data)
    if _are_clumped(gaps):
        masks = [_like_the_gaps(gaps, is_usable, scattered, rng) for scattered in masks]
    columns = np.concatenate([np.nonzero(mask)[1] for mask in masks])
    straight = warps[0]
    return HiddenCells(
        masks,
        columns,
        truth=np.concatenate([data[mask] for mask in masks]),
        unit=straight.unit[columns],
        low=np.maximum(domain.low, straight.inverse(straight.low))[columns],
        high=np.minimum(domain.high, straight.inverse(straight.high))[columns],
    )


def _are_clumped(gaps: Mask) -> bool:
    centred = gaps - gaps.mean(axis=0)
    by_chance = np.square(centred).sum()
    in_rows = np.square(centred.sum(axis=1)).sum() - by_chance
    in_columns = (centred[1:] * centred[:-1]).sum()
    return bool(max(in_rows, in_columns) > (_CLUMPING + 3 / np.sqrt(len(gaps))) * by_chance)


def _like_the_gaps(gaps: Mask, is_usable: Mask, scattered: Mask, rng: np.random.Generator) -> Mask:
    """Hide cells in the shapes of the real gaps, moved down the table.

    A scattered cell has neighbours to lean on that a gap in a block lacks, so it would promise too
    much. Scattered cells serve only in columns where the moved gaps hide too few or too many.
    """
    n_rows = len(gaps)
    runs = rng.permutation(_ROW_RUNS)[np.arange(n_rows) * _ROW_RUNS // n_rows, None]
    is_taken = runs / _ROW_RUNS * gaps.mean(axis=0) < 1 / _PARTS
    moved = np.roll(gaps, rng.integers(n_rows), axis=0) & is_taken & is_usable
    share = moved.sum(axis=0) / is_usable.sum(axis=0).clip(1)
    is_rare = gaps.mean(axis=0) < 0.3 / _PARTS
    return np.where(share > 0.5, scattered, moved | (scattered & is_rare))
