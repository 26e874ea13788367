"""Reading a table from a file, as people save them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ppca_tfp.app import padding
from ppca_tfp.app.columns import choose_columns
from ppca_tfp.app.formats import naming, read_grids
from ppca_tfp.app.numerals import Notation, infer_notation, marked
from ppca_tfp.app.parsing import Parsed, flatten, parse_columns
from ppca_tfp.app.sheet import Grid, ReadOptions, Sheet, Style

_CELLS_SAMPLED = 5_000


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read CSV, TSV, space-aligned text (each also compressed), xlsx, Parquet or npy.

    Measurements come back as float64 with NaN in the gaps; text, IDs and dates as written. What
    is ambiguous raises a ValueError. The `options` are those of the command line (`na`, `sep`,
    `decimal`, `encoding`, `header`, `skip`, `sheet`, `columns`, `keep`, `numeric`); see
    `ReadOptions`. `read_sheet` also says which columns are which.
    """
    return read_sheet(path, ReadOptions(**options)).frame()


def read_sheet(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Sheet:
    """Read a file's cells, and find the measurements among them."""
    options = options or ReadOptions()
    with naming(path):
        (grid,) = read_grids(Path(path).expanduser(), options)
        return interpret(grid, options)


def interpret(grid: Grid, options: ReadOptions) -> Sheet:
    """Name a grid's columns, drop its padding, and read its numbers."""
    grid = padding.without_blank_rows(padding.named(grid, padding.used_columns(grid)))
    notation = find_notation(grid, options)
    parsed = parse_columns(grid.cells, notation)
    padding.refuse_totals(grid, parsed.values)
    return as_sheet(grid, parsed, choose_columns(grid, parsed, options), notation)


def as_sheet(grid: Grid, parsed: Parsed, passed: dict[str, str], notation: Notation) -> Sheet:
    """Take every column that is not `passed` as a measurement."""
    names = pd.Index(grid.cells.column_names)
    is_modelled = ~names.isin(list(passed))
    values = parsed.values[is_modelled] if passed else parsed.values
    measurements = pd.DataFrame(values.T, columns=names[is_modelled], copy=False)
    style = replace(grid.style or Style(), decimal=notation.decimal)
    is_from_text = grid.style is not None
    return Sheet(grid.cells, grid.header, measurements, passed, style, grid.notes, is_from_text)


def find_notation(grid: Grid, options: ReadOptions) -> Notation:
    """Work out how numbers are written, from rows spread over the grid."""
    if not grid.cells.num_rows or not grid.cells.num_columns:
        raise ValueError("There are no rows of data.")
    if options.decimal or grid.style is None:
        return Notation(options.decimal or ".", options.decimal is not None, options.na)
    cells = grid.cells.select(range(min(grid.cells.num_columns, 200)))
    n_rows = min(_CELLS_SAMPLED // cells.num_columns, len(cells))
    starts = np.linspace(0, len(cells) - n_rows // 5, 5).astype(int)
    parts = [cells] if n_rows == len(cells) else [cells.slice(at, n_rows // 5) for at in starts]
    sample = flatten([column for part in parts for column in part.columns])
    if grid.style.separator == ";" and not marked(sample):
        # Such files often have decimal commas, so a few rows without fractions settle nothing.
        sample = pa.concat_arrays([marked(flatten([column])) for column in grid.cells.columns])
    return infer_notation(sample, grid.style.separator, options.na)
