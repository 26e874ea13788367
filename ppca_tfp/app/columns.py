"""Which columns are measurements to model, and which are text, IDs or dates to pass through."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.numerals import GAP_WORDS, Notation, looks_like_number
from ppca_tfp.app.sheet import Grid, ReadOptions, is_text
from ppca_tfp.base.frames import listing
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array, Mask

_BLOCK_CELLS = 2**18
_ROWS_PROBED = 3
_FEWEST_ROWS_FOR_PATTERN = 8

_THINGS = "subject|participant|patient|respondent|sample|specimen|record|row|case|serial|user"
_ID_NAME = re.compile(
    r"(.* )?(id|ids|uid|uuid|identifier|key|code|zip|zipcode|postcode|barcode|phone)|id .*"
    rf"|({_THINGS}|customer|station|site|plot|order|account) ?(id|no|nr|num|number)?"
    r"|index|idx|rownames|index level \d+|unnamed 0"
)
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|yyyymmdd)|date .*")
_DATE = re.compile(r"\d{1,4}([-/.:])\d{1,2}\1\d{1,4}\b.*|\d{1,2}:\d\d|\d{1,2}[- ]\w{3}[- ]\d{2,4}")
_ZERO_PADDED = r"^\s*0\d+\s*$"


class Parsed(NamedTuple):
    """Every column read as numbers.

    values : (C, N), one column a row, with NaN wherever a cell is not a number.
    is_word : (C, N), the cells that are neither numbers nor gaps.
    is_padded : (C,), the columns of whole numbers in which one has a leading zero.
    """

    values: Array
    is_word: Mask
    is_padded: Mask


def parse_columns(cells: pa.Table, notation: Notation) -> Parsed:
    """Read every column as numbers, many at a time so that wide tables cost no more than tall."""
    columns, shape = cells.columns, (cells.num_columns, cells.num_rows)
    parsed = Parsed(np.empty(shape), np.zeros(shape, bool), np.zeros(shape[0], bool))
    is_string = np.array([is_text(kind) for kind in cells.schema.types])
    for position in np.flatnonzero(~is_string):
        parsed.values[position], parsed.is_word[position] = _from_typed(columns[position], notation)

    strings = np.flatnonzero(is_string)
    probe = flatten(cells.slice(0, _ROWS_PROBED).select(strings.tolist()).columns)
    has_words = notation.parse(probe)[1].reshape(len(strings), min(_ROWS_PROBED, shape[1])).any(1)

    def parse(block: np.ndarray) -> None:
        flat = flatten([columns[position] for position in block])
        values, is_word = _from_text(flat, notation, is_wordy=block[0] in wordy)
        parsed.values[block] = values = values.reshape(len(block), -1)
        if is_word is not None:
            parsed.is_word[block] = is_word.reshape(values.shape)
        if _is_whole(values[:, :50]).any():
            parsed.is_padded[block] = _is_padded(flat, values)

    wordy, size = set(strings[has_words]), max(_BLOCK_CELLS // shape[1], 1)
    groups = strings[has_words], strings[~has_words]
    map_items(parse, [part[i : i + size] for part in groups for i in range(0, len(part), size)])
    if notation.gap_codes:
        parsed.values[np.isin(parsed.values, notation.gap_codes)] = np.nan
    return parsed


def flatten(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    """Join text columns end to end."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    chunks = [chunk if chunk.type == pa.string() else chunk.cast(pa.string()) for chunk in chunks]
    return pa.concat_arrays(chunks) if chunks else pa.array([], pa.string())


def choose_columns(grid: Grid, parsed: Parsed, options: ReadOptions) -> dict[str, str]:
    """Return the columns to pass through, each with its reason. The rest are to be modelled."""
    cells, names = grid.cells, grid.cells.column_names
    only, kept, forced = (
        _matching(names, patterns) for patterns in (options.columns, options.keep, options.numeric)
    )
    has_words, is_empty = parsed.is_word.any(axis=1), np.isnan(parsed.values).all(axis=1)
    is_whole, has_infinity = _is_whole(parsed.values), np.isinf(parsed.values).any(axis=1)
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
        elif is_whole[position]:
            reason = _kind_of_label(name, values, parsed.is_padded[position], position == 0)
        else:
            reason = {"id": "ID", "timestamp": "date", "date": "date"}.get(name.lower())
        if reason:
            passed[name] = reason
        elif has_words[position] or has_infinity[position]:
            raise _stray(grid, name, is_word | np.isinf(values))
    return passed


