"""k-means for tables with or without gaps."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import cluster
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Block, Table, centred_block
from ppca_tfp.gaussian.threads import map_items, row_slices
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture import model, partition, selection
from ppca_tfp.mixture.family import FEWEST_ROWS
from ppca_tfp.typing import Array, Indices, Seed, TableLike

_USUAL_STARTS = 4
_TRIAL_STEPS, _TRIAL_TOLERANCE = 15, 1e-3
_SAMPLED_ROWS_PER_CLUSTER = 50


class KMeans(ClusterMixin, model.ClusterModel):
    """Minimise the squared distance of each row's observed cells from its nearest centre.

    For imputation, sampling and `predict_proba`, the fit is read as a mixture of Gaussians with
    the clusters' shares as weights and one variance. `predict` is the nearest centre, which near
    a boundary can differ from the most probable cluster.

    Parameters
    ----------
    n_clusters : K, from 1 to N. "auto" takes the best silhouette, among no more clusters than
        the BIC of that mixture supports (at most 64).
    n_init : how many k-means++ starts to race; "auto" takes 4.
    init : "k-means++", or centres (K, D), which then keep their order.
    scale : standardise the columns inside the model; distances are then in standard deviations.
    max_iter : the most steps from the best start; by default 300.
    tol : with gaps, stop with about this share of the total sum of squares left to gain; without,
        when the centres' squared movement is this share of a column's variance. By default 1e-5.

    Attributes
    ----------
    cluster_centers_ : (K, D), in the data's units.
    labels_ : (N,) nearest centre of each row given to `fit`.
    inertia_ : their summed squared distances.
    history_ : minus the inertia, as a share of one cluster's. Without gaps, only the last step's.
    """

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_init: int | str = "auto",
        init: str | ArrayLike = "k-means++",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.init = init
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def from_parameters(cls, centres: ArrayLike, variance: float = 1.0) -> Self:
        """Build a fitted model of equal clusters from centres (K, D) and a cell's variance."""
        n_clusters = len(np.atleast_1d(centres))
        weights, means = model.given_clusters(np.ones(n_clusters) / max(n_clusters, 1), centres)
        noise = model.given_variances("variance", float(variance), means)
        built = cls(n_clusters)
        built._remember_columns(None, means.shape[1])
        built.density_ = Density(weights, means, np.empty((*means.shape, 0)), noise)
        built.scale_, built.n_parameters_ = np.ones(means.shape[1]), means.size + n_clusters
        return built

    @property
    def cluster_centers_(self) -> Array:
        """The centres, (K, D)."""
        return self.means_

    def predict(self, X: TableLike) -> Indices:
        """Return the centre nearest to each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_rows(X)
        return self._measure(data, partition.nearest, np.empty(len(data), np.intp))

    def transform(self, X: TableLike) -> Array:
        """Return each row's distance from every centre, (N, K).

        Squared distances over the observed cells are scaled up to all D columns, so that rows
        with gaps do not seem closer to everything.
        """

        def distances(block: Block, centres: Array) -> Array:
            squares = partition.squared_distances(block, centres)
            if block.mask is not None:
                squares *= centres.shape[1] / np.maximum(block.mask.sum(axis=1), 1)
            return np.sqrt(squares).T

        data = self._new_rows(X)
        return self._measure(data, distances, np.empty((len(data), self.n_clusters_)))

    def _measure(self, data: Array, answer: Callable[[Block, Array], Any], out: Any) -> Any:
        origin = self.density_.mean
        centres = (self.means_ - origin) / self.scale_
        scale = self.scale_ if self.scale else None

        def visit(rows: slice) -> None:
            out[rows] = answer(centred_block(data[rows], origin, scale), centres)

        map_items(visit, row_slices(0, len(data), max(centres.shape)))
        return out

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        n_clusters, centres = self._given_clusters(table)
        n_starts = self._n_starts() or _USUAL_STARTS
        with self._controls(300, 1e-5) as controls:
            trial = replace(controls, max_iter=min(_TRIAL_STEPS, controls.max_iter))
            trial = replace(trial, tol=_TRIAL_TOLERANCE)
            start = cache(lambda k: _best_start(table, k, n_starts, rng, trial))

            if centres is None:
                rough = cache(lambda k: _lloyd(table, start(k), trial).parameters)
                centres = start(n_clusters or _choose_n_clusters(table, rough))
            fit = _lloyd(table, centres, controls)
        order = self._adopt(_as_mixture(table, fit.parameters), table)
        self.labels_ = np.argsort(order)[fit.parameters.labels]
        if not table.complete:  # An empty row is as near to one centre as to any other.
            self.labels_[np.isnan(table.data).all(axis=1)] = 0
        self.inertia_, self.scale_ = fit.parameters.inertia, table.scale
        self.n_parameters_ = centres.size + len(centres)
        self._record(fit)
        self.n_iter_ = fit.parameters.n_steps


class _Clusters(NamedTuple):
    centres: Array
    labels: Indices
    inertia: float
    n_steps: int


def _choose_n_clusters(table: Table, clusters: Callable[[int], _Clusters]) -> int:
    """BIC alone would tile every elongated cluster, and the silhouette cannot judge K = 1."""
    tried = []

    def bic(k: int) -> float:
        tried.append(k)
        log_likelihood = selection.log_likelihood(_as_mixture(table, clusters(k)), table)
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


def _best_start(
    table: Table, n_clusters: int, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Return the best centres (K, D) of several short runs on a sample of rows."""
    rows = partition.sample_rows(table, _SAMPLED_ROWS_PER_CLUSTER * n_clusters, rng)
    seeds = [partition.seed_centres(rows, n_clusters, rng) for _ in range(n_starts)]
    fits = [partition.run_lloyd(rows, centres, controls) for centres in seeds]
    return max(fits, key=lambda fit: round(fit.history[-1], 9)).parameters


def _lloyd(table: Table, centres: Array, controls: Controls) -> Fit[_Clusters]:
    """Run Lloyd's algorithm on the whole table: scikit-learn's, unless there are gaps."""
    total = float(table.counts @ table.variance)
    if not table.complete:
        fit = partition.run_lloyd(table, centres, controls)
        labels = partition.nearest_centres(table, fit.parameters)
        inertia = max(-fit.history[-1] * total, 0.0)
        clusters = _Clusters(fit.parameters, labels, inertia, len(fit.history))
        return Fit(clusters, fit.history, fit.converged)
    solver = cluster.KMeans(
        len(centres), init=centres, max_iter=controls.max_iter, tol=controls.tol, copy_x=False
    )
    with warnings.catch_warnings():
        # Its complaint is of fewer distinct rows than clusters, which `weights_` shows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        solver.fit(table.block().values)
    clusters = _Clusters(solver.cluster_centers_, solver.labels_, solver.inertia_, solver.n_iter_)
    history = np.array([-solver.inertia_ / (total or 1.0)])
    return Fit(clusters, history, solver.n_iter_ < controls.max_iter)


def _as_mixture(table: Table, clusters: _Clusters) -> Density:
    """Read a partition as Gaussians that share one variance."""
    centres = clusters.centres
    sizes = np.maximum(np.bincount(clusters.labels, minlength=len(centres)), FEWEST_ROWS)
    variance = max(clusters.inertia / table.n_observed, table.noise_floor)
    noise = np.full((1, table.n_columns), variance)
    return Density(sizes / sizes.sum(), centres, np.empty((*centres.shape, 0)), noise)
