"""Parquet files, with what pandas keeps only in their metadata."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas.core.arrays.arrow.extension_types  # noqa: F401 (Or periods are read as integers.)
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from ppca_tfp.io.choices import matching
from ppca_tfp.io.sheet import Grid, ReadOptions
from ppca_tfp.io.strings import with_column


def read_parquet(path: Path, options: ReadOptions, part_cells: int | None) -> Iterator[Grid]:
    """Yield the table whole, or in parts of about `part_cells`."""
    with path.open("rb") as file:
        # Without a buffer, Arrow loads a whole row group, however large.
        stored = parquet.ParquetFile(file, buffer_size=2**16 if part_cells else 0, pre_buffer=False)
        width, n_rows, start = len(stored.schema_arrow), stored.metadata.num_rows, 0
        size = max(part_cells // width, 2) if part_cells and width and n_rows else None
        for part in stored.iter_batches(size) if size else [stored.read()]:
            cells = _as_in_pandas(pa.table(part), start, n_rows, options)
            start += len(cells)
            yield Grid(cells, cells.column_names)


def with_metadata(cells: pa.Table, source: pa.Schema) -> pa.Table:
    """Give pandas the index of the `source`, and the types of the columns that kept theirs."""
    if not (meta := source.pandas_metadata):
        return cells
    changed = {field.name for field, old in zip(cells.schema, source, strict=True) if field != old}
    meta["columns"] = [entry for entry in meta["columns"] if entry["field_name"] not in changed]
    return _described(cells, meta)


def _as_in_pandas(cells: pa.Table, start: int, n_rows: int, options: ReadOptions) -> pa.Table:
    """Restore categories of numbers, and make a column of an index of consecutive IDs."""
    if not (meta := cells.schema.pandas_metadata):
        return cells
    for index in (index for index in meta["index_columns"] if isinstance(index, dict)):
        ids, name = range(index["start"], index["stop"], index["step"]), index["name"]
        is_count = name is None and ids == range(n_rows)
        if len(ids) == n_rows and not is_count and str(name) not in cells.column_names:
            field, ids = str(name or "__index_level_0__"), ids[start : start + len(cells)]
            cells = cells.add_column(0, field, pa.array(np.arange(ids.start, ids.stop, ids.step)))
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            meta["columns"].append({"name": name, "field_name": field, **types})
            meta["index_columns"] = [field]
    as_numbers = matching(cells.column_names, options.numeric)
    plain = {field.name for field in cells.schema if not pa.types.is_dictionary(field.type)}
    for entry in meta["columns"]:
        name = entry["field_name"]
        if entry["pandas_type"] == "categorical" and name in plain - as_numbers:
            column, is_ordered = cells[name].combine_chunks(), entry["metadata"]["ordered"]
            levels = column.unique().drop_null().sort()
            coded = pa.DictionaryArray.from_arrays(
                pc.index_in(column, levels), levels, None, is_ordered
            )
            cells = with_column(cells, name, coded)
    return _described(cells, meta)


def _described(cells: pa.Table, meta: dict[str, Any]) -> pa.Table:
    return cells.replace_schema_metadata({"pandas": json.dumps(meta)})
