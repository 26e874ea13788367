"""Each column's own Gaussian, fitted to partly known cells: the working units of their table."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppca_tfp.data import frames
from ppca_tfp.data.readings import INTERVAL, PartlyKnown, Readings
from ppca_tfp.data.rows import Block, Rows
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel
from ppca_tfp.gaussian.partial_statistics import partial_sums
from ppca_tfp.gaussian.partial_table import PartialTable, independent
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.typing import Array

_ROUGH = Controls(max_iter=20, tol=1e-2)


def partial_table(
    source: PartlyKnown,
    weights: Array | None,
    labels: Sequence[object],
    known: tuple[Array, Array] | None = None,
) -> PartialTable:
    """Return the table to fit, centred but not scaled. `labels` name the columns in an error.

    `known` holds each column's mean and variance (D,), with NaN for those that are to be found.
    """
    known_mean, known_variance = known or np.full((2, source.shape[1]), np.nan)
    is_free = np.isnan(known_mean)
    rows: Rows = source if weights is None else WeightedRows(source, weights)
    guessed = source.changed(_guesses)
    rough = Table(guessed.readings().values if source.is_held else guessed, weights=weights)
    n_seen, n_lower, n_upper = rows.total(_count_evidence, rough.mean, None, 0)
    if one_sided := np.flatnonzero(is_free & ((n_lower == 0) != (n_upper == 0))).tolist():
        raise ValueError(
            f"No cell is observed in column {frames.listing([labels[d] for d in one_sided])}, and "
            "limits on one side cannot determine its values. Leave it out of the table."
        )
    floor = np.where(rough.variance > 0, RELATIVE_NOISE_FLOOR * rough.variance, rough.noise_floor)
    information = rough.counts

    def held(mean: Array, variance: Array) -> Density:
        return independent(
            np.where(is_free, mean, known_mean - rough.mean),
            np.where(is_free, variance, known_variance),
        )

    def step(density: Density) -> tuple[float, Density]:
        nonlocal information
        kernel = Kernel(density)
        sums = rows.total(partial(partial_sums, kernel), rough.mean, None, kernel.partial_width)
        information, cross, mean = sums.gram[0, 0], sums.cross[0, 0], density.means[0]
        residual = sums.squares[0] - mean * (2 * cross - information * mean) + sums.excess[0]
        variance = np.maximum(residual / np.maximum(rough.counts, 1), floor)
        mean = np.divide(cross, information, out=mean.copy(), where=information > 0)
        return sums.log_likelihood / max(rough.n_observed, 1), held(mean, variance)

    start = held(np.zeros(rough.n_columns), np.maximum(rough.variance, floor))
    controls = _ROUGH if is_free.any() else Controls(max_iter=1)
    marginal = run_em(step, start, controls, is_monotone=False).parameters.shifted(rough.mean)
    table = PartialTable(source, marginal, weights)
    table.variance = np.where(is_free, table.variance * (rough.variance > 0), known_variance)
    table.seen_counts, table.information = n_seen, information
    return table


def _guesses(rows: Readings) -> Readings:
    return Readings(rows.values)


def _count_evidence(block: Block) -> Array:
    """Count each column's values, and its cells that bound it from below and from above: (3, D)."""
    (n_rows, n_columns), sites = block.values.shape, block.sites
    weights = block.weighted(np.ones(n_rows))
    seen = np.full(n_columns, weights.sum()) if block.mask is None else weights @ block.mask
    counts = np.tile(seen, (3, 1))
    if sites is not None:
        for count, limits in zip(counts[1:], (sites.first, sites.second), strict=True):
            bounds = np.isfinite(limits) | (sites.kinds != INTERVAL)
            count += np.bincount(sites.columns, weights[sites.rows] * bounds, n_columns)
    return counts
