"""Writing tables, atomically. Whatever was in the input is written as it was."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.base.files import replacing
from ppca_tfp.data.frames import listing
from ppca_tfp.io.formats import PARQUET, file_kind
from ppca_tfp.io.labelled import READSTAT, optional, write_arff, write_statistical
from ppca_tfp.io.sheet import Sheet, Style
from ppca_tfp.io.strings import holds_any
from ppca_tfp.typing import Array, TableLike

#: Takes a sheet, and the numbers (N, D) for its measurements.
Writer = Callable[[Sheet, Array], None]

_BLOCK_CELLS = 2**20
_SIGNIFICANT_DIGITS, _EXACT_POWERS_OF_TEN = 7, 22
_WHOLE_FORMATS = (".xlsx", ".npy", ".sav", ".dta", ".xpt", ".arff")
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
    with replacing(path) as draft, ExitStack() as files:
        kind, write = file_kind(path)[0], None

        def append(sheet: Sheet, filled: TableLike | None) -> None:
            nonlocal write
            if write is None:
                check_format(path, sheet)
                start = _text_writer if kind in _TEXT_FORMATS else _typed_writer
                write = start(draft, sheet, files)
            values = sheet.measurements.to_numpy(np.float64)
            write(sheet, values if filled is None else np.where(np.isnan(values), filled, values))

        yield append


def check_format(path: Path, sheet: Sheet | None = None) -> None:
    """Refuse a file that could not hold the sheet, so that this is known before a long fit."""
    kind, compression = file_kind(path)
    if kind not in _TEXT_FORMATS and (compression or kind not in _WHOLE_FORMATS + PARQUET):
        raise ValueError(
            f"Cannot write {path}: name a .csv, .tsv or .txt file (each may end in .gz), or an "
            ".xlsx, .parquet, .npy, .sav, .dta, .xpt or .arff file."
        )
    if kind in READSTAT or kind == ".arff":
        optional("arff" if kind == ".arff" else "pyreadstat")
    if sheet is None:
        return
    if kind in READSTAT:  # Each has its own rules for names, which one row is enough to try.
        with TemporaryDirectory() as folder:
            write_statistical(Path(folder, path.name), _plain(sheet.cells.slice(0, 1)), sheet)
    if sheet.is_part and kind in _WHOLE_FORMATS:
        raise ValueError(
            f"Cannot stream to {path}. Write CSV or Parquet, or load the table with --no-stream."
        )
    if kind == ".xlsx":
        from ppca_tfp.io.workbooks import MOST_COLUMNS, MOST_ROWS

        if sheet.cells.num_rows > MOST_ROWS or sheet.cells.num_columns > MOST_COLUMNS:
            raise ValueError(
                f"Cannot write {path}: a worksheet holds {MOST_ROWS:,} rows of {MOST_COLUMNS:,} "
                "columns at most. Write CSV or Parquet."
            )
    nested = [field.name for field in sheet.cells.schema if pa.types.is_nested(field.type)]
    if nested and kind in _TEXT_FORMATS:
        raise ValueError(f"Cannot write the lists in {listing(nested)} as text. Write Parquet.")
    if kind == ".npy" and (labels := sheet.labels().select_dtypes(exclude="number")).shape[1]:
        raise ValueError(
            f"Cannot write {path}: npy holds only numbers, and would lose "
            f"{listing(labels.columns.tolist())}. Write CSV, xlsx or Parquet."
        )


def _typed_writer(path: Path, first: Sheet, files: ExitStack) -> Writer:
    kind, stream = file_kind(path)[0], None

    def write(sheet: Sheet, values: Array) -> None:
        nonlocal stream
        cells = _typed_cells(sheet, values)
        if kind == ".xlsx":
            from ppca_tfp.io.workbooks import write_workbook

            write_workbook(path, _plain(cells), first)
        elif kind in (*READSTAT, ".arff"):
            (write_arff if kind == ".arff" else write_statistical)(path, _plain(cells), first)
        elif kind == ".npy":
            with path.open("wb") as file:
                np.save(file, np.column_stack([column.to_numpy() for column in cells.columns]))
        else:
            from ppca_tfp.io.parquet import with_metadata

            cells = with_metadata(cells, sheet.cells.schema)
            stream = stream or files.enter_context(_parquet_stream(path, cells.schema))
            stream.write_table(cells)

    return write


def _parquet_stream(path: Path, schema: pa.Schema) -> Any:
    from pyarrow.parquet import ParquetWriter

    # Filled cells never repeat, so a dictionary of their values costs time and saves no space.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return ParquetWriter(path, schema, use_dictionary=repeating)


def _typed_cells(sheet: Sheet, values: Array) -> pa.Table:
    """Put `values` (N, D) in the modelled columns, in their own types where those hold them."""
    modelled = dict(zip(sheet.measurements.columns, np.ascontiguousarray(values.T), strict=True))
    places = {name: place for place, name in enumerate(modelled)}
    columns, (low, high) = [], sheet.qualifiers.bounds(sheet.measurements)
    for name, column in zip(sheet.cells.column_names, sheet.cells.columns, strict=True):
        if name not in modelled:
            columns.append(sheet.label(name))
            continue
        if column.type == pa.float32():
            modelled[name] = _narrowed(modelled[name], low[:, places[name]], high[:, places[name]])
        numbers = pa.array(modelled[name], from_pandas=True)
        is_whole = pa.types.is_integer(column.type) and not (modelled[name] % 1 > 0).any()
        # The parts of a table must agree on their types, whatever each happens to hold.
        if (is_whole and not sheet.is_part) or pa.types.is_floating(column.type):
            with suppress(pa.ArrowInvalid):  # A filled cell lies beyond the type's range.
                numbers = numbers.cast(column.type)
        columns.append(numbers)
    return pa.table(columns, names=sheet.cells.column_names)


def _plain(cells: pa.Table) -> pa.Table:
    """Spell out periods, durations and UUIDs, which other formats would get as raw storage."""
    for at, kind in enumerate(cells.schema.types):
        if isinstance(kind, pa.BaseExtensionType) or pa.types.is_duration(kind):
            values = cells[at].to_pylist() if "uuid" in str(kind) else cells[at].to_pandas()
            text = pa.array([None if pd.isna(value) else str(value) for value in values], "string")
            cells = cells.set_column(at, cells.column_names[at], text)
    return cells


def _narrowed(values: Array, low: Array, high: Array) -> Array:
    """Round to 32 bits, but never onto or past a limit."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    inward = np.select([single >= high, single <= low], [-np.inf, np.inf], single)
    return np.where(np.isinf(single), values, np.nextafter(single, inward.astype(np.float32)))


