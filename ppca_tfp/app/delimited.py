"""Text files: CSV, TSV and space-aligned columns, compressed or not."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ppca_tfp.app.layout import Layout, Record, find_layout, opening, ragged, table_rows
from ppca_tfp.app.numerals import GAP_WORDS, looks_like_number
from ppca_tfp.app.sheet import Grid, ReadOptions, Style, file_kind

_SEPARATORS = "\t;|,"
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}
_BYTES_EXAMINED = 2**20
_MOST_LINES_IN_A_CELL = 1000

# Split at the wrong separator, a wide table's whole line is one field.
csv.field_size_limit(2**31 - 1)


def read_delimited(path: Path, options: ReadOptions, part_size: int | None) -> Iterator[Grid]:
    """Read every cell as a string: in parts of about `part_size` characters, or else in one."""
    parts = _utf8_parts(path, options, part_size)
    data, _ = first = next(parts, (b"", 0))
    separator = _SPELLED_OUT.get(options.sep or "", options.sep) or _find_separator(data)
    if len(separator.encode()) != 1:
        raise ValueError(f"--sep must be one character, 'tab' or 'space'; got {options.sep!r}.")
    head = opening(_records(data, separator))
    if separator == "," and not options.sep and _is_one_column(head, options):
        separator = ";"
        head = opening(_records(data, separator))
    layout = find_layout(head, options)
    newline = "\r\n" if data[: data.find(b"\n")].endswith(b"\r") else "\n"
    style = Style(separator, newline=newline, encoding=options.encoding or "utf-8")
    for data, lines_before in chain([first], parts):
        yield _grid(data, lines_before, layout, style)


def _grid(data: bytes, lines_before: int, layout: Layout, style: Style) -> Grid:
    separator = style.separator

    def rows() -> Iterator[Record]:
        return _data_rows(_records(data, separator, lines_before), layout)

    def line_of(row: int) -> int:
        return next(islice(rows(), row, None)).line

    n_above = max(layout.first_line - 1 - lines_before, 0)
    cells = _read_tidy(data, separator, layout.width, n_above)
    cells = cells or _from_records(rows(), layout.width)
    if b'"' in data:
        for row in _rows_that_swallow(cells, separator):
            raise ValueError(f'A quote (") in line {line_of(row)} is never closed on that line.')
    return Grid(cells, layout.header, line_of, style, layout.notes)


def _utf8_parts(path: Path, options: ReadOptions, size: int | None) -> Iterator[tuple[bytes, int]]:
    """Yield runs of whole rows, each with the number of lines before it."""
    lines_before = 0
    with path.open("rb") as file, pa.input_stream(file, file_kind(path)[1]) as stream:
        try:
            text = io.TextIOWrapper(stream, options.encoding or "utf-8-sig", newline="")
            while data := (text.read(size) + text.readline()).encode():
                if size:
                    data += _rest_of_quote(data, text)
                if options.skip:
                    lines = enumerate(data.splitlines(keepends=True), lines_before + 1)
                    data = b"".join(
                        _blank(line) if n in options.skip else line for n, line in lines
                    )
                yield data, lines_before
                if size:
                    lines_before += data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"This is not {options.encoding or 'UTF-8'} text ({error}). Name its encoding with "
                "--encoding: Excel on Windows saves CSV as cp1252, and Unicode text as utf-16."
            ) from None


def _rest_of_quote(data: bytes, lines: Iterable[str]) -> bytes:
    """Read on to the end of a quoted cell that holds line breaks, if `data` stops within one."""
    rest, n_quotes = [], data.count(b'"')
    for line in islice(lines, _MOST_LINES_IN_A_CELL * (n_quotes % 2)):
        rest.append(line)
        n_quotes += line.count('"')
        if n_quotes % 2 == 0:
            break
    return "".join(rest).encode()


def _blank(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :]


def _records(data: bytes, separator: str, lines_before: int = 0) -> Iterator[Record]:
    lines: Iterable[str] = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    # A quote in a comment opens nothing.
    lines = (line.replace('"', "") if line.startswith("# ") else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=_is_padded(data, separator))
    line = lines_before + 1
    for fields in reader:
        yield Record(line, fields)
        line = lines_before + reader.line_num + 1


def _is_padded(data: bytes, separator: str) -> bool:
    """Say whether spaces follow the separators where a strict parser would trip on them."""
    if separator == " " or data.find(b'"', 0, _BYTES_EXAMINED) < 0:
        return separator == " "
    start = data[:_BYTES_EXAMINED]
    if f'{separator} "'.encode() not in start:
        return False
    rows = csv.reader(io.StringIO(start.decode("latin-1"), newline=""), delimiter=separator)
    return any(cell.startswith(' "') for row in rows for cell in row)


def _find_separator(data: bytes) -> str:
    """Take the separator that cuts the most numbers out of the first rows."""
    start = data[:_BYTES_EXAMINED]
    if start[:4] == b"sep=" and start[5:6] in b"\r\n":
        return chr(start[4])

    def sample(separator: str) -> list[list[str]]:
        rows = table_rows(opening(_records(data, separator)))
        return [row.fields[:60] for row in rows[:3] + rows[3:][-7:] if len(row.fields) > 1]

    def merit(mark: str) -> tuple[bool, bool, int]:
        counts = [sum(map(looks_like_number, fields)) for fields in samples[mark]]
        # Numbers listed within a cell may outnumber the columns, but no header matches them.
        return any(counts), 0 in counts[:3], sum(counts)

    samples = {
        mark: rows for mark in _SEPARATORS if mark.encode() in start and (rows := sample(mark))
    }
    if not samples:
        return " " if sample(" ") else ","
    best = max(samples, key=merit)
    if best == ",":
        # Commas that all lie within numbers are decimal commas, in space-aligned columns.
        words = [word for fields in samples[best][1:] for word in ",".join(fields).split()]
        is_inside = all(looks_like_number(word) for word in words if "," in word)
        has_numbers, has_header, _ = merit(best)
        is_doubtful = not has_numbers or (is_inside and not has_header)
        if is_doubtful and any(map(looks_like_number, words)) and sample(" "):
            return " "
    return best


def _is_one_column(head: list[Record], options: ReadOptions) -> bool:
    """Say whether the commas are decimal marks; ask if they may be, and no option settles it."""
    rows = [record for record in head if not record.is_comment]
    is_number = [looks_like_number(",".join(row.fields)) for row in rows]
    first = is_number.index(True) if any(is_number) else len(rows)
    split = [row for row in rows[first:] if len(row.fields) > 1]
    if not split or not all(looks_like_number(",".join(row.fields)) for row in split):
        return False
    # "a,b" names two columns, but "Weight, kg" may name one.
    is_named = any(cell[:1] != " " for row in rows[:first][-1:] for cell in row.fields[1:])
    if not is_named and options.decimal is None:
        raise ValueError(
            f"{','.join(split[0].fields)!r} in line {split[0].line} could be one number or two. "
            "Add --decimal ',' for one column with decimal commas, or --sep ',' to split it."
        )
    return not is_named and options.decimal == ","


def _data_rows(records: Iterable[Record], layout: Layout) -> Iterator[Record]:
    for record in records:
        if record.line < layout.first_line:
            continue
        if len(record.fields) == layout.width:
            if not (record.is_comment and record.fields[0] == "#" and _is_prose(record)):
                yield record
        elif not record.is_blank and not _is_remark(record):
            if len(record.fields) < layout.width or any(record.fields[layout.width :]):
                raise ragged(record, layout.width)
            yield Record(record.line, record.fields[: layout.width])


def _is_remark(record: Record) -> bool:
    """Tell a comment from a ragged row whose first cell starts with #, as a colour does."""
    is_set_apart = record.is_comment and record.fields[0].lstrip()[1:2] in ("", " ", "#")
    return is_set_apart or (record.is_comment and _is_prose(record))


