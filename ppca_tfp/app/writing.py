"""Writing tables, atomically. Whatever was in the input is written as it was."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.numerals import as_text, column_spread, rounded
from ppca_tfp.app.sheet import PARQUET, Sheet, Style, file_kind
from ppca_tfp.base.files import replacing
from ppca_tfp.base.frames import listing
from ppca_tfp.typing import Array, TableLike

_BLOCK_CELLS = 2**20
_WHOLE_FORMATS = (".xlsx", ".npy")
_TEXT_FORMATS = (".csv", ".tsv", ".tab", ".tds", ".txt", ".dat", ".data", "")


def write_table(
    path: str | os.PathLike[str], frame: pd.DataFrame, style: Style | None = None
) -> None:
    """Write a DataFrame, without its index, in the format that the extension names."""
    write_sheet(path, replace(Sheet.of(frame), style=style or Style()))


def write_sheet(
    path: str | os.PathLike[str], sheet: Sheet, filled: TableLike | None = None
) -> None:
    """Write a sheet, with the gaps in its measurements taken from `filled` (N, D), if given."""
    with appending(Path(path)) as append:
        append(sheet, filled)


@contextmanager
def appending(path: Path) -> Iterator[Callable[[Sheet, TableLike | None], None]]:
    """Yield a `write_sheet` for the parts of one table. The file appears only if all goes well."""
    kind, compression = file_kind(path)
    with ExitStack() as stack:
        draft = stack.enter_context(replacing(path))
        stream: Any = None
        encoder: Any = None

        def append(sheet: Sheet, filled: TableLike | None) -> None:
            nonlocal stream, encoder
            values = sheet.measurements.to_numpy(np.float64)
            if filled is not None:
                values = np.where(np.isnan(values), np.asarray(filled), values)
            if is_first := stream is None:
                check_format(path, sheet)
            if kind in _WHOLE_FORMATS:
                _write_whole(draft, _typed_cells(sheet, values), sheet.header)
            elif kind in PARQUET:
                from pyarrow.parquet import ParquetWriter

                cells = _typed_cells(sheet, values)
                stream = stream or stack.enter_context(ParquetWriter(draft, cells.schema))
                stream.write_table(cells)
            else:
                style = replace(sheet.style, separator=_separator(kind, sheet.style.separator))
                if is_first:
                    file = stack.enter_context(draft.open("wb"))
                    stream = stack.enter_context(pa.output_stream(file, compression))
                    encoder = codecs.getincrementalencoder(style.encoding)()
                for text in _text_blocks(sheet, values, style, with_header=is_first):
                    stream.write(encoder.encode(text))

        yield append


def check_format(path: Path, sheet: Sheet | None = None) -> None:
    """Refuse a file that could not hold the sheet, so that this is known before a long fit."""
    kind, compression = file_kind(path)
    if kind not in _TEXT_FORMATS and (compression or kind not in _WHOLE_FORMATS + PARQUET):
        raise ValueError(
            f"Cannot write {path}: name a .csv, .tsv or .txt file (each may end in .gz), or an "
            ".xlsx, .parquet or .npy file."
        )
    if sheet is None:
        return
    if sheet.is_part and kind in _WHOLE_FORMATS:
        raise ValueError(
            f"Cannot stream to {path}. Write CSV or Parquet, or load the table with --no-stream."
        )
    if kind == ".xlsx":
        from ppca_tfp.app.workbooks import MOST_COLUMNS, MOST_ROWS

        if sheet.cells.num_rows > MOST_ROWS or sheet.cells.num_columns > MOST_COLUMNS:
            raise ValueError(
                f"Cannot write {path}: a worksheet holds {MOST_ROWS:,} rows of {MOST_COLUMNS:,} "
                "columns at most. Write CSV or Parquet."
            )
    if kind == ".npy" and (labels := sheet.labels().select_dtypes(exclude="number")).shape[1]:
        raise ValueError(
            f"Cannot write {path}: npy holds only numbers, and would lose "
            f"{listing(labels.columns.tolist())}. Write CSV, xlsx or Parquet."
        )


def _separator(kind: str, original: str) -> str:
    if kind == ".csv":
        return "," if original in "\t " else original
    return "\t" if kind in (".tsv", ".tab") else original


def _typed_cells(sheet: Sheet, values: Array) -> pa.Table:
    """Put `values` (N, D) in the modelled columns, in their own types where those hold them."""
    modelled = dict(zip(sheet.measurements.columns, np.ascontiguousarray(values.T), strict=True))
    columns = []
    for name, column in zip(sheet.cells.column_names, sheet.cells.columns, strict=True):
        if name not in modelled:
            columns.append(sheet.label(name))
            continue
        numbers = pa.array(modelled[name], from_pandas=True)
        is_whole = pa.types.is_integer(column.type) and not (modelled[name] % 1 > 0).any()
        # The parts of a table must agree on their types, whatever each happens to hold.
        if (is_whole and not sheet.is_part) or pa.types.is_floating(column.type):
            with suppress(pa.ArrowInvalid):  # A filled cell lies beyond the type's range.
                numbers = numbers.cast(column.type)
        columns.append(numbers)
    cells = pa.table(columns, names=sheet.cells.column_names)
    is_alike = cells.schema.types == sheet.cells.schema.types
    return cells.replace_schema_metadata(sheet.cells.schema.metadata if is_alike else None)


def _write_whole(path: Path, cells: pa.Table, header: list[str] | None) -> None:
    if file_kind(path)[0] == ".xlsx":
        from ppca_tfp.app.workbooks import write_workbook

        return write_workbook(path, cells, header)
    with path.open("wb") as file:
        np.save(file, np.column_stack([column.to_numpy() for column in cells.columns]))


def _text_blocks(sheet: Sheet, values: Array, style: Style, with_header: bool) -> Iterator[str]:
    """Yield the file's text. Only the filled cells are formatted; the rest are copied."""
    n_rows, width = sheet.cells.shape
    if with_header and sheet.header is not None:
        yield _lines(_quoted(pa.array(sheet.header), style), width, style)
    positions = pd.Index(sheet.cells.column_names).get_indexer(sheet.measurements.columns)
    is_new = np.isnan(sheet.measurements.to_numpy(np.float64)) & ~np.isnan(values)
    spread = column_spread(values)
    block_rows = max(_BLOCK_CELLS // width, 256)
    for start in range(0, n_rows, block_rows):
        block = slice(start, start + block_rows)
        part = sheet.cells.slice(start, block_rows)
        rows, columns = np.nonzero(is_new[block])
        new = pa.array(rounded(values[block][rows, columns], spread[columns]))
        chunks = [chunk for column in part.columns for chunk in column.chunks]
        pool = pa.concat_arrays([as_text(chunk, style.decimal) for chunk in (*chunks, new)])
        # The pool holds the cells column by column, and then the new ones.
        order = np.arange(len(part) * width).reshape(width, -1).T.copy()
        order[rows, positions[columns]] = order.size + np.arange(len(new))
        yield _lines(_quoted(pool, style).take(order.ravel()), width, style)


def _quoted(cells: pa.Array, style: Style) -> pa.Array:
    cells = cells.fill_null("")
    special = f'{style.separator}"\r\n'
    text = cells.buffers()[2].to_pybytes()
    if style.separator != " " and not any(mark.encode() in text for mark in special):
        return cells
    pattern = rf'[\x{ord(style.separator):02x}"\r\n]'
    needs_quotes = pc.match_substring_regex(cells, pattern + "|^$" * (style.separator == " "))
    escaped = pc.replace_substring(cells.filter(needs_quotes), '"', '""')
    quoted = pc.binary_join_element_wise('"', escaped, '"', "")
    return pc.replace_with_mask(cells, needs_quotes, quoted)


def _lines(cells: pa.Array, width: int, style: Style) -> str:
    rows = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, width, dtype=np.int32), cells)
    lines = pc.binary_join(rows, style.separator)
    if width == 1:  # An empty line would not be read as a row.
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), style.newline)
    return text[0].as_py() + style.newline
