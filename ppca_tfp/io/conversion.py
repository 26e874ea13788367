"""Every cell read as a number, a gap or a word, in blocks of columns that threads share."""

import re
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
    is_word : (C, N), the cells that are neither numbers nor gaps.
    low, high : (C,), each column's least and greatest number, or NaN if it has none.
    is_whole : (C,), the columns without fractions.
    has_leading_zeros : (C,), of those, the ones with a cell such as 007.
    """

    values: Array
    is_word: Mask
    low: Array
    high: Array
    is_whole: Mask
    has_leading_zeros: Mask


def read_numbers(cells: pa.Table, notation: Notation) -> Numbers:
    """Read every column as numbers."""
    columns, shape = cells.columns, (cells.num_columns, cells.num_rows)
    ranges, flags = np.empty((2, len(columns))), np.zeros((2, len(columns)), bool)
    numbers = Numbers(np.empty(shape), np.zeros(shape, bool), *ranges, *flags)

    def read(block: slice) -> None:
        _read_block(columns[block], notation, Numbers._make(field[block] for field in numbers))

    map_items(read, _blocks(columns, max(_BLOCK_CELLS // cells.num_rows, 1)))
    return numbers


def _read_block(columns: list[pa.ChunkedArray], notation: Notation, out: Numbers) -> None:
    values, text = out.values, None
    if is_text(columns[0].type):
        text, places = _read_text(columns, notation, values, out.is_word)
    else:
        for at, column in enumerate(columns):
            _read_typed(column, notation, values[at], out.is_word[at])
    if notation.gap_codes:
        values[np.isin(values, notation.gap_codes)] = np.nan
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


def _read_typed(column: pa.ChunkedArray, notation: Notation, values: Array, is_word: Mask) -> None:
    kind = column.type
    if not any(is_numeric(kind) for is_numeric in _NUMERIC_TYPES):
        values[:], is_word[:] = np.nan, column.is_valid().to_numpy()
        return
    values[:] = (column if kind == pa.float64() else column.cast(pa.float64(), False)).to_numpy()
    if kind == pa.float32() and notation.gap_codes:  # -99.99 is another number in 32 bits.
        values[np.isin(values, np.array(notation.gap_codes, np.float32))] = np.nan


def _read_text(
    columns: list[pa.ChunkedArray], notation: Notation, values: Array, is_word: Mask
) -> tuple[pa.Array, np.ndarray]:
    """Fill `values` and `is_word` (C, N). Return the filled cells, and their places among C N.

    Most cells are plain numbers, which Arrow casts quickly. Only the others are examined.
    """
    cells = end_to_end(columns)
    cells = pc.ascii_trim_whitespace(cells) if holds_any(cells, " \t") else cells
    cells, places = filled_cells(cells)
    data, edges = raw_bytes(cells)
    is_odd = ~_is_digit(data.take(edges[1:] - 1))
    # A cast is slow to fail, so each column's first cell shows if it holds dates, codes or such.
    starts = np.unique(np.searchsorted(places, np.arange(0, values.size + 1, values.shape[1])))
    for at, first in enumerate(cells.take(starts[:-1]).to_pylist()):
        if first[-1].isdigit() and not _PLAIN.fullmatch(first):
            is_odd[starts[at] : starts[at + 1]] = True
    values[:] = np.nan
    try:
        values.ravel()[places] = notation.parse_plain(cells, ~is_odd)
    except pa.ArrowInvalid:
        is_odd[:] = True
    if is_odd.any():
        odd = places[is_odd]
        values.ravel()[odd], is_word.ravel()[odd] = notation.parse(cells.filter(is_odd))
    return cells, places


def _are_whole(values: Array) -> Mask:
    return ~(np.floor(values) < values).max(axis=1)


def _has_leading_zero(cells: pa.Array) -> Mask:
    data, edges = raw_bytes(cells)
    first, second = (data.take(edges[:-1] + place, mode="clip") for place in (0, 1))
    return (np.diff(edges) > 1) & (first == ord("0")) & _is_digit(second)


def _is_digit(characters: np.ndarray) -> Mask:
    return (characters >= ord("0")) & (characters <= ord("9"))
