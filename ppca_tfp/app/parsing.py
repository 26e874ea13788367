"""Every column of a table read as numbers, many at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.app.numerals import GAP_WORDS, Notation
from ppca_tfp.app.sheet import is_text
from ppca_tfp.gaussian.threads import map_items
from ppca_tfp.typing import Array, Mask

_BLOCK_CELLS = 2**18
_ROWS_PROBED = 3
_ZERO_PADDED = r"^\s*0\d+\s*$"


class Parsed(NamedTuple):
    """Every column read as numbers.

    values : (C, N), one column a row, with NaN wherever a cell is not a number.
    is_word : (C, N), the cells that are neither numbers nor gaps.
    is_whole : (C,), the columns without fractions.
    is_padded : (C,), those among them in which a number has a leading zero.
    """

    values: Array
    is_word: Mask
    is_whole: Mask
    is_padded: Mask


def parse_columns(cells: pa.Table, notation: Notation) -> Parsed:
    """Read every column as numbers, many at a time so that wide tables cost no more than tall."""
    columns, shape = cells.columns, (cells.num_columns, cells.num_rows)
    parsed = Parsed(np.empty(shape), np.zeros(shape, bool), *np.zeros((2, shape[0]), bool))
    is_string = np.array([is_text(kind) for kind in cells.schema.types])
    for position in np.flatnonzero(~is_string):
        parsed.values[position], parsed.is_word[position] = _from_typed(columns[position], notation)
    parsed.is_whole[~is_string] = _is_whole(parsed.values[~is_string])

    strings = np.flatnonzero(is_string)
    probe = flatten(cells.slice(0, _ROWS_PROBED).select(strings.tolist()).columns)
    has_words = notation.parse(probe)[1].reshape(len(strings), min(_ROWS_PROBED, shape[1])).any(1)

    def parse(block: np.ndarray) -> None:
        flat = flatten([columns[position] for position in block])
        values, is_word = _from_text(flat, notation, is_wordy=block[0] in wordy)
        parsed.values[block] = values = values.reshape(len(block), -1)
        if is_word is not None:
            parsed.is_word[block] = is_word.reshape(values.shape)
        parsed.is_whole[block] = _is_whole(values)
        if parsed.is_whole[block].any():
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
    is_whole = np.count_nonzero(np.floor(values[:, :50]) < values[:, :50], axis=1) == 0
    rest = values[is_whole]
    is_whole[is_whole] = ~(np.floor(rest) < rest).any(axis=1)
    return is_whole


def _is_padded(flat: pa.Array, values: Array) -> Mask:
    # Such a cell is longer than a character, and starts with 0 or a blank, which sorts before it.
    _, offsets, data = flat.buffers()
    edges = np.frombuffer(offsets, np.int32, len(flat) + 1, 4 * flat.offset)
    long = np.flatnonzero(np.diff(edges) > 1)
    first = np.frombuffer(data or b"", np.uint8)[edges[long]]
    suspects = long[(first <= ord("0")) & (first != ord("-"))]
    is_padded = pc.match_substring_regex(flat.take(suspects), _ZERO_PADDED).fill_null(False)
    cells = suspects[is_padded.to_numpy(zero_copy_only=False)]
    return np.bincount(cells // values.shape[1], minlength=len(values)) > 0