def _is_prose(record: Record) -> bool:
    return not any(looks_like_number(cell) or cell in GAP_WORDS for cell in record.fields)


def _read_tidy(data: bytes, separator: str, width: int, n_above: int) -> pa.Table | None:
    """Read with Arrow, which is several times quicker; None if a line needs a closer look."""
    if _is_padded(data, separator):
        return None
    above = islice(io.TextIOWrapper(io.BytesIO(data), "latin-1", newline=""), n_above)
    names = list(map(str, range(width)))
    # Arrow pays for each column of each block, so wide tables get long blocks.
    block_size = min(max(2**22, 2**13 * width), 2**30)
    try:
        return arrow_csv.read_csv(
            pa.py_buffer(data)[sum(map(len, above)) :],
            arrow_csv.ReadOptions(column_names=names, block_size=block_size),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _from_records(rows: Iterable[Record], width: int) -> pa.Table:
    flat = pa.array((cell or None for row in rows for cell in row.fields), pa.string())
    columns = [flat.take(np.arange(column, len(flat), width)) for column in range(width)]
    return pa.table(columns, names=list(map(str, range(width))))


def _rows_that_swallow(cells: pa.Table, separator: str) -> np.ndarray:
    """Find cells that hold a line break and a whole row's separators, numbers among them."""
    chunks = [chunk for column in cells.columns for chunk in column.chunks]
    if not any(b"\n" in text or b"\r" in text for text in map(_bytes_of, chunks)):
        return np.array([], dtype=int)
    flat = pa.chunked_array(chunks, pa.string())
    mark = rf"\x{ord(separator):02x}"
    has_number = pc.match_substring_regex(flat, rf"[\r\n](.*{mark})? *-?[\d.]+({mark}|[\r\n]|$)")
    is_full = pc.greater_equal(pc.count_substring(flat, separator), cells.num_columns - 1)
    return np.flatnonzero(pc.and_(has_number, is_full).fill_null(False)) % len(cells)


def _bytes_of(strings: pa.Array) -> bytes:
    return strings.buffers()[2].to_pybytes()
