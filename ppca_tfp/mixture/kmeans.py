"""k-means for tables with or without gaps."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin

from ppca_tfp.base.report import Tables
from ppca_tfp.data.rows import Block, Rows, as_rows, centred_block
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian import affine
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.linalg.threads import by_blocks, map_items, row_slices
from ppca_tfp.mixture import kmeans_fit, model
from ppca_tfp.mixture.nearest import least, nearest, squared_distances
from ppca_tfp.mixture.partition import USUAL_STARTS, run_lloyd
from ppca_tfp.mixture.samples import sample_rows
from ppca_tfp.typing import Array, Indices, Seed, TableLike


class KMeans(ClusterMixin, model.ClusterModel):
    """Minimise the squared distance of each row's observed cells from its nearest centre.

    For imputation, sampling and `predict_proba`, the fit is read as a mixture of Gaussians with
    the clusters' shares as weights and one variance. `predict` is the nearest centre, which near
    a boundary can differ from the most probable cluster.

    Parameters
    ----------
    n_clusters : K, from 1 to N. "auto" takes the best silhouette, among no more clusters than
        the BIC of that mixture supports (at most 64).
    n_init : the number of k-means++ starts to compare; "auto" takes 4.
    init : "k-means++", or centres (K, D), which then keep their order.
    scale : standardise the columns inside the model; distances are then in standard deviations.
    max_iter : the maximum number of steps from the best start; by default 300.
    tol : stop when the estimated remaining gain is below this fraction of the inertia; by default
        1e-4.
    warm_start : continue from the current clusters, if there are any.

    Attributes
    ----------
    cluster_centers_ : (K, D), in the data's units.
    labels_ : (N,) nearest centre of each row given to `fit`, if the table was in memory.
    inertia_ : the rows' summed squared distances; the last batch's after `partial_fit`.
    history_ : minus the inertia, relative to that of a single cluster.
    """

    labels_: Indices
    inertia_: float

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        n_init: int | str = "auto",
        init: str | ArrayLike = "k-means++",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_init = n_init
        self.init = init
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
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
        built.n_parameters_ = means.size + n_clusters
        return built

    @property
    def cluster_centers_(self) -> Array:
        """The centres, (K, D)."""
        return self.means_

    def fit_predict(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit, and return each row's nearest centre, (N,)."""
        self.fit(X, y, sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def predict(self, X: TableLike) -> Indices:
        """Return the centre nearest to each row's observed cells, (N,); 0 for an empty row."""
        return self._nearest(self._new_source(X))

    def transform(self, X: TableLike) -> Array:
        """Return each row's distance from every centre, (N, K).

        Squared distances over the observed cells are scaled up to all D columns, so that rows
        with gaps do not seem closer to everything.
        """
        data, density = self._new_source(X), self.density_
        is_plain = not self.scale and affine.is_near_zero(density.mean, density.noise[0])
        if is_plain and affine.may_be_complete(data):
            found = by_blocks(
                lambda rows: _distances(Block(data[rows], None), self.means_),
                len(data),
                sum(self.means_.shape),
                self.n_clusters_,
            )
            if not np.isnan(found[:, 0]).any():
                return found
        return self._measure(data, _distances, self.n_clusters_)

    def _tables(self, X: TableLike | None) -> Tables:
        """Take the spreads from the rows, since the density gives every cluster the same."""
        tables = super()._tables(X)
        if X is None:
            return tables | {"stds": "Pass the table to summary for the clusters' sizes and stds."}
        data, sums = as_rows(self._new_source(X)), np.zeros((2, *self.means_.shape))
        for rows in row_slices(0, *data.shape):
            labels = self._nearest(cells := data[rows])
            squares = (cells - self.means_[labels]) ** 2
            np.add.at(sums[0], labels, np.nan_to_num(squares))
            np.add.at(sums[1], labels, ~np.isnan(squares))
        stds = np.sqrt(sums[0] / np.where(sums[1] > 0, sums[1], np.nan))
        return tables | {"stds": self._by_column(stds.T, tables["means"].columns)}

    def _nearest(self, data: Array | Rows) -> Indices:
        if affine.may_be_complete(data) and (labels := self._nearest_if_complete(data)) is not None:
            return labels
        found = self._measure(data, lambda block, centres: nearest(block, centres)[:, None], 1)
        return found[:, 0].astype(np.intp)

    def _nearest_if_complete(self, data: Array) -> Indices | None:
        """Centre the centres alone, which loses no digit that the rows hold, and saves a copy."""
        origin, labels = self.density_.mean, np.empty(len(data), np.intp)
        offsets = self.means_ - origin
        slopes = offsets * (-2 / self.scale_**2)
        heights = -np.einsum("kd,kd->k", slopes, offsets / 2 + origin)

        def is_labelled(rows: slice) -> bool:
            products = slopes @ data[rows].T
            labels[rows] = least(products[None], heights[None])[0]
            return not np.isnan(products[0]).any()

        slices = row_slices(0, len(data), 4 * len(slopes))
        return labels if all(map_items(is_labelled, slices)) else None

    def _measure(
        self, data: Array | Rows, answer: Callable[[Block, Array], Any], n_answers: int
    ) -> Array:
        """Stack `answer(block, centres)`, (n, `n_answers`), with both in working units."""
        origin = self.density_.mean
        centres, scale = (self.means_ - origin) / self.scale_, self.scale_ if self.scale else None

        def of_rows(rows: slice) -> Array:
            return answer(centred_block(data[rows], origin, scale), centres)

        return by_blocks(of_rows, len(data), sum(centres.shape), n_answers)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        n_clusters, given = self._given_clusters(table)
        n_starts = self._n_starts() or USUAL_STARTS
        cells = table.data.cells if isinstance(table.data, WeightedRows) else table.data
        with self._controls(300, 1e-4) as controls:
            if given is not None:
                centres = given
            elif n_clusters:
                centres = kmeans_fit.best_start(table, n_clusters, n_starts, rng, controls)
            else:
                centres, self._size_scores_ = kmeans_fit.start_of_best_size(
                    table, n_starts, rng, controls
                )
            fit, rows = run_lloyd(table, centres, controls), _rows_to_search(table, rng)
            fit, labels = kmeans_fit.relocate(fit, rows, controls, only_empty=given is not None)
        order = self._adopt(kmeans_fit.as_mixture(fit.parameters), table)
        if isinstance(cells, np.ndarray):
            self.labels_ = np.argsort(order)[labels] if rows is table else self._nearest(cells)
            if not table.complete:  # An empty row ties, so it goes to whichever is now first.
                self.labels_[np.isnan(cells).all(axis=1)] = 0
        self.inertia_ = float(fit.parameters.sums.inertia)
        self.n_parameters_ = centres.size + len(centres)
        self._record(fit)

    def _step(self, density: Density, memory: Memory, batch: Table) -> float:
        inertia, updated = kmeans_fit.stepwise(density, memory, batch)
        self._adopt_step(updated, batch)
        self.inertia_ = inertia
        if hasattr(self, "labels_"):
            del self.labels_
        # `partial_fit` restates this per cell in the data's units, which leaves minus the share.
        share = inertia / (float(batch.counts @ batch.variance) or 1.0)
        return (batch.log_scale - share) * batch.n_observed


def _distances(block: Block, centres: Array) -> Array:
    squares = squared_distances(block, centres)
    if block.mask is not None:
        squares *= centres.shape[1] / np.maximum(block.mask.sum(axis=1), 1)
    return np.sqrt(squares, out=squares).T


def _rows_to_search(table: Table, rng: np.random.Generator) -> Table:
    """Return every row that counts, if the table is in memory or small; or else a sample."""
    if isinstance(data := table.data, WeightedRows) and isinstance(data.cells, np.ndarray):
        return Table(data.cells[data.weights > 0]).in_units(table.mean, table.scale, table.variance)
    return table if table.is_at_hand else sample_rows(table, 0, rng)
