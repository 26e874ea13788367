"""A table whose noise has heavy tails, as the fitting code sees it."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.typing import Array, Indices

# A trust is as large as the table for each cluster.
_MOST_RECALLED_CLUSTERS = 8


class HeavyTable(PartialTable):
    """A `PartialTable` whose E-steps give its noise the `tails` κ, (D,)."""

    tails: Array

    def __init__(self, table: PartialTable, tails: Array) -> None:
        vars(self).update(vars(table))
        self.tails, self._recall = tails, _Recall()

    def kernel(self, density: Density) -> Kernel:
        """Return the density's kernel under these tails."""
        can_recall = self.source.is_held and density.n_clusters <= _MOST_RECALLED_CLUSTERS
        heavy = replace(density, tails=self.tails)
        return Kernel(heavy, self.n_rows, self._recall.trusts(density) if can_recall else None)

    def of_rows(self, rows: slice | Indices, jitter: Array | None = None) -> "HeavyTable":
        """Return some rows, held in memory and in these working units, plus any `jitter`."""
        return HeavyTable(super().of_rows(rows, jitter), self.tails)

    def of_columns(self, chosen: Indices) -> "HeavyTable":
        """Return some columns, in the same working units."""
        return HeavyTable(super().of_columns(chosen), self.tails[chosen])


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
