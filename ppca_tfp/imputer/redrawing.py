"""Fit the `Predictive` by drawing observed cells again, a fifth of them at a time."""

from functools import partial

import numpy as np
from scipy.special import ndtr

from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.domains import by_column, sparse_membership
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.factors import Expansion
from ppca_tfp.imputer.predictive import GRID, Predictive, as_probits
from ppca_tfp.selection.holdout import are_clumped
from ppca_tfp.typing import Array, Mask

_PARTS, _DRAWS, _FEWEST_CELLS = 5, 8, 30
# Draws that are all alike reach this F ratio about once in a thousand times.
_CHANCE_RATIO = 3.5
# The cells to take, and the fewest and most rows: for the shapes, and for the pooled scores.
_SHAPE_SIZE, _POOL_SIZE = (40_000, 10, 2500), (15_000, 20, 500)


def fit_predictive(
    ensemble: Ensemble, data: Array, is_shaped: Mask, expansion: Expansion, rng: np.random.Generator
) -> Predictive:
    """Fit to a table (N, E), with shapes for the chosen columns (E,)."""
    domain, n_columns = ensemble.domain, data.shape[1]
    is_reached = domain.is_whole & (np.fmin.reduce(data) <= domain.low)
    is_open = [domain.is_open & ~is_reached, np.fmax.reduce(data) < domain.high]
    limits = np.where(is_open, [domain.low, domain.high], [[-np.inf], [np.inf]])
    table, _ = _hidden(data, expansion, _POOL_SIZE, 1 + _POOL_SIZE[2] // (2 * len(data)), rng)
    columns = np.nonzero(np.isnan(table))[1]
    members = sparse_membership(columns, n_columns)
    # A column that no gap fell in is taken to be Gaussian.
    sums = members @ ensemble.distributions(table) + 0.01 * ndtr(GRID)
    pooled = as_probits(sums.T / (members.sum(axis=1) + 0.01))
    predictive = Predictive(pooled, {}, limits, np.ones(n_columns))
    if not is_shaped.any():
        return predictive
    table, truth = _hidden(data, expansion, _SHAPE_SIZE, _PARTS, rng)
    columns, truth = np.nonzero(np.isnan(table))[1], truth[np.isnan(table)]
    draw = partial(ensemble._replace(predictive=predictive).draw_scores, table, _DRAWS, rng)
    means, std, scores = draw()
    for column, cells in enumerate(by_column(columns, n_columns)):
        if is_shaped[column] and len(cells) >= _FEWEST_CELLS:
            values = means[cells] + std[cells] * scores[:, cells]
            predictive.excess[column] = _disagreement(values) * ensemble.marginals.counts[column]
    if predictive.members_a_table(columns) > 1:
        means, std, scores = draw()
    # These cells were observed. Where the gaps depend on other columns, their mean is not the
    # column's, which is what an emptied row is given.
    is_emptied = np.isnan(table).all(axis=1).take(np.nonzero(np.isnan(table))[0])
    means[is_emptied] = np.nanmean(data, axis=0)[columns[is_emptied]]
    for column, cells in enumerate(by_column(columns, n_columns)):
        cells = cells[~np.isnan(truth[cells])]
        if is_shaped[column] and len(cells) >= _FEWEST_CELLS:
            own, values, mean = columns[cells], truth[cells], means[cells]
            errors = ensemble.calibration.offsets(
                predictive.probits(scores[:, cells], own), std[cells], own
            )
            mean, spread = domain.clip(mean, own), ensemble.calibration.spread(std[cells], own)
            # The members have seen these cells, so their misses are put back to an honest size.
            # That would move a pile's means away from it.
            if not domain.is_piled[column]:
                flattery = np.abs(errors).mean() / (np.abs(values - mean).mean() + 1e-300)
                mean -= np.clip(flattery - 1, 0, 1) * (values - mean)
            predictive.shapes[column] = Shape.of(
                mean, spread, errors, values, domain.margins(column, values)
            )
    return predictive


def _disagreement(draws: Array) -> float:
    """Return the least variance between members' shares below a decile, for a cell's of 1.

    Each draw (S, n) is one member's. This is the variance component of a two-way analysis of
    variance, pooled over the deciles.
    """
    is_below = 1.0 * (draws < np.quantile(draws, np.arange(1, 10) / 10)[:, None, None])
    is_below -= is_below.mean(axis=1, keepdims=True)
    between = np.square(is_below.mean(axis=2)).mean()
    within = np.square(is_below).mean() - between
    return max(between / max(within, 1e-12) - _CHANCE_RATIO / draws.shape[1], 0)


def _hidden(
    data: Array,
    expansion: Expansion,
    size: tuple[int, int, int],
    n_turns: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return some rows several times, each time without another fifth; and the same rows whole.

    A gap among other gaps has another shape than a lone one. So if the real gaps go together, half
    of the rows lose the cells that some real row lacks instead.
    """
    rows = rng.permutation(len(data))[: int(np.clip(size[0] // data.shape[1], *size[1:]))]
    parts = rng.integers(_PARTS, size=(len(rows), len(expansion.firsts)))[:, expansion.sources]
    truth = np.tile(data[rows], (min(n_turns, _PARTS), 1))
    is_hidden = np.vstack([parts == turn for turn in range(min(n_turns, _PARTS))])
    if are_clumped(gaps := np.isnan(data[rows])[:, expansion.firsts]):
        real = rng.choice(gaps[gaps.any(axis=1)], len(truth))[:, expansion.sources]
        is_hidden = np.where(rng.random((len(truth), 1)) < 0.5, real, is_hidden)
    return np.where(is_hidden, np.nan, truth), truth
