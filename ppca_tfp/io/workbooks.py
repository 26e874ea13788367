"""Excel workbooks, in and out."""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import openpyxl
import pyarrow as pa
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from ppca_tfp.data.frames import listing
from ppca_tfp.io.header import find_layout
from ppca_tfp.io.lines import Line, opening
from ppca_tfp.io.notation import looks_like_number
from ppca_tfp.io.sheet import Grid, ReadOptions

MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384
_ROWS_EXAMINED = 300
_LONGEST_TEXT = 32_767
_LARGEST_EXACT = 10**15


def read_workbook(path: Path, options: ReadOptions) -> Grid:
    """Read one worksheet's values. A formula gives the result that was saved with it."""
    rows, notes = _worksheet(path, options.sheet)
    width = max(map(len, rows), default=0)
    rows = [
        [None] * width if line in options.skip else row + [None] * (width - len(row))
        for line, row in enumerate(rows, 1)
    ]
    decimal = options.decimal or "."
    texts = (
        Line(line, [_text(value, decimal) or "" for value in row])
        for line, row in enumerate(rows, 1)
    )
    layout = find_layout(opening(texts), options)
    lines = [line for line in range(layout.first_line, len(rows) + 1) if line not in options.skip]
    columns = zip(*(rows[line - 1] for line in lines), strict=True)
    cells = pa.table({str(key): _column(values, decimal) for key, values in enumerate(columns)})
    return Grid(cells, layout.header, lines.__getitem__, None, notes + layout.notes)


def write_workbook(path: Path, cells: pa.Table, header: list[str] | None) -> None:
    """Write one worksheet, in which text stays text even if it starts with =."""
    rows = list(zip(*(column.to_pylist() for column in cells.columns), strict=True))
    rows = rows if header is None else [tuple(header), *rows]
    for text in (value for row in rows for value in row if isinstance(value, str)):
        if len(text) > _LONGEST_TEXT or ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(
                f"A workbook cannot hold {text[:40]!r}, which is too long or has a control "
                "character. Write CSV or Parquet."
            )
    book = openpyxl.Workbook(write_only=True)
    worksheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if value is None or isinstance(value, float):
            return value
        is_long = isinstance(value, int) and abs(value) >= _LARGEST_EXACT
        has_zone = getattr(value, "tzinfo", None) is not None
        if is_long or has_zone or isinstance(value, str | bytes | list | dict):
            value = WriteOnlyCell(worksheet, str(value))
            value.data_type = "s"
        return value

    for row in rows:
        worksheet.append(list(map(cell, row)))
    book.save(path)


def _worksheet(path: Path, wanted: str | None) -> tuple[list[list[Any]], tuple[str, ...]]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if wanted is not None and wanted not in sheets:
                raise ValueError(f"There is no sheet {wanted!r}, only {listing(list(sheets))}.")
            for title in sheets if wanted is None else [wanted]:
                sheets[title].reset_dimensions()  # The declared range is often wrong.
                rows = [list(map(_shown, row)) for row in sheets[title].iter_rows()]
                # A cover sheet holds words and a few numbers, and no table of them.
                n_numeric = sum(sum(map(_is_number, row)) > 1 for row in rows[:_ROWS_EXAMINED])
                if n_numeric > 1 or wanted is not None or len(sheets) == 1:
                    note = f"Read sheet {title!r} of {len(sheets)}; --sheet picks another."
                    return rows, (note,) if wanted is None and len(sheets) > 1 else ()
        except (BadZipFile, KeyError, ParseError) as error:
            raise ValueError(f"This is not a whole xlsx workbook ({error}).") from None
    raise ValueError(f"No sheet holds a table of numbers. Pick with --sheet: {listing([*sheets])}.")


def _is_number(value: Any) -> bool:
    return looks_like_number(str(value))


def _shown(cell: Any) -> Any:
    """Return a cell's value; as text if its format gives it leading zeros."""
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    return value


def _text(value: Any, decimal: str) -> str | None:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    return None if value in (None, "") else str(value)


def _column(values: Sequence[Any], decimal: str) -> pa.Array:
    """Keep a column's type if its cells share one, and otherwise make it text."""
    kinds = {type(value).__name__ for value in values} - {"NoneType"}
    if kinds <= {"date", "datetime"} and "datetime" in kinds:
        moments = [value and datetime.fromisoformat(value.isoformat()) for value in values]
        has_fraction = any(moment and moment.microsecond for moment in moments)
        return pa.array(moments, pa.timestamp("ms" if has_fraction else "s"))
    is_exact = all(abs(value) < 2**53 for value in values if type(value) is int)
    if is_exact and (kinds <= {"int", "float"} or kinds in ({"date"}, {"bool"})):
        return pa.array(values)
    return pa.array([_text(value, decimal) for value in values], pa.string())
