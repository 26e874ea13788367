"""What spreadsheets leave around a table: empty columns, empty rows and totals."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.sheet import Grid, is_text, unique_names
from ppca_tfp.typing import Array, Mask

_SUMMARY_LABEL = re.compile(r"\s*((grand )?totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)


def used_columns(grid: Grid) -> range:
    """Return the positions of the columns, without the empty, unnamed ones at either end."""
    positions = range(grid.cells.num_columns)

    def is_used(position: int) -> bool:
        is_named = grid.header and grid.header[position].strip()
        return bool(is_named or not grid.line_of or _is_filled(grid.cells[position]).any())

    stop = next((position + 1 for position in reversed(positions) if is_used(position)), 0)
    # Without a header, columns go by position, so an empty first column keeps its place.
    return positions[next(filter(is_used, positions), 0) if grid.header else 0 : stop]


def named(grid: Grid, used: range) -> Grid:
    """Keep the `used` columns, under unique names."""
    header = grid.header and grid.header[used.start : used.stop]
    cells = grid.cells if len(used) == grid.cells.num_columns else grid.cells.select(used)
    cells = cells.rename_columns(unique_names(header or [""] * len(used)))
    cells = cells.replace_schema_metadata(grid.cells.schema.metadata)
    return replace(grid, cells=cells, header=header)


def blank_rows(grid: Grid) -> tuple[Mask, bool]:
    """Find the rows of bare separators (N,), and say whether they are padding.

    They are if some column, such as an ID, is filled in every other row. If not, they may be
    observations with every cell missing.
    """
    is_blank, fullest = np.full(len(grid.cells), grid.line_of is not None), 0
    for position in range(grid.cells.num_columns if grid.line_of else 0):
        is_filled = _is_filled(grid.cells[position])
        is_blank, fullest = is_blank & ~is_filled, max(fullest, is_filled.sum())
        if fullest == len(is_blank):
            break
    return is_blank, fullest == (~is_blank).sum()


def without_rows(grid: Grid, is_dropped: Mask) -> Grid:
    """Leave out some rows, and keep track of the lines of the others."""
    if not is_dropped.any():
        return grid
    rows, line_of = np.flatnonzero(~is_dropped), grid.line_of
    moved = (lambda row: line_of(int(rows[row]))) if line_of else None
    return replace(grid, cells=grid.cells.take(rows), line_of=moved)


def _has_blank_row(cells: pa.Table) -> bool:
    """Look for one; a few columns usually show that there is none."""
    is_blank = np.ones(len(cells), bool)
    for position in range(cells.num_columns):
        is_blank &= ~_is_filled(cells[position])
        if not is_blank.any():
            return False
    return True


def without_blank_rows(grid: Grid) -> Grid:
    """Drop the empty rows if they are padding or only trail the table, and note what was done."""
    if not grid.line_of or not _has_blank_row(grid.cells):
        return grid
    is_blank, is_padding = blank_rows(grid)
    n_blank = int(is_blank.sum())
    if is_padding or is_blank[-n_blank:].all():
        grid, note = without_rows(grid, is_blank), f"Left out {n_blank:,} empty row(s)."
    else:
        note = f"Took {n_blank:,} empty row(s) as observations with every cell missing."
    return replace(grid, notes=(*grid.notes, note))


def refuse_totals(grid: Grid, values: Array) -> None:
    """Stop at a last row that is labelled as a total or mean, and is one. `values` is (C, N)."""
    last = len(grid.cells) - 1
    labels = (grid.cells[int(at)][last] for at in np.flatnonzero(np.isnan(values[:, last]))[:20])
    if grid.line_of and last > 1 and any(_SUMMARY_LABEL.fullmatch(str(text)) for text in labels):
        sums = np.nansum(values[:, :last], axis=1)
        means = sums / np.maximum(np.isfinite(values[:, :last]).sum(axis=1), 1)
        if np.isclose(values[:, last], [sums, means], rtol=0.01).any():
            line = grid.line_of(last)
            raise ValueError(
                f"Line {line} is a total or mean of the others. Leave it out with --skip {line}."
            )


def _is_filled(column: pa.ChunkedArray) -> Mask:
    if is_text(column.type):
        return ~pc.utf8_is_space(column).fill_null(True).to_numpy()
    return column.is_valid().to_numpy()
