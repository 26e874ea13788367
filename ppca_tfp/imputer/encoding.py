"""From a user's columns to cells, which are numbers or level codes, and back."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data import frames, kinds
from ppca_tfp.data.labels import Labels
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.schema import kinds_of_columns
from ppca_tfp.records import record
from ppca_tfp.typing import Array, TableLike

EXCLUDED, MODELLED = "excluded", (kinds.NUMBER, kinds.CATEGORY)

Columns = Iterable[Hashable] | str | None
Bounds = Mapping[Any, tuple[float | None, float | None]] | None


@record("encoding")
class Encoding(NamedTuple):
    """The D modelled columns.

    labels : the levels of the categorical ones, by their place among the D.
    bounds : (2, D) as declared, or NaN.
    """

    labels: dict[int, Labels]
    bounds: Array

    @property
    def are_numbers(self) -> bool:
        """Whether an array can hold every level."""
        return not any(isinstance(name, str) for own in self.labels.values() for name in own.names)

    def coded(self, X: TableLike) -> TableLike:
        """Return the modelled columns with codes for levels. A new level counts as a gap."""
        if not self.labels:
            return X
        table = as_frame(plain_table(X)).copy(deep=False)
        for place, labels in self.labels.items():
            codes = labels.codes(table.iloc[:, place])
            table.isetitem(place, np.where(codes < 0, np.nan, codes))
        return replace(X, table=table) if isinstance(X, Measured) else table

    def filled(self, place: int, column: pd.Series, codes: Array) -> pd.Series:
        """Put the levels with these codes (N,) in a column's gaps, keeping its type."""
        if not (is_filled := column.isna().to_numpy() & ~np.isnan(codes)).any():
            return column
        found = self.labels[place].column(np.where(is_filled, codes, -1), column)
        is_typed = column.notna().any() and not isinstance(column.dtype, pd.CategoricalDtype)
        return found.astype(column.dtype) if is_typed else found

    def within_bounds(self, tables: Array) -> Array:
        """Bring cells (..., D) within the declared bounds, in place."""
        if not np.isnan(self.bounds).all():
            low, high = np.where(np.isnan(self.bounds), [[-np.inf], [np.inf]], self.bounds)
            np.clip(tables, low, high, out=tables)
        return tables


def as_frame(table: TableLike) -> pd.DataFrame:
    """Give an array the labels 0, 1, ..."""
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(frames.as_array(table))


def framed(X: TableLike) -> TableLike:
    """Do the same for a table that may be measured."""
    return replace(X, table=as_frame(X.table)) if isinstance(X, Measured) else as_frame(X)


def passed_through(table: TableLike, found: list[str] | None) -> pd.DataFrame:
    """List the columns that are not modelled, with their kinds and their numbers of gaps."""
    places = [place for place, kind in enumerate(found or []) if kind not in MODELLED]
    gaps = as_frame(table).iloc[:, places].isna().sum() if places else pd.Series([], dtype=int)
    index = pd.Index(
        [str(name) if isinstance(table, pd.DataFrame) else name for name in gaps.index],
        name="column",
    )
    kinds = np.array([found[place] for place in places if found], object)
    return pd.DataFrame({"kind": kinds, "gaps": gaps.to_numpy()}, index)


def column_kinds(table: TableLike, categorical: Columns, exclude: Columns) -> list[str] | None:
    """Name the kind of each column; or return None for an array that holds only numbers."""
    if not isinstance(table, pd.DataFrame) and categorical is None and exclude is None:
        return None
    frame = as_frame(table)
    declared, excluded = (
        places_of("categorical", categorical, frame),
        places_of("exclude", exclude, frame),
    )
    if both := sorted(set(declared) & set(excluded)):
        raise ValueError(
            f"Column {frames.listing(frame.columns[both].tolist())} is categorical and excluded."
        )
    found = kinds_of_columns(frame)
    for place in declared + excluded:
        found[place] = EXCLUDED if place in excluded else kinds.CATEGORY
    if found and not set(MODELLED) & set(found):
        named = ", ".join(
            f"{name!r} ({kind})" for name, kind in list(zip(frame.columns, found, strict=True))[:8]
        )
        raise ValueError(f"No column holds numbers or categories: {named}.")
    return found


def fit_encoding(table: TableLike, found: list[str] | None, bounds: Bounds) -> Encoding | None:
    """Read the levels of the categorical columns, and check the bounds against the cells."""
    if found is None and not bounds:
        return None
    frame = as_frame(table)
    found = found or [kinds.NUMBER] * frame.shape[1]
    modelled = [place for place, kind in enumerate(found) if kind in MODELLED]
    labels, limits = {}, np.full((2, len(modelled)), np.nan)
    for own, place in enumerate(modelled):
        if found[place] == kinds.CATEGORY:
            labels[own] = Labels.of(frame.iloc[:, place])
            if (size := frame.iloc[:, place].nunique()) > kinds.MOST_LEVELS:
                raise ValueError(
                    f"Column {frame.columns[place]!r} has {size:,} levels, and a category "
                    f"may have {kinds.MOST_LEVELS:,}. Exclude it, or merge its rare levels."
                )
    if not isinstance(bounds or {}, Mapping):
        raise ValueError(f"bounds must map columns to (low, high); got {bounds!r}.")
    for name, pair in (bounds or {}).items():
        for place in places_of("bounds", [name], frame):
            if found[place] != kinds.NUMBER:
                raise ValueError(f"bounds apply to numbers, and column {name!r} is {found[place]}.")
            limits[:, modelled.index(place)] = _checked_bounds(name, pair, frame.iloc[:, [place]])
    return Encoding(labels, limits)


def places_of(argument: str, names: Columns, frame: pd.DataFrame) -> list[int]:
    """Return the positions of the columns that an `argument` lists, or of the one that it names."""
    keys = [] if names is None else [names] if isinstance(names, str | Integral) else names
    labels = frame.columns.tolist()
    return [at for key in keys for at in frames.column_places(argument, key, labels, len(labels))]


def _checked_bounds(name: Any, pair: Any, column: pd.DataFrame) -> tuple[float, float]:
    try:
        low, high = (np.nan if end is None else float(end) for end in pair)
    except (TypeError, ValueError):
        raise ValueError(
            f"The bounds of {name!r} must be (low, high), with None for no bound; got {pair!r}."
        ) from None
    if low >= high:
        raise ValueError(f"The bounds of {name!r} must have low < high; got {pair!r}.")
    values = frames.as_array(column)[:, 0]
    if len(outside := np.flatnonzero((values < low) | (values > high))):
        raise ValueError(
            f"{frames.cell_name(column, outside[0], 0)} holds {values[outside[0]]:g}, outside the "
            f"bounds {pair!r}. Widen them, or make such cells gaps ({len(outside):,} in all)."
        )
    return low, high
