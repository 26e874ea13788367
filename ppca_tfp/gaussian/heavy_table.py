"""A table whose noise has heavy tails, as the fitting code sees it."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.partial_table import PartialTable, of_columns
from ppca_tfp.typing import Array, Indices

# A trust is as large as the table for each cluster.
_MOST_RECALLED_CLUSTERS = 8


class HeavyTable(PartialTable):
    """Every E-step sees all the cells of `source`, under the `tails` κ (D,) of their noise.

    Starts and working units are those of `bulk`, the same table with gaps for its gross cells.
    """

    tails: Array

    def __init__(self, bulk: PartialTable, source: PartlyKnown, tails: Array) -> None:
        vars(self).update(vars(bulk))
        self._bulk, self.source, self.tails, self._blocks = bulk, source, tails, {}
        self._recall = _Recall()
        seen, self.counts = self.expectation(_count_cells)
        self.seen_counts, self.n_observed = seen, round(self.counts.sum())
        self.information = bulk.information + self.counts - bulk.counts

    def kernel(self, density: Density) -> Kernel:
        """Return the density's kernel under these tails."""
        can_recall = self.source.is_held and density.n_clusters <= _MOST_RECALLED_CLUSTERS
        heavy = replace(density, tails=self.tails)
        return Kernel(heavy, self._recall.trusts(density) if can_recall else None)

    def of_rows(self, rows: slice | Indices, jitter: Array | None = None) -> "HeavyTable":
        """Return some rows, held in memory and in these working units, plus any `jitter`."""
        readings = self.readings(rows)
        if jitter is not None:
            readings = replace(readings, values=readings.values + jitter)
        return HeavyTable(self._working_bulk.of_rows(rows, jitter), readings.table(), self.tails)

    def of_columns(self, chosen: Indices) -> "HeavyTable":
        """Return some columns, in the same working units."""
        source = self.source.changed(partial(of_columns, chosen), len(chosen))
        return HeavyTable(self._working_bulk.of_columns(chosen), source, self.tails[chosen])

    @property
    def _working_bulk(self) -> PartialTable:
        return self._bulk.in_units(self.mean, self.scale, self.variance)


class _Recall:
    """Each block's latest trust. From one step of EM to the next, that is nearly the answer.

    Once the density has moved far, cells that it once trusted must prove themselves again.
    """

    _anchor: Density | None = None

    def __init__(self) -> None:
        self._trusts: dict[Any, Array] = {}

    def trusts(self, density: Density) -> dict[Any, Array]:
        """Return the store for a kernel of this density: empty, unless the last were like it."""
        if self._anchor is None or not _is_near(self._anchor, density):
            self._anchor, self._trusts = density, {}
        return self._trusts


def _is_near(one: Density, other: Density) -> bool:
    """Whether the means are within the noise of each other, and the noise within a factor of 2."""
    if one.loadings.shape != other.loadings.shape:
        return False
    moves = np.square(one.means - other.means) / other.noise
    return bool(moves.max() < 1 and np.abs(np.log2(one.noise / other.noise)).max() < 1)


def _count_cells(block: Block) -> Array:
    """Count each column's values, and those with its sites: (2, D)."""
    weights, sites = block.weighted(np.ones(len(block.values))), block.sites
    seen = weights @ (np.ones(block.values.shape) if block.mask is None else block.mask)
    if sites is None:
        return np.array([seen, seen])
    return np.array([seen, seen + np.bincount(sites.columns, weights[sites.rows], len(seen))])
