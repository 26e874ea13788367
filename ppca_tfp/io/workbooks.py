"""Workbooks: calamine reads those of Excel and LibreOffice, and XlsxWriter writes xlsx."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from ppca_tfp.data.frames import listing
from ppca_tfp.io.header import find_layout
from ppca_tfp.io.lines import Line, opening
from ppca_tfp.io.notation import looks_like_number
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet

MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384
_ROWS_EXAMINED = 300
_LARGEST_EXACT = 10**15
_LAYOUTS = {
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    **dict.fromkeys([datetime, pd.Timestamp], "yyyy-mm-dd hh:mm:ss"),
}

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Rows = list[list[Any]]
Span = tuple[tuple[int, int], tuple[int, int]]


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """Read one worksheet's values. A formula gives the result that was saved with it."""
    with path.open("rb") as file:
        try:
            title, rows, notes = _worksheet(file, path.suffix.lower(), options.sheet)
        except CalamineError as error:
            raise ValueError(f"This workbook cannot be read ({error}).") from None
    if path.suffix.lower() in (".xlsx", ".xlsm") and rows:
        _pad_with_zeros(path, title, rows)
    decimal = options.decimal or "."
    texts = (
        Line(line, [_text(value, decimal) or "" for value in row])
        for line, row in enumerate(rows, 1)
        if not options.leaves_out(line)
    )
    layout = find_layout(opening(texts), options)
    lines = [line for line in range(layout.first_line, len(rows) + 1) if line not in options.skip]
    columns = zip(*(rows[line - 1] for line in lines), strict=True)
    cells = pa.table({str(key): _column(values, decimal) for key, values in enumerate(columns)})
    return Grid(cells, layout.header, lines.__getitem__, None, notes + layout.notes)


def write_workbook(path: Path, cells: pa.Table, first: Sheet) -> None:
    """Write one worksheet, in which text stays text even if it starts with =."""
    from xlsxwriter import Workbook

    # It is built in memory, so that a full disk fails in one place.
    book = Workbook(content := BytesIO(), {"in_memory": True, "nan_inf_to_errors": True})
    worksheet = book.add_worksheet()
    layouts = {kind: book.add_format({"num_format": code}) for kind, code in _LAYOUTS.items()}
    for at, column in enumerate(cells.columns):
        for row, value in enumerate([*(first.header or ())[at : at + 1], *column.to_pylist()]):
            if value is None:
                continue
            if type(value) in layouts and getattr(value, "tzinfo", None) is None:
                worksheet.write_datetime(row, at, value, layouts[type(value)])
            elif isinstance(value, float) or (
                isinstance(value, int | Decimal) and abs(float(value)) < _LARGEST_EXACT
            ):
                worksheet.write(row, at, value)
            elif worksheet.write_string(row, at, str(value)):
                raise ValueError(
                    f"A workbook cannot hold {str(value)[:40]!r}, which is too long. Write CSV or "
                    "Parquet."
                )
    book.close()
    path.write_bytes(content.getvalue())


def _worksheet(file: IO[bytes], kind: str, wanted: str | None) -> tuple[str, Rows, tuple[str, ...]]:
    """Return the name and rows of the sheet wanted, or else of the first visible table."""
    book = CalamineWorkbook.from_filelike(file)
    if wanted is not None and wanted not in book.sheet_names:
        raise ValueError(f"There is no sheet {wanted!r}, only {listing(book.sheet_names)}.")
    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    for title in shown if wanted is None else [wanted]:
        sheet = book.get_sheet_by_name(title, load_merged_cells=kind != ".ods")
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        rows = [list(map(_shown, row)) for row in cells]
        _fill_merged(rows, sheet.merged_cell_ranges if kind != ".ods" else _spans(file, title))
        # A cover sheet holds words and a few numbers, and no table of them.
        n_numbers = (sum(looks_like_number(str(v)) for v in row) for row in rows[:_ROWS_EXAMINED])
        if wanted is not None or len(shown) == 1:
            return title, rows, ()
        if sum(count > 1 for count in n_numbers) > 1:
            return title, rows, (f"Read sheet {title!r} of {len(shown)}; --sheet picks another.",)
    raise ValueError(f"No sheet holds a table of numbers. Pick with --sheet: {listing(shown)}.")


def _shown(value: Any) -> Any:
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return value.value if isinstance(value, CellError) else value


def _spans(file: IO[bytes], title: str) -> Iterator[Span]:
    """Yield the merged cells of a sheet of an .ods file, which calamine does not report."""
    content = ZipFile(file).read("content.xml")
    if b"-spanned" not in content:
        return

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    tables = ElementTree.fromstring(content).iter(f"{_ODS}table")
    top = 0
    for row in next(t for t in tables if t.get(f"{_ODS}name") == title).iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def _fill_merged(rows: Rows, ranges: Iterable[Span]) -> None:
    """Give a merged cell's value to every row that it spans, and a number to every column too."""
    for (top, left), (bottom, right) in ranges:
        for value in rows[top][left : left + 1] if top < len(rows) else ():
            stop = min(right + 1, len(rows[top])) if isinstance(value, int | float) else left + 1
            for row in rows[top : bottom + 1]:
                row[left:stop] = [value] * (stop - left)


def _pad_with_zeros(path: Path, title: str, rows: Rows) -> None:
    """Make text of the IDs that a format shows as 007. calamine does not read formats."""
    with ZipFile(path) as book:
        styles = [book.read(name) for name in book.namelist() if name.endswith("styles.xml")]
    if not any(re.search(rb'formatCode="00+"', style) for style in styles):
        return
    from openpyxl import load_workbook

    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        styled = load_workbook(file, read_only=True)[title].iter_rows(1, len(rows), 1, len(rows[0]))
        for row, cells in zip(rows, styled, strict=False):
            for at, cell in enumerate(cells):
                if type(row[at]) is int and re.fullmatch("00+", cell.number_format or ""):
                    row[at] = str(row[at]).zfill(len(cell.number_format))


def _text(value: Any, decimal: str) -> str | None:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return None if value in (None, "") else str(value)


def _column(values: Sequence[Any], decimal: str) -> pa.Array:
    """Keep a column's type if its cells share one, and otherwise make it text."""
    kinds = {type(value).__name__ for value in values} - {"NoneType"}
    if kinds <= {"date", "datetime"} and "datetime" in kinds:
        values = [value and datetime.fromisoformat(value.isoformat()) for value in values]
    if kinds in ({"time"}, {"datetime"}, {"date", "datetime"}):
        unit = "ms" if any(value and value.microsecond for value in values) else "s"
        return pa.array(values, pa.time32(unit) if "time" in kinds else pa.timestamp(unit))
    is_exact = all(abs(value) < 2**53 for value in values if type(value) is int)
    if is_exact and (kinds <= {"int", "float"} or kinds in ({"date"}, {"bool"})):
        return pa.array(values)
    return pa.array([_text(value, decimal) for value in values], pa.string())
