"""Choose the size of a mixture by the Bayesian information criterion."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture.partition import MOST_SAMPLED_CELLS
from ppca_tfp.typing import Array

#: The most clusters, or latent dimensions, that "auto" tries.
MOST_TRIED = 64

_LADDER_RATIO = 1.4
_PATIENCE = 2
_ROWS_SEARCHED = 2000


def information_criterion(log_likelihood: float, n_parameters: int, n_rows: int) -> float:
    """Return BIC = p log N - 2 log L. Lower is better."""
    return float(n_parameters * np.log(n_rows) - 2 * log_likelihood)


def log_likelihood(density: Density, table: Table) -> float:
    """Return Σ log p(observed cells) in the data's units, for a density in working units."""
    kernel = Kernel(density)
    total = table.total(lambda block: kernel.condition(block).log_density.sum(), kernel.width)
    return float(total) - table.n_observed * table.log_scale


def dequantised(table: Table, rng: np.random.Generator) -> Table:
    """Spread the values of rounded columns evenly over their steps, in a bounded sample of rows.

    Otherwise a narrow cluster on each tied value has so high a density that BIC keeps them all.
    A table with no such column comes back as it is.
    """
    n_rows = min(table.n_rows, max(MOST_SAMPLED_CELLS // table.n_columns, _ROWS_SEARCHED))
    rows = np.linspace(0, table.n_rows - 1, n_rows).astype(np.intp)
    steps = np.array(
        [_step(column) for column in table.data[rows[:: -(-n_rows // _ROWS_SEARCHED)]].T]
    )
    if not steps.any():
        return table
    spread = table.data[rows] + steps * rng.uniform(-0.5, 0.5, (n_rows, table.n_columns))
    return Table(spread).in_units(table.mean, table.scale, table.variance)


def _step(column: Array) -> float:
    """Return the usual distance between neighbouring values if most cells tie, or else 0."""
    cells = column[~np.isnan(column)]
    values = np.unique(cells)
    return float(np.median(np.diff(values))) if 1 < len(values) <= len(cells) / 2 else 0.0


def lowest(cost: Callable[[int], float], most: int) -> int:
    """Return the size from 1 to `most` that seems to cost least, trying few.

    Sizes grow geometrically until two in a row fail to improve. Then the untried stretches
    beside the best are halved until there are none.
    """
    cost, tried = cache(cost), [1]
    while tried[-1] < most and min(tried, key=cost) in tried[-_PATIENCE:]:
        tried.append(min(max(int(tried[-1] * _LADDER_RATIO), tried[-1] + 1), most))
    return refined(cost, tried)


def refined(cost: Callable[[int], float], tried: list[int]) -> int:
    """Return the best of some sorted sizes, or a better one beside it. `cost` should be cached."""
    while True:
        best = min(tried, key=cost)
        beside = tried[max(tried.index(best) - 1, 0) : tried.index(best) + 2]
        between = {(best + other) // 2 for other in beside} - set(tried)
        if not between:
            return best
        tried = sorted([*tried, *between])
