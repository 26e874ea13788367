"""What spreadsheets leave around a table: empty columns, empty rows, notes and totals."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.io.sheet import Grid, unique_names
from ppca_tfp.io.strings import is_text
from ppca_tfp.typing import Array, Indices, Mask

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|mean|average|avg)\W*")
_SUMMARY = re.compile(
    _TOTAL.pattern + r"|\s*(n|count|median|m(in|ax)(imum)?|sd|sem?|std|st\w*\W*(dev|err)\w*)\W*"
)
_NOTE = r"(?i)^\s*(# |[*†©].* |(source|note)s? ?:)"
_LABELS_EXAMINED, _ROWS_COMPARED, _MOST_SKIPS = 20, 100, 8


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
    for column in grid.cells.itercolumns():
        if not len(rows := np.flatnonzero(is_empty)):
            break
        is_empty[rows] = ~_is_filled(column if is_empty.all() else column.filter(is_empty))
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


def refuse_notes(grid: Grid, values: Array) -> None:
    """Stop at rows of a footnote or comment, whose gaps would be filled. `values` is (C, N)."""
    if not (grid.line_of and is_text(grid.cells[0].type)):
        return
    if 0 < len(rows := np.flatnonzero(np.isnan(values).all(axis=0))) < len(grid.cells):
        is_note = pc.match_substring_regex(grid.cells[0].take(rows), _NOTE).fill_null(False)
        if notes := sorted({*rows[is_note.to_numpy()].tolist(), *_footnotes(grid, rows)}):
            raise ValueError(
                f"Line {grid.line_of(notes[0])} is a note, not an observation. Add "
                f"{skipping(grid, notes)}."
            )


def refuse_totals(grid: Grid, values: Array) -> None:
    """Stop at last rows that hold the totals or means of the rest. `values` is (C, N)."""
    if grid.line_of and len(grid.cells) > 2 and (start := _start_of_totals(grid, values)):
        raise ValueError(
            f"Line {grid.line_of(start)} starts the totals or means of the rows above. Add "
            f"{skipping(grid, range(start, len(grid.cells)))}."
        )


def skipping(grid: Grid, rows: Sequence[int]) -> str:
    """Return the options that leave out these rows, or the first few of them."""
    assert grid.line_of is not None
    return " ".join(f"--skip {grid.line_of(row)}" for row in rows[:_MOST_SKIPS])


def _footnotes(grid: Grid, rows: Indices) -> list[int]:
    """Among rows without a number, find last ones that hold only a phrase, unlike any label."""
    assert grid.line_of is not None
    rows = rows[rows - np.arange(len(rows)) == len(grid.cells) - len(rows)]
    if not len(rows):
        return []
    foot, start = grid.cells.take(rows), int(rows[0])
    is_alone = sum(map(_is_filled, foot.columns[1:]), np.zeros(len(rows))) == 0
    n_words = pc.count_substring_regex(grid.cells[0], r"\S+").fill_null(0).to_numpy()
    # A blank line sets a note apart. Without one, it must be twice as long as any label.
    is_set_apart = grid.line_of(start) > grid.line_of(start - 1) + 1
    most = max(n_words[:start].max(), 1) * (1 if is_set_apart else 2)
    return rows[is_alone & (n_words[rows] > most)].tolist()


def _start_of_totals(grid: Grid, values: Array) -> int | None:
    last, n_rows = values[:, -1], len(grid.cells)
    for position in np.flatnonzero(np.isnan(last))[:_LABELS_EXAMINED].tolist():
        labels, start = grid.cells[position], n_rows
        while start > max(n_rows - _MOST_SKIPS, 2) and _SUMMARY.fullmatch(str(labels[start - 1])):
            start -= 1
        totals = [row for row in range(start, n_rows) if _TOTAL.fullmatch(str(labels[row]))]
        # "average" may also be a grade, which other rows then have too.
        if totals and labels.index(labels[totals[0]]).as_py() == totals[0]:
            sums = np.nansum(values[:, :start], axis=1)
            means = sums / np.maximum(np.isfinite(values[:, :start]).sum(axis=1), 1)
            if np.isclose(values[:, totals[0]], [sums, means], rtol=0.01).any():
                return start
    # Without a label, a total must be plain: in most columns, and well above the rows before.
    before = values[:, -_ROWS_COMPARED:-1]
    far = np.flatnonzero(np.abs(last) > 3 * np.fmax.reduce(np.abs(before), axis=1))
    n_sums = np.isclose(last[far], np.nansum(values[far, :-1], axis=1), rtol=1e-3).sum()
    return n_rows - 1 if n_sums > max(np.isfinite(last).sum() / 2, 1) else None


def _is_filled(column: pa.ChunkedArray) -> Mask:
    if is_text(column.type):
        return ~pc.utf8_is_space(column).fill_null(True).to_numpy()
    return column.is_valid().to_numpy()
