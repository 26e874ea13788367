"""Tables whose cells are only partly known: what each cell says of its underlying value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.data.rows import Block, Rows, Sites, centred_block
from ppca_tfp.linalg.threads import Sums
from ppca_tfp.typing import Array, Indices, Mask

#: The kinds of cell. A plain one is a value or a gap; any other has a file in `likelihoods`.
PLAIN, INTERVAL, COUNT = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Readings:
    """Rows (n, D), in the units of the underlying values. Indexing takes rows, or rows and columns.

    Attributes
    ----------
    values : NaN for a gap. Where a cell is not plain, a rough guess from which a fit can start.
    errors : the known variance of each value, and 0 elsewhere; None if all are exact.
    kinds : each cell's, as int8; None if all are plain.
    first, second : the two numbers of each cell's likelihood, such as an interval's limits.
    """

    values: Array
    errors: Array | None = None
    kinds: Any = None
    first: Any = None
    second: Any = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> "Readings":
        parts = {name: part[key] for name, part in vars(self).items() if part is not None}
        return Readings(**parts)

    @property
    def seen(self) -> Array:
        """The values, with NaN for every cell that shows none."""
        return self.values if self.kinds is None else np.where(self.kinds, np.nan, self.values)

    @property
    def is_uncertain(self) -> Mask:
        """Which cells say something of their underlying value, but not all."""
        marks = np.zeros(self.values.shape, bool) if self.errors is None else self.errors > 0
        return marks if self.kinds is None else marks | (self.kinds != PLAIN)

    def without(self, cells: Mask) -> "Readings":
        """Return the rows with plain gaps in place of some of their cells."""
        errors, kinds = (
            None if part is None else part * ~cells for part in (self.errors, self.kinds)
        )
        return replace(
            self, values=np.where(cells, np.nan, self.values), errors=errors, kinds=kinds
        )

    def block(self, centre: Array, scale: Array | None = None) -> Block:
        """Return the rows in the working units (y - centre) / scale."""
        block, unit = centred_block(self.seen, centre, scale), np.ones(len(centre))
        unit = unit if scale is None else scale
        if self.errors is not None and self.errors.any():
            mask = np.ones(block.values.shape) if block.mask is None else block.mask
            block = block._replace(mask=mask, errors=self.errors / unit**2)
        if self.kinds is not None and self.kinds.any():
            rows, columns = map(np.ascontiguousarray, np.nonzero(self.kinds))
            starts = rows.searchsorted(np.arange(len(self) + 1))
            cells = (part[rows, columns] for part in (self.kinds, self.first, self.second))
            block = block._replace(
                sites=Sites._make([starts, rows, columns, *cells, +centre, +unit])
            )
        return block

    def table(self) -> "PartlyKnown":
        """Return these rows as a table."""
        return PartlyKnown(self, _as_they_are, self.values.shape[1])


class PartlyKnown(Rows):
    """A table (N, D) whose blocks carry errors and sites. Indexing gives the values that are seen.

    `read` turns rows of `cells`, which may be on disk or on a cluster, into `Readings`.
    """

    def __init__(self, cells: Any, read: Callable[[Any], Readings], n_columns: int) -> None:
        super().__init__(cells)
        self.read, self._n_columns = read, n_columns

    @property
    def shape(self) -> tuple[int, int]:
        """(N, D)."""
        return len(self.cells), self._n_columns

    @property
    def is_held(self) -> bool:
        """Whether the rows are in memory."""
        return not isinstance(self.cells, Rows)

    def readings(self, rows: slice | Indices = slice(None)) -> Readings:
        """Return all that the chosen rows say."""
        return self.read(self.cells[rows])

    def changed(
        self, change: Callable[[Readings], Readings], n_columns: int | None = None
    ) -> "PartlyKnown":
        """Return the table whose rows pass through `change` as they are read."""
        read = partial(_in_turn, self.read, change)
        return PartlyKnown(self.cells, read, n_columns or self._n_columns)

    def held(self) -> "PartlyKnown":
        """Return a table in memory with its changes made once and for all; any other as it is."""
        return self.readings().table() if self.is_held else self

    def _read(self, rows: slice | Indices) -> Array:
        return self.readings(rows).seen

    def lookup(self, rows: Indices, columns: Indices) -> Array:
        """Return the cells (rows[i], columns[i]), with NaN for those not seen."""
        distinct, places = np.unique(rows, return_inverse=True)
        return self[distinct][places, columns]

    def slices(self, width: int) -> list[slice]:
        """Cut the table into blocks, for work that holds `width` numbers a row."""
        return super().slices(width) if self.is_held else self.cells.slices(width)

    def block(self, rows: slice, centre: Array, scale: Array | None = None) -> Block:
        """Return (rows - centre) / scale."""
        return self.readings(rows).block(centre, scale)

    def clip(self, low: Array, high: Array) -> "PartlyKnown":
        """Return the table with each column's values brought within its limits, (D,)."""
        return self.changed(lambda rows: replace(rows, values=rows.values.clip(low, high)))

    def total(
        self, statistic: Callable[[Block], Sums], centre: Array, scale: Array | None, width: int
    ) -> Sums:
        """Add `statistic(block)` over the table, where its rows are."""
        if self.is_held:
            return super().total(statistic, centre, scale, width)
        of_stored = partial(_of_stored, statistic, self.read, centre, scale)
        return self.cells.total(of_stored, np.zeros(self.cells.shape[1]), None, width)


def _as_they_are(rows: Readings) -> Readings:
    return rows


def _in_turn(read: Callable[[Any], Readings], change: Callable[..., Readings], rows: Any) -> Any:
    return change(read(rows))


def _of_stored(
    statistic: Callable[[Block], Sums],
    read: Callable[[Any], Readings],
    centre: Array,
    scale: Array | None,
    stored: Block,
) -> Sums:
    cells = stored.values if stored.mask is None else np.where(stored.mask, stored.values, np.nan)
    return statistic(read(cells).block(centre, scale)._replace(ids=stored.ids))
