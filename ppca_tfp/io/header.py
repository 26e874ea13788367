"""Which of a file's first lines holds the column names, if any does.

The names are the words above columns of numbers. A line is never taken for them while it could as
well be a row of data, since that row would be lost.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np

from ppca_tfp.io.lines import Line, table_rows
from ppca_tfp.io.notation import Notation, is_limit, is_result, looks_like_number
from ppca_tfp.io.sheet import ReadOptions

_COLUMNS_EXAMINED = 60
_GAP, _NUMBER, _WORD = range(3)
_MARKER = re.compile(r"[#%/!;*@|\\]+(\w+:)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°^].*|deg\w*|[kcmnuµhM]?(m|g|s|L|Pa|Hz|V|W)|K|yr|mo|dy|hr?|mi?n|sec|pp[mb]"
)
_DIGITS = re.compile(r"\d+")
# So many numbers do not fall in order by chance, and so many different words are no accidents.
_LONG_RUN, _MANY_WORDS = 8, 4
_YEARS = range(1800, 2101)
_MISHAP = re.compile(r"(?i)|lost|fail(ed)?|err|invalid|unknown|none|nil|pending|void|broken")
_NAME_OF_LABELS = re.compile(r"(?i)|(.*[\W_])?(id|name|no|index|sample)\W*")


class Layout(NamedTuple):
    """The column names if there are any, the fields in a row, and the line of the first row."""

    header: list[str] | None
    width: int
    first_line: int
    notes: tuple[str, ...]


def find_layout(head: list[Line], options: ReadOptions) -> Layout:
    """Find the header and the first row of data in the `opening` of a file."""
    rows = table_rows([line for line in head if line.number > (options.header or 0)])
    if not rows:
        raise ValueError("There are no rows of data.")
    width, header, notes = len(rows[0].fields), None, []
    if options.header is None:
        names = _find_names(head, rows, Notation(na=options.gap_codes).gap_words)
    else:
        names = next((line for line in head if line.number == options.header), None)
        if options.header and names is None:
            raise ValueError(f"--header names line {options.header}, which holds no names.")
    if names is None:
        top = start = next((line for line in head if _starts_data(line, width)), rows[0]).number
        notes.append("Found no header, so the columns are column_1, column_2 and so on.")
    else:
        top = names.number
        below = (line for line in head if line.number > top and not _continues(line, names))
        if not (start := next((line.number for line in below), 0)):
            raise ValueError("There are no rows of data below the header.")
        if (header := _as_names(names, rows)) is None:
            raise names.ragged(width)
    if n_above := sum(line.number < top and not line.is_blank for line in head):
        notes.append(f"Left out {n_above} title or comment line(s) above line {top}.")
    return Layout(header, width, start, tuple(notes))


def _continues(line: Line, names: Line) -> bool:
    """Tell a comment without numbers that continues the comment which holds the names."""
    is_next = names.is_comment and line.is_comment and line.number == names.number + 1
    return is_next and not any(map(is_result, line.fields))


def _starts_data(line: Line, width: int) -> bool:
    """Tell a row, even one of the wrong width that must be reported, from a title."""
    fields, fits = line.fields[:_COLUMNS_EXAMINED], len(line.fields) == width
    is_numeric = 2 * sum(map(looks_like_number, fields)) > len(fields)
    return (fits and is_numeric) if line.is_comment else (fits or is_numeric)


def _as_names(line: Line, rows: list[Line]) -> list[str] | None:
    """Return a line as one name for each column, or None if it has too many or too few."""
    names, width = list(line.fields), len(rows[0].fields)
    if len(names) == width + 1 and _MARKER.fullmatch(names[0].strip()):
        del names[0]
    elif line.is_comment and names[0].startswith("# "):
        names[0] = names[0][2:]
    if len(names) >= width:
        return None if any(map(str.strip, names[width:])) else names[:width]
    if not any(cell.strip() for row in rows for cell in row.fields[len(names) :]):
        return names + [""] * (width - len(names))
    # R gives its row names no heading. Above fractions, it is some other name that is missing.
    labels = {row.fields[0] for row in rows}
    n_fractions = sum(_rough_value(label) % 1 > 0 for label in labels)
    has_row_names = 2 * n_fractions < len(labels) == len(rows) and not line.is_comment
    return ["", *names] if has_row_names and 1 < len(names) == width - 1 else None


def _find_names(head: list[Line], rows: list[Line], gap_words: set[str]) -> Line | None:
    """Pick the line with the most names over columns of numbers, from those above the data."""

    @cache
    def kind(cell: str) -> int:
        is_gap = cell.strip().lower() in gap_words
        return _GAP if is_gap else _NUMBER if looks_like_number(cell) else _WORD

    sample = rows[:24] + rows[24:][-8:]
    cells = np.array([row.fields[:_COLUMNS_EXAMINED] for row in sample], object)
    kinds = np.array([list(map(kind, row)) for row in cells])
    is_number, is_word = kinds == _NUMBER, kinds == _WORD
    is_word[is_word] = [not is_limit(cell) for cell in cells[is_word]]
    n_late_words = (is_word & (is_number.cumsum(axis=0) > 0)).sum(axis=0)
    numeric = np.flatnonzero(is_number.sum(axis=0) >= np.maximum(n_late_words, 1)).tolist()
    if not numeric:  # A table of words starts with its names, below any titles.
        filled = [sum(map(bool, row.fields[1:])) for row in sample]
        return next(row for row, n in zip(sample, filled, strict=True) if 2 * n >= max(filled))
    n_numbers, n_words = is_number[:, numeric].sum(axis=1), is_word[:, numeric].sum(axis=1)
    is_data = (n_numbers > n_words) & (n_numbers >= min(2, len(numeric)))
    first = int(np.argmax(is_data if is_data.any() else n_numbers > 0))
    data = sample[first:]
    above = [line for line in head if line.number < data[0].number and not line.is_blank]

    if len(above) > 1 and _continues(above[-1], above[-2]):
        units = sum(bool(_UNIT.fullmatch(cell.strip("# "))) for cell in above[-1].fields)
        if len(above[-1].fields) == len(above[-2].fields) <= 2 * units and _as_names(
            above[-2], rows
        ):
            raise _two_headers(*above[-2:])
    candidates = {}
    for line in above:
        if (names := _as_names(line, rows)) and (line is above[-1] or not line.is_comment):
            words = [names[at] for at in numeric if kind(names[at]) == _WORD]
            # One word over most columns may name replicates.
            if not all(map(is_result, words)) and (
                len(set(words)) > 1 or 2 * len(words) > len(numeric)
            ):
                candidates[line] = names
    if candidates:
        best = max(candidates, key=lambda c: (len(set(candidates[c]) - {""}), not c.is_comment))
        _check_lines_above(best, above, candidates, numeric)
        if cell := _cell_like_data(candidates[best], data, numeric, gap_words):
            raise _names_or_data(best, f", since it holds {cell!r}")
        return best
    if above and _is_misfit_header(above[-1], len(data[0].fields)):
        raise above[-1].ragged(len(data[0].fields))
    if not _numbers_are_names(data, numeric):
        return None
    # Rows with gaps or stray words may lie above the first that is plainly numbers.
    if n_numbers[:first].any():
        raise _names_or_data(data[0])
    return data[0]


def _names_or_data(line: Line, reason: str = "") -> ValueError:
    return ValueError(
        f"Line {line.number} could be column names or data{reason}. Say which, with "
        f"--header {line.number}, or --header 0 if there are no names."
    )


def _two_headers(upper: Line, lower: Line) -> ValueError:
    return ValueError(
        f"Lines {upper.number} and {lower.number} could each hold the column names. Say which, "
        f"with --header {upper.number} or --header {lower.number}."
    )


def _check_lines_above(
    best: Line, above: list[Line], candidates: dict[Line, list[str]], numeric: list[int]
) -> None:
    """Ask, before leaving out as titles other names for every column, or rows of numbers."""
    above = above[: above.index(best)]
    for line in filter(candidates.__contains__, above):
        headings = [candidates[line][at].strip() for at in numeric]
        # Names for groups of columns repeat, and leave the labels' column blank.
        are_groups = not candidates[line][0].strip() and len(set(headings)) < len(headings)
        if all(headings) and not are_groups:
            raise _two_headers(line, best)
    rows = [line for line in above if all(map(looks_like_number, filter(None, line.fields)))]
    if len(rows) > 1:
        raise ValueError(
            f"Line {rows[0].number} holds numbers, but lies above the names in line "
            f"{best.number}. To leave out everything above them, add --header {best.number}."
        )


def _cell_like_data(
    names: list[str], data: list[Line], numeric: list[int], gap_words: set[str]
) -> str | None:
    """Find a cell which suggests that the `names` are a row whose numbers are stray words."""
    words = [names[at].strip() for at in numeric]
    below = {row.fields[at].strip() for row in data for at in numeric} - {""}
    for word in words:
        # "Na" is sodium.
        if looks_like_number(word) or word in below or word.lower() in gap_words - {"", "na"}:
            return word
    labels = [at for at in range(len(names[:_COLUMNS_EXAMINED])) if at not in numeric]
    recurring = []
    for at in labels:
        cell, column = names[at], {row.fields[at] for row in data} - {""}
        forms = {_DIGITS.sub("0", label) for label in column}
        if _DIGITS.search(cell) and forms == {_DIGITS.sub("0", cell)}:
            return cell  # As s0 does, above s1 and s2.
        recurring += [cell] * (cell in column)
    # A column of "dead" and "alive" may be named "dead". So labels count only where the words over
    # the numbers could all be strays: they are few, and too few rows show that strays are rare.
    plain = {word for word in words if not (_MISHAP.fullmatch(word) or is_result(word))}
    are_names = len(plain) >= _MANY_WORDS or (len(plain) == len(words) and len(data) >= _LONG_RUN)
    is_like_row = len(recurring) > 1 or (
        len(recurring) == len(labels) == 1 and len(set(words)) < _MANY_WORDS
    )
    if is_like_row and not are_names:
        return recurring[0]
    is_one_word = len(set(words)) == 1 < len(words) or all(map(_MISHAP.fullmatch, words))
    has_name = any(_NAME_OF_LABELS.fullmatch(names[at]) for at in labels)
    return words[0] if is_one_word and not has_name else None


def _is_misfit_header(line: Line, width: int) -> bool:
    """Tell a header with too many or too few names from a title, which is one field or prose."""
    n_fields = len(line.fields)
    is_prose = line.is_comment or any(cell.startswith(" ") for cell in line.fields)
    return not is_prose and n_fields > 1 and n_fields != width and 2 * n_fields >= width


def _numbers_are_names(data: list[Line], numeric: list[int]) -> bool:
    """Say whether the first row is names such as years, wavelengths or 0, 1, 2; ask if unsure."""
    values = np.array([[_rough_value(row.fields[at]) for at in numeric] for row in data])
    is_named = ~np.isnan(values[0])
    corner = [data[0].fields[at].strip() for at in numeric[: np.argmax(is_named)]]
    first, rest = values[0, is_named], values[1:, is_named]
    if not len(rest) or len(first) < 2 or not is_named[len(corner) :].all():
        return False
    steps = np.diff(values[:, is_named], axis=1)
    is_ordered = np.abs(np.sign(steps).sum(axis=1)) == steps.shape[1]
    is_even = is_ordered & np.isclose(steps, steps[:, :1]).all(axis=1) & (len(first) > 2)
    is_long = len(first) >= _LONG_RUN
    # An axis has a pattern that the other rows lack.
    is_axis = any(has[0] and has[1:].mean() < 0.25 for has in (is_even, is_ordered & is_long))
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_far = np.abs(first - (low + high) / 2) > 3 * (high - low)
    is_apart = is_far.mean() > 0.7 and len(rest) >= 5
    is_by_ones = (np.abs(steps) == 1).all(axis=1)
    are_years = is_by_ones[0] and first[0] in _YEARS and not is_by_ones[1:].any()
    is_counting = np.array_equal(first, np.arange(len(first))) and (rest % 1 > 0).any()
    has_name = any(map(_NAME_OF_LABELS.fullmatch, filter(None, corner)))
    if are_years or (is_axis and (has_name or is_apart or is_counting or is_long)):
        return True
    if is_axis or is_apart:
        raise _names_or_data(data[0])
    return False


def _rough_value(cell: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return np.nan
    return value if abs(value) < np.inf else np.nan
