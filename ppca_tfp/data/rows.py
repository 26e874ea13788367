"""Blocks of rows, and tables that are read a block at a time because they are not held whole."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.limits import check_size
from ppca_tfp.linalg.threads import Sums, row_slices, sum_items
from ppca_tfp.typing import Array, Indices, Mask

# Few enough to cost nothing, and enough to outweigh the start of a loop.
_FEW_CELLS = 2**10


class Sites(NamedTuple):
    """The C cells of a block that show no value, yet say something of it. They are in row order.

    starts : (n + 1,) where each row's begin.
    rows, columns, kinds, first, second : (C,), the last three as in `Readings`.
    origin, unit : (D,). A working x is origin + unit x in the data's units, which those two are in.
    """

    starts: Indices
    rows: Indices
    columns: Indices
    kinds: Any
    first: Array
    second: Array
    origin: Array
    unit: Array

    @classmethod
    def none(cls, n_rows: int, n_columns: int) -> "Sites":
        """Return those of a block that has none."""
        places, numbers, ones = np.empty(0, np.intp), np.empty(0), np.ones(n_columns)
        starts, kinds = np.zeros(n_rows + 1, np.intp), np.empty(0, np.int8)
        return cls(starts, places, places, kinds, numbers, numbers, 0 * ones, ones)


class Block(NamedTuple):
    """Some rows of a table. From `ObservedCells`, `values` and `mask` are SciPy sparse arrays.

    values : (n, D), centred, with 0 in the gaps.
    mask : (n, D), 1.0 where observed and 0.0 in the gaps; None if there are no gaps.
    weights : (n,) how many rows each stands for in a sum; None if each stands for one.
    ids : the rows' positions in their table, as a slice or (n,), while it is being summed.
    precision : (n, D) of each cell, as a multiple of its column's, and 0 in the gaps. It needs a
        mask. None stands for the mask itself. It is (K, n, D) if it differs between components.
    errors : (n, D) known variances, which add to the noise; 0 in the gaps. They need a mask.
    sites : what is known of some of the gaps.
    recall : where an E-step may leave its work for the next, if the block will be used again.
    trust, bound : under heavy tails, each cell's ū (K, n, D), and what that adds to each row's log
        density, (K, n). See `likelihoods.student_t`.
    log_precisions : (K, n), the sum of the logarithms of a row's precisions, if that is at hand.
    """

    values: Array
    mask: Array | None
    weights: Array | None = None
    ids: slice | Indices | None = None
    precision: Array | None = None
    errors: Array | None = None
    sites: Sites | None = None
    trust: Array | None = None
    bound: Array | float = 0.0
    log_precisions: Array | None = None
    recall: dict[str, Array] | None = None

    @property
    def squares(self) -> Array:
        """Each cell's square times its precision, (n, D)."""
        return self.graded(self.values**2)

    def graded(self, cells: Array) -> Array:
        """Multiply (n, D), which is 0 in the gaps, by the cells' precisions."""
        return cells if self.precision is None else cells * self.precision

    def weighted(self, per_row: Array) -> Array:
        """Multiply (..., n) by the rows' weights."""
        return per_row if self.weights is None else per_row * self.weights

    def total(self, per_row: Array) -> Array:
        """Add (..., n) over the rows, by their weights."""
        return per_row.sum(axis=-1) if self.weights is None else per_row @ self.weights


def centred_block(rows: Array, centre: Array, scale: Array | None = None) -> Block:
    """Make a block of (rows - centre) / scale, from rows (n, D) with NaN in the gaps."""
    values = less(rows, centre) if rows.flags.c_contiguous else np.subtract(rows, centre, order="C")
    if scale is not None:
        values /= scale
    observed = values == values
    if observed.all():
        return Block(values, None)
    zero_gaps(values, observed)
    return Block(values, observed.astype(np.float64))


