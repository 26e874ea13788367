"""Starting points for fits that may be given more columns of W than the table needs."""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.em import spectral_start
from ppca_tfp.typing import Array

# Weak columns die if the noise starts high, and sweeps crawl through gaps if it starts near zero.
_START_NOISE_SHARE = 0.02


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


def completed_start(table: Table, guide: Density, rank: int, rng: np.random.Generator) -> Density:
    """Return the spectral start for the table as an earlier fit, `guide`, would complete it.

    Gaps at the column means would bury weak directions under the error in the strong ones.
    """
    completed = Table(predict.impute(guide, table.working_rows()))
    return spectral_start(completed, rank, rng).shifted(completed.mean)
