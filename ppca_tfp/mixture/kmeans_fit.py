"""Starts, sizes and streaming steps of k-means, and the mixture that a partition stands for."""

from functools import cache

import numpy as np
from scipy.spatial.distance import pdist

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.mixture import selection
from ppca_tfp.mixture.nearest import cluster_sums, nearest_centres, squared_distances
from ppca_tfp.mixture.partition import Partition, first_least, run_lloyd, sample_rows, seed_centres
from ppca_tfp.mixture.prior import FEWEST_ROWS
from ppca_tfp.selection.size_search import best_size, climb, close_in
from ppca_tfp.typing import Array, Indices

_SAMPLED_ROWS_PER_CLUSTER = 50
_STARTS_AT_ONCE = 8
# A group with less than this share of the rows may be absent from the starts' sample.
_MISSED_SHARE = 0.003


def best_start(
    table: Table, n_clusters: int, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Return the best centres (K, D) of several short runs, side by side on a sample of rows."""
    rows = sample_rows(table, _SAMPLED_ROWS_PER_CLUSTER * n_clusters, rng)
    counts = np.diff([*range(0, n_starts, _STARTS_AT_ONCE), n_starts])
    runs = [run_lloyd(rows, seed_centres(rows, n_clusters, rng, n), controls) for n in counts]
    inertias = np.concatenate([run.parameters.sums.inertia for run in runs])
    best = first_least(inertias)
    return np.concatenate([run.parameters.improved().centres for run in runs])[best]


def start_of_best_size(
    table: Table, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Return the start (K, D) with the best silhouette, among no more clusters than BIC supports.

    BIC alone would tile every elongated cluster, and the silhouette cannot judge K = 1.
    """
    table = selection.dequantised(table, rng)
    start = cache(lambda n_clusters: best_start(table, n_clusters, n_starts, rng, controls))

    def evidence(n_clusters: int) -> float:
        mixture = as_mixture(Partition(table, start(n_clusters)))
        return -selection.bic(mixture, n_clusters * (table.n_columns + 1), table)

    @cache
    def silhouette(n_clusters: int) -> float:
        """Sum 1 - (distance to a row's own centre) / (distance to the next)."""
        centres = start(n_clusters)

        def of_block(block: Block) -> Array:
            own, rival = np.partition(squared_distances(block, centres), 1, axis=0)[:2]
            return np.sqrt(np.divide(own, rival, out=np.ones_like(own), where=rival > 0)).sum()

        return table.n_rows - float(table.total(of_block, n_clusters))

    tried = climb(evidence, 1, selection.most_clusters(table, 0))
    supported = {k: silhouette(k) for k in tried if 1 < k <= best_size(tried)}
    return start(best_size(close_in(silhouette, supported)) if supported else 1)


def refit_for_far_rows(fit: Fit[Partition], controls: Controls) -> tuple[Fit[Partition], Indices]:
    """Return the fit, and its labels (N,), once it serves any far rows that the starts missed.

    The two clusters that cost least to join give up a centre to the farthest row, while that helps.
    """
    while True:
        partition = fit.parameters
        table, centres, sizes = partition.table, partition.centres.copy(), partition.sums.sizes
        labels, squares = nearest_centres(table, centres)
        # With nothing left to gain but rounding error, centres would trade places for ever.
        if len(centres) == 1 or partition.sums.inertia <= table.n_observed * table.noise_floor:
            return fit, labels
        first, second = np.triu_indices(len(centres), 1)
        shares = sizes[second] / np.maximum(sizes[first] + sizes[second], 1)
        costs = sizes[first] * shares * pdist(centres, "sqeuclidean")
        pair, farthest = costs.argmin(), squares.argmax()
        if squares[farthest] * _MISSED_SHARE * table.n_rows <= costs[pair]:
            return fit, labels
        centres[first[pair]] += shares[pair] * (centres[second[pair]] - centres[first[pair]])
        centres[second[pair]] = table.block(slice(farthest, farthest + 1)).values[0]
        if cluster_sums(table, centres).inertia >= (1 - 1e-9) * partition.sums.inertia:
            return fit, labels
        fit = run_lloyd(table, centres, controls)


def without_empty_clusters(table: Table, centres: Array, rng: np.random.Generator) -> Array:
    """Move any centre that no row is nearest to onto one of the rows that fit worst."""
    block, centres = sample_rows(table, len(centres), rng).block(), centres.copy()
    is_moved = np.zeros(len(centres), bool)
    # A moved centre may take every row of another, which must then move too.
    while (is_empty := (cluster_sums(table, centres).sizes == 0) & ~is_moved).any():
        for cluster in np.flatnonzero(is_empty):
            centres[cluster] = block.values[squared_distances(block, centres).min(axis=0).argmax()]
        is_moved |= is_empty
    return centres


def stepwise(density: Density, memory: Memory, batch: Table) -> tuple[float, Density]:
    """Return a batch's inertia, and the centres as means of its rows and the remembered ones."""
    inertia, sizes, counts, cells = cluster_sums(batch, density.means)
    earlier = np.maximum(np.outer(density.weights, memory.counts), FEWEST_ROWS)
    centres = (earlier * density.means + cells) / (earlier + counts)
    sizes = sizes + density.weights * memory.n_rows
    n_cells = memory.counts.sum()
    noise = (n_cells * density.noise + inertia) / (n_cells + batch.n_observed)
    return float(inertia), Density(sizes / sizes.sum(), centres, density.loadings, noise)


def as_mixture(partition: Partition) -> Density:
    """Read a partition as Gaussians that share one variance."""
    table, centres = partition.table, partition.centres
    sizes = np.maximum(partition.sums.sizes, FEWEST_ROWS)
    variance = max(partition.sums.inertia / table.n_observed, table.noise_floor)
    noise = np.full((1, table.n_columns), variance)
    return Density(sizes / sizes.sum(), centres, np.empty((*centres.shape, 0)), noise)
