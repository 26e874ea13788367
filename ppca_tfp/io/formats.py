"""Files in, grids of cells out. The extension names the format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from ppca_tfp.io.sheet import Grid, ReadOptions
from ppca_tfp.io.text import read_text

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# A number and its separator in a typical text file, and what compression makes of them.
_BYTES_A_CELL, _COMPRESSED_BYTES_A_CELL = 8, 2
_UNREAD_FORMATS = (".xls", ".xlsb", ".ods", ".zip", ".xz", ".npz", ".json", ".sav", ".dta", ".h5")


def file_kind(path: Path) -> tuple[str, str | None]:
    """Return a path's extension in lower case, and the compression that follows it, if any."""
    compression = _COMPRESSIONS.get(path.suffix.lower())
    return (Path(path.stem) if compression else path).suffix.lower(), compression


def read_grids(path: Path, options: ReadOptions, part_cells: int | None = None) -> Iterator[Grid]:
    """Yield a file's table: whole, or for text and Parquet in parts of about `part_cells`."""
    kind, compression = file_kind(path)
    if kind in _UNREAD_FORMATS:
        raise ValueError(f"{kind} files are not read. Save it as CSV, xlsx, Parquet or npy.")
    if kind in WORKBOOKS:
        from ppca_tfp.io.workbooks import read_workbook

        yield read_workbook(path, options)
    elif kind in PARQUET:
        yield from _read_parquet(path, part_cells)
    elif kind == ".npy":
        yield _read_array(path)
    else:
        with path.open("rb") as file, pa.input_stream(file, compression) as stream:
            yield from read_text(stream, options, part_cells and part_cells * _BYTES_A_CELL)


def rough_size(path: Path) -> int:
    """Estimate the cells in a text or Parquet file, without reading them."""
    kind, compression = file_kind(path)
    if kind not in PARQUET:
        return path.stat().st_size // (_COMPRESSED_BYTES_A_CELL if compression else _BYTES_A_CELL)
    from pyarrow import parquet

    with naming(path), path.open("rb") as file:
        metadata = parquet.read_metadata(file)
    return metadata.num_rows * metadata.num_columns


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong in reading it."""
    try:
        yield
    except (ValueError, pa.ArrowException, OSError, EOFError) as error:
        if isinstance(error, MemoryError) or getattr(error, "filename", None):
            raise
        raise ValueError(f"{path}: {error}") from None


def _read_parquet(path: Path, part_cells: int | None) -> Iterator[Grid]:
    from pyarrow import parquet

    with path.open("rb") as file:
        # Without a buffer, Arrow loads a whole row group, however large.
        stored = parquet.ParquetFile(file, buffer_size=2**16 if part_cells else 0, pre_buffer=False)
        names = stored.schema_arrow.names
        if not (part_cells and names and stored.metadata.num_rows):
            yield Grid(stored.read(), names)
            return
        for batch in stored.iter_batches(max(part_cells // len(names), 2)):
            yield Grid(pa.Table.from_batches([batch]), names)


def _read_array(path: Path) -> Grid:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim != 2 or array.dtype.kind not in "fiub":
        raise ValueError(f"Expected a 2D array of numbers; got {array.dtype} {array.shape}.")
    kind = np.uint8 if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
    columns = np.ascontiguousarray(array.T, kind)
    return Grid(pa.table(list(columns), names=[""] * len(columns)), None)
