"""Which columns are measurements to model, and which are text, IDs or dates to pass through."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.numerals import looks_like_number
from ppca_tfp.app.parsing import Parsed
from ppca_tfp.app.readings import are_measurements
from ppca_tfp.app.sheet import Grid, ReadOptions, is_text
from ppca_tfp.base.frames import listing
from ppca_tfp.typing import Array, Mask

_FEWEST_ROWS_FOR_PATTERN = 8
_ROWS_PROBED = 100

_THINGS = "subject|participant|patient|respondent|sample|specimen|record|row|case|serial|user"
_ID_NAME = re.compile(
    r"(.* )?(id|ids|uid|uuid|identifier|key|code|zip|zipcode|postcode|barcode|phone)|id .*"
    r"|accession( no| number)?|pid|eid|seqn|mrn|fips|geoid"
    rf"|({_THINGS}|customer|station|site|plot|order|account) ?(id|no|nr|num|number)?"
    r"|index|idx|rownames|index level \d+|unnamed 0"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|yyyymmdd)|date .*")
_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]")
_DATE = re.compile(
    r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}\b.*|\d{1,2}:\d\d|\d{1,2}[- ]\w{3}[- ]\d{2,4}"
    r"|\d{4}[- ]([QHWM]\d\d?|(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*)"
)


def choose_columns(grid: Grid, parsed: Parsed, options: ReadOptions) -> dict[str, str]:
    """Return the columns to pass through, each with its reason. The rest are to be modelled."""
    cells, names = grid.cells, grid.cells.column_names
    only, kept, forced = (
        matching(names, patterns) for patterns in (options.columns, options.keep, options.numeric)
    )
    has_words, is_empty = parsed.is_word.max(axis=1), np.isnan(parsed.values).min(axis=1)
    has_infinity = np.isinf(parsed.values).max(axis=1)
    passed = {}
    for position, name in enumerate(names):
        values, is_word = parsed.values[position], parsed.is_word[position]
        if name in kept or (only and name not in only and name not in forced):
            reason = "not chosen"
        elif name in only or name in forced:
            reason = None
        elif has_words[position]:
            reason = _kind_of_text(name, cells[position], values, is_word)
        elif is_empty[position]:
            reason = "empty"
        elif parsed.is_whole[position]:
            reason = kind_of_label(name, values, parsed.is_padded[position], position == 0)
        else:
            reason = {"id": "ID", "timestamp": "date", "date": "date"}.get(name.lower())
        if reason:
            passed[name] = reason
        elif has_words[position] or has_infinity[position]:
            raise _stray(grid, name, is_word | np.isinf(values))
    return passed


def _kind_by_name(name: str) -> str | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = " ".join(re.findall(r"[^\W_]+", spaced))
    is_id = name == "#" or _ID_NAME.fullmatch(words)
    return "ID" if is_id else "date" if _DATE_NAME.fullmatch(words) else None


def kind_of_label(name: str, values: Array, is_padded: bool, is_first: bool) -> str | None:
    """Say whether whole numbers are IDs or dates, by their name or their pattern."""
    if kind := _kind_by_name(name) or ("ID" if is_padded else None):
        return kind
    start = values[:_ROWS_PROBED].tolist()
    if len(set(start)) < max(len(start), _FEWEST_ROWS_FOR_PATTERN):
        return None
    ordered = np.sort(values)
    if not (ordered[1:] > ordered[:-1]).all():  # Repeats or gaps.
        return None
    low, high = ordered[0], ordered[-1]
    is_dense = high - low < (1.2 if len(values) > 50 else 1) * len(values)
    # Row numbers stay mostly consecutive when some rows have been taken out.
    is_leading_key = is_first and np.mean(np.diff(values) == 1) >= 0.75
    return "ID" if is_dense or is_leading_key or low >= 2**53 else None


def _kind_of_text(name: str, column: pa.ChunkedArray, values: Array, is_word: Mask) -> str | None:
    """Name the kind of a column that holds words; None if it is numbers with stray words."""
    if not is_text(column.type):
        return "date" if pa.types.is_temporal(column.type) else "text"
    if kind := _kind_by_name(name):
        return kind
    words = column.filter(is_word)
    sample, numbers = pc.unique(words[:10_000])[:20].to_pylist(), values[~np.isnan(values)]
    if all(_DATE.fullmatch(word.strip()) for word in sample) and not len(numbers):
        return "date"
    if all(_AMOUNT.fullmatch(word.strip()) for word in sample) and not len(numbers):
        return "numbers with a % or currency sign"
    is_mostly_numbers = len(numbers) >= len(words) or (
        len(numbers) > 0 and len(np.unique(numbers)) >= len(pc.unique(words))
    )
    has_fractions = 10 * np.count_nonzero(np.floor(numbers) < numbers) > len(values)
    if is_mostly_numbers or has_fractions or _are_numbers(sample):
        return None
    filled = np.flatnonzero(is_word | ~np.isnan(values))
    probed = filled[:: max(len(filled) // _ROWS_PROBED, 1)]
    return None if are_measurements(column.take(probed).to_pylist()) else "text"


def _are_numbers(words: list[str]) -> bool:
    """Spot numbers in a convention other than the file's, or negatives as accountants write."""
    return all(looks_like_number(word.strip("()- ")) for word in words)


def _stray(grid: Grid, name: str, is_stray: Mask) -> ValueError:
    row, count = int(np.argmax(is_stray)), int(is_stray.sum())
    cell, line = str(grid.cells[name][row]).strip()[:40], grid.line_of and grid.line_of(row)
    place = f"line {line}" if line else f"row {row + 1}"
    others = f" (and {count - 1:,} more such cells)" if count > 1 else ""
    if looks_like_number(cell) and re.search("[.,]", cell):
        advice = "Name the decimal mark with --decimal '.' or --decimal ','"
    else:
        advice = f"Mend it or, if it marks a gap, add --na={cell!r}"
    if line and row == 0 and grid.header is None:
        advice += f"; if the line holds the column names, add --header {line}"
    elif line and count == 1 and row in (0, len(is_stray) - 1):
        advice += f"; if the line holds units or notes, add --skip {line}"
    return ValueError(
        f"Column {name!r} holds {cell!r} in {place}{others}, where a finite number belongs. "
        f"{advice}; to pass the column through, add --keep {name!r}."
    )


def matching(names: list[str], patterns: Sequence[str]) -> set[str]:
    """Return the columns that patterns name. A pattern may list several, between commas."""
    known, found = set(names), set()
    for whole in map(str, patterns):
        for pattern in [whole] if whole in known else map(str.strip, whole.split(",")):
            is_exact = pattern in known
            matches = [pattern] if is_exact else [n for n in names if fnmatchcase(n, pattern)]
            if not matches:
                raise ValueError(f"There is no column {pattern!r}, only {listing(names)}.")
            found.update(matches)
    return found