def _text_writer(path: Path, first: Sheet, files: ExitStack) -> Writer:
    (kind, compression), style = file_kind(path), first.style
    if kind in (".tsv", ".tab"):
        style = replace(style, separator="\t")
    elif kind == ".csv" and style.separator.isspace():
        style = replace(style, separator=",")
    file = files.enter_context(path.open("wb"))
    stream = files.enter_context(pa.output_stream(file, compression))
    output = codecs.getwriter(style.encoding)(stream)
    if first.header is not None:
        output.write(_lines(_quoted(pa.array(first.header), style), len(first.header), style))

    def write(sheet: Sheet, values: Array) -> None:
        for text in _text_blocks(sheet, values, style):
            output.write(text)

    return write


def _text_blocks(sheet: Sheet, values: Array, style: Style) -> Iterator[str]:
    """Yield the rows' text. Only the filled cells are formatted; the rest are copied."""
    n_rows, width = sheet.cells.shape
    positions = pd.Index(sheet.cells.column_names).get_indexer(sheet.measurements.columns)
    is_new = np.isnan(sheet.measurements.to_numpy(np.float64)) & ~np.isnan(values)
    spread = np.fmax.reduce(values, initial=-np.inf) - np.fmin.reduce(values, initial=np.inf)
    low, high = sheet.qualifiers.bounds(sheet.measurements)
    block_rows = max(_BLOCK_CELLS // width, 256)
    for start in range(0, n_rows, block_rows):
        block = slice(start, start + block_rows)
        part = _plain(sheet.cells.slice(start, block_rows))
        rows, columns = np.nonzero(is_new[block])
        exact, least, most = (cells[block][rows, columns] for cells in (values, low, high))
        rounded = _rounded(exact, spread[columns])
        new = pa.array(np.where((least < rounded) & (rounded < most), rounded, exact))
        chunks = [chunk for column in part.columns for chunk in column.chunks]
        pool = pa.concat_arrays([_as_text(chunk, style.decimal) for chunk in (*chunks, new)])
        # The pool holds the cells column by column, and then the new ones.
        order = np.arange(len(part) * width).reshape(width, -1).T.copy()
        order[rows, positions[columns]] = order.size + np.arange(len(new))
        yield _lines(_quoted(pool, style).take(order.ravel()), width, style)


def _rounded(values: Array, spread: Array) -> Array:
    """Keep 7 digits of each value, or of its column's `spread` where that is smaller."""
    with np.errstate(all="ignore"):
        size = np.minimum(np.abs(values), spread)
        places = np.maximum(_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(size)), 0)
        factor = 10.0**places
        is_roundable = (places <= _EXACT_POWERS_OF_TEN) & (np.abs(values) * factor < 2**53)
        return np.where(is_roundable, np.rint(values * factor) / factor, values)


def _as_text(column: pa.Array, decimal: str) -> pa.Array:
    if column.type == pa.string():
        return column
    text = column.cast(pa.string())
    has_fraction = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
    return pc.replace_substring(text, ".", decimal) if has_fraction and decimal != "." else text


def _quoted(cells: pa.Array, style: Style) -> pa.Array:
    cells = cells.fill_null("")
    if style.separator != " " and not holds_any(cells, f'{style.separator}"\r\n'):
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
