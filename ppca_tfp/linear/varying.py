"""A table without its constant columns.

To a model with one noise variance, a constant column proves that there is no noise, and every
other direction then counts as signal. So the dimension is chosen without such columns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.rows import Block, Rows
from ppca_tfp.gaussian.sparse import ObservedCells
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.gaussian.threads import Sums
from ppca_tfp.typing import Array, Indices


class VaryingColumns:
    """The columns that vary, or all of them if fewer than two do.

    Attributes
    ----------
    whole : the table as given.
    table : those columns, in the same working units.
    """

    def __init__(self, whole: Table) -> None:
        self.whole = self.table = whole
        self._kept = kept = np.flatnonzero(whole.variance > 0)
        if not 2 <= len(kept) < whole.n_columns:
            self._kept = np.arange(whole.n_columns)
        elif isinstance(whole.data, ObservedCells):
            self.table = Table(ObservedCells(whole.data.cells[:, kept]), whole.standardised)
        elif isinstance(whole.data, Rows):
            self.table = Table(_ChosenColumns(whole.data, kept), whole.standardised)
        else:
            self.table = Table(whole.data.take(kept, axis=1), whole.standardised)

    def restrict(self, density: Density) -> Density:
        """Return the marginal, on these columns, of a Gaussian over the whole table."""
        parts = density.means, density.loadings, density.noise, density.uncertainty
        return Density.gaussian(*(part[0, self._kept] for part in parts if part is not None))

    def restore(self, density: Density) -> Density:
        """Put the constant columns back: at their value, with the shared noise and no loadings."""
        assert density.uncertainty is not None
        noise = density.noise[0, 0]
        uncertainty = self.widen(density.uncertainty[0])
        # A covariance must stay positive definite to be sampled from.
        is_constant = ~np.isin(np.arange(self.whole.n_columns), self._kept)
        uncertainty[is_constant] = RELATIVE_NOISE_FLOOR * noise * np.eye(density.rank + 1)
        mean, loadings = self.widen(density.means[0]), self.widen(density.loadings[0])
        return Density.gaussian(mean, loadings, noise, uncertainty)

    def widen(self, values: Array, axis: int = 0) -> Array:
        """Insert zeros for the constant columns along an axis."""
        narrow = np.moveaxis(values, axis, 0)
        wide = np.zeros((self.whole.n_columns, *narrow.shape[1:]))
        wide[self._kept] = narrow
        return np.moveaxis(wide, 0, axis)


class _ChosenColumns(Rows):
    """Some columns of a table that is read by blocks, which `cells` holds."""

    def __init__(self, rows: Rows, chosen: Indices) -> None:
        super().__init__(rows)
        self._chosen = chosen

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells), len(self._chosen)

    def _read(self, rows: slice | Indices) -> Array:
        return self.cells[rows].take(self._chosen, axis=1)

    def total(
        self, statistic: Callable[[Block], Sums], centre: Array, scale: Array | None, width: int
    ) -> Sums:
        centres, scales = np.zeros(self.cells.shape[1]), np.ones(self.cells.shape[1])
        centres[self._chosen], scales[self._chosen] = centre, 1 if scale is None else scale
        of_chosen = partial(_of_columns, statistic, self._chosen)
        return self.cells.total(of_chosen, centres, scales, width)


def _of_columns(statistic: Callable[[Block], Sums], chosen: Indices, block: Block) -> Sums:
    values, mask = block
    return statistic(Block(values.take(chosen, 1), None if mask is None else mask.take(chosen, 1)))
