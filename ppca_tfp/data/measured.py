"""A user's table together with its detection limits and error bars."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import commonprefix
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppca_tfp.data import frames, sources
from ppca_tfp.data.foreign import Form, to_pandas
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import Rows, some_rows
from ppca_tfp.typing import Array, Mask, TableLike

_PARTS = ("below", "above", "errors")
_CELLS_SAMPLED, _FEWEST_ROWS_SAMPLED = 2**20, 500


def measured(X: TableLike, below: Any = None, above: Any = None, errors: Any = None) -> "Measured":
    """Attach detection limits and standard errors to a table. Pass the result in place of `X`.

    The gaps of `X` (N, D) lie `below` or `above` the limits given, or between them if a cell has
    both. Its observed cells have the standard `errors` given. Each argument is a number, one
    number a column, a mapping by name to numbers or columns, or a table like `X`. NaN means
    unknown: a gap that may lie anywhere, or a cell that is taken as exact.

    A model keeps the censored gaps of positive amounts above 0, unless `above` says otherwise. So
    give `above=-np.inf` for a column that may be negative though none of its values is.
    """
    given = {n: to_pandas(part)[0] for n, part in zip(_PARTS, (below, above, errors), strict=True)}
    X, form = to_pandas(X)
    if isinstance(X, Measured):
        given = {name: getattr(X, name) if part is None else part for name, part in given.items()}
        X, form = X.table, X.form
    if sparse.issparse(X) or (isinstance(X, Rows) and type(X) is not Rows):
        raise TypeError("measured needs a dense table, with NaN in its gaps.")
    if not (isinstance(X, pd.DataFrame | np.memmap | Rows) or frames.is_dask(X)):
        X = frames.as_array(X)
    parts = {name: _conformed(name, part, X) for name, part in given.items()}
    table = Measured(X, **parts, form=form)
    if not frames.is_dask(X):
        table.check()
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Measured:
    """What `measured` returns. Indexing takes rows by position, and answers take `table`'s form.

    Attributes
    ----------
    table : (N, D), as it was given, or as pandas if it was another library's frame.
    below, above, errors : each None, (D,) or (N, D).
    form : that library and its types, for answers to take.
    floors : (D,) the columns whose censored gaps lie above 0, where `above` is unknown. It is None
        until a model has settled that.
    """

    table: TableLike
    below: Any = None
    above: Any = None
    errors: Any = None
    form: Form | None = field(default=None, kw_only=True)
    floors: Mask | None = field(default=None, kw_only=True)

    @property
    def shape(self) -> tuple[int, int]:
        """(N, D)."""
        return self.table.shape

    @property
    def columns(self) -> Any:
        """The table's column labels, or None."""
        return getattr(self.table, "columns", None)

    @property
    def lower_limits(self) -> Any:
        """`above` with the `floors` put in, for a table in memory."""
        if self.floors is None or not self.floors.any() or self.below is None:
            return self.above
        above = np.nan if self.above is None else self.above
        return np.where(self.floors & np.isnan(above) & (_limits(self.below, 0) > 0), 0.0, above)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Measured":
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):
            rows = rows[0]
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if not isinstance(rows, tuple) else np.array("")
            if rows.dtype.kind not in "iub" or rows.ndim > 1:
                raise TypeError(
                    "A measured table is indexed by the positions of rows. Choose columns before "
                    "calling measured."
                )
            rows = np.atleast_1d(rows)
        return self.with_tables(*(_take(part, rows) for part in self.tables))

    def __array__(self, *arguments: Any, **options: Any) -> Array:
        raise TypeError(
            "This step cannot use limits or errors, and would silently drop them. Pass the plain "
            "table, which is the measured one's .table, if that is what you mean."
        )

    def __repr__(self) -> str:
        known = "".join(f", {name}=..." for name in _PARTS if getattr(self, name) is not None)
        return f"measured({type(self.table).__name__} of {self.shape[1]} columns{known})"

    @property
    def tables(self) -> list[TableLike]:
        """The table, and those of the three parts that differ from row to row."""
        return [self.table, *(getattr(self, name) for name in self._by_row)]

    def with_tables(self, table: TableLike, *parts: TableLike) -> "Measured":
        """Return the like for other rows, given in the order of `tables`."""
        return replace(self, table=table, **dict(zip(self._by_row, parts, strict=True)))

    def for_partitions(self) -> Callable[..., "Measured"]:
        """Return a `with_tables` that validates, and holds no rows, so that it can be sent."""
        empty = self.with_tables(*(np.empty((0, self.shape[1])) for _ in self.tables))
        return partial(_checked_partition, empty)

    def of_columns(self, chosen: Mask) -> "Measured":
        """Return some of the columns of a frame."""
        parts = (getattr(self, name) for name in _PARTS)
        kept = (None if part is None else part[..., chosen] for part in parts)
        floors = None if self.floors is None else self.floors[chosen]
        return Measured(self.table.iloc[:, chosen], *kept, floors=floors)

    def check(self) -> None:
        """Refuse negative errors and crossed limits."""
        if self.errors is not None:
            self._refuse(self.errors < 0, "has the negative error {errors:g}. Use NaN if unknown.")
            if (is_huge := self.errors > frames.LARGEST_VALUE).any():
                is_seen = ~np.asarray(pd.isna(self.table[:]))
                self._refuse(is_huge & is_seen, "has the error {errors:g}. Make the cell a gap.")
        if self.below is not None:
            self._refuse(self.below < -frames.LARGEST_VALUE, "cannot lie below {below:g}.")
        if self.above is not None:
            self._refuse(self.above > frames.LARGEST_VALUE, "cannot lie above {above:g}.")
        if self.below is not None and self.above is not None:
            self._refuse(
                self.above >= self.below,
                "has crossed limits: it cannot lie both below {below:g} and above {above:g}. If "
                "some gaps lie below one limit and others above another, give two tables, each "
                "with NaN for the other's gaps.",
            )

    def require_in_memory(self) -> None:
        """Refuse a Dask collection."""
        if frames.is_dask(self.table):
            raise TypeError("This needs the table in memory. Call measured on computed rows.")

    def count_if_limits_are_idle(self) -> int:
        """If no gap has a limit, count the values at or beyond one, as a substitute would be."""
        rows = self.readings()
        if rows.kinds is None or rows.kinds.any():
            return 0
        is_within = (rows.values >= rows.first) & (rows.values <= rows.second)
        return int((is_within & (np.isfinite(rows.first) | np.isfinite(rows.second))).sum())

    def columns_of_amounts(self) -> Mask:
        """Mark the columns (D,) that cannot be negative, yet whose Gaussian tails might be.

        A table on disk or on a cluster is judged from a sample of its rows.
        """
        if self.below is None:
            return np.zeros(self.shape[1], bool)
        rows = self if self._is_held else self._sample()
        values, limit = _numeric_cells(rows.table), _least(_limits(rows.below, np.nan))
        is_signed = _least(np.nan if rows.above is None else rows.above) < 0
        # No amount has a negative limit, so one shows a scale such as logarithms, on which the
        # other columns are positive by chance. Negative values show less: they may be temperatures.
        if (~is_signed & (limit < 0)).any():
            return np.zeros(self.shape[1], bool)
        low, high = np.fmin(_least(values), limit), np.fmax.reduce(values, initial=-np.inf)
        # The tail that is hidden reaches about as far as the one that is seen.
        return ~is_signed & (low >= 0) & (low < high / 2)

    def readings(self) -> Readings:
        """Return what the cells of a table in memory say."""
        values = frames.as_array(self.table)
        gaps, found = np.isnan(values), Readings(values)
        if self.errors is not None:
            found = replace(found, errors=np.where(gaps, 0, np.fmax(self.errors, 0)) ** 2)
        if self.below is None and self.above is None:
            return found
        low, high = _limits(self.lower_limits, -np.inf), _limits(self.below, np.inf)
        low, high = np.broadcast_arrays(low, high, values)[:2]
        is_bounded = gaps & ((low > -np.inf) | (high < np.inf))
        ends, guessed = np.array([low[is_bounded], high[is_bounded]]), values.copy()
        guessed[is_bounded] = ends.mean(axis=0, where=np.isfinite(ends))
        return Readings(guessed, found.errors, is_bounded.view(np.int8), low, high)

    def rows(self) -> PartlyKnown:
        """Return the table to be read by blocks, leaving it on disk or on a cluster if it is."""
        if self._is_held:
            return self.readings().table()
        read = partial(_read_side_by_side, self.for_partitions(), len(self.tables))
        return PartlyKnown(self._stored(), read, self.shape[1])

    @property
    def _is_held(self) -> bool:
        return not (frames.is_dask(self.table) or isinstance(self.table, np.memmap | Rows))

    def _stored(self) -> Array | Rows:
        """Return the `tables` side by side, where they are."""
        if frames.is_dask(self.table):
            from ppca_tfp.data.distributed import map_partitions

            return sources.as_source(map_partitions(_side_by_side, self))
        return sources.as_source(_SideBySide(self) if self._by_row else self.table)

    def _sample(self) -> "Measured":
        stored = self._stored()
        count = max(_CELLS_SAMPLED // max(stored.shape[1], 1), _FEWEST_ROWS_SAMPLED)
        cells = stored[some_rows(len(stored), count, np.random.default_rng(0))]
        return self.with_tables(*_apart(cells, len(self.tables)))

    @property
    def _by_row(self) -> list[str]:
        return [name for name in _PARTS if getattr(getattr(self, name), "ndim", 0) == 2]

    def _refuse(self, is_bad: Mask, fault: str) -> None:
        if is_bad.any() and len(self):
            row, column = np.argwhere(np.atleast_2d(is_bad))[0]
            numbers = {
                name: np.broadcast_to(part, self.shape)[row, column]
                for name in _PARTS
                if (part := getattr(self, name)) is not None
            }
            cell = frames.cell_name(self.table, row, column)
            raise ValueError(f"{cell} {fault.format(**numbers)}")


class _SideBySide(Rows):
    """A measured table on disk, read with its limits and errors as further columns."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), self.cells.shape[1] * len(self.cells.tables)

    def _read(self, rows: Any) -> Array:
        return _side_by_side(self.cells[rows])


def plain_table(X: TableLike) -> TableLike:
    """Return the table whose form an answer about `X` takes."""
    return X.table if isinstance(X, Measured) else X


def _take(table: TableLike, rows: Any) -> TableLike:
    return table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]


def _conformed(name: str, part: Any, X: TableLike) -> Any:
    """Return one of `measured`'s arguments as None, (D,) or (N, D), in the order of `X`."""
    if part is None:
        return None
    n_columns, labels = X.shape[1], getattr(X, "columns", None)
    labels = pd.RangeIndex(n_columns) if labels is None else labels
    if isinstance(part, Mapping):
        _check_known(name, pd.Index(list(part)), labels)
        part = _gathered(name, part, X)
    if isinstance(part, pd.Series | pd.DataFrame):
        part = _aligned(name, part, X, labels)
    if not frames.is_dask(part):
        part = _numbers(name, part)
    elif not frames.is_dask(X):
        raise TypeError(f"{name} is a Dask collection, but the table is not.")
    if part.ndim == 0:
        return np.full(n_columns, part)
    if part.ndim == 2 and frames.is_dask(X):
        from ppca_tfp.data.distributed import partitioned_like

        return partitioned_like(X, part, name)
    if part.shape != (n_columns,) and (part.ndim != 2 or part.shape != X.shape):
        raise ValueError(
            f"{name} must be a number, one for each of {n_columns} columns, or a table of the "
            f"shape of X, {X.shape}; got shape {part.shape}."
        )
    return part


def _gathered(name: str, by_label: Mapping[Any, Any], X: TableLike) -> pd.Series | pd.DataFrame:
    """Return a mapping as a number for each label or, if it holds any column, as a frame."""
    columns = {label: part for label, part in by_label.items() if np.ndim(part)}
    if not columns:
        return pd.Series(by_label, dtype=object)
    if frames.is_dask(X):
        raise TypeError(f"With a Dask table, give {name} as a number for each column or a table.")
    index = X.index if isinstance(X, pd.DataFrame) else None
    for label, part in columns.items():
        if np.shape(part) != (len(X),):
            raise ValueError(
                f"{name}[{label!r}] must be a number, or one for each of {len(X)} rows; got shape "
                f"{np.shape(part)}."
            )
        _check_index(name, part, X)
    return pd.DataFrame({**by_label, **{k: np.asarray(v) for k, v in columns.items()}}, index)


def _aligned(name: str, part: Any, X: TableLike, labels: pd.Index) -> Any:
    """Match columns by label, or else by what tells the labels apart, or else by position."""
    if part.ndim == 2 and isinstance(X, pd.DataFrame) and len(part) == len(X):
        _check_index(name, part, X)
    if (own := part.axes[-1]).equals(labels):
        return part
    if own.isin(labels).any():
        _check_known(name, own, labels)
        return part.reindex(labels, axis=part.ndim - 1)
    theirs, ours = _stems(own), _stems(labels)
    if theirs.is_unique and sorted(theirs) == sorted(ours):
        return part.take(theirs.get_indexer(ours), axis=part.ndim - 1)
    return part


def _stems(labels: pd.Index) -> pd.Index:
    """Strip what all labels start and end with, so that "mag_u" and "U_err" are both "u"."""
    names = [str(label).casefold() for label in labels]
    for _end in range(2):
        shared = len(commonprefix(names))  # noqa: RUF071 (These are not paths.)
        names = [name[shared:][::-1] for name in names]
    return pd.Index(names)


def _check_index(name: str, part: Any, X: TableLike) -> None:
    is_labelled = isinstance(part, pd.Series | pd.DataFrame) and isinstance(X, pd.DataFrame)
    if is_labelled and not part.index.equals(X.index):
        raise ValueError(f"{name} must have the table's index, in the same order.")


def _check_known(name: str, given: pd.Index, labels: pd.Index) -> None:
    if unknown := given[~given.isin(labels)].tolist():
        raise ValueError(f"{name} names column {frames.listing(unknown)}, which the table lacks.")


def _numbers(name: str, part: Any) -> Array:
    kinds = part.dtypes if isinstance(part, pd.DataFrame) else [getattr(part, "dtype", type(part))]
    if any(map(pd.api.types.is_bool_dtype, kinds)):
        raise ValueError(
            f"{name} must hold numbers, not True and False. To mark cells as beyond a limit, set "
            "them to NaN in the table, and give the limit itself."
        )
    cells = np.ma.filled(part.astype(float), np.nan) if np.ma.isMaskedArray(part) else part
    try:
        if (cells := np.asarray(cells)).dtype == object:
            cells = np.where(pd.isna(cells), np.nan, cells)
        return cells.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, with NaN for unknown ({error}).") from None


def _limits(given: Array | None, none: float) -> Array:
    if given is None:
        return np.array(none)
    return np.where(np.abs(given) <= frames.LARGEST_VALUE, given, none)


def _least(cells: Any) -> Array:
    """Return each column's least number, or inf if it has none."""
    return np.fmin.reduce(np.atleast_2d(cells), initial=np.inf)


def _numeric_cells(table: TableLike) -> Array:
    """Return a table's numbers (N, D), with NaN for its text, categories and dates."""
    if not isinstance(table, pd.DataFrame):
        return table
    cells = np.full(table.shape, np.nan)
    is_number = np.array([dtype.kind in "fiu" for dtype in table.dtypes], bool)
    cells[:, is_number] = table.iloc[:, is_number].to_numpy(np.float64, na_value=np.nan)
    for place in np.flatnonzero(~is_number).tolist():
        if (column := table.iloc[:, place]).dtype.kind in "OU" and column.dtype != "category":
            with suppress(TypeError, ValueError):
                cells[:, place] = column.to_numpy(np.float64, na_value=np.nan)
    return cells


def _checked_partition(like: Measured, table: TableLike, *parts: TableLike) -> Measured:
    whole = like.with_tables(table, *parts)
    return replace(measured(table, whole.below, whole.above, whole.errors), floors=like.floors)


def _side_by_side(rows: Measured) -> Array:
    """Stored cells are finite, so the least stands for -inf, which unlike NaN forbids a floor."""
    values, *parts = rows.tables
    finite = (_limits(np.maximum(part, -frames.LARGEST_VALUE), np.nan) for part in parts)
    return np.hstack([frames.as_array(values), *finite])


def _apart(cells: Array, n_tables: int) -> list[Array]:
    """Undo `_side_by_side`."""
    values, *parts = np.hsplit(cells, n_tables)
    return [values, *(np.where(part == -frames.LARGEST_VALUE, -np.inf, part) for part in parts)]


def _read_side_by_side(rebuild: Callable[..., Measured], n_tables: int, cells: Array) -> Readings:
    return rebuild(*_apart(cells, n_tables)).readings()
