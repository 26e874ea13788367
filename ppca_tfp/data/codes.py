"""Columns of a few whole numbers, such as ratings, whose gaps must be filled with one of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.data import kinds
from ppca_tfp.typing import Array

_ROWS_PROBED = 200


def find_codes(values: Array, names: Sequence[Any]) -> dict[Any, Array]:
    """Return the sorted codes of the columns of `values` (N, D) that repeat a few integers."""
    found = {}
    for at in np.flatnonzero(~(np.floor(top := values[:_ROWS_PROBED]) < top).any(axis=0)).tolist():
        column = np.array(values[:, at])
        codes, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        # With many values that were seen once, the next is likely to be another.
        is_settled = kinds.FEW_LEVELS * (counts == 1).sum() <= counts.sum()
        if 0 < len(codes) <= kinds.FEW_LEVELS and is_settled and not (codes % 1).any():
            found[names[at]] = codes
    return found


def at_codes(
    filled: pd.DataFrame, is_new: pd.DataFrame, codes: Mapping[Any, Array]
) -> pd.DataFrame:
    """Move the cells of `filled` marked `is_new` to the nearest of their column's codes."""
    moved = {}
    for name in filled.columns.intersection(list(codes)):
        values, own = filled[name].to_numpy(np.float64, na_value=np.nan), codes[name]
        nearest = own[np.searchsorted((own[1:] + own[:-1]) / 2, values)]
        moved[name] = np.where(is_new[name] & ~np.isnan(values), nearest, values)
    if not moved:
        return filled
    changed = pd.DataFrame(moved, filled.index)
    return pd.concat([filled.drop(columns=list(moved)), changed], axis=1)[filled.columns]
