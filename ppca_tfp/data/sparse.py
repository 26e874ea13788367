"""A mostly missing table, stored and multiplied as its observed cells alone."""

import numpy as np
from scipy import sparse

from ppca_tfp.data.rows import Block, Rows
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array, Indices, Mask


class ObservedCells(Rows):
    """A table of which only the stored cells are known. A stored zero is an observed zero.

    `cells` is a float64 CSR array with sorted indices and no duplicates.
    """

    @classmethod
    def from_dense(cls, data: Array) -> "ObservedCells":
        """Keep the cells of `data` (N, D) that are not NaN."""

        def compress(rows: slice) -> sparse.csr_array:
            part = data[rows]
            places = np.flatnonzero(part == part)
            starts = np.searchsorted(places, np.arange(len(part) + 1) * part.shape[1])
            return sparse.csr_array((part.take(places), places % part.shape[1], starts), part.shape)

        return cls(sparse.vstack(map_items(compress, row_slices(0, *data.shape)), format="csr"))

    def __repr__(self) -> str:
        return f"<{self.cells.nnz:,} observed cells of a {len(self):,} x {self.shape[1]:,} table>"

    def _read(self, rows: slice | Indices) -> Array:
        part = self.cells[rows].tocoo()
        dense = np.full(part.shape, np.nan)
        dense[part.coords] = part.data
        return dense

    def slices(self, width: int) -> list[slice]:
        """Cut into blocks of up to D rows, or more: each block makes sums for all D columns."""
        cells_a_row = self.cells.nnz // max(len(self), 1)
        return row_slices(0, len(self), max(width, cells_a_row), fewest=self.shape[1])

    def block(self, rows: slice, centre: Array, scale: Array | None = None) -> Block:
        """Return (rows - centre) / scale, as sparse values and mask."""
        starts = self.cells.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        columns = self.cells.indices[stored]
        values = self.cells.data[stored] - centre[columns]
        if scale is not None:
            values /= scale[columns]
        pattern, shape = (columns, starts - starts[0]), (len(starts) - 1, self.shape[1])
        mask = sparse.csr_array((np.ones(len(values)), *pattern), shape)
        return Block(sparse.csr_array((values, *pattern), shape), mask)

    def lookup(self, rows: Indices, columns: Indices) -> Array:
        """Return the chosen cells, with NaN for those that are not stored."""
        stored = self.cells
        numbers = sparse.csr_array(
            (np.arange(1, stored.nnz + 1), stored.indices, stored.indptr), self.shape
        )
        return np.append(np.nan, stored.data)[numbers[rows, columns]] if len(rows) else np.empty(0)

    def clip(self, low: Array, high: Array) -> "ObservedCells":
        """Return the table with each column's cells brought within its limits, (D,)."""
        stored = self.cells
        values = stored.data.clip(low[stored.indices], high[stored.indices])
        return ObservedCells(sparse.csr_array((values, stored.indices, stored.indptr), self.shape))

    def keeping(self, is_kept: Mask) -> "ObservedCells":
        """Return the table with only those stored cells that are marked, in row-major order."""
        stored = self.cells
        starts = np.append(0, np.cumsum(is_kept))[stored.indptr]
        kept = stored.data[is_kept], stored.indices[is_kept], starts
        return ObservedCells(sparse.csr_array(kept, self.shape))
