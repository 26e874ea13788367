"""One label a row, as colours and the key to them. The explorer colours its maps with these too."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgba_array

from ppca_tfp.typing import Array

GREY = "#c3c7cd"
SCALE = colormaps["viridis"].with_extremes(bad=GREY)
# Matplotlib's strong colours and then its pale ones, without the greys, which are kept for gaps.
PALETTE = [
    {"#7f7f7f": "#393b79", "#c7c7c7": "#637939"}.get(colour, colour)
    for colour in map(to_hex, colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
]


class Entry(NamedTuple):
    """A line of a key."""

    name: str
    colour: str
    n_rows: int


@dataclass(frozen=True)
class Colouring:
    """Each row's red, green, blue and opacity, (N, 4), and what they mean.

    entries : the classes, and then any rows that are grey.
    span : for amounts, those at the two ends of `SCALE`.
    """

    colours: Array
    entries: list[Entry]
    span: tuple[float, float] | None = None


def colouring_of(labels: pd.Series) -> Colouring:
    """Treat text, dates, booleans and a few whole numbers as classes; other numbers as amounts."""
    if labels.dtype.kind not in "fiu":
        return by_class(labels)
    values = labels.to_numpy(np.float64, na_value=np.nan)
    distinct = pd.unique(values[np.isfinite(values)])
    if len(distinct) <= len(PALETTE) and (distinct == distinct.round()).all():
        return by_class(labels)
    return by_amount(values)


def by_class(labels: pd.Series) -> Colouring:
    """Colour the 20 commonest classes, in their natural order, and leave the rest grey."""
    if labels.dtype == object:
        labels = labels.map(str, na_action="ignore")  # Mixed cells may neither sort nor hash.
    codes, classes = pd.factorize(labels, sort=True)
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    named = np.sort(np.argsort(-counts, kind="stable")[: len(PALETTE)])
    places = np.full(len(classes) + 1, -1)  # The last one is for gaps, whose code is -1.
    places[named] = np.arange(len(named))
    names = [str(name) for name in classes[named]]
    if labels.dtype.kind == "f":
        names = [name.removesuffix(".0") for name in names]
    entries = list(map(Entry, names, PALETTE, counts[named]))
    n_others = len(classes) - len(named)
    grey = f"{n_others:,} other class{'es' * (n_others > 1)}" if n_others else "no value"
    entries += _grey_entry(grey, len(codes) - counts[named].sum())
    return Colouring(to_rgba_array([*PALETTE, GREY])[places[codes]], entries)


def by_amount(values: Array, span: tuple[float, float] | None = None) -> Colouring:
    """Colour along `span`: by default the middle 98%, which a wild value cannot stretch."""
    low, high = span or _bulk(values[np.isfinite(values)])
    colours = SCALE(np.clip((values - low) / (high - low), 0, 1))
    return Colouring(colours, _grey_entry("no value", np.isnan(values).sum()), (low, high))


def _bulk(values: Array) -> tuple[float, float]:
    low, high = np.quantile(values, [0.01, 0.99]) if len(values) else (0.0, 0.0)
    if low == high:
        low, high = values.min(initial=low), values.max(initial=high)
    return float(low), float(high if high > low else low + max(abs(low), 1))


def _grey_entry(name: str, n_rows: int) -> list[Entry]:
    return [Entry(name, GREY, n_rows)] if n_rows else []
