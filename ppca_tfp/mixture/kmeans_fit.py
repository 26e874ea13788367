"""Starts, sizes and steps of k-means, and the mixture that a partition stands for."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Block, Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.mixture import model, partition, selection
from ppca_tfp.mixture.family import FEWEST_ROWS
from ppca_tfp.typing import Array, Indices

_SAMPLED_ROWS_PER_CLUSTER = 50


class Clusters(NamedTuple):
    """Centres (K, D) in working units, their rows (K,), and labels (N,) if they came free."""

    centres: Array
    sizes: Array
    inertia: float
    n_steps: int
    labels: Indices | None = None


def choose_n_clusters(table: Table, clusters: Callable[[int], Clusters]) -> int:
    """BIC alone would tile every elongated cluster, and the silhouette cannot judge K = 1."""
    tried = []

    def bic(k: int) -> float:
        tried.append(k)
        log_likelihood = selection.log_likelihood(as_mixture(table, clusters(k)), table)
        n_parameters = k * (table.n_columns + 1)
        return selection.information_criterion(log_likelihood, n_parameters, table.n_rows)

    @cache
    def crowding(k: int) -> float:
        """Sum the distance to a row's own centre over that to the next: 1 - its silhouette."""

        def of_block(block: Block) -> Array:
            own, rival = np.sort(partition.squared_distances(block, centres), axis=0)[:2]
            return np.sqrt(np.divide(own, rival, out=np.ones_like(own), where=rival > 0)).sum()

        centres = clusters(k).centres
        return float(table.total(of_block, k))

    most = selection.lowest(bic, model.most_clusters(table, 0))
    return (
        1 if most == 1 else selection.refined(crowding, sorted(k for k in tried if 1 < k <= most))
    )


def best_start(
    table: Table, n_clusters: int, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Return the best centres (K, D) of several short runs on a sample of rows."""
    rows = partition.sample_rows(table, _SAMPLED_ROWS_PER_CLUSTER * n_clusters, rng)
    seeds = [partition.seed_centres(rows, n_clusters, rng) for _ in range(n_starts)]
    fits = [partition.run_lloyd(rows, centres, controls) for centres in seeds]
    return max(fits, key=lambda fit: round(fit.history[-1], 9)).parameters


def lloyd(table: Table, centres: Array, controls: Controls) -> Fit[Clusters]:
    """Run Lloyd's algorithm on the whole table: scikit-learn's, for a complete one in memory."""
    total = float(table.counts @ table.variance)
    if not (table.complete and isinstance(table.data, np.ndarray)):
        fit = partition.run_lloyd(table, centres, controls)
        sizes = partition.cluster_sums(table, fit.parameters)[1]
        inertia = max(-fit.history[-1] * total, 0.0)
        clusters = Clusters(fit.parameters, sizes, inertia, len(fit.history))
        return Fit(clusters, fit.history, fit.converged)
    solver = cluster.KMeans(
        len(centres), init=centres, max_iter=controls.max_iter, tol=controls.tol, copy_x=False
    )
    with warnings.catch_warnings():
        # Its complaint is of fewer distinct rows than clusters, which `weights_` shows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        solver.fit(table.block().values)
    sizes = np.bincount(solver.labels_, minlength=len(centres)).astype(np.float64)
    clusters = Clusters(
        solver.cluster_centers_, sizes, solver.inertia_, solver.n_iter_, solver.labels_
    )
    history = np.array([-solver.inertia_ / (total or 1.0)])
    return Fit(clusters, history, solver.n_iter_ < controls.max_iter)


def stepwise(density: Density, memory: Memory, batch: Table) -> tuple[float, Density]:
    """Return a batch's inertia, and the centres as means of its rows and the remembered ones."""
    explained, sizes, counts, sums = partition.cluster_sums(batch, density.means)
    squares = batch.total(lambda block: np.square(block.values).sum())
    inertia = max(float(squares) - explained, 0.0)
    earlier = np.maximum(np.outer(density.weights, memory.counts), FEWEST_ROWS)
    centres = (earlier * density.means + sums) / (earlier + counts)
    sizes = sizes + density.weights * memory.n_rows
    n_cells = memory.counts.sum()
    noise = (n_cells * density.noise + inertia) / (n_cells + batch.n_observed)
    return inertia, Density(sizes / sizes.sum(), centres, density.loadings, noise)


def as_mixture(table: Table, clusters: Clusters) -> Density:
    """Read a partition as Gaussians that share one variance."""
    centres = clusters.centres
    sizes = np.maximum(clusters.sizes, FEWEST_ROWS)
    variance = max(clusters.inertia / table.n_observed, table.noise_floor)
    noise = np.full((1, table.n_columns), variance)
    return Density(sizes / sizes.sum(), centres, np.empty((*centres.shape, 0)), noise)
