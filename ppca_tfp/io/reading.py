"""Reading a table, in six steps. Each takes what is clear, and stops at what is not.

1. `formats` gives the file's cells as a `Grid`, below the names that `header` finds.
2. `margins` drops the empty columns and rows around them.
3. `notation` finds the decimal mark.
4. `conversion` reads every cell as a number, a gap, a limit or a word.
5. `columns` tells the measurements from text, IDs and dates, which makes a `Sheet`.
6. `limits` adds what is known of its gaps and of its errors.
"""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ppca_tfp.data.measured import Measured, measured
from ppca_tfp.data.sentinels import find_sentinels
from ppca_tfp.io import limits, margins
from ppca_tfp.io.choices import in_order
from ppca_tfp.io.columns import ERRORS, as_sheet, choose_columns
from ppca_tfp.io.conversion import read_numbers
from ppca_tfp.io.dates import read_times
from ppca_tfp.io.formats import PARQUET, WHOLE, file_kind, has_more_cells, naming, read_grids
from ppca_tfp.io.levels import valid_words, without_gap_words
from ppca_tfp.io.notation import Notation, find_notation
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet
from ppca_tfp.io.strings import end_to_end, with_column
from ppca_tfp.io.text import Plain
from ppca_tfp.typing import Array, TableLike

_CELLS_PROBED, _FEWEST_TALL_CELLS = 2**12, 2**18


def read_table(
    path: str | os.PathLike[str], *, dates: str | Sequence[str] = (), **options: Any
) -> TableLike:
    """Read delimited text, a workbook, Parquet, npy, ARFF, or a file of SPSS, Stata or SAS.

    Measurements come back as float64 with NaN in the gaps; text, IDs and dates as written. What
    is ambiguous raises a ValueError. The `options` are those of the command line: `na`, `sep`,
    `decimal`, `encoding`, `header`, `skip`, `sheet`, `columns`, `keep`, `numeric`, `below`,
    `above`, `censored`, `errors`, `log`, `valid` and `date_format`.

    Each entry of `dates` names a column to return as datetimes, or several that give one moment
    between them, as "Date,Time" does. The first of those takes it, and the rest are dropped.

    The result is a DataFrame, unless a cell is a limit such as <0.5, or `below`, `above` or
    `errors` is given. Then it is a `measured` table of the measurements, and the other columns
    are the index of its `table`. Columns named in `log` come back as their natural logarithms.
    """
    given = ReadOptions(**options)
    dates = [dates] if isinstance(dates, str) else dates
    given = replace(given, keep=(*given.keep, *dates))
    sheet = _read_tall(Path(path).expanduser(), given)
    if sheet is None:
        sheet = _read(path, given)
        sheet = without_gap_words(sheet, valid_words(sheet, given.valid))
    with naming(path):
        for entry in dates:
            sheet = _with_times(sheet, entry, given.date_format)
    table = sheet.qualifiers.modelled(sheet.measurements)
    if not (isinstance(table, Measured) or given.below or given.above or given.errors):
        return replace(sheet, measurements=table).frame()
    table, labels = measured(table), [name for name, why in sheet.passed.items() if why != ERRORS]
    index = sheet.labels().set_index(labels).index if labels else sheet.measurements.index
    return replace(table, table=table.table.set_axis(index))


def read_sheet(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Sheet:
    """Read a file whose measurements are about to be modelled."""
    options = options or ReadOptions()
    sheet = _read(path, options)
    with naming(path):
        notes = checked_cells(sheet, sheet.measurements.to_numpy(), options)
    return replace(sheet, notes=(*sheet.notes, *notes))


def checked_cells(sheet: Sheet, values: Array, options: ReadOptions) -> list[str]:
    """Stop at a code for a gap among the measurements (N, D), and note any rows without one."""
    valid = Notation(sheet.style.decimal, na=options.valid).gap_codes
    if found := find_sentinels(values, sheet.measurements.columns, valid):
        raise ValueError(
            " ".join(map(str, found))
            + f" If such cells are gaps, add {' '.join(f'--na={each.code}' for each in found)}; if "
            f"they are real, add {' '.join(f'--valid={each.code}' for each in found)}."
        )
    n_blank = np.isnan(np.fmax.reduce(values, axis=1)).sum() if values.shape[1] else 0
    note = f"{n_blank:,} row(s) have no measured value, so little is known of them."
    return [note] if n_blank else []


def interpret(grid: Grid, options: ReadOptions) -> Sheet:
    """Take steps 2 to 6."""
    grid = margins.without_padding(grid)
    notation = find_notation(grid, options)
    numbers = read_numbers(grid.cells, notation)
    margins.refuse_notes(grid, numbers.values)
    margins.refuse_totals(grid, numbers.values)
    sheet = as_sheet(grid, numbers, choose_columns(grid, numbers, options), notation)
    if not (options.qualifies or numbers.sides.any()):
        return sheet
    limits.refuse_limits_as_names(grid, numbers, options)
    names, table = grid.cells.column_names, sheet.measurements
    given = limits.settled(options, names, table.columns.tolist(), table.to_numpy())
    return limits.qualified(sheet, grid, numbers, given)


def _read(path: str | os.PathLike[str], options: ReadOptions) -> Sheet:
    with naming(path):
        (grid,) = read_grids(Path(path).expanduser(), options)
        return interpret(grid, options)


def _read_tall(path: Path, options: ReadOptions) -> Sheet | None:
    """Read a long text file without the text of the measurements, which only writing would need.

    The first rows show which columns hold them. Return None wherever the text may have mattered,
    as for any fault, whose message quotes it.
    """
    if options.qualifies or file_kind(path)[0] in (*WHOLE, *PARQUET) or not path.is_file():
        return None
    with suppress(ValueError, OSError, pa.ArrowException):
        if not has_more_cells(path, _FEWEST_TALL_CELLS):
            return None
        with closing(read_grids(path, options, _CELLS_PROBED)) as parts:
            head = interpret(first := next(parts), options)
        table, names = head.measurements, first.cells.column_names
        if len(table) < 2 or head.qualifiers.notes or names != head.cells.column_names:
            return None
        places, values = np.flatnonzero(np.isin(names, table.columns)), table.to_numpy().T
        gaps = end_to_end(head.cells[name] for name in table).filter(np.isnan(values).ravel())
        words = gaps.unique().drop_null().to_pylist()
        whole = places[~(values % 1 > 0).any(axis=1)]
        plain = Plain(places.tolist(), whole.tolist(), ["", *words], head.style.decimal)
        (grid,) = read_grids(path, options, plain=plain)
        if margins.empty_rows(grid).any():
            return None
        sheet = interpret(grid, options)
        if sheet.style == head.style and sheet.passed.keys().isdisjoint(table.columns):
            valid = options.valid if words else valid_words(sheet, options.valid)
            return without_gap_words(sheet, valid)
    return None


def _with_times(sheet: Sheet, entry: str, date_format: str | None) -> Sheet:
    first, *rest = names = in_order(sheet.cells.column_names, entry)
    times = pa.array(read_times(sheet, names, date_format))
    cells = with_column(sheet.cells, first, times).drop_columns(rest)
    return replace(
        sheet, cells=cells, passed={n: w for n, w in sheet.passed.items() if n not in rest}
    )
