"""Every cell read as a number, a gap, a limit or a word, in blocks that threads share."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.io.notation import Notation
from ppca_tfp.io.strings import (
    end_to_end,
    filled_cells,
    holds_any,
    is_text,
    raw_bytes,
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


def _read_block(columns: list[pa.ChunkedArray], notation: Notation, out: Numbers) -> None:
    values, text = out.values, None
    if is_text(columns[0].type):
        text, places = _read_text(columns, notation, out)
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
            out.has_leading_zeros[places[_has_leading_zero(text)] // values.shape[1]] = True
    out.is_whole[np.isnan(out.high)] = True


def _blocks(columns: list[pa.ChunkedArray], size: int) -> list[slice]:
    """Cut the columns into runs of at most `size`, each all text or all typed."""
    changes = np.flatnonzero(np.diff([is_text(column.type) for column in columns])) + 1
    starts = np.union1d(changes, range(0, len(columns), size)).tolist()
    return list(map(slice, starts, [*starts[1:], None]))


def _read_typed(column: pa.ChunkedArray, values: Array, is_word: Mask) -> None:
    kind = column.type
    if not any(is_numeric(kind) for is_numeric in _NUMERIC_TYPES):
        values[:], is_word[:] = np.nan, column.is_valid().to_numpy()
        return
    values[:] = (column if kind == pa.float64() else column.cast(pa.float64(), False)).to_numpy()


def _are_codes(values: Array, columns: list[pa.ChunkedArray], codes: list[float]) -> Mask:
    is_code = np.isin(values, codes)
    for at, column in enumerate(columns):
        if column.type == pa.float32():  # -99.99 is another number in 32 bits.
            is_code[at] |= np.isin(values[at], np.array(codes, np.float32))
    return is_code


def _read_text(
    columns: list[pa.ChunkedArray], notation: Notation, out: Numbers
) -> tuple[pa.Array, np.ndarray]:
    """Fill the (C, N) parts of `out`. Return the filled cells, and their places among C N.

    Most cells are plain numbers, which Arrow casts quickly. Only the others are examined.
    """
    values, cells = out.values, end_to_end(columns)
    is_untidy = holds_any(cells, " \t<>")
    cells, places = filled_cells(pc.ascii_trim_whitespace(cells) if is_untidy else cells)
    data, edges = raw_bytes(cells)
    is_odd = ~_is_digit(data.take(edges[1:] - 1))
    if is_untidy and holds_any(cells, "<>"):
        is_odd |= data.take(edges[:-1]) > ord("9")
    # A cast is slow to fail, so each column's first cell shows if it holds dates, codes or such.
    starts = np.unique(np.searchsorted(places, np.arange(0, values.size + 1, values.shape[1])))
    for at, first in enumerate(cells.take(starts[:-1]).to_pylist()):
        if first[-1].isdigit() and not _PLAIN.fullmatch(first.lstrip("<>= ")):
            is_odd[starts[at] : starts[at + 1]] = True
    values[:] = np.nan
    try:
        values.ravel()[places] = notation.parse_plain(cells, ~is_odd)
    except pa.ArrowInvalid:
        is_odd[:] = True
    if is_odd.any():
        odd, text = places[is_odd], cells.filter(is_odd)
        values.ravel()[odd], is_word = notation.parse(text)
        if notation.censored or holds_any(text, "<>≤≥＜＞"):
            *found, is_word = notation.parse_limits(text, is_word)
            out.sides.ravel()[odd], out.limits.ravel()[odd] = found
        out.is_word.ravel()[odd] = is_word
    return cells, places


def _are_whole(values: Array) -> Mask:
    return ~(np.floor(values) < values).max(axis=1)


def _has_leading_zero(cells: pa.Array) -> Mask:
    data, edges = raw_bytes(cells)
    first, second = (data.take(edges[:-1] + place, mode="clip") for place in (0, 1))
    return (np.diff(edges) > 1) & (first == ord("0")) & _is_digit(second)


def _is_digit(characters: np.ndarray) -> Mask:
    return (characters >= ord("0")) & (characters <= ord("9"))
