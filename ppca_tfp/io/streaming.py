"""A table too large to load, read by the same steps as any other but a part at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from ppca_tfp.data.kinds import EMPTY, ID
from ppca_tfp.data.measured import Measured, measured
from ppca_tfp.data.sources import named
from ppca_tfp.io import limits, margins
from ppca_tfp.io.choices import matching
from ppca_tfp.io.columns import (
    ERRORS,
    ONLY_LIMITS,
    TICKS,
    are_row_numbers,
    are_ticks,
    as_sheet,
    choose_columns,
    coded_columns,
)
from ppca_tfp.io.conversion import read_numbers, without_codes
from ppca_tfp.io.formats import WHOLE, file_kind, has_more_cells, naming, read_grids
from ppca_tfp.io.notation import find_notation
from ppca_tfp.io.reading import checked_cells
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet
from ppca_tfp.typing import Array, TableLike

#: Tables with more cells than this are streamed, unless the user says otherwise.
MOST_CELLS_LOADED = 2**25
PART_CELLS = 2**20

# A column that is passed for such a reason may yet prove to hold measurements.
_UNJUDGED = (EMPTY, ONLY_LIMITS, TICKS)


def should_stream(path: Path, asked: bool | None) -> bool:
    """Stream as `asked`, or else if the table is large and its format allows."""
    can_stream = path.is_file() and file_kind(path)[0] not in WHOLE
    if asked and not can_stream:
        raise ValueError(f"{path} cannot be streamed: only text and Parquet files on disk can.")
    return (can_stream and has_more_cells(path, MOST_CELLS_LOADED)) if asked is None else asked


class Stream:
    """A table that is never in memory at once. Parts are smaller if `n_copies` of each will be.

    A first pass checks every cell and copies the measurements to a temporary file, for a model
    to fit. `parts` then reads the table again, with its text, for writing.

    Attributes
    ----------
    head : the first part, which shows the columns and the style.
    values : (N, D), the measurements, mapped from the temporary file.
    n_gaps : the NaNs among them.
    """

    def __init__(self, path: Path, options: ReadOptions, n_copies: int = 1) -> None:
        self._path, self._options, self._part_cells = path, options, PART_CELLS // n_copies
        with naming(path):
            first = next(read_grids(path, options, self._part_cells))
            self._used = margins.used_columns(first)
            self._drops_empty_rows = margins.has_full_column(first, margins.empty_rows(first))
            first = margins.refuse_empty(self._trimmed(first))
            self._notation = find_notation(first, options)
            numbers = read_numbers(first.cells, self._notation)
            passed = choose_columns(first, numbers, options)
            limits.refuse_limits_as_names(first, numbers, options)
            passed = self._copy_measurements(first.cells.column_names, passed)
            head = replace(as_sheet(first, numbers, passed, self._notation), is_part=True)
            names = first.cells.column_names
            self._coded = coded_columns(names, numbers, passed, self._notation)
            if self._is_qualified:
                modelled = head.measurements.columns.tolist()
                self._given = limits.settled(options, names, modelled, self.values)
                head = limits.qualified(head, first, numbers, self._given)
            found = checked_cells(head, self.values, options)
        notes = [*first.notes, *found, "Streaming it in parts; --no-stream loads it whole."]
        notes += [f"Left out {self._n_empty:,} empty row(s)."] if self._n_empty else []
        notes += [f"In the first part: {note}" for note in head.qualifiers.notes]
        self.head = replace(head, notes=tuple(notes))

    def parts(self, activity: str) -> Iterator[Sheet]:
        """Yield the table's rows in order, a part at a time."""
        start = 0
        for grid in self._grids(activity, len(self.values)):
            values = np.array(self.values[start : (start := start + len(grid.cells))])
            if len(values) < len(grid.cells):
                break
            measurements = pd.DataFrame(values, columns=self.head.measurements.columns, copy=False)
            cells = without_codes(grid.cells, self._coded, self._notation)
            part = replace(self.head, cells=cells, measurements=measurements)
            if self._is_qualified:
                with naming(self._path):
                    numbers = read_numbers(grid.cells, self._notation)
                    part = limits.qualified(part, grid, numbers, self._given)
            yield part
        if start != len(self.values):
            raise ValueError(f"{self._path} changed while it was being read.")

    def modelled(self) -> TableLike:
        """Return every row as a model takes it, on disk. Limits and errors need one more pass."""
        names = self.head.measurements.columns.tolist()
        if not self._is_qualified:
            return named(self.values, names)
        is_used = np.zeros(3, bool)

        def blocks() -> Iterator[Array]:
            for part in self.parts("Reading limits"):
                rows = measured(part.qualifiers.modelled(part.measurements))
                found, unknown = (rows.below, rows.above, rows.errors), np.full(rows.shape, np.nan)
                is_used[:] |= [cells is not None for cells in found]
                yield np.hstack([rows.table, *(unknown if at is None else at for at in found)])

        values, *rest = np.hsplit(_on_disk(blocks()), 4)
        used = [cells if flag else None for cells, flag in zip(rest, is_used, strict=True)]
        return Measured(named(values, names), *used) if is_used.any() else named(values, names)

    def _trimmed(self, grid: Grid) -> Grid:
        used = margins.used_columns(grid)
        if used and (used.start < self._used.start or used.stop > self._used.stop):
            raise ValueError("A column that has no name starts late. Name it, or add --no-stream.")
        grid = margins.with_columns(grid, self._used)
        return margins.without_rows(grid, margins.empty_rows(grid) & self._drops_empty_rows)

    def _grids(self, activity: str, n_rows: int | None = None) -> Iterator[Grid]:
        self._n_empty = 0
        with tqdm(desc=activity, total=n_rows, unit=" rows", leave=False, disable=None) as bar:
            for whole in read_grids(self._path, self._options, self._part_cells):
                grid = self._trimmed(whole)
                self._n_empty += len(whole.cells) - len(grid.cells)
                if len(grid.cells):
                    yield grid
                bar.update(len(grid.cells))

    def _copy_measurements(self, names: list[str], passed: dict[str, str]) -> dict[str, str]:
        """Set `values` and `n_gaps`. Return the columns to pass, now that every row is seen."""
        copied = [name for name in names if passed.get(name, EMPTY) in (*_UNJUDGED, ERRORS)]
        reasons = {name: passed.get(name, "") for name in names}
        n_gaps, is_whole = np.zeros(len(copied), int), np.ones(len(copied), bool)
        (low, high), empty_rows = np.full((2, len(copied)), np.nan), []
        self._is_qualified = self._options.qualifies

        def blocks() -> Iterator[Array]:
            for part in self._grids("Reading"):
                grid = replace(part, cells=part.cells.select(copied), header=copied)
                numbers = read_numbers(grid.cells, self._notation)
                margins.refuse_notes(part, numbers.values)
                empty_rows.append(margins.empty_rows(part))
                # A column that was empty so far is judged by the part in which it starts.
                unjudged = {name for name in copied if reasons[name] in _UNJUDGED}
                settled = ReadOptions(
                    numeric=[name for name in copied if reasons[name] in ("", ERRORS)],
                    keep=[name for name in copied if reasons[name] not in ("", ERRORS, *_UNJUDGED)],
                )
                found = choose_columns(grid, numbers, settled)
                reasons.update({name: found.get(name, "") for name in unjudged})
                low[:], high[:] = np.fmin(low, numbers.low), np.fmax(high, numbers.high)
                n_gaps[:] += np.isnan(numbers.values).sum(axis=1)
                is_whole[:] &= numbers.is_whole
                self._is_qualified |= bool(numbers.sides.any())
                yield numbers.values.T

        values, is_empty = _on_disk(blocks()), np.concatenate(empty_rows)
        if (n_empty := int(is_empty.sum())) and is_empty[-n_empty:].all():  # They only trail it.
            self._drops_empty_rows, self._n_empty = True, n_empty
            values, n_gaps[:] = values[:-n_empty], n_gaps - n_empty
        # Ticks and shuffled row numbers show themselves only in the whole column.
        forced = matching(names, [*self._options.columns, *self._options.numeric])
        for at, name in enumerate(copied):
            if reasons[name] not in ("", EMPTY) or name in forced or not is_whole[at]:
                continue
            if n_gaps[at] and are_ticks(low[at], high[at]):
                reasons[name] = TICKS
            elif not n_gaps[at] and are_row_numbers(values[:, at], name == names[0]):
                reasons[name] = ID
        is_modelled = np.array([not reasons[name] for name in copied], bool)
        if not is_modelled.all():
            parts = np.array_split(values, values.size // PART_CELLS + 1)
            values = _on_disk(part[:, is_modelled] for part in parts)
        self.values, self.n_gaps = values, int(n_gaps[is_modelled].sum())
        return {name: reason for name, reason in reasons.items() if reason}


def _on_disk(blocks: Iterable[Array]) -> Array:
    """Stack blocks of rows in a mapped file. The map outlives the handle, then frees the disk."""
    shape = 0, 0
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            np.ascontiguousarray(block).tofile(file)
            shape = shape[0] + len(block), block.shape[1]
        file.flush()
        return np.empty(shape) if 0 in shape else np.memmap(file, np.float64, "r", shape=shape)
