"""Learn how heavy the tails of a fitted density's noise are."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.cells import ColumnTables
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.outliers import cavities
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.likelihoods import student_t
from ppca_tfp.records import record
from ppca_tfp.typing import Array

# Cells are pooled in bins of log(1 + r²) and of log(1 + v). The last bins take all beyond them.
_BIN_WIDTH, _BINS = 0.2, (128, 64)
_NEGLIGIBLE_CELLS = 1e-6


@record("student_t")
class Tails(NamedTuple):
    """Student's t noise: its ν, and its squared scale as a share of an ordinary cell's variance."""

    degrees: float
    share: float

    def of(self, density: Density) -> Density:
        """Give this noise to the columns of a density that have `tails`."""
        assert density.tails is not None
        is_heavy = density.tails > 0
        noise = density.noise * np.where(is_heavy, self.share, 1)
        return replace(density, noise=noise, tails=is_heavy / self.degrees)


def learn_tails(density: Density, rows: Readings) -> Tails:
    """Return the noise that best predicts each cell from the rest of its row.

    Those predictions hardly depend on the `tails` that the density has for now.
    """
    assert density.tails is not None
    is_heavy, density = density.tails > 0, density.point_estimate()
    tables, parts = ColumnTables(density), {}

    def visit(block: slice, given: Conditional) -> None:
        weights = given.responsibilities[..., None] * (given.block.mask * is_heavy)
        parts[block.start] = _binned(np.log1p(cavities(tables, given)), weights)

    for_each_block(density, rows.table(), visit)
    sums = np.sum([parts[start] for start in sorted(parts)], axis=0)
    sums = sums[:, sums[0] > _NEGLIGIBLE_CELLS]
    squares, others = np.expm1(sums[1:] / sums[0])
    tails, share = student_t.likeliest_tails(squares, others, sums[0])
    return Tails(1 / tails, share)


def _binned(logs: Array, weights: Array) -> Array:
    """Return the weight of the cells in each bin, and their weighted sums of both logarithms."""
    logs, weights = logs.reshape(2, -1), weights.ravel()
    first, second = np.minimum(logs / _BIN_WIDTH, np.array(_BINS)[:, None] - 1).astype(np.intp)
    bins, parts = first * _BINS[1] + second, (weights, *(weights * logs))
    return np.array([np.bincount(bins, part, _BINS[0] * _BINS[1]) for part in parts])
