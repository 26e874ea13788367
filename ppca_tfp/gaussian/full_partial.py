"""Condition full-covariance Gaussians on rows with errors and sites.

As in `full_gaps`, only the block of Λ for a row's unknown cells is factorised. A cell with the
error variance s² counts among them: its shift from the value seen has the precision Λ + 1 / s².
Sites then refine the Gaussian of those cells, by `likelihoods.propagation`.
"""

import numpy as np

from ppca_tfp.data.rows import Block, Sites
from ppca_tfp.gaussian.full_gaps import (
    Parameters,
    add_products,
    invert,
    mirror,
    normalise,
    weigh,
    workspace,
)
from ppca_tfp.likelihoods.propagation import CUTOFF, Workspace, propagate
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

_compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


def condition_block(block: Block, model: Parameters, products: Array) -> float:
    """Add to `products` as `full_gaps.condition_rows` does, for a block's underlying values."""
    rows = block.values if block.mask is None else np.where(block.mask, block.values, np.nan)
    errors = np.zeros(rows.shape) if block.errors is None else block.errors
    sites = block.sites or Sites.none(*rows.shape)
    size = int((np.isnan(rows) | (errors > 0)).sum(axis=1).max(initial=0))
    cells = np.ascontiguousarray(rows), np.ascontiguousarray(errors)
    weights, room = block.weighted(np.ones(len(rows))), Workspace.of(sites, size)
    return _condition_rows(*cells, sites, model, weights, room, products)


@_compiled
def _condition_rows(
    rows: Array,
    errors: Array,
    sites: Sites,
    model: Parameters,
    weights: Array,
    room: Workspace,
    products: Array,
) -> float:
    most, n_clusters, n_columns = len(room.mean), len(model[0]), rows.shape[1]
    pulls, _, positions, scratch = workspace(rows, model)
    factor, inverse = np.empty((most + 1, most + 1, n_clusters)), np.empty((most, most))
    shifts, covariances = np.empty((n_clusters, most)), np.empty((n_clusters, most, most))
    extra, completed, logs, total = np.empty(n_columns), np.ones(n_columns + 1), scratch[0], 0.0
    for row in range(len(rows)):
        size, log_errors = 0, 0.0
        for d in range(n_columns):
            positions[size], extra[d] = d, 0.0
            if errors[row, d] > 0:
                extra[d], log_errors = 1 / errors[row, d], log_errors + np.log(errors[row, d])
            size += np.isnan(rows[row, d]) or errors[row, d] > 0
        unknown = positions[:size]
        weigh(rows[row], pulls[row], model, unknown, extra, factor, scratch)
        likeliest, best = logs.argmax(), -np.inf
        for turn in range(n_clusters):
            k = likeliest if turn == 0 else turn - (turn <= likeliest)
            if logs[k] < best - CUTOFF:
                logs[k] = -np.inf
                continue
            _gaussian(factor, k, size, inverse, room)
            if sites.starts[row + 1] > sites.starts[row]:
                _point_at_sites(sites, row, unknown, room)
                logs[k] += propagate(sites, row, size, room, best - CUTOFF - logs[k], False)
            best = max(best, logs[k])
            for i in range(size):
                shifts[k, i] = room.mean[i]
                for j in range(i + 1):
                    covariances[k, i, j] = room.covariance[i, j]
        total += weights[row] * (normalise(logs, np.inf) - log_errors / 2)
        for k in range(n_clusters):
            if logs[k] == 0:
                continue
            weight = weights[row] * logs[k]
            for d in range(n_columns):
                completed[d + 1] = 0.0 if np.isnan(rows[row, d]) else rows[row, d]
            for i in range(size):
                d = unknown[i]
                completed[d + 1] += shifts[k, i]
                for j in range(i + 1):
                    products[k, d + 1, unknown[j] + 1] += weight * covariances[k, i, j]
            add_products(products, k, weight, completed)
    mirror(products)
    return total


@_compiled
def _gaussian(factor: Array, k: int, size: int, inverse: Array, room: Workspace) -> None:
    """Write the mean and covariance of the unknown cells' shifts under cluster k."""
    invert(factor, k, size, inverse)
    for i in range(size):
        room.mean[i] = 0
        for j in range(i + 1):
            room.covariance[i, j] = 0
        for p in range(i, size):
            room.mean[i] -= inverse[p, i] * factor[size, p, k]
            for j in range(i + 1):
                room.covariance[i, j] += inverse[p, i] * inverse[p, j]
        for j in range(i):
            room.covariance[j, i] = room.covariance[i, j]


@_compiled
def _point_at_sites(sites: Sites, row: int, unknown: Indices, room: Workspace) -> None:
    """Each site is on one of the unknown cells itself, with no offset and no noise."""
    for at in range(sites.starts[row + 1] - sites.starts[row]):
        for i in range(len(unknown)):
            room.directions[at, i] = unknown[i] == sites.columns[sites.starts[row] + at]
