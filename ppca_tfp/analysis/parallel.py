"""Parallel analysis (Horn, 1965), with shuffled columns for chance (Buja and Eyuboglu, 1992)."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.data.rows import some_rows
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.typing import Array

# Were the columns independent, an eigenvalue would exceed the 95th of 99 shuffles one time in 20.
_N_SHUFFLES, _PLACE = 99, 95
_FEWEST_ROWS = 200


def eigenvalues_and_chance(
    table: Table, rng: np.random.Generator, report: Callable[[float], None]
) -> tuple[Array, Array]:
    """Return the eigenvalues of the correlations, and the 95th percentile of each under chance.

    Shuffles leave the gaps where they are. Gaps count as the mean, which weakens the correlations,
    so both results are stretched about 1 by the mean factor. That changes no comparison.
    """
    n_rows = max(AFFORDABLE_CELLS // table.n_columns, _FEWEST_ROWS)
    columns = table.working_rows(some_rows(table.n_rows, n_rows, rng)).T
    columns = columns[np.fmax.reduce(columns, axis=1) > np.fmin.reduce(columns, axis=1)]
    if len(columns) < 2:
        raise ValueError("Parallel analysis needs at least 2 columns that vary.")
    is_seen = ~np.isnan(columns)
    columns = np.nan_to_num(columns - np.nanmean(columns, axis=1, keepdims=True))
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    counts = is_seen.sum(axis=1)
    overlap = np.square(counts**-0.5 @ is_seen).sum() - len(counts)
    attenuation = max(overlap / (len(counts) * (len(counts) - 1)), 1 / columns.shape[1])

    def eigenvalues(cells: Array) -> Array:
        products = cells @ cells.T if len(cells) <= cells.shape[1] else cells.T @ cells
        return 1 + (np.linalg.eigvalsh(products)[::-1] - 1) / attenuation

    observed, by_chance, cells = eigenvalues(columns), [], columns[is_seen]
    for _ in range(_N_SHUFFLES):
        for own in np.split(cells, counts.cumsum()[:-1]):
            rng.shuffle(own)
        columns[is_seen] = cells
        by_chance.append(eigenvalues(columns))
        report(by_chance[-1][0])
    return observed, np.sort(by_chance, axis=0)[_PLACE - 1]
