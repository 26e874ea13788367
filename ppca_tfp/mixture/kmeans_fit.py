"""Starts, sizes and streaming steps of k-means, and the mixture that a partition stands for."""

from functools import cache

import numpy as np
from scipy import spatial

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.mixture import selection
from ppca_tfp.mixture.nearest import cluster_sums, nearest_centres, squared_distances
from ppca_tfp.mixture.partition import Partition, best_centres, run_lloyd
from ppca_tfp.mixture.prior import FEWEST_ROWS
from ppca_tfp.mixture.samples import ROWS_PER_CENTRE, sample_rows
from ppca_tfp.selection.size_search import Scores, best_size, climb, close_in
from ppca_tfp.typing import Array, Indices

# A group with less than this share of the rows may be absent from the starts' sample.
_MISSED_SHARE = 0.003


def best_start(
    table: Table, n_clusters: int, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Return the centres (K, D) that win a race on a sample of rows."""
    rows = sample_rows(table, ROWS_PER_CENTRE * n_clusters, rng)
    return best_centres(rows, n_clusters, n_starts, rng, controls)


def start_of_best_size(
    table: Table, n_starts: int, rng: np.random.Generator, controls: Controls
) -> tuple[Array, dict[str, Scores]]:
    """Return the start (K, D) with the best silhouette, among no more clusters than BIC supports.

    BIC alone would tile every elongated cluster, and the silhouette cannot judge K = 1. The scores
    by both come with it.
    """
    table = selection.dequantised(table, rng)
    start = cache(lambda n_clusters: best_start(table, n_clusters, n_starts, rng, controls))

    def evidence(n_clusters: int) -> float:
        mixture = as_mixture(Partition(table, start(n_clusters)))
        return -selection.bic(mixture, n_clusters * (table.n_columns + 1), table)

    @cache
    def silhouette(n_clusters: int) -> float:
        """Average 1 - (distance to a row's own centre) / (distance to the next)."""
        centres = start(n_clusters)

        def of_block(block: Block) -> Array:
            own, rival = np.partition(squared_distances(block, centres), 1, axis=0)[:2]
            return block.total(
                np.sqrt(np.divide(own, rival, out=np.ones_like(own), where=rival > 0))
            )

        return 1 - float(table.total(of_block, n_clusters)) / table.n_rows

    tried = climb(evidence, 1, selection.most_clusters(table, 0))
    supported = {k: silhouette(k) for k in tried if 1 < k <= best_size(tried)}
    silhouettes = close_in(silhouette, supported) if supported else {}
    scores = {"bic": {k: -score for k, score in tried.items()}, "silhouette": silhouettes}
    return start(best_size(silhouettes) if supported else 1), scores


def relocate(
    fit: Fit[Partition], rows: Table, controls: Controls, only_empty: bool
) -> tuple[Fit[Partition], Indices]:
    """Move spare centres to the `rows` that fit worst. Return the fit, and those rows' labels.

    The smaller of the two clusters that cost least to join (by Ward's criterion) gives up its
    centre, while that helps. An empty cluster costs nothing.
    """
    while True:
        partition = fit.parameters
        table, centres, sizes = partition.table, partition.centres.copy(), partition.sums.sizes
        labels, squares = nearest_centres(rows, centres)
        # With nothing left to gain but rounding error, centres would trade places for ever.
        if len(centres) == 1 or partition.sums.inertia <= table.n_observed * table.noise_floor:
            return fit, labels
        order = np.argsort(-sizes, kind="stable")
        kept, spare = order[np.array(np.triu_indices(len(centres), 1))]
        shares = sizes[spare] / np.maximum(sizes[kept] + sizes[spare], 1)
        costs = sizes[kept] * shares * spatial.distance.pdist(centres[order], "sqeuclidean")
        pair, farthest = costs.argmin(), squares.argmax()
        gain = squares[farthest] * _MISSED_SHARE * table.n_rows
        if gain <= costs[pair] or (only_empty and sizes[spare[pair]]):
            return fit, labels
        centres[kept[pair]] += shares[pair] * (centres[spare[pair]] - centres[kept[pair]])
        centres[spare[pair]] = rows.block(slice(farthest, farthest + 1)).values[0]
        if cluster_sums(table, centres).inertia >= (1 - 1e-9) * partition.sums.inertia:
            return fit, labels
        fit = run_lloyd(table, centres, controls)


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
