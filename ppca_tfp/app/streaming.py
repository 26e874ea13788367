"""A table for a command to work on: loaded whole, or streamed in parts if it is large."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from ppca_tfp.app import padding
from ppca_tfp.app.columns import choose_columns, kind_of_label, matching
from ppca_tfp.app.formats import CHARACTERS_A_CELL, naming, read_grids
from ppca_tfp.app.parsing import parse_columns
from ppca_tfp.app.sheet import PARQUET, WORKBOOKS, Grid, ReadOptions, Sheet, file_kind
from ppca_tfp.app.tables import as_sheet, find_notation, read_sheet
from ppca_tfp.base.arguments import generator
from ppca_tfp.base.sources import named
from ppca_tfp.typing import Array, TableLike

#: Tables with more cells than this are streamed, unless the user says otherwise.
MOST_CELLS_LOADED = 2**25
PART_CELLS = 2**20
#: A model that needs its rows in memory is fitted to this many cells, within the limits on rows.
SAMPLE_CELLS, FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS = 2**22, 1_000, 100_000

_TYPICAL_COMPRESSION = 4
_FEWEST_CELLS_SAMPLED = 20


@dataclass(frozen=True)
class Loaded:
    """A table in memory, which is its own only part."""

    head: Sheet

    @property
    def n_rows(self) -> int:
        """N."""
        return len(self.head.measurements)

    @property
    def n_gaps(self) -> int:
        """The number of gaps in the modelled columns."""
        return int(np.isnan(self.head.measurements.to_numpy(np.float64)).sum())

    def parts(self, activity: str) -> Iterator[Sheet]:
        """Yield the table."""
        yield self.head

    def training_rows(self, model: Any, seed: int) -> TableLike:
        """Return the measurements, (N, D)."""
        return self.head.measurements


class Streamed:
    """A table that is never in memory at once.

    A first pass checks every cell and copies the measurements to a temporary file, for a model
    to fit. `parts` then reads the table again, with its text, for writing.

    Attributes
    ----------
    head : the first part, which shows the columns and the style.
    """

    def __init__(self, path: Path, options: ReadOptions, part_cells: int) -> None:
        self._path, self._options, self._part_cells = path, options, part_cells
        self.n_rows = self._n_blank = 0
        with naming(path):
            first = next(read_grids(path, options, part_cells))
            self._used = padding.used_columns(first)
            self._drops_blank_rows = padding.blank_rows(padding.named(first, self._used))[1]
            first = self._trimmed(first)
            self._notation = find_notation(first, options)
            parsed = parse_columns(first.cells, self._notation)
            self._passed = choose_columns(first, parsed, options)
            self._copy_measurements(pd.Index(first.cells.column_names))
        notes = [*first.notes, "Streaming it in parts; --no-stream loads it whole."]
        notes += [f"Left out {self._n_blank:,} empty row(s)."] if self._n_blank else []
        head = as_sheet(first, parsed, self._passed, self._notation)
        self.head = replace(head, is_part=True, notes=tuple(notes))
        self.n_gaps = self._values.size - int(self._counts.sum())

    def parts(self, activity: str) -> Iterator[Sheet]:
        """Yield the table's rows in order, a part at a time."""
        start = 0
        for grid in self._grids(activity, self.n_rows):
            values = np.array(self._values[start : (start := start + len(grid.cells))])
            if len(values) < len(grid.cells):
                break
            measurements = pd.DataFrame(values, columns=self.head.measurements.columns, copy=False)
            yield replace(self.head, cells=grid.cells, measurements=measurements)
        if start != self.n_rows:
            raise ValueError(f"{self._path} changed while it was being read.")

    def training_rows(self, model: Any, seed: int) -> TableLike:
        """Return every row, on disk, if `model` can read them by blocks; or else a sample."""
        names = self.head.measurements.columns
        if model.__sklearn_tags__().target_tags.required:
            raise ValueError("A classifier is fitted to a table in memory: add --no-stream.")
        if model._fits_by_blocks and getattr(model, "method", None) not in ("vi", "hmc"):
            return named(self._values, names.tolist())
        size = np.clip(SAMPLE_CELLS // len(names), FEWEST_SAMPLE_ROWS, MOST_SAMPLE_ROWS)
        rows = generator(seed, "rows").choice(self.n_rows, min(size, self.n_rows), replace=False)
        rows.sort()
        # A column that is seldom observed could be missed altogether.
        is_rare = np.isfinite(self._values[rows]).sum(axis=0) < _FEWEST_CELLS_SAMPLED
        for column in np.flatnonzero(is_rare):
            observed = np.flatnonzero(np.isfinite(self._values[:, column]))
            rows = np.union1d(rows, observed[:: max(len(observed) // _FEWEST_CELLS_SAMPLED, 1)])
        return pd.DataFrame(np.asarray(self._values[rows]), columns=names, copy=False)

    def _trimmed(self, grid: Grid) -> Grid:
        used = padding.used_columns(grid)
        if used and (used.start < self._used.start or used.stop > self._used.stop):
            raise ValueError("A column that has no name starts late. Name it, or add --no-stream.")
        grid = padding.named(grid, self._used)
        return padding.without_rows(grid, padding.blank_rows(grid)[0] & self._drops_blank_rows)

    def _grids(self, activity: str, n_rows: int | None = None) -> Iterator[Grid]:
        self._n_blank = 0
        with tqdm(desc=activity, total=n_rows, unit=" rows", leave=False, disable=None) as bar:
            for whole in read_grids(self._path, self._options, self._part_cells):
                grid = self._trimmed(whole)
                self._n_blank += len(whole.cells) - len(grid.cells)
                if len(grid.cells):
                    yield grid
                bar.update(len(grid.cells))

    def _copy_measurements(self, names: pd.Index) -> None:
        """Copy the columns that may be measurements, then drop those that prove not to be."""
        passed, options = self._passed, self._options
        candidates = [name for name in names if passed.get(name, "empty") == "empty"]
        counts, is_whole = np.zeros(len(candidates), int), np.ones(len(candidates), bool)
        with tempfile.TemporaryFile() as file:
            for grid in self._grids("Reading"):
                if candidates:
                    grid = replace(grid, cells=grid.cells.select(candidates))
                    parsed = parse_columns(grid.cells, self._notation)
                    # A column that was empty so far is judged by the part in which it starts.
                    numeric = [name for name in candidates if name not in passed]
                    texts = [name for name in candidates if passed.get(name, "empty") != "empty"]
                    found = choose_columns(grid, parsed, ReadOptions(numeric=numeric, keep=texts))
                    for name in set(candidates) - {*numeric, *texts}:
                        passed[name] = found.get(name, "")
                    passed = {name: reason for name, reason in passed.items() if reason}
                    counts += np.isfinite(parsed.values).sum(axis=1)
                    is_whole &= parsed.is_whole
                    file.write(np.ascontiguousarray(parsed.values.T).data)
                self.n_rows += len(grid.cells)
            values = _mapped(file, self.n_rows, len(candidates))

        # Shuffled row numbers show themselves only in the whole column.
        forced = matching(names.tolist(), [*options.columns, *options.numeric])
        for column in np.flatnonzero(is_whole & (counts == self.n_rows)):
            name = candidates[column]
            is_open = name not in passed and name not in forced
            if is_open and (
                kind := kind_of_label(name, values[:, column], False, name == names[0])
            ):
                passed[name] = kind
        is_modelled = np.array([name not in passed for name in candidates], bool)
        self._passed = {name: passed[name] for name in names if name in passed}
        self._values, self._counts = _only_columns(values, is_modelled), counts[is_modelled]


Source = Loaded | Streamed


def open_table(path: Path, options: ReadOptions, stream: bool | None, part_cells: int) -> Source:
    """Load a table, or stream it: as asked, or else if it is large and its format allows."""
    can_stream = path.is_file() and file_kind(path)[0] not in (*WORKBOOKS, ".npy")
    if stream and not can_stream:
        raise ValueError(f"{path} cannot be streamed: only text and Parquet files on disk can.")
    if stream is None and can_stream:
        stream = _rough_cells(path) > MOST_CELLS_LOADED
    return Streamed(path, options, part_cells) if stream else Loaded(read_sheet(path, options))


def _rough_cells(path: Path) -> int:
    kind, compression = file_kind(path)
    if kind in PARQUET:
        from pyarrow import parquet

        with naming(path), path.open("rb") as file:
            metadata = parquet.read_metadata(file)
        return metadata.num_rows * metadata.num_columns
    return path.stat().st_size * (_TYPICAL_COMPRESSION if compression else 1) // CHARACTERS_A_CELL


def _mapped(file: IO[bytes], n_rows: int, n_columns: int) -> Array:
    """Map a file of float64 rows. The map outlives the file's handle, and then frees the disk."""
    file.flush()
    shape = n_rows, n_columns
    return np.memmap(file, np.float64, "r", shape=shape) if n_columns else np.empty(shape)


def _only_columns(values: Array, is_kept: np.ndarray) -> Array:
    if is_kept.all():
        return values
    step = max(PART_CELLS // values.shape[1], 1)
    with tempfile.TemporaryFile() as file:
        for start in range(0, len(values), step):
            file.write(np.ascontiguousarray(values[start : start + step, is_kept]).data)
        return _mapped(file, len(values), int(is_kept.sum()))
