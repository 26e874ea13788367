"""One value a row, as colours and the key to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from bokeh.palettes import Category10, Category20, Viridis256
from numpy.typing import NDArray

from ppca_tfp.typing import Array

_GREY = "#c3c7cd"
# The palettes' own greys would be mistaken for gaps.
_CLASS_COLOURS = [
    {"#7f7f7f": "#393b79", "#c7c7c7": "#637939"}.get(colour, colour)
    for colour in Category10[10] + Category20[20][1::2]
]
MOST_CLASSES = len(_CLASS_COLOURS)

# Whole numbers with no more values than this are taken to be codes of classes.
_MOST_CODES = 10


@dataclass(frozen=True)
class Classes:
    """Each row's position (N,) in `names`, or NaN for a gap or one of the `n_unnamed` classes."""

    values: Array
    names: list[str]
    n_unnamed: int

    def packed(self) -> NDArray[np.uint32]:
        """Return each row's colour as 0xRRGGBBAA, (N,)."""
        return _packed(_CLASS_COLOURS, self.values)

    def legend(self) -> str:
        """Return the key as HTML, with the count of rows beside each class."""
        counts = np.bincount(self.values[~np.isnan(self.values)].astype(np.intp))
        grey = f"{self.n_unnamed:,} other classes" if self.n_unnamed else "no value"
        entries = map(_entry, _CLASS_COLOURS, self.names, counts)
        return " ".join([*entries, _entry(_GREY, grey, np.isnan(self.values).sum())])


@dataclass(frozen=True)
class Quantity:
    """Each row's share (N,) of the way from `low` to `high`, or NaN for a gap."""

    values: Array
    low: float
    high: float

    def packed(self) -> NDArray[np.uint32]:
        """Return each row's colour as 0xRRGGBBAA, (N,)."""
        return _packed(Viridis256, np.round(self.values * (len(Viridis256) - 1)))

    def legend(self) -> str:
        """Return the key as HTML: a bar between the two ends of the scale."""
        # Enough digits to tell the ends apart, even if they are far from zero.
        digits = 3 + int(np.log10(max(abs(self.low) / (self.high - self.low), 1)))
        return (
            f'{self.low:.{digits}g} <span style="display: inline-block; width: 260px; height: 10px;'
            f' background: linear-gradient(90deg, {", ".join(Viridis256[::17])})"></span> '
            f"{self.high:.{digits}g} &emsp;{_entry(_GREY, 'no value', np.isnan(self.values).sum())}"
        )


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


def shortened(text: str, length: int = 40) -> str:
    """Cut a long label, and mark the cut."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _packed(palette: Sequence[str], positions: Array) -> NDArray[np.uint32]:
    codes = np.array([int(f"{colour[1:]}ff", 16) for colour in (*palette, _GREY)], np.uint32)
    return codes[np.nan_to_num(positions, nan=-1).astype(np.intp)]


def _entry(colour: str, name: str, count: int) -> str:
    if not count:
        return ""
    return (
        f'<span style="white-space: nowrap; margin-right: 1em"><span style="color: {colour}">●'
        f"</span> {escape(shortened(name))} ({count:,})</span>"
    )
