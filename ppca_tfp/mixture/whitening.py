"""Coordinates in which no direction of spread, such as a size factor, hides the others."""

import numpy as np

from ppca_tfp.gaussian.sampling import sample_gaps
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.linalg.eigen import Product, leading_eigenpairs
from ppca_tfp.mixture.full import Full
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.prior import Prior
from ppca_tfp.typing import Array

#: Fewer rows than this show no shape, and support no axis.
FEWEST_IN_A_GROUP = 5
#: The most principal axes that are whitened.
MOST_AXES = 12


def most_axes(n_rows: int, n_columns: int) -> int:
    """Return how many axes a table of this shape supports."""
    return max(min(MOST_AXES, n_rows // FEWEST_IN_A_GROUP, n_columns), 1)


def completed(table: Table, rank: int, n_steps: int, rng: np.random.Generator) -> Array:
    """Return the working rows (n, D), with the gaps drawn from a rough PPCA of up to this rank.

    Filled with means, rows with like gaps would form groups. A constant column stays constant.
    """
    rows = table.working_rows()
    if table.complete:
        return rows
    rank, full = min(rank, most_axes(*rows.shape)), Full(table.n_columns)
    # At the highest rank the two are one model, and a full covariance is quicker to fit.
    family = LowRank(rank, is_isotropic=True) if rank < full.rank else full
    start = family.start(Groups(table, np.zeros(len(rows), np.intp), 1), 0, rng)
    prior = Prior(0, family.typical_spread(start))
    fit = family.run(table, start, prior, Controls(n_steps, ROUGH.tol))
    return sample_gaps(fit.parameters, rows, 1, rng)[0] * (table.variance > 0)


def whitened_scores(rows: Array, rng: np.random.Generator) -> Array:
    """Return coordinates (n, Q) of unit variance, on the principal axes that stand above noise."""
    (n_rows, n_columns), centred = rows.shape, rows - rows.mean(axis=0)
    rank = most_axes(n_rows, n_columns)
    gram = centred.T @ centred if n_columns <= n_rows else Product.gram(centred)
    squares, axes, _ = leading_eigenpairs(gram, rank, rng, tol=ROUGH.tol, max_steps=4)
    unexplained = max(np.vdot(centred, centred) - squares.sum(), 0)
    noise = unexplained / max((n_rows - 1 - rank) * (n_columns - rank), 1)
    # The longest axis of pure noise (Marchenko and Pastur, 1967), and a margin.
    edge = max(noise * (1.1 * (n_rows**0.5 + n_columns**0.5)) ** 2, 1e-12 * squares[0])
    kept = slice(max(np.sum(squares > edge), 1))
    return centred @ (axes[:, kept] * np.sqrt(n_rows / (squares[kept] if squares[0] > 0 else 1)))
