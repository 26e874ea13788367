"""Every cell read as a number, a gap or a word, in blocks of columns that threads share."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.tables.notation import Notation
from ppca_tfp.app.tables.strings import end_to_end, holds_any, is_text, raw_bytes, to_numpy
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array, Mask

_BLOCK_CELLS = 2**18
_ROWS_PROBED, _ROWS_PROBED_FOR_FRACTIONS = 3, 50
# A number without thousands marks; or else no digits at the end, which is seen cell by cell.
_HARMLESS = r"^[-+]?\d*[.,]?\d+([eE][-+]?\d+)?$|\D$|^$"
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
        part, text = Numbers._make(field[block] for field in numbers), None
        if is_text(columns[block][0].type):
            text = _read_text(columns[block], notation, part.values, part.is_word)
        else:
            for column, values, is_word in zip(columns[block], *part[:2], strict=True):
                _read_typed(column, notation, values, is_word)
        if notation.gap_codes:
            part.values[np.isin(part.values, notation.gap_codes)] = np.nan
        part.low[:], part.high[:] = np.fmin.reduce(part.values, 1), np.fmax.reduce(part.values, 1)
        part.is_whole[:] = _are_whole(part.values[:, :_ROWS_PROBED_FOR_FRACTIONS])
        if (part.is_whole & ~np.isnan(part.high)).any():
            part.is_whole[:] = _are_whole(part.values)
            if text is not None:
                part.has_leading_zeros[:] = _has_leading_zero(text).reshape(-1, shape[1]).any(1)

    map_items(read, _blocks(columns, max(_BLOCK_CELLS // cells.num_rows, 1)))
    return numbers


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
) -> pa.Array:
    """Fill `values` and `is_word` (C, N), and return the cells end to end, without blanks.

    Most cells are plain numbers, which Arrow casts quickly. Only the others are examined.
    """
    cells = end_to_end(columns)
    cells = pc.ascii_trim_whitespace(cells) if holds_any(cells, " \t") else cells
    data, edges = raw_bytes(cells)
    is_filled = (edges[1:] > edges[:-1]).reshape(values.shape)
    is_odd = ~_is_digit(data.take(edges[1:] - 1)).reshape(values.shape)
    # A cast is slow to fail, so a few rows show which columns hold dates, codes and the like.
    rows = np.linspace(0, values.shape[1] - 1, _ROWS_PROBED).astype(int)
    probe = cells.take((values.shape[1] * np.arange(len(columns))[:, None] + rows).ravel())
    is_harmless = to_numpy(pc.match_substring_regex(probe, _HARMLESS).fill_null(True))
    is_odd[~is_harmless.reshape(len(columns), -1).all(axis=1)] = True
    try:
        values[:] = notation.parse_plain(cells, is_filled & ~is_odd).reshape(values.shape)
        is_odd &= is_filled
    except pa.ArrowInvalid:
        values[:], is_odd = np.nan, is_filled
    if is_odd.any():
        values[is_odd], is_word[is_odd] = notation.parse(cells.filter(is_odd.ravel()))
    return cells


def _are_whole(values: Array) -> Mask:
    return ~(np.floor(values) < values).max(axis=1)


def _has_leading_zero(cells: pa.Array) -> Mask:
    data, edges = raw_bytes(cells)
    first, second = (data.take(edges[:-1] + place, mode="clip") for place in (0, 1))
    return (np.diff(edges) > 1) & (first == ord("0")) & _is_digit(second)


def _is_digit(characters: np.ndarray) -> Mask:
    return (characters >= ord("0")) & (characters <= ord("9"))
