"""k-means over the observed cells of a table. Centres (K, D) are in its working units.

The objective is the inertia Σ_n min_k Σ_d (x_nd - c_kd)², with d over row n's observed columns.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.table import Block, Table
from ppca_tfp.gaussian.threads import map_items, row_slices
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.typing import Array, Indices

#: The size at which a sample of rows stops growing with its table.
MOST_SAMPLED_CELLS = 2**18

_FEWEST_SAMPLED_ROWS = 1500
_SAMPLED_SHARE = 0.1
_SEEDING_ROWS_PER_CLUSTER = 20


class Partition(NamedTuple):
    """Centres (K, D) in working units, and each row's nearest centre (N,)."""

    centres: Array
    labels: Indices


def sample_rows(table: Table, fewest: int, rng: np.random.Generator) -> Table:
    """Return enough rows to try starts on, held in memory and in the table's working units.

    Up to a bound the sample grows with the table, so that a small cluster is still seen.
    """
    share = min(int(_SAMPLED_SHARE * table.n_rows), MOST_SAMPLED_CELLS // table.n_columns)
    size = max(fewest, _FEWEST_SAMPLED_ROWS, share)
    if 1.5 * size <= table.n_rows:
        rows = table.data[np.sort(rng.choice(table.n_rows, size, replace=False))]
    elif isinstance(table.data, np.ndarray):
        return table
    else:
        rows = table.data[:]
    return Table(rows).in_units(table.mean, table.scale, table.variance)


def partition(
    table: Table, n_clusters: int, rng: np.random.Generator, n_steps: int = 10
) -> Partition:
    """Return a rough partition, to start another model from. A cluster may be left empty."""
    seeds = seed_centres(table, n_clusters, rng)
    centres = run_lloyd(table, seeds, Controls(n_steps, 1e-3)).parameters
    return Partition(centres, nearest_centres(table, centres))


def seed_centres(table: Table, n_clusters: int, rng: np.random.Generator) -> Array:
    """Choose centres by greedy k-means++ (Arthur and Vassilvitskii, 2007), on a sample of rows.

    Each is the best of a few rows, drawn in proportion to their squared distance from the
    centres so far. Its gaps are set to the column means.
    """
    fewest = max(_SEEDING_ROWS_PER_CLUSTER * n_clusters, MOST_SAMPLED_CELLS // table.n_columns)
    block = sample_rows(table, fewest, rng).block()
    rows = block.values
    lengths = np.einsum("nd,nd->n", rows, rows)
    n_trials = 2 + int(np.log(n_clusters))
    chosen, closest = [], np.full(len(rows), np.inf)
    trials = rng.integers(len(rows), size=1)
    for _ in range(n_clusters):
        distances = np.clip(_scores(block, rows[trials]) + lengths, 0, closest)
        best = distances.sum(axis=1).argmin()
        chosen.append(trials[best])
        closest = distances[best]
        cumulative = np.cumsum(closest)
        trials = np.searchsorted(cumulative, rng.random(n_trials) * cumulative[-1])
    return rows[chosen]


def run_lloyd(table: Table, centres: Array, controls: Controls) -> Fit[Array]:
    """Take Lloyd's steps. The history is minus the inertia, as a share of one cluster's."""
    total = float(table.counts @ table.variance)

    def step(centres: Array) -> tuple[float, Array]:
        explained, moved = lloyd_step(table, centres)
        return (explained - total) / (total or 1.0), moved

    return run_em(step, centres, controls)


def lloyd_step(table: Table, centres: Array) -> tuple[float, Array]:
    """Return the sum of squares that `centres` explain, and the means of their nearest rows.

    A centre keeps its value in a column that none of its rows observes.
    """
    explained, _, counts, sums = cluster_sums(table, centres)
    return explained, np.divide(sums, counts, out=centres.copy(), where=counts > 0)


def cluster_sums(table: Table, centres: Array) -> tuple[float, Array, Array, Array]:
    """Return the sum of squares explained, and the rows (K,), cells and sums (K, D) of each."""

    def of_block(block: Block) -> tuple[float, Array, Array, Array]:
        scores = _scores(block, centres)
        least = scores.min(axis=0)
        is_nearest = scores == least
        if np.count_nonzero(is_nearest) > len(least):  # Only ties are worth the slower argmin.
            is_nearest = scores.argmin(axis=0) == np.arange(len(centres))[:, None]
        members = is_nearest.astype(np.float64)
        sizes = members.sum(axis=1)
        counts = sizes[:, None] if block.mask is None else members @ block.mask
        return -least.sum(), sizes, counts, members @ block.values

    return table.total(of_block, len(centres))


def nearest_centres(table: Table, centres: Array) -> Indices:
    """Return each row's nearest centre, (N,), in the table's own order."""
    slices = row_slices(0, table.n_rows, max(centres.shape))
    return np.concatenate(map_items(lambda rows: nearest(table.block(rows), centres), slices))


def nearest(block: Block, centres: Array) -> Indices:
    """Return the centre nearest to each row's observed cells, (n,)."""
    return _scores(block, centres).argmin(axis=0)


def squared_distances(block: Block, centres: Array) -> Array:
    """Return Σ_d (x_d - c_kd)² over each row's observed columns, (K, n)."""
    lengths = np.einsum("nd,nd->n", block.values, block.values)
    return np.maximum(_scores(block, centres) + lengths, 0)


def membership(labels: Indices, n_clusters: int) -> Array:
    """Return (K, n), with 1.0 where a row has that label and 0.0 elsewhere."""
    return (labels == np.arange(n_clusters)[:, None]).astype(np.float64)


def _scores(block: Block, centres: Array) -> Array:
    """Squared distances less the row's own squared length, (K, n)."""
    scores = (-2 * centres) @ block.values.T
    squares = np.square(centres)
    scores += squares.sum(axis=1)[:, None] if block.mask is None else squares @ block.mask.T
    return scores
