"""Where the table lies among a file's first lines: titles, comments, the header and the data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.app.numerals import Notation, looks_like_number
from ppca_tfp.app.numeric_names import numbers_are_names
from ppca_tfp.app.readings import is_result
from ppca_tfp.app.sheet import ReadOptions

_MOST_LINES_EXAMINED = 200
_MOST_CELLS_EXAMINED = 5_000
_FEWEST_LINES_EXAMINED = 12
_MOST_COLUMNS_EXAMINED = 60
_GAP, _NUMBER, _WORD = range(3)
_DIGITS = re.compile(r"\d+")


class Record(NamedTuple):
    """A row's fields, and the line of the file on which it starts, from 1."""

    line: int
    fields: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether every field is empty."""
        return not any(map(str.strip, self.fields))

    @property
    def is_comment(self) -> bool:
        """Whether it starts with #, other than as #N/A or as an ID such as #12 does."""
        first = self.fields[0].lstrip() if self.fields else ""
        return first[:1] == "#" and first.upper() != "#N/A" and not first[1:].isdigit()


class Layout(NamedTuple):
    """The column names if there are any, the fields in a row, and the line of the first row."""

    header: list[str] | None
    width: int
    first_line: int
    notes: tuple[str, ...]


def opening(records: Iterable[Record]) -> list[Record]:
    """Return enough of the first records to judge a layout by, without the empty lines."""
    head: list[Record] = []
    n_lines = n_cells = 0
    for record in records:
        if len(record.fields) > 1 or not record.is_blank:
            head.append(record)
        if not (record.is_comment or record.is_blank):
            n_lines, n_cells = n_lines + 1, n_cells + len(record.fields)
        is_ample = n_cells > _MOST_CELLS_EXAMINED and n_lines >= _FEWEST_LINES_EXAMINED
        if is_ample or n_lines == _MOST_LINES_EXAMINED:
            break
    return head


