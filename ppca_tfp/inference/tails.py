"""Learn how heavy the tails of a table's noise are, with the rest of a fit held still."""

from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.cells import ColumnTables
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.heavy_table import HeavyTable
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.outliers import cavities
from ppca_tfp.likelihoods import student_t
from ppca_tfp.typing import Array

# Cells are pooled in bins of log(1 + r²) and of log(1 + v). The last bins take all beyond them.
_BIN_WIDTH, _BINS = 0.2, (128, 64)
_NEGLIGIBLE_CELLS = 1e-6


def learn_tails(table: HeavyTable, density: Density) -> tuple[HeavyTable, Density]:
    """Return the table under the likeliest κ, and a density in working units restated for it.

    Each cell is scored by its prediction from the rest of its row, which hardly depends on κ.
    """
    kernel = table.kernel(density)
    sums = table.expectation(partial(_binned, kernel, ColumnTables(density)), kernel.width)
    sums = sums[:, sums[0] > _NEGLIGIBLE_CELLS]
    counts, (squares, others) = sums[0], np.expm1(sums[1:] / sums[0])
    tails = student_t.likeliest_tails(squares, others, counts, table.tails.max())
    learned = table.with_tails(np.where(table.tails > 0, tails, 0.0))
    ratio = student_t.bulk_variance(table.tails) / student_t.bulk_variance(learned.tails)
    return learned, replace(density, noise=density.noise * ratio)


def _binned(kernel: Kernel, tables: ColumnTables, block: Block) -> Array:
    """Return the weight of the cells in each bin, and their weighted sums of both logarithms."""
    given, tails = kernel.condition(block), kernel.density.tails
    assert tails is not None
    shares = block.weighted(given.responsibilities)[..., None]
    weights = (shares * (given.block.mask * (tails > 0))).ravel()
    logs = np.log1p(cavities(tables, given, 0)).reshape(2, -1)
    first, second = np.minimum(logs / _BIN_WIDTH, np.array(_BINS)[:, None] - 1).astype(np.intp)
    bins, parts = first * _BINS[1] + second, (weights, *(weights * logs))
    return np.array([np.bincount(bins, part, _BINS[0] * _BINS[1]) for part in parts])
