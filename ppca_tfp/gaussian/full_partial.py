"""Condition full-covariance Gaussians on rows with errors and sites.

As in `full_row`, only the block of Λ for a row's unknown cells is factorised. A cell with the
error variance s² counts among them: its shift from the value seen has the precision Λ + 1 / s².
Sites then refine the Gaussian of those cells, by `likelihoods.propagation`.
"""

import numpy as np

from ppca_tfp.data.rows import Block, Sites
from ppca_tfp.gaussian.full_row import (
    COVARIANCE,
    MEAN,
    Parameters,
    Room,
    add_products,
    as_matrices,
    compiled,
    find_covariance,
    find_moments,
    no_products,
    normalise,
    weigh,
)
from ppca_tfp.likelihoods.propagation import CUTOFF, Workspace, propagate
from ppca_tfp.typing import Array, Indices


def condition_block(block: Block, model: Parameters) -> tuple[float, Array]:
    """Return the fields of `Moments`, for a block's underlying values."""
    rows = block.values if block.mask is None else np.where(block.mask, block.values, np.nan)
    errors = np.zeros(rows.shape) if block.errors is None else block.errors
    sites = block.sites or Sites.none(*rows.shape)
    most = int((np.isnan(rows) | (errors > 0)).sum(axis=1).max(initial=0))
    cells = np.ascontiguousarray(rows), np.ascontiguousarray(errors)
    rooms = Room.of(cells[0], model, most), Workspace.of(sites, most)
    weights, sums = block.weighted(np.ones(len(rows))), no_products(*model.means.T.shape)
    total = _condition_rows(*cells, sites, model, weights, *rooms, sums)
    return total, as_matrices(sums, rows.shape[1])


@compiled
def _condition_rows(
    rows: Array,
    errors: Array,
    sites: Sites,
    model: Parameters,
    weights: Array,
    room: Room,
    refined: Workspace,
    products: Array,
) -> float:
    most, (n_columns, n_clusters) = len(refined.mean), model.means.shape
    shifts, covariances = np.empty((n_clusters, most)), np.empty((n_clusters, most, most))
    cells, extra, completed, logs, total = room.cells, room.extra, room.completed, room.logs, 0.0
    for row in range(len(rows)):
        size, log_errors = 0, 0.0
        for d in range(n_columns):
            cells[size], extra[d] = d, 0.0
            if errors[row, d] > 0:
                extra[d], log_errors = 1 / errors[row, d], log_errors + np.log(errors[row, d])
            size += np.isnan(rows[row, d]) or errors[row, d] > 0
        weigh(rows, row, size, model, room)
        likeliest, best = int(logs[0, :n_clusters].argmax()), -np.inf
        for turn in range(n_clusters):
            k = likeliest if turn == 0 else turn - (turn <= likeliest)
            if logs[0, k] < best - CUTOFF:
                logs[0, k] = -np.inf
                continue
            _gaussian(k, size, room, refined)
            if sites.starts[row + 1] > sites.starts[row]:
                _point_at_sites(sites, row, cells[:size], refined)
                logs[0, k] += propagate(
                    sites, row, size, refined, best - CUTOFF - logs[0, k], False
                )
            best = max(best, logs[0, k])
            for i in range(size):
                shifts[k, i] = refined.mean[i]
                for j in range(i + 1):
                    covariances[k, i, j] = refined.covariance[i, j]
        total += weights[row] * (normalise(logs, n_clusters, np.inf) - log_errors / 2)
        for k in range(n_clusters):
            weight = weights[row] * logs[0, k]
            if weight == 0:
                continue
            for d in range(n_columns):
                completed[0, d + 1] = 0.0 if np.isnan(rows[row, d]) else rows[row, d]
            for i in range(size):
                completed[0, cells[i] + 1] += shifts[k, i]
                own = k * (n_columns + 1) + cells[i] + 1
                for j in range(i + 1):
                    products[own, cells[j] + 1] += weight * covariances[k, i, j]
            add_products(products, k, weight, room)
    return total


@compiled
def _gaussian(k: int, size: int, room: Room, refined: Workspace) -> None:
    """Write the mean and covariance of the unknown cells' shifts under cluster k."""
    find_moments(k, size, room)
    for i in range(size):
        refined.mean[i] = room.found[MEAN, i]
        find_covariance(i, size, room)
        for j in range(i + 1):
            refined.covariance[i, j] = refined.covariance[j, i] = room.found[COVARIANCE, j]


@compiled
def _point_at_sites(sites: Sites, row: int, unknown: Indices, refined: Workspace) -> None:
    """Each site is on one of the unknown cells itself, with no offset and no noise."""
    for at in range(sites.starts[row + 1] - sites.starts[row]):
        for i in range(len(unknown)):
            refined.directions[at, i] = unknown[i] == sites.columns[sites.starts[row] + at]