def _from_typed(column: pa.ChunkedArray, notation: Notation) -> tuple[Array | float, Mask | bool]:
    kind = column.type
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null
    if not any(test(kind) for test in tests):
        return np.nan, column.is_valid().to_numpy()
    values = (column if kind == pa.float64() else column.cast(pa.float64(), safe=False)).to_numpy()
    if kind == pa.float32() and notation.gap_codes:  # -99.99 is another number in 32 bits.
        values = np.where(np.isin(values, np.array(notation.gap_codes, np.float32)), np.nan, values)
    return values, False


def _from_text(flat: pa.Array, notation: Notation, is_wordy: bool) -> tuple[Array, Mask | None]:
    if not is_wordy:
        gaps = pa.array([*GAP_WORDS, *map(str, notation.na)])
        # A cast that fails is slow, so the usual words for a gap go first if a sample has any.
        has_gap_words = pc.is_in(flat.take(np.arange(0, len(flat), 97)), gaps).true_count > 0
        for is_cleared in (True,) if has_gap_words else (False, True):
            cells = pc.if_else(pc.is_in(flat, gaps), None, flat) if is_cleared else flat
            try:
                return notation.parse_plain(cells), None
            except pa.ArrowInvalid:
                continue
    return notation.parse(flat)


def _is_whole(values: Array) -> Mask:
    """Say which rows of `values` hold no fractions. The first few cells settle it for most."""
    is_whole = ~(np.floor(values[:, :50]) < values[:, :50]).any(axis=1)
    rest = values[is_whole]
    is_whole[is_whole] = ~(np.floor(rest) < rest).any(axis=1)
    return is_whole


def _is_padded(flat: pa.Array, values: Array) -> Mask:
    is_suspect = pc.and_(pc.less(flat, "1"), pc.greater(pc.binary_length(flat), 1)).fill_null(False)
    is_padded = pc.match_substring_regex(flat.filter(is_suspect), _ZERO_PADDED)
    cells = pc.indices_nonzero(is_suspect).filter(is_padded).to_numpy()
    return np.bincount(cells.astype(np.intp) // values.shape[1], minlength=len(values)) > 0


def _kind_by_name(name: str) -> str | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = " ".join(re.findall(r"[^\W_]+", spaced))
    return "ID" if _ID_NAME.fullmatch(words) else "date" if _DATE_NAME.fullmatch(words) else None


def _kind_of_label(name: str, values: Array, is_padded: bool, is_first: bool) -> str | None:
    """Say whether whole numbers are IDs or dates, by their name or their pattern."""
    if kind := _kind_by_name(name) or ("ID" if is_padded else None):
        return kind
    start = values[:_FEWEST_ROWS_FOR_PATTERN].tolist()
    if len(set(start)) < _FEWEST_ROWS_FOR_PATTERN:
        return None
    ordered = np.sort(values)
    if not (ordered[1:] > ordered[:-1]).all():  # Repeats or gaps.
        return None
    low, high = ordered[0], ordered[-1]
    is_dense = high - low < (1.2 if len(values) > 50 else 1) * len(values)
    has_fixed_length = low >= 1e4 and len(f"{low:.0f}") == len(f"{high:.0f}")
    is_leading_key = is_first and (has_fixed_length or np.array_equal(ordered, values))
    return "ID" if is_dense or is_leading_key or low >= 2**53 else None


def _kind_of_text(name: str, column: pa.ChunkedArray, values: Array, is_word: Mask) -> str | None:
    """Name the kind of a column that holds words; None if it is numbers with stray words."""
    if not is_text(column.type):
        return "date" if pa.types.is_temporal(column.type) else "text"
    if kind := _kind_by_name(name):
        return kind
    words = pc.unique(column.filter(is_word))
    sample, numbers = words[:20].to_pylist(), values[~np.isnan(values)]
    if all(_DATE.fullmatch(word.strip()) for word in sample) and not len(numbers):
        return "date"
    is_mostly_numbers = len(numbers) >= is_word.sum() or len(np.unique(numbers)) >= len(words)
    has_fractions = 10 * np.count_nonzero(np.floor(numbers) < numbers) > len(values)
    return None if is_mostly_numbers or has_fractions or _are_numbers(sample) else "text"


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
        advice = f"If it marks a gap, add --na={cell!r}"
    if line and count == 1 and row in (0, len(is_stray) - 1):
        advice += f"; if the line holds units or notes, add --skip {line}"
    return ValueError(
        f"Column {name!r} holds {cell!r} in {place}{others}, where a finite number belongs. "
        f"{advice}; to pass the column through, add --keep {name!r}."
    )


def _matching(names: list[str], patterns: Sequence[str]) -> set[str]:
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
