"""Starting points for fits that may be given more columns of W than the table needs."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.em import spectral_start
from ppca_tfp.typing import Array, Indices

# Weak columns die if the noise starts high, and sweeps crawl through gaps if it starts near zero.
_START_NOISE_SHARE = 0.02
_MOST_COMPLETED_CELLS = 2**18
_FEWEST_OBSERVED_TO_COMPLETE = 1 / 3


def cautious_start(table: Table, rank: int, rng: np.random.Generator, spread: Array) -> Density:
    """Return the spectral start, with its noise kept clear of zero. `spread` is a variance (D,)."""
    start = spectral_start(table, rank, rng)
    missing = 1 - table.n_observed / (table.n_rows * table.n_columns)
    noise = np.maximum(start.noise, _START_NOISE_SHARE * missing * spread)
    if 2 * rank > table.n_rows:
        # So many columns all but fit the rows exactly. Take the last for the most that noise gives.
        edge = (1 + np.sqrt(table.n_columns / table.n_rows)) ** 2
        noise = np.maximum(noise, np.square(start.loadings[0, :, -1]).sum() / edge)
    return replace(start, noise=noise)


def some_rows(table: Table, n_rows: int, rng: np.random.Generator) -> slice | Indices:
    """Choose up to `n_rows` rows at random, in their order."""
    if n_rows >= table.n_rows:
        return slice(None)
    return np.sort(rng.choice(table.n_rows, n_rows, replace=False))


def is_worth_completing(table: Table) -> bool:
    """Say whether there are gaps, but few enough for the observed cells to outweigh the fills."""
    share = table.n_observed / (table.n_rows * table.n_columns)
    return _FEWEST_OBSERVED_TO_COMPLETE <= share < 1


def completed_start(table: Table, guide: Density, rank: int, rng: np.random.Generator) -> Density:
    """Return the spectral start for the table as an earlier fit, `guide`, would complete it.

    Gaps at the column means would bury weak directions under the error in the strong ones.
    """
    n_rows = max(_MOST_COMPLETED_CELLS // table.n_columns, 4 * rank)
    completed = Table(predict.impute(guide, table.working_rows(some_rows(table, n_rows, rng))))
    return spectral_start(completed, rank, rng).shifted(completed.mean)
