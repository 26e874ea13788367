"""Which columns are measurements to model, and which are text, IDs or dates to pass through."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.data import kinds
from ppca_tfp.data.kinds import DATE, EMPTY, ID, SHORTEST_LONG_ID
from ppca_tfp.data.sentinels import is_outside
from ppca_tfp.io.choices import error_columns, matching
from ppca_tfp.io.conversion import Numbers, without_codes
from ppca_tfp.io.dates import are_compact_dates
from ppca_tfp.io.margins import skipping
from ppca_tfp.io.notation import NO_RESULT, Notation, is_result, looks_like_number
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet, Style
from ppca_tfp.io.strings import is_text
from ppca_tfp.typing import Array, Mask

#: Reasons to pass a column through.
WORDS, TICKS, NOT_CHOSEN = "text", "ticks and blanks", "not chosen"
ONLY_LIMITS, ERRORS = "nothing but limits", "errors"

# Fewer numbers could count the rows, or go in steady steps, by chance.
_FEWEST_ROWS_FOR_PATTERN, _ROWS_PROBED = 8, 100
# Cells such as <40 or 5mg name groups if they are this few and recur this often.
_MOST_LEVELS, _FEWEST_ROWS_A_LEVEL = 8, 4
# Spreadsheets count days from 1900. These are the years 1927, 1982 and 2064.
_EARLIEST_BIRTH, _EARLIEST_RECORD, _LATEST_DAY = 10_000, 30_000, 60_000

_DAY_NAME = re.compile(
    r"day|month|week|when|visit|dob|born|birth(day|date)?|datum|fecha"
    r"|(sampl|collect|measur|record|creat|admitt|enroll|receiv)ed( on| at)?"
)
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]")
# Straight after a whole number, only a known unit counts, since 2b and 3rd are labels.
_UNIT = r"[kcmµμun]?[gmlLs](/\w+)?|h|min|pp[mb]|k?Hz|k?Pa|°[CF]?|[%$€£¥*]+"
_QUANTITY = re.compile(
    r"[<>≤≥~≈$€£¥]?\s*[-+−]?"
    rf"(\d*[.,]\d+\s*[^\d\s.,]\S{{0,9}}|\d+\s[^\d\s]\S{{0,7}}|\d+({_UNIT})|[\d.,]+\s*(±|\+/-).*)"
    r"|-?[$€£¥]\s?-?[\d.,]+"
)
_UNSTATED_LIMIT = re.compile(
    r"(?i)[<>≤≥]\s*[a-z. ]+|n[./]?[dq]\.?|b\.?[dlq]\.?[lq]\.?|b?l?lo[dq]|trace"
)
_LIST = r"^[-\d.]+(;[-\d.]+)+$"
_LONGEST_SHOWN = 40
# A range or an open end, with any unit: 18-65, 13-15 yrs, $10 to $20, 1.5-2kg, 65+ or 3 or more.
_END = r"[$€£¥]?\d[\d.,]*(?!e-\d)"  # 1e-5 is no range.
_BAND = re.compile(
    rf"(?i){_END}[a-z%]{{0,3}}(\s?([-–]|to)\s?{_END}|\s?\+| (or|and) [a-z]+)\s?[^\d±]{{0,12}}"
)


def choose_columns(grid: Grid, numbers: Numbers, options: ReadOptions) -> dict[str, str]:
    """Return the columns to pass through, each with its reason. The rest are to be modelled."""
    names = grid.cells.column_names
    only, kept, forced = (
        matching(names, patterns) for patterns in (options.columns, options.keep, options.numeric)
    )
    has_words, low, high = numbers.is_word.max(axis=1), numbers.low.tolist(), numbers.high.tolist()
    has_limits, has_other_words = np.asarray(numbers.sides.any(axis=1)), has_words.copy()
    is_other = numbers.is_word[has_limits] & (numbers.sides[has_limits] == 0)
    has_other_words[has_limits] = is_other.any(axis=1)
    has_strays = has_other_words | np.isinf(numbers.low) | np.isinf(numbers.high)
    errors = set(error_columns(names, options.errors).values())
    index = (grid.cells.schema.pandas_metadata or {}).get("index_columns", [])
    passed = {}
    for at, name in enumerate(names):
        if name in errors:
            reason = ERRORS
        elif name in kept or (only and name not in only and name not in forced):
            reason = NOT_CHOSEN
        elif name in forced or (name in only and not has_other_words[at]):
            reason = None
        elif has_limits[at] and not has_other_words[at] and math.isnan(low[at]):
            # Limits on both sides, as in <40 and >=40, name groups.
            reason = WORDS if np.ptp(numbers.sides[at]) > 1 else ONLY_LIMITS
        elif has_words[at] and not has_other_words[at]:
            reason = _kind_by_name(name)
        elif has_words[at]:
            reason = _kind_of_text(name, grid.cells[at], numbers.values[at], numbers.is_word[at])
        elif name in index:
            reason = ID
        elif math.isnan(low[at]):
            reason = EMPTY
        elif low[at] > _EARLIEST_BIRTH and high[at] < _LATEST_DAY and _are_days(name, numbers, at):
            reason = DATE
        elif are_ticks(low[at], high[at]) and np.isnan(numbers.values[at]).any():
            reason = TICKS
        elif numbers.is_whole[at] and are_compact_dates(numbers.values[at], low[at], high[at]):
            reason = DATE
        elif numbers.is_whole[at]:
            reason = _kind_by_name(name) or (ID if _are_ids(grid, numbers, at) else None)
        else:
            reason = {"id": ID, "timestamp": DATE, "date": DATE}.get(name.lower())
        if reason:
            passed[name] = reason
        elif has_strays[at]:
            raise _stray(grid, numbers, at, (numbers.sides[at] == 0) & numbers.is_word[at])
    for at in (at for at, name in enumerate(names) if name in errors):
        if has_strays[at] or has_words[at]:
            raise _stray(grid, numbers, at, numbers.is_word[at])
    return passed


def as_sheet(grid: Grid, numbers: Numbers, passed: dict[str, str], notation: Notation) -> Sheet:
    """Take every column that is not `passed` as a measurement."""
    names = grid.cells.column_names
    places = [place for place, name in enumerate(names) if name not in passed]
    # The measurements usually lie side by side, and then need no copy.
    is_run = places and places[-1] - places[0] == len(places) - 1
    values = numbers.values[places[0] : places[-1] + 1] if is_run else numbers.values[places]
    measurements = pd.DataFrame(values.T, columns=[names[place] for place in places], copy=False)
    style = replace(grid.style or Style(), decimal=notation.decimal)
    return Sheet(
        without_codes(grid.cells, coded_columns(names, numbers, passed, notation), notation),
        grid.header,
        measurements,
        passed,
        style,
        grid.notes,
        bool(grid.style),
        gap_codes=notation.na,
        variables=grid.variables,
    )


def coded_columns(
    names: list[str], numbers: Numbers, passed: dict[str, str], notation: Notation
) -> list[str]:
    """Return the passed columns in which the user's codes mark gaps too.

    The codes may be meant for the measurements alone, so a 0 or a 99 stays in any other column
    of numbers of which it could be one.
    """

    def could_hold(low: float, high: float) -> bool:
        codes = notation.gap_codes
        return any(low <= high and not (c < 0 <= low or is_outside(c, low, high)) for c in codes)

    ranges = dict(zip(names, zip(numbers.low, numbers.high, strict=True), strict=True))
    return [n for n, why in passed.items() if why == ERRORS or not could_hold(*ranges[n])]


def are_ticks(low: float, high: float) -> bool:
    """Say whether a column's blanks are boxes that were left empty, given its range."""
    return low == high == 1


