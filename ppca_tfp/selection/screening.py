"""Which cells are too far from the rest of their column for a first fit to be shown them.

That fit then judges every cell, so an extreme that its row predicts comes back.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ppca_tfp.data.readings import Readings
from ppca_tfp.selection.strays import bulk
from ppca_tfp.typing import Array, Indices, Mask

# A column's bulk leaves out this share of its cells at each end. Its fences lie its own width
# beyond it, which for a Gaussian is 3.8 standard deviations from the mean.
_TAIL_SHARE = 0.1
_SMALLEST_GROUP = 5


@dataclass(frozen=True, eq=False)
class Screen:
    """Fences on the 2D *sides* of a table: the columns x, and then the columns -x.

    Cells beyond a fence are gross, unless they belong to a small, distant group of rows. Such a
    group shows as two sides whose fences are mostly crossed together.

    Attributes
    ----------
    fences : (2D,).
    partners : (2D,), the side that vouches for each.
    reach : (2D,), how far out it does so. It is the fence itself if there is no group.
    """

    fences: Array
    partners: Indices
    reach: Array

    @classmethod
    def of(cls, sample: Array, is_screened: Mask, spares_groups: bool) -> Self:
        """Learn from rows (N, D), for the columns (D,) that are marked."""
        first, last, counts = bulk(sample, _TAIL_SHARE)
        has_bulk = is_screened & (last > first) & (counts >= 2 * _SMALLEST_GROUP)
        fences = np.where(has_bulk, [2 * last - first, last - 2 * first], np.inf).ravel()
        screen = cls(fences, np.arange(len(fences)), fences.copy())
        if spares_groups:
            screen._find_groups(np.hstack([sample, -sample]), np.append(last, -first))
        return screen

    def __call__(self, rows: Readings) -> Readings:
        """Return the rows with gaps for their gross cells."""
        sides = np.hstack([seen := rows.seen, -seen])
        is_beyond = sides > self.fences
        is_beyond &= ~(is_beyond[:, self.partners] & (sides <= self.reach))
        return rows.without(np.logical_or(*np.hsplit(is_beyond, 2)))

    def _find_groups(self, sides: Array, edges: Array) -> None:
        """Set `partners` and `reach`. The `edges` (2D,) are the ends of each column's bulk."""
        is_beyond = sides > self.fences
        crossings = sparse.csr_array(is_beyond, dtype=np.int64)
        together = (crossings.T @ crossings).tocsr()
        for side in np.flatnonzero(together.diagonal() >= _SMALLEST_GROUP):
            counts = together[[side]].toarray()[0]
            counts[side] = 0
            partner, own = counts.argmax(), is_beyond[:, side]
            n_telling = np.isfinite(sides[own, partner]).sum()
            if counts[partner] >= max(_SMALLEST_GROUP, n_telling / 2):
                middle = np.median(sides[own & is_beyond[:, partner], side])
                self.partners[side], self.reach[side] = partner, 2 * middle - edges[side]


def mostly_tied(sample: Array) -> Mask:
    """Find the columns (D,) of rows (N, D) in which one value makes up over half of the cells."""
    counts = np.isfinite(sample).sum(axis=0)
    middle = np.sort(sample, axis=0)[(counts // 2).clip(max=len(sample) - 1), range(len(counts))]
    return 2 * (sample == middle).sum(axis=0) > counts
