"""Text files: CSV, TSV and space-aligned columns."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ppca_tfp.io.header import Layout, find_layout
from ppca_tfp.io.lines import Line, opening, table_rows
from ppca_tfp.io.notation import looks_like_number
from ppca_tfp.io.sheet import GAP_WORDS, Grid, ReadOptions, Style, unique_names
from ppca_tfp.io.strings import end_to_end, holds_any, is_text

_SEPARATORS = "\t;|,"
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_BYTES_EXAMINED, _BYTES_SEARCHED = 2**20, 2**16
_MOST_LINES_IN_A_CELL = 1000

# Split at the wrong separator, a wide table's whole line is one field.
csv.field_size_limit(2**31 - 1)


class Plain(NamedTuple):
    """Columns, by position, that are expected to hold only plain numbers and these `gaps`.

    Arrow converts them as it splits the rows. If it cannot, every column is read as text.
    Those that are `whole` are read as text if any cell has a leading zero, as an ID may.
    """

    columns: list[int]
    whole: list[int]
    gaps: list[str]
    decimal: str


def read_text(
    stream: io.BufferedReader,
    options: ReadOptions,
    part_size: int | None,
    plain: Plain | None = None,
) -> Iterator[Grid]:
    """Read the cells as strings, but for `plain` ones: in parts of about `part_size`, or in one."""
    # Excel needs the mark again, or it garbles every accent.
    encoding = options.encoding or "utf-8" + "-sig" * stream.peek(3).startswith(codecs.BOM_UTF8)
    parts = _utf8_parts(stream, options, part_size)
    data, _ = first = next(parts, (b"", 0))
    separator, head = _split_opening(data, options)
    layout = find_layout(head, options)
    is_windows = data.endswith(b"\r", 0, max(data.find(b"\n"), 0))
    decimal = plain.decimal if plain else "."
    style = Style(separator, decimal, "\r\n" if is_windows else "\n", encoding)
    for data, lines_before in chain([first], parts):
        yield _grid(data, lines_before, layout, style, plain)


def _utf8_parts(
    stream: IO[bytes], options: ReadOptions, size: int | None
) -> Iterator[tuple[bytes, int]]:
    """Yield runs of whole rows, each with the number of lines before it."""
    lines_before = 0
    try:
        text = io.TextIOWrapper(stream, options.encoding or "utf-8", newline="")
        while data := (text.read(size) + text.readline()).removeprefix("\ufeff").encode():
            if size and data.count(b'"') % 2:  # Read on to the end of the quoted cell.
                for line in islice(text, _MOST_LINES_IN_A_CELL):
                    data += line.encode()
                    if line.count('"') % 2:
                        break
            if options.skip or lines_before + 1 < (options.header or 0):
                data = b"".join(
                    line[len(line.rstrip(b"\r\n")) :] if options.leaves_out(number) else line
                    for number, line in enumerate(data.splitlines(True), lines_before + 1)
                )
            yield data, lines_before
            if size:
                lines_before += data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"This is not {options.encoding or 'UTF-8'} text ({error}). Name its encoding with "
            "--encoding: Excel on Windows saves CSV as cp1252, and Unicode text as utf-16."
        ) from None


def _split_opening(data: bytes, options: ReadOptions) -> tuple[str, list[Line]]:
    """Find the separator that cuts the most numbers out of the first rows, and split them."""

    @cache
    def head(mark: str) -> list[Line]:
        return opening(_split_lines(data, mark))

    @cache
    def sample(mark: str) -> list[list[str]]:
        rows = [row for row in table_rows(head(mark)) if len(row.fields) > 1]
        return [row.fields[:60] for row in rows[:3] + rows[3:][-7:]]

    @cache
    def merit(mark: str) -> tuple[bool, bool, int]:
        counts = [sum(map(looks_like_number, fields)) for fields in sample(mark)]
        # Numbers listed within a cell may outnumber the columns, but no header matches them.
        return any(counts), 0 in counts[:3], sum(counts)

    def is_space_aligned() -> bool:
        """Say whether the commas are decimal marks, or part of the text, in aligned columns."""
        has_numbers, has_header, _ = merit(",")
        if has_numbers and has_header:
            return False
        words = [word for fields in sample(",")[1:] for word in ",".join(fields).split()]
        if has_numbers and not all(looks_like_number(word) for word in words if "," in word):
            return False
        is_regular = 2 * len(table_rows(head(" "))) > len(table_rows(head(",")))
        return is_regular and any(map(looks_like_number, words)) and bool(sample(" "))

    if options.sep:
        separator = _SPELLED_OUT.get(options.sep, options.sep)
        if len(separator.encode()) != 1:
            raise ValueError(f"--sep must be one character, 'tab' or 'space'; got {options.sep!r}.")
    elif data[:4] == b"sep=" and data[5:6] in (b"\r", b"\n"):
        separator = chr(data[4])
    else:
        present = [mark for mark in _SEPARATORS if data.find(ord(mark), 0, _BYTES_EXAMINED) >= 0]
        separator = max(filter(sample, present), key=merit, default="")
        if not separator:
            separator = " " if sample(" ") else ","
        elif separator == "," and is_space_aligned():
            separator = " "
        if separator == "," and _is_one_column(head(","), options):
            separator = ";"
    return separator, head(separator)


def _is_one_column(head: list[Line], options: ReadOptions) -> bool:
    """Say whether the commas are decimal marks; ask if they may be, and no option settles it."""
    rows = [line for line in head if not line.is_comment]
    if rows and len(rows[-1].fields) > 1 and not looks_like_number(",".join(rows[-1].fields)):
        return False  # As in most tables, which spares a look at every row.
    is_number = (looks_like_number(",".join(row.fields)) for row in rows)
    first = next((place for place, found in enumerate(is_number) if found), len(rows))
    split = [row for row in rows[first:] if len(row.fields) > 1]
    if not split or not all(looks_like_number(",".join(row.fields)) for row in split):
        return False
    # "a,b" names two columns, but "Weight, kg" may name one.
    is_named = any(cell[:1] != " " for row in rows[:first][-1:] for cell in row.fields[1:])
    if not is_named and options.decimal is None:
        raise ValueError(
            f"{','.join(split[0].fields)!r} in line {split[0].number} could be one number or two. "
            "Add --decimal ',' for one column with decimal commas, or --sep ',' to split it."
        )
    return not is_named and options.decimal == ","


def _grid(
    data: bytes, lines_before: int, layout: Layout, style: Style, plain: Plain | None
) -> Grid:
    """Split the rows with Arrow if they are tidy, and otherwise line by line, which is slow."""
    separator, names = style.separator, unique_names(layout.header or [""] * layout.width)

    def rows() -> Iterator[Line]:
        return _data_rows(_split_lines(data, separator, lines_before), layout, separator)

    def line_of(row: int) -> int:
        return next(islice(rows(), row, None)).number

    n_above = max(layout.first_line - 1 - lines_before, 0)
    cells = _split_tidy(data, separator, names, n_above, plain) if plain else None
    if cells is None:
        cells = _split_tidy(data, separator, names, n_above, Plain([], [], [""], "."))
    if cells is None:
        flat = pa.array((cell or None for row in rows() for cell in row.fields), pa.string())
        starts = np.arange(0, len(flat), len(names))
        cells = pa.table([flat.take(starts + column) for column in range(len(names))], names)
    if b'"' in data and (row := _row_with_open_quote(cells, separator)) is not None:
        raise ValueError(
            f'A quote (") in line {line_of(row)} is never closed on that line, so the rows below '
            f"it would be lost. Close it, or leave the line out with --skip {line_of(row)}."
        )
    return Grid(cells, layout.header, line_of, style, layout.notes)


def _split_tidy(
    data: bytes, separator: str, names: list[str], n_above: int, plain: Plain
) -> pa.Table | None:
    above = islice(io.TextIOWrapper(io.BytesIO(data), "latin-1", newline=""), n_above)
    start = sum(map(len, above))
    if separator == " " and data.find(b'"', start) == data.find(b"#", start) == -1:
        data = b"\n".join([b" ".join(line.split()) for line in data[start:].splitlines()])
        start = 0
    elif _is_padded(data, separator):
        return None
    is_padded = plain.whole and _has_leading_zero(data, start, separator)
    numeric = {*plain.columns} - {*(plain.whole if is_padded else ())}
    types = {name: pa.float64() if at in numeric else pa.string() for at, name in enumerate(names)}
    # Arrow pays for each column of each block, so wide tables get long blocks.
    block_size = min(max(2**20, 2**12 * len(names)), 2**30)
    try:
        cells = arrow_csv.read_csv(
            pa.py_buffer(data)[start:],
            arrow_csv.ReadOptions(
                column_names=names, block_size=block_size, use_threads=len(data) > block_size
            ),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=plain.gaps,
                strings_can_be_null=plain.gaps == [""],
                decimal_point=plain.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if plain.gaps == [""]:
        return cells
    # Arrow has one list of gaps for all columns, and NA may be a level in those of text.
    for at in (at for at in range(len(names)) if at not in numeric):
        if pc.any(is_empty := pc.equal(pc.binary_length(cells[at]), 0)).as_py():
            cells = cells.set_column(at, names[at], pc.if_else(is_empty, None, cells[at]))
    return cells


def _has_leading_zero(data: bytes, start: int, separator: str) -> bool:
    """Say whether a cell from `start` on begins as 007 does. The blocks stay in the cache."""
    for at in range(start, len(data), _BYTES_SEARCHED):
        block = np.frombuffer(b"\n" + data[max(at - 2, start) : at + _BYTES_SEARCHED], np.uint8)
        before = block[:-2]
        is_first = (before == ord(separator)) | (before <= ord('"'))
        is_first[0] = at == start
        if (is_first & (block[1:-1] == ord("0")) & (block[2:] - ord("0") < 10)).any():
            return True
    return False


def _split_lines(data: bytes, separator: str, lines_before: int = 0) -> Iterator[Line]:
    text: Iterable[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    if separator == " ":
        text = (line.strip().replace("\t", " ") + "\n" for line in text)
    # A quote in a comment opens nothing.
    text = (line.replace('"', "") if line.startswith("# ") else line for line in text)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=_is_padded(data, separator))
    number = lines_before + 1
    for fields in reader:
        yield Line(number, fields)
        number = lines_before + reader.line_num + 1


def _is_padded(data: bytes, separator: str) -> bool:
    """Say whether spaces follow the separators where a strict parser would trip on them."""
    if separator == " " or data.find(b'"', 0, _BYTES_EXAMINED) < 0:
        return separator == " "
    start = data[:_BYTES_EXAMINED]
    if f'{separator} "'.encode() not in start:
        return False
    rows = csv.reader(io.StringIO(start.decode("latin-1"), newline=""), delimiter=separator)
    return any(cell.startswith(' "') for row in rows for cell in row)


def _data_rows(lines: Iterable[Line], layout: Layout, separator: str) -> Iterator[Line]:
    """Yield the rows of the table, without blank lines and comments. Refuse a ragged one."""
    for line in lines:
        fields, fits = line.fields, len(line.fields) == layout.width
        if line.number < layout.first_line or (line.is_blank and not fits):
            continue
        if line.is_comment:  # A row's first cell may also start with #, as a colour does.
            is_prose = not any(looks_like_number(cell) or cell in GAP_WORDS for cell in fields)
            is_set_apart = fields[0].lstrip()[1:2] in ("", " ", "#")
            if (is_prose or is_set_apart) and not fits:
                continue
            if is_prose and is_set_apart and separator == " ":  # Its words may fit by chance.
                continue
        if len(fields) < layout.width or any(fields[layout.width :]):
            raise line.ragged(layout.width)
        yield line if fits else Line(line.number, fields[: layout.width])


def _row_with_open_quote(cells: pa.Table, separator: str) -> int | None:
    """Find a quoted cell that has swallowed rows, as against one with line breaks in its text."""
    per_row, rows = cells.num_columns - 1, []
    for column in cells.itercolumns():
        if not is_text(column.type) or not any(holds_any(chunk, "\r\n") for chunk in column.chunks):
            continue
        text = end_to_end([column])
        for row in pc.indices_nonzero(pc.match_substring_regex(text, r"[\r\n]")).to_pylist():
            cell = text[row].as_py().rstrip("\r\n")
            lines = [line.split(separator) for line in re.split(r"[\r\n]+", cell)]
            counts = [len(fields) - 1 for fields in lines]
            fits = sum(counts) == per_row * (len(lines) - 1)
            fits = fits or 2 * counts[1:-1].count(per_row) > len(counts[1:-1])
            if len(cells) == 1:  # Then the row's width says nothing about the table's.
                fits = any(looks_like_number(c) and c == c.strip() for c in chain(*lines[1:]))
            if len(lines) > 1 and fits and any(map(looks_like_number, chain(*lines))):
                rows.append(row)
                break
    return min(rows, default=None)