def are_row_numbers(values: Array, is_first_column: bool) -> bool:
    """Say whether whole numbers (N,) do no more than number the rows."""
    start = values[:_ROWS_PROBED].tolist()
    if len(set(start)) < max(len(start), _FEWEST_ROWS_FOR_PATTERN):
        return False
    ordered = np.sort(values)
    if not (ordered[1:] > ordered[:-1]).all():  # Repeats or gaps.
        return False
    is_dense = ordered[-1] - ordered[0] < (1.2 if len(values) > 50 else 1) * len(values)
    # Row numbers stay mostly consecutive when some rows have been taken out.
    is_leading_key = is_first_column and np.mean(np.diff(values) == 1) >= 0.75
    return is_dense or is_leading_key


def _are_ids(grid: Grid, numbers: Numbers, at: int) -> bool:
    """Tell a column of whole numbers that label the rows, whatever its name."""
    values, column = numbers.values[at], grid.cells[at]
    if numbers.has_leading_zeros[at] or (grid.line_of is None and is_text(column.type)):
        return True
    # Floats would spoil IDs of 16 digits. A measurement as large is written 3.8e26.
    if numbers.high[at] >= SHORTEST_LONG_ID and np.nanmedian(values) >= SHORTEST_LONG_ID:
        has_lost_text = grid.style is not None and not is_text(column.type)
        return has_lost_text or str(column[int(np.nanargmax(values))]).strip().isdigit()
    # pandas and R write their row labels first, without a name.
    if at == 0 and grid.header and not grid.header[0].strip() and not np.isnan(values).any():
        return True
    return are_row_numbers(values, at == 0)