def table_rows(head: list[Record]) -> list[Record]:
    """Return the records that have the table's number of fields."""
    filled = [record for record in head if not record.is_blank]
    rows = [record for record in filled if not record.is_comment] or filled
    # Counting fields, not lines, keeps a long preamble from outvoting a short table.
    fields = Counter(len(record.fields) for record in rows[len(rows) // 3 :])
    width = max(fields, key=lambda width: fields[width] * min(width, 4), default=0)
    return [record for record in rows if len(record.fields) == width]


def find_layout(head: list[Record], options: ReadOptions) -> Layout:
    """Find the header and the first row of data in the `opening` of a file."""
    below = [record for record in head if record.line > (options.header or 0)]
    rows = table_rows(below)
    if not rows:
        raise ValueError("There are no rows of data.")
    width = len(rows[0].fields)
    names = None
    if options.header:
        names = next((record for record in head if record.line == options.header), None)
        if names is None:
            raise ValueError(f"--header names line {options.header}, which holds no names.")
    elif options.header is None:
        names = _find_header(head, rows, Notation(na=options.na).gap_words)
    if names is None:
        top = start = next(record.line for record in head if _starts_data(record, width))
        notes = ["Found no header, so the columns are column_1, column_2 and so on."]
    else:
        top, notes = names.line, []
        start = next((record.line for record in head if record.line > top), 0)
        if not start:
            raise ValueError("There are no rows of data below the header.")
    if n_above := sum(record.line < top and not record.is_blank for record in head):
        notes.append(f"Left out {n_above} title or comment line(s) above line {top}.")
    header = None if names is None else _fitted(names, rows)
    if names is not None and header is None:
        raise ragged(names, width)
    return Layout(header, width, start, tuple(notes))


def ragged(record: Record, width: int) -> ValueError:
    """Describe a line that has the wrong number of fields."""
    return ValueError(
        f"Line {record.line} has {len(record.fields)} field(s), but the table has {width}. Mend "
        f"it, leave it out with --skip {record.line}, or name the separator with --sep."
    )


def _starts_data(record: Record, width: int) -> bool:
    """Tell a row, even one of the wrong width that must be reported, from a title."""
    n_numbers = sum(map(looks_like_number, record.fields[:_MOST_COLUMNS_EXAMINED]))
    is_numeric = 2 * n_numbers > min(len(record.fields), _MOST_COLUMNS_EXAMINED)
    if record.is_comment:
        return len(record.fields) == width and is_numeric
    return len(record.fields) == width or is_numeric


def _fitted(record: Record, rows: list[Record]) -> list[str] | None:
    """Return a record as one name for each column, or None if it has too many or too few."""
    names, width = list(record.fields), len(rows[0].fields)
    if record.is_comment and names[0].strip() == "#" and len(names) == width + 1:
        del names[0]
    elif record.is_comment and names[0].startswith("# "):
        names[0] = names[0][2:]
    if len(names) >= width:
        return None if any(map(str.strip, names[width:])) else names[:width]
    if not any(cell.strip() for row in rows for cell in row.fields[len(names) :]):
        return names + [""] * (width - len(names))
    # R gives its row names no heading.
    has_row_names = len({row.fields[0] for row in rows}) == len(rows) and not record.is_comment
    return ["", *names] if has_row_names and 1 < len(names) == width - 1 else None


def _find_header(head: list[Record], rows: list[Record], gap_words: set[str]) -> Record | None:
    """Pick the line with the most names over columns of numbers, from those above the data."""

    def kinds_of(fields: Sequence[str]) -> list[int]:
        cells = [cell.strip().lower() for cell in fields[:_MOST_COLUMNS_EXAMINED]]
        return [
            _GAP if cell in gap_words else _NUMBER if looks_like_number(cell) else _WORD
            for cell in cells
        ]

    examined = rows[:40] + rows[40:][-10:]
    kinds = np.array([kinds_of(row.fields) for row in examined])
    is_number, is_word = kinds == _NUMBER, kinds == _WORD
    is_late_word = is_word & (is_number.cumsum(axis=0) > 0)
    is_numeric = is_number.sum(axis=0) >= np.maximum(is_late_word.sum(axis=0), 1)
    if not is_numeric.any():
        filled = [sum(map(bool, row.fields[1:])) for row in rows[:_FEWEST_LINES_EXAMINED]]
        return next(row for row, n in zip(rows, filled, strict=False) if 2 * n >= max(filled))
    numbers, words = is_number[:, is_numeric].sum(axis=1), is_word[:, is_numeric].sum(axis=1)
    is_data = (numbers > words) & (numbers >= min(2, is_numeric.sum()))
    first = int(np.argmax(is_data if is_data.any() else numbers > 0))
    above = [record for record in head if record.line < examined[first].line]
    above = [record for record in above if not record.is_blank]
    columns = np.flatnonzero(is_numeric).tolist()
    cells_below = {cell for row in examined[first:] for cell in row.fields[: len(is_numeric)]}

    def merit(record: Record) -> tuple[int, int]:
        names = _fitted(record, rows)
        if names is None or (record.is_comment and record is not above[-1]):
            return 0, 0
        is_name = np.array(kinds_of(names)) == _WORD
        distinct = {names[column] for column in np.flatnonzero(is_name & is_numeric)}
        if all(map(is_result, distinct)):
            return 0, 0
        # One word over most columns may name replicates, unless the data use it too, as with ND.
        is_apt = len(distinct) > 1 or (
            is_name[is_numeric].mean() > 0.5 and not distinct & cells_below
        )
        return is_apt * len(set(names) - {""}), not record.is_comment

    best = max(above, key=merit, default=None)
    if best is not None and merit(best)[0]:
        earlier = [record for record in above if record.line < best.line]
        for rival in earlier:
            if merit(rival)[0]:
                _check_is_title(rival, best, rows, columns)
        _check_no_rows_above(best, earlier)
        _check_is_not_row(best, examined[first:], columns)
        return best
    if above and _is_misfit_header(above[-1], len(rows[0].fields)):
        raise ragged(above[-1], len(rows[0].fields))
    cells = [[row.fields[column] for column in columns] for row in examined[first:]]
    is_header = numbers_are_names(cells, examined[first].line, bool(words[first]))
    return examined[first] if is_header else None


def _check_is_not_row(names: Record, rows: list[Record], numeric: list[int]) -> None:
    """Ask, if the names hold a number where the `rows` do, or a label like theirs: s0, s1, s2."""
    for column, cell in enumerate((_fitted(names, rows) or [])[:_MOST_COLUMNS_EXAMINED]):
        if column in numeric:
            is_alike = looks_like_number(cell)
        else:
            forms = {_DIGITS.sub("0", row.fields[column]) for row in rows}
            is_alike = bool(_DIGITS.search(cell)) and forms == {_DIGITS.sub("0", cell)}
        if is_alike:
            raise ValueError(
                f"Line {names.line} could be column names or data, since it holds {cell!r}. Give "
                "the line of the names with --header LINE, or --header 0 if there are none."
            )


def _check_is_title(line: Record, names: Record, rows: list[Record], numeric: list[int]) -> None:
    """Ask, before leaving out a `line` that has a name for every column of numbers."""
    cells = [cell.strip() for cell in _fitted(line, rows) or []]
    headings = [cells[column] for column in numeric]
    # Names for groups of columns repeat, and leave the labels' column blank.
    are_groups = not cells[0] and len(set(headings)) < len(headings)
    if all(headings) and not are_groups:
        raise ValueError(
            f"Lines {line.line} and {names.line} could each hold the column names. Say which, "
            f"with --header {line.line} or --header {names.line}."
        )


def _check_no_rows_above(names: Record, above: list[Record]) -> None:
    numeric = [r.line for r in above if all(map(looks_like_number, filter(None, r.fields)))]
    if len(numeric) > 1:
        raise ValueError(
            f"Line {numeric[0]} holds numbers, but lies above the names in line {names.line}. "
            f"To leave out everything above them, add --header {names.line}."
        )


def _is_misfit_header(record: Record, width: int) -> bool:
    """Tell a header with too many or too few names from a title, which is one field or prose."""
    n_fields = len(record.fields)
    is_prose = record.is_comment or any(cell.startswith(" ") for cell in record.fields)
    return not is_prose and n_fields > 1 and n_fields != width and 2 * n_fields >= width
