"""Reading a table, in six steps. Each takes what is clear, and stops at what is not.

1. `formats` gives the file's cells as a `Grid`, below the names that `header` finds.
2. `margins` drops the empty columns and rows around them.
3. `notation` finds the decimal mark.
4. `conversion` reads every cell as a number, a gap, a limit or a word.
5. `columns` tells the measurements from text, IDs and dates, which makes a `Sheet`.
6. `limits` adds what is known of its gaps and of its errors.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppca_tfp.data.measured import Measured, measured
from ppca_tfp.io import limits, margins
from ppca_tfp.io.columns import ERRORS, as_sheet, choose_columns
from ppca_tfp.io.conversion import read_numbers
from ppca_tfp.io.formats import naming, read_grids
from ppca_tfp.io.notation import find_notation
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet
from ppca_tfp.typing import TableLike


def read_table(path: str | os.PathLike[str], **options: Any) -> TableLike:
    """Read CSV, TSV, space-aligned text (each also compressed), xlsx, Parquet or npy.

    Measurements come back as float64 with NaN in the gaps; text, IDs and dates as written. What
    is ambiguous raises a ValueError. The `options` are those of the command line: `na`, `sep`,
    `decimal`, `encoding`, `header`, `skip`, `sheet`, `columns`, `keep`, `numeric`, `below`,
    `above`, `censored`, `errors` and `log`.

    The result is a DataFrame, unless a cell is a limit such as <0.5, or `below`, `above` or
    `errors` is given. Then it is a `measured` table of the measurements, and the other columns
    are the index of its `table`. Columns named in `log` come back as their natural logarithms.
    """
    given = ReadOptions(**options)
    sheet = read_sheet(path, given)
    table = sheet.qualifiers.modelled(sheet.measurements)
    if not (isinstance(table, Measured) or given.below or given.above or given.errors):
        return replace(sheet, measurements=table).frame()
    table, labels = measured(table), [name for name, why in sheet.passed.items() if why != ERRORS]
    index = sheet.labels().set_index(labels).index if labels else sheet.measurements.index
    return replace(table, table=table.table.set_axis(index))


def read_sheet(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Sheet:
    """Read a file's cells, and find the measurements among them."""
    options = options or ReadOptions()
    with naming(path):
        (grid,) = read_grids(Path(path).expanduser(), options)
        return interpret(grid, options)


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
