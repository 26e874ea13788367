"""A table's likelihoods, column by column: the way from its cells to underlying values and back.

Nothing here knows a model. A user's table becomes *cells* (N, D), which are numbers, with a code
for each label. `Coding.underlying` reads those as evidence on D' Gaussian values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.caching import cached_property
from ppca_tfp.data import frames
from ppca_tfp.data.filled_types import with_dtypes_of
from ppca_tfp.data.labels import Labels
from ppca_tfp.data.readings import Readings
from ppca_tfp.likelihoods.categorical import Categorical
from ppca_tfp.likelihoods.column import Column, Margin
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, TableLike

_MOST_NAMED_LEVELS = 3


@record("coding")
@dataclass(frozen=True, eq=False)
class Coding:
    """For each of D columns, its likelihood and its labels.

    Attributes
    ----------
    columns : None for a continuous column, which is its own underlying value.
    labels : None for a column of numbers.
    """

    columns: list[Column | None]
    labels: list[Labels | None]

    @cached_property
    def owners(self) -> Indices:
        """The column that each underlying value belongs to, (D',)."""
        widths = [column.width if column else 1 for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def continuous(self) -> tuple[Indices, Indices]:
        """The places of the continuous columns: in the table, and among the underlying values."""
        places = np.flatnonzero([column is None for column in self.columns])
        return places, self.owners.searchsorted(places)

    @property
    def margin(self) -> Margin:
        """Those of all the columns, (D',), with NaN for the moments of a continuous one."""
        unknown = Margin._make(np.array([part]) for part in (np.nan, np.nan, True, False))
        margins = (column.margin if column else unknown for column in self.columns)
        return Margin._make(map(np.concatenate, zip(*margins, strict=True)))

    def discrete(self) -> Iterator[tuple[int, Column, slice]]:
        """Yield each discrete column's place, its likelihood, and its underlying values' places."""
        starts = self.owners.searchsorted(np.arange(len(self.columns) + 1)).tolist()
        for place, column in enumerate(self.columns):
            if column:
                yield place, column, slice(starts[place], starts[place + 1])

    def level_names(self, place: int) -> list[Any]:
        """Return the levels of one column as its user knows them."""
        column: Any = self.columns[place]
        if labels := self.labels[place]:
            return [labels.names[int(code)] for code in column.levels]
        return [int(level) if level.is_integer() else level for level in column.levels.tolist()]

    def underlying_names(self, names: Sequence[Any]) -> list[Any]:
        """Name the underlying values, such as "colour: red vs blue, green" for a fork."""
        found = [names[owner] for owner in self.owners]
        for place, column, own in self.discrete():
            if isinstance(column, Categorical):
                levels = np.array(self.level_names(place), object)
                found[own] = [
                    f"{names[place]}: {_few(levels[turns > 0])} vs {_few(levels[turns < 0])}"
                    for turns in column.turns.T
                ]
        return found

    def underlying(self, rows: Readings) -> Readings:
        """Return what rows of cells (n, D) say of their underlying values, (n, D')."""
        shape, (places, own) = (len(self.owners), len(rows)), self.continuous
        # Each column is written as one run of memory, and the whole is then turned.
        found = {name: np.zeros(shape) for name in ("values", "first", "second")}
        found["kinds"] = np.zeros(shape, np.int8)
        if rows.errors is not None:
            found["errors"] = np.zeros(shape)

        def put(where: Any, readings: Readings) -> None:
            for name, part in vars(readings).items():
                if part is not None:
                    found[name][where] = part.T

        put(own, rows[:, places])
        cells = np.ascontiguousarray(rows.values.T)
        for place, column, where in self.discrete():
            put(where, column.read(cells[place]))
        return Readings(**{name: np.ascontiguousarray(part.T) for name, part in found.items()})

    def draw(self, underlying: Array, rng: np.random.Generator, into: Array) -> Array:
        """Fill the gaps of the cells `into` (n, D) to go with underlying values (n, D')."""
        (places, own), gaps = self.continuous, np.isnan(into)
        into[:, places] = np.where(gaps[:, places], underlying[:, own], into[:, places])
        for place, column, where in self.discrete():
            into[gaps[:, place], place] = column.draw(underlying[gaps[:, place], where], rng)
        return into

    def table(self, cells: Array, like: TableLike) -> TableLike:
        """Return cells (N, D) in the form of the user's table, with levels in their own types."""
        if not isinstance(like, pd.DataFrame) and not any(self.labels):
            return cells
        given = pd.DataFrame(like)
        table = frames.like(given, cells)
        for place, labels in enumerate(self.labels):
            if labels:
                table.isetitem(place, labels.column(cells[:, place], given.iloc[:, place]))
        table = with_dtypes_of(like, table)
        return table if isinstance(like, pd.DataFrame) else table.to_numpy(object)

    def new_table(self, cells: Array, names: list[str] | None) -> TableLike:
        """Return cells (N, D) as they are, or as a frame if any column has labels."""
        if not any(self.labels):
            return cells
        table = pd.DataFrame(cells, columns=names)
        for place, labels in enumerate(self.labels):
            if labels:
                table.isetitem(place, labels.column(cells[:, place]))
        return table


def with_codes(X: TableLike, labels: Sequence[Labels | None]) -> TableLike:
    """Return a user's table, which may be measured, with codes in place of its labels."""
    if not any(labels):
        return X
    if hasattr(X, "table") and not isinstance(X, pd.DataFrame):
        return replace(X, table=with_codes(X.table, labels))
    if frames.is_dask(X):
        raise TypeError("A table with text or categories must be in memory. Pass X.compute().")
    table = pd.DataFrame(X).copy(deep=False)
    for place, own in enumerate(labels):
        if own:
            table.isetitem(place, own.codes(table.iloc[:, place]))
    return table


def _few(levels: Any) -> str:
    n_hidden = len(levels) - _MOST_NAMED_LEVELS
    return ", ".join(map(str, levels[:_MOST_NAMED_LEVELS])) + f" +{n_hidden}" * (n_hidden > 0)
