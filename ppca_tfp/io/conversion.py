"""Every cell read as a number, a gap, a limit or a word, in blocks that threads share."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.io.notation import Notation
from ppca_tfp.io.strings import (
    distinct_cells,
    end_to_end,
    holds_any,
    is_text,
    raw_bytes,
    to_numpy,
    with_column,
)
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Mask

_BLOCK_CELLS = 2**18
_ROWS_PROBED = 50
_PLAIN = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_NUMERIC_TYPES = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null


class Numbers(NamedTuple):
    """A table's C columns as numbers.

    values : (C, N), one column a row, with NaN wherever a cell is not a number.
    is_word : (C, N), the cells that are neither numbers nor gaps. Limits such as <0.5 count.
    sides : (C, N), -1 where a cell lies below a limit, 1 where above, and 0 elsewhere.
    limits : (C, N), where there is a side, the cell's own limit, or NaN if it states none.
    low, high : (C,), each column's least and greatest number, or NaN if it has none.
    is_whole : (C,), the columns without fractions.
    has_leading_zeros : (C,), of those, the ones with a cell such as 007.
    """

    values: Array
    is_word: Mask
    sides: np.ndarray
    limits: Array
    low: Array
    high: Array
    is_whole: Mask
    has_leading_zeros: Mask


def read_numbers(cells: pa.Table, notation: Notation) -> Numbers:
    """Read every column as numbers."""
    columns, shape = cells.columns, (cells.num_columns, cells.num_rows)
    ranges, flags = np.empty((2, len(columns))), np.zeros((2, len(columns)), bool)
    # The limits take no memory until they are written to, which for most tables is never.
    marks = np.zeros(shape, bool), np.zeros(shape, np.int8), np.empty(shape)
    numbers = Numbers(np.empty(shape), *marks, *ranges, *flags)

    def read(block: slice) -> None:
        _read_block(columns[block], notation, Numbers._make(field[block] for field in numbers))

    map_items(read, _blocks(columns, max(_BLOCK_CELLS // cells.num_rows, 1)))
    return numbers


def without_codes(cells: pa.Table, names: list[str], notation: Notation) -> pa.Table:
    """Empty the cells of these columns that hold one of the user's codes for a gap."""
    words = pa.array([str(code).strip().lower() for code in notation.na], pa.string())
    for name in names if notation.na else ():
        values = read_numbers(cells.select([name]), replace(notation, na=(), censored=())).values
        is_code = _are_codes(values, [column := cells[name]], notation.gap_codes)[0]
        if is_text(column.type):
            is_code |= pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(column)), words).to_numpy()
        if is_code.any():
            emptied = column.take(pa.array(np.arange(len(column)), mask=is_code))
            cells = with_column(cells, name, emptied)
    return cells


def _read_block(columns: list[pa.ChunkedArray], notation: Notation, out: Numbers) -> None:
    values, text = out.values, None
    if is_text(columns[0].type):
        text = _read_text(columns, notation, out)
    else:
        for at, column in enumerate(columns):
            _read_typed(column, values[at], out.is_word[at])
    if notation.censored:
        is_code = _are_codes(values, columns, replace(notation, na=notation.censored).gap_codes)
        out.sides[is_code], out.limits[is_code] = -1, np.nan
    if notation.gap_codes:
        values[_are_codes(values, columns, notation.gap_codes)] = np.nan
    out.low[:], out.high[:] = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    # In most blocks the first rows show a fraction in every column of numbers.
    if (_are_whole(values[:, :_ROWS_PROBED]) & ~np.isnan(out.high)).any():
        out.is_whole[:] = _are_whole(values)
        if text is not None:
            out.has_leading_zeros[:] = _has_leading_zero(text).reshape(values.shape).any(axis=1)
    out.is_whole[np.isnan(out.high)] = True


def _blocks(columns: list[pa.ChunkedArray], size: int) -> list[slice]:
    """Cut the columns into runs of at most `size`, each all text or all typed."""
    changes = np.flatnonzero(np.diff([is_text(column.type) for column in columns])) + 1
    starts = np.union1d(changes, range(0, len(columns), size)).tolist()
    return list(map(slice, starts, [*starts[1:], None]))


def _read_typed(column: pa.ChunkedArray, values: Array, is_word: Mask) -> None:
    if not any(is_numeric(column.type) for is_numeric in _NUMERIC_TYPES):
        values[:], is_word[:] = np.nan, column.is_valid().to_numpy()
        return
    if pa.types.is_decimal(column.type):  # Arrow's direct cast misses the nearest float.
        column = column.cast(pa.string())
    start = 0
    for chunk in column.cast(pa.float64(), safe=False).chunks:
        values[start : (start := start + len(chunk))] = to_numpy(chunk)


def _are_codes(values: Array, columns: list[pa.ChunkedArray], codes: list[float]) -> Mask:
    is_code = np.isin(values, codes)
    for at, column in enumerate(columns):
        if column.type == pa.float32():  # -99.99 is another number in 32 bits.
            is_code[at] |= np.isin(values[at], np.array(codes, np.float32))
    return is_code


def _read_text(columns: list[pa.ChunkedArray], notation: Notation, out: Numbers) -> pa.Array:
    """Fill the (C, N) parts of `out`, and return the C N cells without their padding.

    Most cells are plain numbers, which Arrow casts quickly. Only the others are examined.
    """
    cells, n_rows = end_to_end(columns), out.values.shape[1]
    if is_untidy := holds_any(cells, " \t<>"):
        cells = pc.ascii_trim_whitespace(cells)
    data, edges = raw_bytes(cells)
    is_filled = edges[1:] > edges[:-1]
    is_plain = is_filled & _is_digit(data.take(edges[1:] - 1))
    if is_untidy:
        is_plain &= data.take(edges[:-1], mode="clip") <= ord("9")
    # A cast is slow to fail, so each column's first cell shows if it holds dates, codes or such.
    by_column = is_plain.reshape(-1, n_rows)
    firsts = cells.take(by_column.argmax(axis=1) + np.arange(0, len(cells), n_rows)).to_pylist()
    by_column[[not _PLAIN.fullmatch(first or "") for first in firsts]] = False
    values = out.values.ravel()
    try:
        values[:] = notation.parse_plain(cells, is_plain)
    except pa.ArrowInvalid:
        values[:], is_plain[:] = np.nan, False
    if len(odd := np.flatnonzero(is_filled ^ is_plain)):
        text, which = distinct_cells(cells.take(odd))
        found, is_word = notation.parse(text)
        if notation.censored or holds_any(text, "<>≤≥＜＞"):
            sides, limits, is_word = notation.parse_limits(text, is_word)
            out.sides.ravel()[odd], out.limits.ravel()[odd] = sides[which], limits[which]
        values[odd], out.is_word.ravel()[odd] = found[which], is_word[which]
    return cells


def _are_whole(values: Array) -> Mask:
    return ~(np.floor(values) < values).max(axis=1)


def _has_leading_zero(cells: pa.Array) -> Mask:
    data, edges = raw_bytes(cells)
    is_padded = (data.take(edges[:-1], mode="clip") == ord("0")) & (np.diff(edges) > 1)
    is_padded[is_padded] = _is_digit(data[edges[:-1][is_padded] + 1])
    return is_padded


def _is_digit(characters: np.ndarray) -> Mask:
    return (characters >= ord("0")) & (characters <= ord("9"))
