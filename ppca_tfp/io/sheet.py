"""What the readers take and give: options, cells as written, and the numbers found in them."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.arguments import check_count
from ppca_tfp.data.foreign import as_series
from ppca_tfp.io.qualifiers import Qualifiers
from ppca_tfp.io.strings import is_text

#: In any letter case. "-" and "none" are left out, since they often stand for zero.
GAP_WORDS = ("", "NA", "N/A", "NaN", "-nan", "null", "?", "#N/A", "<NA>", ".", "\\N")

# Spreadsheets keep 15 digits of a number.
_MOST_DIGITS = 15
_PLAIN_NUMBER = re.compile(r"-?[\d.,]+")
_LISTS = ("na", "valid", "skip", "columns", "keep", "numeric", "censored", "log")
_BY_COLUMN = ("below", "above", "errors")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Whatever is left as None is worked out from the file.

    na : further codes for a gap, such as -200 or "ND".
    valid : numbers such as -999, or a level such as NA, that look like gaps but are not.
    sep : the separator; "tab" and "space" (any run of blanks) may be spelled out.
    decimal : "." or ",". The other is then taken as a thousands mark.
    encoding : of a text file; UTF-8 by default.
    header : the line that holds the column names, from 1; 0 if there is none.
    skip : lines to leave out, from 1.
    sheet : the worksheet's name; by default the first that holds a table of numbers.
    date_format : the layout of dates, such as "%d/%m/%Y", where they are read as moments.
    columns : model these columns and no others. Names may hold the wildcards * and ?.
    keep : pass these columns through.
    numeric : model these columns, although they look like IDs, dates or text.
    below, above : the limit of the gaps that state none: a number, "min", "max", a percentile such
        as "25%", or "none". It is for every column, unless written "NAMES=LIMIT" or as a mapping.
    censored : codes for a cell under `below`, or over `above` if the code starts with ">". If
        there are any, the other gaps have no limit.
    errors : the columns of standard errors: "{}_err", in which {} stands for any column's name;
        "u=u_err"; or a mapping.
    log : model the logarithms of these columns.
    """

    na: Sequence[str | float] = ()
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    skip: Sequence[int] = ()
    sheet: str | None = None
    columns: Sequence[str] = ()
    keep: Sequence[str] = ()
    numeric: Sequence[str] = ()
    below: Sequence[str | float] = ()
    above: Sequence[str | float] = ()
    censored: Sequence[str | float] = ()
    errors: Sequence[str] = ()
    log: Sequence[str] = ()
    valid: Sequence[str | float] = ()
    date_format: str | None = None

    def __post_init__(self) -> None:
        for name in (*_LISTS, *_BY_COLUMN):
            value = getattr(self, name)
            if name in _BY_COLUMN and isinstance(value, Mapping | pd.Series):
                value = [f"{column}={entry}" for column, entry in value.items()]
            if value is None or isinstance(value, dict):
                raise ValueError(f"{name} must be one value or a list; got {value!r}.")
            object.__setattr__(self, name, (value,) if np.isscalar(value) else tuple(value))
        for name in _BY_COLUMN:
            if sum(not isinstance(entry, str) for entry in getattr(self, name)) > 1:
                raise ValueError(f"{name} takes one number, or a mapping by the columns' names.")
        for line in self.skip:
            check_count("skip", line, 1)
        check_count("header", self.header or 0, 0)
        for name in ("sep", "encoding", "sheet", "date_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise ValueError(f"{name} must be text, in quotes; got {value!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ','; got {self.decimal!r}.")

    @property
    def gap_codes(self) -> tuple[str | float, ...]:
        """The user's codes for a cell that shows no value."""
        return (*self.na, *self.censored)

    def leaves_out(self, line: int) -> bool:
        """Say whether a line is to be skipped, as all those above a named header are."""
        return line in self.skip or line < (self.header or 0)

    @property
    def qualifies(self) -> bool:
        """Whether they say anything of limits, errors or logarithms."""
        return any((self.below, self.above, self.censored, self.errors, self.log))


@dataclass(frozen=True)
class Style:
    """How a text file was written, so that results can be written in the same way."""

    separator: str = ","
    decimal: str = "."
    newline: str = "\n"
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Variable:
    """What SPSS, Stata or SAS declares of a column, to be written back with it.

    labels : by code. missing : ranges of codes, each with "lo" and "hi". measure : "ordinal", ...
    display : the format, such as F6.1. gaps : by row, the code of each declared missing value.
    """

    title: str | None = None
    labels: Mapping[Any, str] = field(default_factory=dict)
    missing: Sequence[Mapping[str, Any]] = ()
    measure: str = "unknown"
    display: str | None = None
    gaps: Mapping[int, Any] = field(default_factory=dict)
    is_text: bool = False


@dataclass(frozen=True)
class Grid:
    """The table in a file, before any cell is read as a number.

    cells : as the file has them: text from a text file, typed values from the other formats.
    header : the column names as written, or None.
    line_of : gives a row's line in the file, from 1. None for Parquet and npy, which have no lines.
    style : None unless the file is text.
    notes : what was left out or assumed, in sentences for the user.
    """

    cells: pa.Table
    header: list[str] | None
    line_of: Callable[[int], int] | None = None
    style: Style | None = None
    notes: tuple[str, ...] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)

    def place_of(self, row: int) -> str:
        """Name a row for a message."""
        return f"line {self.line_of(row)}" if self.line_of else f"row {row + 1}"


@dataclass(frozen=True)
class Sheet:
    """A table that has been read.

    cells, header, notes, variables : as in `Grid`. `cells` has trimmed, unique names.
    measurements : (N, D) float64, the columns to model, with NaN in the gaps.
    passed : each other column's name, and why it is not modelled ("text", "ID", "date", ...).
    is_from_text : whether strings are all that the file could hold, rather than a chosen type.
    is_part : whether these are only some of the rows of a table that is being streamed.
    qualifiers : the measurements' limits and errors.
    gap_codes : the user's codes that were read as gaps.
    """

    cells: pa.Table
    header: list[str] | None
    measurements: pd.DataFrame
    passed: dict[str, str] = field(default_factory=dict)
    style: Style = Style()
    notes: tuple[str, ...] = ()
    is_from_text: bool = False
    is_part: bool = False
    qualifiers: Qualifiers = field(default_factory=Qualifiers)
    gap_codes: Sequence[str | float] = ()
    variables: Mapping[str, Variable] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Sheet":
        """Hold a frame's columns, without its index, to be written as they are."""
        return cls(arrow_table(frame), list(map(str, frame.columns)), frame.iloc[:, :0])

    @cached_property
    def n_gaps(self) -> int:
        """The number of gaps in the measurements."""
        return int(np.count_nonzero(np.isnan(self.measurements.to_numpy(np.float64))))

    def label(self, name: str) -> pa.ChunkedArray:
        """Return a column that is passed through, as numbers if that changes nothing."""
        may_change = self.is_from_text and not self.is_part
        return _as_typed(self.cells[name], self.style.decimal) if may_change else self.cells[name]

    def labels(self) -> pd.DataFrame:
        """Return the columns that are passed through."""
        columns = {name: as_series(self.label(name)) for name in self.passed}
        return pd.DataFrame(columns, self.measurements.index, copy=False)

    def frame(self) -> pd.DataFrame:
        """Return every column, in the file's order."""
        if not self.passed:
            return self.measurements
        whole = pd.concat([self.measurements, self.labels()], axis=1)
        places = np.argsort([name in self.passed for name in self.cells.column_names], stable=True)
        return whole.take(np.argsort(places), axis=1)

    def classes(self, name: str) -> pd.Series:
        """Return a column that is passed through, with NaN where it holds a word for a gap."""
        if name not in self.passed:
            raise ValueError(f"There is no column of labels named {name!r}.")
        labels = self.label(name).to_pandas().rename(name)
        return labels.mask(labels.isin(GAP_WORDS))

    def with_results(self, results: pd.DataFrame) -> "Sheet":
        """Return the passed-through columns, followed by `results` (N, any) for the same rows."""
        names = unique_names([*self.passed, *map(str, results.columns)])
        columns = [*self.cells.select(list(self.passed)).columns, *arrow_table(results).columns]
        cells = pa.table(columns, names=names)
        return replace(self, cells=cells, header=names, measurements=results.iloc[:, :0])


def arrow_table(frame: pd.DataFrame) -> pa.Table:
    """Return a frame's columns under unique names, with nulls in the gaps."""
    is_uniform = set(frame.dtypes.tolist()) == {pd.api.types.pandas_dtype(float)}
    columns = frame.to_numpy().T if is_uniform else (column for _, column in frame.items())
    arrays = [pa.array(column, from_pandas=True) for column in columns]
    return pa.table(arrays, unique_names(list(map(str, frame.columns))))


def _as_typed(column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Return a text column as numbers if that loses nothing: not 007, nor 1.1 beside 1.10."""
    if not (is_text(column.type) and _PLAIN_NUMBER.fullmatch(column[0].as_py() or "0")):
        return column
    if (pc.max(pc.binary_length(column)).as_py() or np.inf) > _MOST_DIGITS:
        return column
    with suppress(pa.ArrowInvalid):
        if (numbers := column.cast(pa.int64())).cast(column.type).equals(column):
            return numbers
    cells = column.unique().drop_null()
    if pc.match_substring_regex(cells, rf"^-?(0|[1-9]\d*)([{decimal}]\d+)?$").false_count:
        return column
    places = pc.binary_length(cells).to_numpy() - pc.find_substring(cells, decimal).to_numpy()
    is_padded = pc.match_substring_regex(cells, rf"[{decimal}]\d+0$").true_count
    if is_padded and np.ptp(places):
        return column
    return pc.replace_substring(column, ",", ".").cast(pa.float64())


def unique_names(header: Sequence[str]) -> list[str]:
    """Trim names, call a blank one column_3 by its position, and number repeats: a, a.1, a.2."""
    names = [name.strip() or f"column_{position}" for position, name in enumerate(header, 1)]
    taken = set(names)
    if len(taken) == len(names):
        return names
    repeats: dict[str, int] = {}
    for position, name in enumerate(names):
        if name in repeats:
            while names[position] in taken:
                repeats[name] += 1
                names[position] = f"{name}.{repeats[name]}"
            taken.add(names[position])
        repeats.setdefault(name, 0)
    return names
