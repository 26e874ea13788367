"""Tables with some cells hidden, on which to compare fits of one Gaussian. Any may be sparse."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.data.sparse import ObservedCells
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.predict import cell_moments
from ppca_tfp.gaussian.table import SPARSE_SHARE, Table
from ppca_tfp.selection.holdout import count_folds, deal_cells
from ppca_tfp.typing import Array, Indices, Mask

_ENOUGH_HIDDEN_CELLS = 2000
_ENOUGH_OBSERVED_CELLS = 2_000_000
_FEWEST_ROWS, _MOST_DENSE_CELLS = 200, 2**23


class Fold(NamedTuple):
    """A table with some cells hidden, and their rows, columns and values in working units."""

    table: Table
    rows: Indices
    columns: Indices
    truth: Array

    def predict(self, density: Density, over_gaps: bool) -> tuple[Array, Array]:
        """Return the hidden cells' errors and variances, under a fit to this fold's table."""
        density = density.shifted(self.table.mean)
        if over_gaps:
            data = self.table.data[:]
            gaps, moments = np.isnan(data), np.empty((2, *data.shape))
            moments[:, gaps] = Gaussians.of(density).gap_moments(data, gaps)
            mean, variance = moments[:, self.rows, self.columns]
        else:
            mean, variance = cell_moments(density, self.table.data, self.rows, self.columns)
        return self.truth - mean, variance


def make_folds(table: Table, rng: np.random.Generator) -> list[Fold]:
    """Return folds that hide enough cells between them, and none of a constant column."""
    sample = _sample(table, rng)
    rows, columns = sample.cells.tocoo().coords
    n_folds = count_folds(len(columns), _ENOUGH_HIDDEN_CELLS)
    varies = (np.bincount(columns, np.abs(sample.cells.data)) > 0)[columns]
    return [
        Fold(_without(sample, hidden), rows[hidden], columns[hidden], sample.cells.data[hidden])
        for fold in deal_cells(columns, rng.random(len(columns)), n_folds, rng)
        if (hidden := fold & varies).any()
    ]


def _sample(table: Table, rng: np.random.Generator) -> ObservedCells:
    """Return enough rows to judge by, in working units, less any empty columns."""
    n_rows = max(table.n_rows * _ENOUGH_OBSERVED_CELLS // table.n_observed, _FEWEST_ROWS)
    stored = table.data
    if not isinstance(stored, ObservedCells):
        n_rows = min(n_rows, max(_MOST_DENSE_CELLS // table.n_columns, _FEWEST_ROWS))
    rows = some_rows(table.n_rows, n_rows, rng)
    if isinstance(stored, ObservedCells):
        cells = stored.cells[rows]
    else:
        cells = ObservedCells.from_dense(stored[rows]).cells
    working = ObservedCells(cells).block(slice(0, cells.shape[0]), table.mean, table.scale).values
    return ObservedCells(working[:, np.unique(cells.indices)])


def _without(sample: ObservedCells, hidden: Mask) -> Table:
    kept = sample.keeping(~hidden)
    return Table(kept if kept.cells.nnz < SPARSE_SHARE * np.prod(kept.shape) else kept[:])