def _kind_by_name(name: str) -> str | None:
    """Codes, such as a site's, are labels too. `levels` finds the categories among the labels."""
    kind = kinds.kind_by_name(name)
    return ID if kind == kinds.CATEGORY else kind


def _are_days(name: str, numbers: Numbers, at: int) -> bool:
    """Tell a spreadsheet's dates from other numbers of their size, by name or by a steady step."""
    if kind := _kind_by_name(name) or _DAY_NAME.fullmatch(kinds.words_of(name)):
        return kind != ID
    values = numbers.values[at]
    steps = np.diff(values[~np.isnan(values)]).round(4)
    steps = steps[steps != 0]
    if numbers.low[at] < _EARLIEST_RECORD or len(steps) < _FEWEST_ROWS_FOR_PATTERN:
        return False
    sizes, counts = np.unique(steps, return_counts=True)
    step = abs(sizes[counts.argmax()])
    # Round sums of money also go in steady steps, but those are 50, 100 and so on.
    return 2 * counts.max() >= len(steps) and (step <= 31 or step in (91, 92, 365))


def _kind_of_text(name: str, column: pa.ChunkedArray, values: Array, is_word: Mask) -> str | None:
    """Name the kind of a column that holds words; None if it is numbers with stray words."""
    if not is_text(column.type):
        return DATE if pa.types.is_temporal(column.type) or "period" in str(column.type) else WORDS
    if kind := _kind_by_name(name):
        return kind
    is_number = ~np.isnan(values)
    filled = np.flatnonzero(is_word | is_number)
    probed = filled[:: max(len(filled) // _ROWS_PROBED, 1)]
    cells = [cell.strip() for cell in column.take(probed).to_pylist()]
    if is_number.any():
        numbers, words = values[is_number], column.filter(is_word)
        if len(words) > 1 and pc.match_substring_regex(words, _LIST).to_numpy().all():
            return "lists of numbers"
        if _are_bands(numbers, words):
            return WORDS
        is_mostly_numbers = len(numbers) >= len(words)
        is_mostly_numbers = is_mostly_numbers or len(np.unique(numbers)) >= len(pc.unique(words))
        if is_mostly_numbers or 10 * np.sum(np.floor(numbers) < numbers) > len(values):
            return None
    elif all(map(kinds.DATE_CELL.fullmatch, cells)):
        return DATE
    elif all(map(_AMOUNT.fullmatch, cells)):
        return "numbers with a % or currency sign"
    # Numbers in a convention other than the file's, or negatives as accountants write them.
    if all(looks_like_number(cell.strip("()[]'- ")) for cell in cells):
        return None
    # A few values that recur, with no number among them, name groups: <40 and >=40, or 24h.
    most_levels = min(len(cells) // _FEWEST_ROWS_A_LEVEL, _MOST_LEVELS)
    are_levels = not is_number.any() and len(set(cells)) <= most_levels
    return None if not are_levels and _are_measurements(cells) else WORDS


def _are_bands(numbers: Array, words: pa.ChunkedArray) -> bool:
    """Tell levels such as 0, 1, 2-4 and 5+ from numbers with a stray range, which seldom recurs."""
    counts = pc.value_counts(words)
    if len(counts) + len(np.unique(numbers)) > kinds.FEW_LEVELS:
        return False
    return any(
        level["counts"] >= _FEWEST_ROWS_A_LEVEL and _BAND.fullmatch(level["values"].strip())
        for level in counts.to_pylist()
    )


def _are_measurements(cells: list[str]) -> bool:
    """Say whether most filled cells are numbers, limits, or numbers with a unit."""
    if any(map(_BAND.fullmatch, cells)):  # As in the age groups <18, 18-65 and >65.
        return False
    results = [cell for cell in cells if not cell[:1].isalpha() or NO_RESULT.fullmatch(cell)]
    results = [cell for cell in results if is_result(cell) or _QUANTITY.fullmatch(cell)]
    return sum(not NO_RESULT.fullmatch(cell) for cell in results) > len(cells) - len(results)


def _stray(grid: Grid, numbers: Numbers, at: int, is_word: Mask) -> ValueError:
    name, is_stray = grid.cells.column_names[at], is_word | np.isinf(numbers.values[at])
    row, count = int(np.argmax(is_stray)), int(is_stray.sum())
    cell, line = str(grid.cells[name][row]).strip(), grid.line_of and grid.line_of(row)
    others = f" (and {count - 1:,} more such cells)" if count > 1 else ""
    if (
        looks_like_number(cell.lstrip("<>≤≥="))
        and re.search("[.,]", cell)
        and not numbers.sides[at, row]
    ):
        advice = "Name the decimal mark with --decimal '.' or --decimal ','"
    elif _UNSTATED_LIMIT.fullmatch(cell):
        side, extreme = ("above", "max") if cell[0] in ">≥" else ("below", "min")
        advice = (
            f"If it lies {side} a limit, add --censored={cell!r} with --{side} {name + '=LIMIT'!r} "
            f"or --{side} {extreme}; if it may lie anywhere, add --na={cell!r}"
        )
    elif len(cell) > _LONGEST_SHOWN or re.match(_LIST, cell):
        advice, cell = "Mend it", cell[:_LONGEST_SHOWN] + "..." * (len(cell) > _LONGEST_SHOWN)
    else:
        advice = f"Mend it or, if it marks a gap, add --na={cell!r}"
    if line and row == 0 and grid.header is None:
        advice += f"; if the line holds the column names, add --header {line}"
    # Lines of names, units or notes have words where others have numbers, and no number at all.
    has_words = numbers.is_word[~np.isnan(numbers.high)].any(axis=0)
    wordy = np.flatnonzero(has_words & np.isnan(numbers.values).all(axis=0)).tolist()
    if line and (row in wordy or (count == 1 and row in (0, len(is_stray) - 1))):
        skips = skipping(grid, wordy if row in wordy else [row])
        advice += f"; to leave out names, units or notes, add {skips}"
    return ValueError(
        f"Column {name!r} holds {cell!r} in {grid.place_of(row)}{others}, where a finite number "
        f"belongs. {advice}; if it holds categories, add --categorical {name!r} to a command; to "
        f"pass the column through, add --keep {name!r}, or name those to model with --columns."
    )
