"""The table that is being explored, from a DataFrame, a file or an upload."""

import os
import re
import shlex
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PureWindowsPath

import click
import numpy as np
import pandas as pd

from ppca_tfp.app.options import reading_options
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.caching import cached_property
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured
from ppca_tfp.data.sentinels import SentinelWarning
from ppca_tfp.io import (
    Grid,
    Qualifiers,
    ReadOptions,
    Sheet,
    Style,
    interpret,
    read_sheet,
    unique_names,
)
from ppca_tfp.io.columns import NOT_CHOSEN
from ppca_tfp.io.conversion import read_numbers
from ppca_tfp.io.notation import Notation
from ppca_tfp.typing import TableLike

#: Every row is drawn and can be selected, which a browser cannot do for many more.
MOST_ROWS = 500_000

# An option with a value that can be told from prose, and any more that follow it directly.
_OPTION = r"""--[a-z-]+[ =](?:'[^']*'|"[^"]*"|none\b|[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"""
_SUGGESTION = re.compile(f"{_OPTION}(?: {_OPTION})*")


@dataclass(frozen=True)
class Catalogue:
    """A table whose columns have unique names, as text.

    measurements : the columns to tick at first: numbers that do not look like IDs or dates.
    notes : what the reader left out or assumed.
    style : how the file was written, for downloads to follow.
    qualifiers, gap_codes : as in `Sheet`.
    options : those with which the file was read.
    sheet : the file as it was read.
    """

    table: pd.DataFrame
    name: str = "table"
    measurements: list[str] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    style: Style = field(default_factory=Style)
    qualifiers: Qualifiers = field(default_factory=Qualifiers)
    gap_codes: Sequence[str | float] = ()
    options: ReadOptions | None = None
    sheet: Sheet | None = None

    @property
    def numeric_columns(self) -> list[str]:
        """The columns that could be modelled."""
        return [name for name, dtype in self.table.dtypes.items() if dtype.kind in "fiub"]

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """Whether each cell is a gap."""
        gaps = self.table.isna().to_numpy(bool, copy=True)
        is_text = np.array([dtype.kind == "O" for dtype in self.table.dtypes], bool)
        gaps[:, is_text] |= self.table.loc[:, is_text].isin([""]).to_numpy(bool)
        return pd.DataFrame(gaps, columns=self.table.columns)

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Keep a fit from asking again about codes that the user has called real."""
        with warnings.catch_warnings():
            if self.options and self.options.valid:
                warnings.simplefilter("ignore", SentinelWarning)
            yield

    def is_same(self, other: "Catalogue") -> bool:
        """Say whether two readings of a file gave the same table, meaning the same."""
        is_read_alike = (self.name, self.options) == (other.name, other.options)
        return is_read_alike and self.table.equals(other.table)


@dataclass(frozen=True)
class TableFile:
    """A file on this machine or, if it has `content`, one that the browser sent."""

    name: str
    content: bytes | None = field(default=None, repr=False)

    @property
    def short_name(self) -> str:
        """The name without folders. A Windows path splits at both kinds of slash."""
        return PureWindowsPath(self.name).name

    def read(self, typed: str = "") -> Catalogue:
        """Read the file with the command line's reading options, as they would be typed."""
        options = _parsed(typed)
        if self.content is None:
            return _from_file(Path(self.name), options)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, self.short_name)
            path.write_bytes(self.content)
            try:
                return _from_file(path, options)
            except ValueError as error:
                raise ValueError(str(error).replace(folder + os.sep, "")) from None


@any_frame
def from_table(table: TableLike) -> Catalogue:
    """Take a copy of a DataFrame or an array (N, D), which may be measured."""
    if isinstance(table, Measured):
        catalogue = from_table(table.table)
        return replace(catalogue, qualifiers=Qualifiers.of(table, catalogue.table))
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(frames.as_array(table))
    _check_rows(len(frame), "The table")
    names = frames.column_names(frame) or []
    frame = frame.copy().infer_objects()
    frame.columns = names if len(set(names)) == len(names) else unique_names(names)
    numeric = Catalogue(frame).numeric_columns
    measurements = _measurements_among(frame[numeric])
    return _checked(Catalogue(frame, measurements=measurements))


def as_typed(options: ReadOptions) -> str:
    """Return reading options as one would type them on the command line."""
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(str(item))}"
        for name, value in asdict(options).items()
        for item in (value if isinstance(value, tuple) else [value])
        if item is not None
    )


def suggested_options(message: str) -> tuple[str, ...]:
    """Return the reading options that a message of the reader offers, each ready to be typed."""
    usable = []
    for suggestion in dict.fromkeys(_SUGGESTION.findall(message)):
        with suppress(ValueError):
            _parsed(suggestion)
            usable.append(suggestion)
    return tuple(usable)


def _parsed(text: str) -> ReadOptions:
    found: list[ReadOptions] = []
    parser = click.command(add_help_option=False)(
        reading_options(lambda reading: found.append(reading))
    )
    try:
        with parser.make_context("options", shlex.split(text)) as context:
            parser.invoke(context)
    except click.UsageError as error:
        raise ValueError(f"In the reading options: {error.format_message()}") from None
    return found[0]


def _from_file(path: Path, options: ReadOptions) -> Catalogue:
    sheet = read_sheet(path, options)
    _check_rows(sheet.cells.num_rows, path.name)
    table = _with_kept_numbers(sheet).set_axis(pd.RangeIndex(1, sheet.cells.num_rows + 1))
    measurements = sheet.measurements.columns.tolist()
    known = sheet.notes, sheet.style, sheet.qualifiers, sheet.gap_codes, options
    return _checked(Catalogue(table, path.name, measurements, *known, sheet))


def _with_kept_numbers(sheet: Sheet) -> pd.DataFrame:
    """Return every column. The reader leaves those that --keep names as they were written."""
    table = sheet.frame()
    kept = [
        n for n, why in sheet.passed.items() if why == NOT_CHOSEN and table[n].dtype.kind == "O"
    ]
    if not (kept and sheet.is_from_text):
        return table
    numbers = read_numbers(
        sheet.cells.select(kept), Notation(sheet.style.decimal, na=sheet.gap_codes)
    )
    is_exact = np.fmax(-numbers.low, numbers.high) < 2**53
    is_label = numbers.is_whole & (numbers.has_leading_zeros | ~is_exact)
    places = np.flatnonzero(~(numbers.is_word.any(axis=1) | is_label))
    found = pd.DataFrame(numbers.values[places].T, table.index, [kept[at] for at in places])
    return pd.concat([table.drop(columns=found.columns), found], axis=1)[table.columns]


def _measurements_among(numbers: pd.DataFrame) -> list[str]:
    """Judge a frame's columns as those of a file are judged."""
    with suppress(ValueError):  # Such as an infinity, which the fit will point out.
        cells = Sheet.of(numbers).cells
        passed = interpret(Grid(cells, cells.column_names), ReadOptions()).passed
        return numbers.columns[~np.isin(cells.column_names, list(passed))].tolist()
    return numbers.columns.tolist()


def _check_rows(n_rows: int, name: str) -> None:
    if not 2 <= n_rows <= MOST_ROWS:
        raise ValueError(
            f"{name} has {n_rows:,} row(s), and the explorer takes from 2 to {MOST_ROWS:,}."
            + " Explore a sample of it." * (n_rows > MOST_ROWS)
        )


def _checked(catalogue: Catalogue) -> Catalogue:
    if not catalogue.numeric_columns:
        names = frames.listing(catalogue.table.columns.tolist())
        raise ValueError(f"{catalogue.name} has no column of numbers to map, only {names}.")
    return catalogue
