"""A table without its constant columns, and without those that copy another.

To a model with one noise variance, either proves that some direction has no noise, and every
other direction then counts as signal. So the dimension is chosen without such columns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ppca_tfp.data.rows import Block, Rows
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.linalg.threads import Sums
from ppca_tfp.typing import Array, Indices

# Columns with fewer cells than this could be in proportion by chance.
_FEWEST_COPIED_CELLS = 20


class DistinctColumns:
    """The columns that vary and copy no earlier one, or all of them if fewer than two do.

    A copy has the same gaps as its original, and the same values but for a change of units.

    Attributes
    ----------
    whole : the table as given.
    kept : the positions of those columns in it.
    table : those columns, in the same working units.
    """

    def __init__(self, whole: Table, keep_constant: bool = False) -> None:
        self.whole = self.table = whole
        every = np.arange(whole.n_columns)
        self._originals, self._slopes = _originals(whole)
        is_distinct = (self._originals == every) & ((whole.variance > 0) | keep_constant)
        self.kept = kept = np.flatnonzero(is_distinct)
        if not 2 <= len(kept) < whole.n_columns:
            self.kept, self._originals, self._slopes = every, every, np.ones(len(every))
        elif isinstance(whole, PartialTable):
            self.table = whole.of_columns(kept)
        else:
            self.table = Table(_take_columns(whole.data, kept), whole.standardised)

    def restrict(self, density: Density) -> Density:
        """Return the marginal, on these columns, of a Gaussian over the whole table."""
        parts = density.means, density.loadings, density.noise, density.uncertainty
        return Density.gaussian(*(part[0, self.kept] for part in parts if part is not None))

    def restore(self, density: Density) -> Density:
        """Put back the copies, as their originals, and the constants, with the shared noise."""
        assert density.uncertainty is not None
        if self.table is self.whole:
            return density
        noise = density.noise[0, 0] * self._slopes**2
        uncertainty = self.widen(density.uncertainty[0]) * self._slopes[:, None, None]
        # A covariance must stay positive definite to be sampled from.
        is_constant = ~np.isin(self._originals, self.kept)
        least = RELATIVE_NOISE_FLOOR * density.noise[0, 0]
        uncertainty[is_constant] = least * np.eye(density.rank + 1)
        mean, loadings = self.widen(density.means[0]), self.widen(density.loadings[0])
        return Density.gaussian(mean, loadings, noise, uncertainty)

    def widen(self, values: Array, axis: int = 0) -> Array:
        """Along an axis, insert zeros for constant columns and rescaled originals for copies."""
        wide = np.zeros((*np.delete(values.shape, axis), self.whole.n_columns))
        wide[..., self.kept] = np.moveaxis(values, axis, -1)
        return np.moveaxis(wide[..., self._originals] * self._slopes, -1, axis)


def _originals(table: Table) -> tuple[Indices, Array]:
    """Return the first column that each is a multiple of, in working units, and the multiple.

    Each standardised column gets two prints: its covariances with arbitrary functions of the row.
    A third is of its gaps, which would otherwise pass for cells at the mean.
    """
    originals, slopes = np.arange(table.n_columns), np.ones(table.n_columns)
    std = np.sqrt(table.variance)
    columns = np.flatnonzero((std > 0) & (table.counts >= _FEWEST_COPIED_CELLS))
    if len(columns) < 2:
        return originals, slopes
    probes = np.random.default_rng(0).normal(size=(table.n_columns, 3))
    probes[:, :2] /= np.where(std > 0, std, np.inf)[:, None]
    sums = table.total(partial(_print_sums, probes), once=True)
    prints = sums[columns] / np.sqrt(table.counts[columns, None])
    signs = np.sign(prints[:, 0])
    prints[:, :2] *= signs[:, None] / std[columns, None]
    order = np.argsort(prints.sum(axis=1))
    is_tied = np.abs(np.diff(prints[order], axis=0)).max(axis=1) < RESOLUTION
    if is_tied.any():
        groups = np.append(0, np.cumsum(~is_tied))[np.argsort(order)]
        first = np.unique(groups, return_index=True)[1][groups]
        originals[columns] = columns[first]
        ratios = std[columns] / std[columns[first]]
        slopes[columns] = signs * signs[first] * np.where(abs(ratios - 1) < RESOLUTION, 1, ratios)
    return originals, slopes


def _print_sums(probes: Array, block: Block) -> Array:
    values, mask = block.values, block.mask
    of_values = block.weighted(np.sin(values @ probes[:, :2] + 1).T) @ values
    if mask is None:
        return np.vstack([of_values, np.zeros(len(probes))]).T
    return np.vstack([of_values, block.weighted(np.sin(mask @ probes[:, 2])) @ mask]).T


def _take_columns(data: Array | Rows, chosen: Indices) -> Array | Rows:
    if isinstance(data, WeightedRows):
        return WeightedRows(_take_columns(data.cells, chosen), data.weights)
    if isinstance(data, ObservedCells):
        return ObservedCells(data.cells[:, chosen])
    return _ChosenColumns(data, chosen) if isinstance(data, Rows) else data.take(chosen, axis=1)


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
    mask = None if block.mask is None else block.mask.take(chosen, 1)
    return statistic(block._replace(values=block.values.take(chosen, 1), mask=mask))