def shows_gaps_early(data: Array) -> bool:
    """Look for a gap in the first rows, before trying a route that only a complete table takes."""
    return bool(np.isnan(data[: 1 + _FEW_CELLS // max(data.shape[1], 1)]).any())


def less(rows: Array, centre: Array) -> Array:
    """Return rows (n, D) - centre (D,), in the rows' own layout.

    NumPy starts a loop afresh for each row, so short rows are joined into longer ones.
    """
    n_joined = _FEW_CELLS // max(rows.shape[1], 1)
    if not rows.flags.c_contiguous or not 1 < n_joined < len(rows) / 4:
        return rows - centre
    values, end = np.empty(rows.shape), len(rows) - len(rows) % n_joined
    shape = -1, n_joined * rows.shape[1]
    np.subtract(rows[:end].reshape(shape), np.tile(centre, n_joined), values[:end].reshape(shape))
    values[end:] = rows[end:] - centre
    return values


def zero_gaps(values: Array, keep: Mask) -> None:
    """Set `values` to 0 wherever `keep` is false, in place, even if they are NaN.

    Multiplying the bit patterns avoids the branch that makes `np.where` slow on random masks.
    """
    bits = values.view(np.int64)
    np.multiply(bits, keep, out=bits)


class Rows:
    """A table (N, D) that is never copied whole, such as a memory map of any numeric type.

    Subclasses keep their cells in other ways. `columns` holds any labels, as a pandas Index.
    """

    def __init__(self, cells: Any, columns: Any = None) -> None:
        self.cells, self.columns = cells, columns

    @property
    def shape(self) -> tuple[int, int]:
        """(N, D)."""
        return self.cells.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Indices) -> Array:
        """Return the chosen rows as float64, with NaN in the gaps."""
        n_rows = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        check_size(
            "This needs the rows in one dense array, which",
            (n_rows, self.shape[1]),
            "Take fewer rows at a time, or use calls that work by blocks, such as predict_cells.",
        )
        return self._read(rows)

    def _read(self, rows: slice | Indices) -> Array:
        return np.asarray(self.cells[rows], np.float64)

    def lookup(self, rows: Indices, columns: Indices) -> Array:
        """Return the cells (rows[i], columns[i]), with NaN for gaps."""
        return np.asarray(self.cells[rows, columns], np.float64)

    def slices(self, width: int) -> list[slice]:
        """Cut the table into blocks, for work that holds `width` numbers a row."""
        return row_slices(0, len(self), max(width, self.shape[1]))

    def block(self, rows: slice, centre: Array, scale: Array | None = None) -> Block:
        """Return (rows - centre) / scale."""
        return centred_block(self._read(rows), centre, scale)

    def clip(self, low: Array, high: Array) -> "Rows":
        """Return the table with each column's cells brought within its limits, (D,)."""
        return _ClippedRows(self, low, high)

    def total(
        self, statistic: Callable[[Block], Sums], centre: Array, scale: Array | None, width: int
    ) -> Sums:
        """Add `statistic(block)` over the table."""

        def of_rows(rows: slice) -> Sums:
            return statistic(self.block(rows, centre, scale)._replace(ids=rows))

        return sum_items(of_rows, self.slices(width))


class _ClippedRows(Rows):
    def __init__(self, rows: Rows, low: Array, high: Array) -> None:
        super().__init__(rows)
        self._limits = low, high

    def _read(self, rows: slice | Indices) -> Array:
        return self.cells[rows].clip(*self._limits)

    def slices(self, width: int) -> list[slice]:
        return self.cells.slices(width)


def as_rows(data: Array | Rows) -> Rows:
    """Let an array be read as any other table is."""
    return data if isinstance(data, Rows) else Rows(data)


def some_rows(n_rows: int, count: int, rng: np.random.Generator) -> Indices:
    """Return `count` positions drawn at random, in order; all of them if there are no more."""
    if count >= n_rows:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, count, replace=False))
