"""Files in, grids of cells out. The extension names the format."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from ppca_tfp.io.labelled import READSTAT, read_arff, read_statistical
from ppca_tfp.io.sheet import Grid, ReadOptions
from ppca_tfp.io.text import Plain, read_text

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
#: The formats that are only ever read whole.
WHOLE = (*WORKBOOKS, *READSTAT, ".arff", ".npy")

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# A number and its separator in a typical text file.
_BYTES_A_CELL = 8
_UNREAD_FORMATS = (".zip", ".xz", ".npz", ".json", ".h5", ".rds", ".rdata", ".mat")


def file_kind(path: Path) -> tuple[str, str | None]:
    """Return a path's extension in lower case, and the compression that follows it, if any."""
    compression = _COMPRESSIONS.get(path.suffix.lower())
    return (Path(path.stem) if compression else path).suffix.lower(), compression


def read_grids(
    path: Path, options: ReadOptions, part_cells: int | None = None, plain: Plain | None = None
) -> Generator[Grid, None, None]:
    """Yield a file's table: whole, or for text and Parquet in parts of about `part_cells`."""
    kind, compression = file_kind(path)
    if kind in _UNREAD_FORMATS:
        raise ValueError(f"{kind} files are not read. Save it as CSV, xlsx, Parquet or npy.")
    if compression and kind in (*WHOLE, *PARQUET):
        raise ValueError("Only text is read while compressed. Unpack it first.")
    if kind in READSTAT:
        yield read_statistical(path, options)
    elif kind == ".arff":
        yield read_arff(path, options)
    elif kind in WORKBOOKS:
        from ppca_tfp.io.workbooks import read_workbook

        yield read_workbook(path, options)
    elif kind in PARQUET:
        from ppca_tfp.io.parquet import read_parquet

        yield from read_parquet(path, options, part_cells)
    elif kind == ".npy":
        yield _read_array(path)
    else:
        with path.open("rb") as file:
            stream = BufferedReader(pa.input_stream(file, compression)) if compression else file
            yield from read_text(stream, options, part_cells and part_cells * _BYTES_A_CELL, plain)


def has_more_cells(path: Path, n_cells: int) -> bool:
    """Say whether a text or Parquet file has about `n_cells` or more, without holding them."""
    (kind, compression), n_bytes = file_kind(path), n_cells * _BYTES_A_CELL
    with naming(path), path.open("rb") as file:
        if kind in PARQUET:
            from pyarrow.parquet import read_metadata

            return (stored := read_metadata(file)).num_rows * stored.num_columns > n_cells
        if not compression:
            return path.stat().st_size > n_bytes
        # Its size says little, since text can shrink a thousand times.
        blocks = iter(partial(pa.input_stream(file, compression).read, 2**22), b"")
        return any(total > n_bytes for total in accumulate(map(len, blocks)))


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong in reading it."""
    try:
        yield
    except (ValueError, pa.ArrowException, OSError, EOFError) as error:
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        raise ValueError(f"{path}: {error}") from None


def _read_array(path: Path) -> Grid:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise ValueError(f"Expected a 2D array of numbers; got {array.dtype} {array.shape}.")
    kind = np.uint8 if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    columns = np.ascontiguousarray(array.T, kind)
    return Grid(pa.table(list(columns), names=[""] * len(columns)), None)
