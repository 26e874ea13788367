"""One value a row, as numbers for a colour scale."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppca_tfp.typing import Array

MOST_CLASSES = 20

# Whole numbers with no more values than this are taken to be codes of classes.
_MOST_CODES = 10


@dataclass(frozen=True)
class Classes:
    """Each row's position (N,) in `names`, or NaN for a gap or one of the `n_unnamed` classes."""

    values: Array
    names: list[str]
    n_unnamed: int


@dataclass(frozen=True)
class Quantity:
    """Each row's share (N,) of the way from `low` to `high`, or NaN for a gap."""

    values: Array
    low: float
    high: float


def colouring_of(column: pd.Series) -> Classes | Quantity:
    """Treat text, dates, booleans and a few whole numbers as classes; other numbers as amounts."""
    if column.dtype.kind not in "fiu":
        return classes_of(column)
    values = column.to_numpy(np.float64, na_value=np.nan)
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= _MOST_CODES and (distinct == distinct.round()).all():
        return classes_of(column)
    return quantity_of(values)


def classes_of(column: pd.Series) -> Classes:
    """Name the commonest classes, in their natural order."""
    if column.dtype == object:
        column = column.map(str, na_action="ignore")  # Mixed cells may neither sort nor hash.
    codes, classes = pd.factorize(column, sort=True)
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    named = np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    positions = np.full(len(classes) + 1, np.nan)  # The last one is for gaps, whose code is -1.
    positions[named] = np.arange(len(named))
    names = [str(name) for name in classes[named]]
    if column.dtype.kind == "f":
        names = [name.removesuffix(".0") for name in names]
    return Classes(positions[codes], names, len(classes) - len(named))


def quantity_of(values: Array) -> Quantity:
    """Span the middle 98% of the values, so that a wild one cannot flatten the rest."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.01, 0.99]) if len(finite) else (0.0, 0.0)
    if low == high:
        low, high = finite.min(initial=low), finite.max(initial=high)
    if low == high:
        high = low + max(abs(low), 1)
    return Quantity(np.clip((values - low) / (high - low), 0, 1), float(low), float(high))
