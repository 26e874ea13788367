"""Arrow's arrays of strings. Joining columns end to end makes a wide table cost as a tall one."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_CELLS_PROBED = 200
_STRING = pa.string()
_STRING_IDS = _STRING.id, pa.large_string().id


def is_text(kind: pa.DataType) -> bool:
    """Say whether a column of this type holds strings."""
    return kind.id in _STRING_IDS


def end_to_end(columns: Iterable[pa.ChunkedArray]) -> pa.Array:
    """Join text columns into one array."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    chunks = [chunk if chunk.type == _STRING else chunk.cast(_STRING) for chunk in chunks]
    return pa.concat_arrays(chunks) if chunks else pa.array([], _STRING)


def with_column(cells: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Replace the column of this name."""
    return cells.set_column(cells.schema.get_field_index(name), name, column)


def raw_bytes(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of n cells, and their edges (n + 1,): cell i starts at edge i."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(data or b"\0", np.uint8), edges


def distinct_cells(cells: pa.Array) -> tuple[pa.Array, np.ndarray | slice]:
    """Return each cell once if the first ones repeat, and the index that brings back them all."""
    if 2 * len(cells[:_CELLS_PROBED].unique()) > _CELLS_PROBED:
        return cells, slice(None)
    coded = cells.dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()


def holds_any(cells: pa.Array, characters: str) -> bool:
    """Say whether any cell holds a byte of these characters, far quicker than a search would."""
    data, edges = raw_bytes(cells)
    text = data[edges[0] : edges[-1]].tobytes()
    return any(character in text for character in characters.encode())


def to_numpy(cells: pa.Array) -> np.ndarray:
    """Return an Arrow array of any type as a NumPy one."""
    return cells.to_numpy(zero_copy_only=False)
