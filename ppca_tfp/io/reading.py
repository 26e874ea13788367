"""Reading a table, in five steps. Each takes what is clear, and stops at what is not.

1. `formats` gives the file's cells as a `Grid`, below the names that `header` finds.
2. `margins` drops the empty columns and rows around them.
3. `notation` finds the decimal mark.
4. `conversion` reads every cell as a number, a gap or a word.
5. `columns` tells the measurements from text, IDs and dates, which makes a `Sheet`.
"""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from ppca_tfp.io import margins
from ppca_tfp.io.columns import as_sheet, choose_columns
from ppca_tfp.io.conversion import read_numbers
from ppca_tfp.io.formats import naming, read_grids
from ppca_tfp.io.notation import find_notation
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read CSV, TSV, space-aligned text (each also compressed), xlsx, Parquet or npy.

    Measurements come back as float64 with NaN in the gaps; text, IDs and dates as written. What
    is ambiguous raises a ValueError. The `options` are those of the command line: `na`, `sep`,
    `decimal`, `encoding`, `header`, `skip`, `sheet`, `columns`, `keep` and `numeric`.
    """
    return read_sheet(path, ReadOptions(**options)).frame()


def read_sheet(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Sheet:
    """Read a file's cells, and find the measurements among them."""
    options = options or ReadOptions()
    with naming(path):
        (grid,) = read_grids(Path(path).expanduser(), options)
        return interpret(grid, options)


def interpret(grid: Grid, options: ReadOptions) -> Sheet:
    """Take steps 2 to 5."""
    grid = margins.without_padding(grid)
    notation = find_notation(grid, options)
    numbers = read_numbers(grid.cells, notation)
    margins.refuse_notes(grid, numbers.values)
    margins.refuse_totals(grid, numbers.values)
    return as_sheet(grid, numbers, choose_columns(grid, numbers, options), notation)
