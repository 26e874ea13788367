"""The cells that the Imputer hides from itself."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.factors import Expansion
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.selection import holdout
from ppca_tfp.typing import Array, Indices, Mask

# A small table gets more folds, to hide about this many cells in all.
_WANTED_CELLS = 2500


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
    data: Array, warps: list[Warp], domain: Domain, expansion: Expansion, rng: np.random.Generator
) -> HiddenCells:
    """Hide a tenth of each column's cells, and further tenths if that makes too few to judge by."""
    firsts = expansion.firsts
    is_usable = np.isfinite(warps[-1].forward(data, keep_corroborated=False))[:, firsts]
    n_folds = holdout.count_folds(is_usable.sum(), _WANTED_CELLS)
    masks = holdout.hide_cells(np.isnan(data)[:, firsts], is_usable, n_folds, rng)
    masks = [mask.take(expansion.sources, axis=1) for mask in masks]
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
