"""What spreadsheets leave around a table: empty columns, empty rows and totals."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.tables.sheet import Grid, unique_names
from ppca_tfp.app.tables.strings import is_text
from ppca_tfp.typing import Array, Mask

_TOTAL = re.compile(r"\s*((grand )?totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)
_LABELS_EXAMINED = 20


def without_padding(grid: Grid) -> Grid:
    """Drop the columns and rows that only pad a table, name the rest, and note what was done.

    An empty row may also be an observation with every cell missing. It is padding if it trails
    the table, or if some column, such as an ID, is filled in every other row.
    """
    grid = with_columns(grid, used_columns(grid))
    is_empty = empty_rows(grid)
    if n_empty := int(is_empty.sum()):
        if is_empty[-n_empty:].all() or has_full_column(grid, is_empty):
            grid, note = without_rows(grid, is_empty), f"Left out {n_empty:,} empty row(s)."
        else:
            note = f"Took {n_empty:,} empty row(s) as observations with every cell missing."
        grid = replace(grid, notes=(*grid.notes, note))
    return refuse_empty(grid)


def refuse_empty(grid: Grid) -> Grid:
    """Return the grid, if it has any cells."""
    if 0 in grid.cells.shape:
        raise ValueError("There are no rows of data.")
    return grid


def used_columns(grid: Grid) -> range:
    """Return the positions of the columns, without the empty, unnamed ones at either end."""
    positions = range(grid.cells.num_columns)

    def is_used(position: int) -> bool:
        is_named = grid.header and grid.header[position].strip()
        return bool(is_named or not grid.line_of or _is_filled(grid.cells[position]).any())

    stop = next((position + 1 for position in reversed(positions) if is_used(position)), 0)
    # Without a header, columns go by position, so an empty first column keeps its place.
    return positions[next(filter(is_used, positions), 0) if grid.header else 0 : stop]


def with_columns(grid: Grid, used: range) -> Grid:
    """Keep the `used` columns, under unique names."""
    header = grid.header and grid.header[used.start : used.stop]
    cells = grid.cells if len(used) == grid.cells.num_columns else grid.cells.select(used)
    if (names := unique_names(header or [""] * len(used))) != cells.column_names:
        cells = cells.rename_columns(names).replace_schema_metadata(cells.schema.metadata)
    return replace(grid, cells=cells, header=header)


def empty_rows(grid: Grid) -> Mask:
    """Find the rows (N,) of bare separators, in the formats that have lines."""
    is_empty = np.full(len(grid.cells), grid.line_of is not None)
    for position in range(grid.cells.num_columns):
        if not is_empty.any():
            break
        is_empty &= ~_is_filled(grid.cells[position])
    return is_empty


def has_full_column(grid: Grid, is_empty: Mask) -> bool:
    """Say whether some column is filled in every row that is not empty."""
    return any((_is_filled(column) | is_empty).all() for column in grid.cells.itercolumns())


def without_rows(grid: Grid, is_dropped: Mask) -> Grid:
    """Leave out some rows, and keep track of the lines of the others."""
    rows, line_of = np.flatnonzero(~is_dropped), grid.line_of
    if line_of is None or len(rows) == len(is_dropped):
        return grid
    return replace(grid, cells=grid.cells.take(rows), line_of=lambda row: line_of(int(rows[row])))


def refuse_totals(grid: Grid, values: Array) -> None:
    """Stop at a last row that alone is labelled a total or mean, and is one. `values` is (C, N)."""
    last = len(grid.cells) - 1
    if grid.line_of is None or last < 2:
        return
    for position in np.flatnonzero(np.isnan(values[:, last]))[:_LABELS_EXAMINED].tolist():
        labels = grid.cells[position]
        # "average" may also be a grade, which other rows then have too.
        if _TOTAL.fullmatch(str(labels[last])) and labels.index(labels[last]).as_py() == last:
            sums = np.nansum(values[:, :last], axis=1)
            means = sums / np.maximum(np.isfinite(values[:, :last]).sum(axis=1), 1)
            if np.isclose(values[:, last], [sums, means], rtol=0.01).any():
                line = grid.line_of(last)
                raise ValueError(
                    f"Line {line} is a total or mean of the rest. Leave it out with --skip {line}."
                )


def _is_filled(column: pa.ChunkedArray) -> Mask:
    if is_text(column.type):
        return ~pc.utf8_is_space(column).fill_null(True).to_numpy()
    return column.is_valid().to_numpy()
