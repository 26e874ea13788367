"""Negentropy clustering: merge the pieces of an over-clustering while they look Gaussian."""

from math import isqrt
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.frozen import FrozenEstimator

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base.model import Model
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.limits import check_size
from ppca_tfp.mixture.inner_models import inner_copy
from ppca_tfp.mixture.whitening import FEWEST_IN_A_GROUP
from ppca_tfp.topographic.negentropy_merging import agglomerate
from ppca_tfp.topographic.negentropy_pieces import neighbouring_pairs, summarise
from ppca_tfp.topographic.projection import nearest_nodes
from ppca_tfp.topographic.som import SOM, default_side
from ppca_tfp.typing import Array, Indices, Seed, TableLike

#: The search for a plateau ends here. Two equal Gaussians 6 standard deviations apart cost 0.18.
PLAINLY_SEPARATE = 0.2

# A union that costs more than a uniform does is not one group.
_FLATTEST_GROUP = 0.06


class NegentropyClustering(ClusterMixin, Model):
    """Find separated, roughly Gaussian clusters and their number, by merging a map's nodes.

    The neighbouring pair whose union looks most like one Gaussian is merged repeatedly. The cost is
    the negentropy of the union along the pair's Fisher direction.

    Parameters
    ----------
    base : a map or any clusterer that produces many small clusters; by default a `SOM`. A clone is
        fitted, unless it is wrapped in scikit-learn's `FrozenEstimator`.
    threshold : stop at the first merge that costs more than this.
    n_clusters : or stop at this many clusters, not counting tiny clusters if there are enough
        larger ones. With neither, the threshold is the middle of the widest range, between 0 and
        0.2, over which the number of clusters stays the same.
    scale : standardise the columns inside the model, and in the default base.

    Attributes
    ----------
    labels_ : (N,) the training rows' clusters, numbered from the largest.
    linkage_ : (L - 1, 4) in SciPy's form, over the L occupied nodes.
    leaves_ : (L,) the base's label for each leaf of the linkage.
    leaf_sizes_ : (L,) rows in each.
    threshold_, n_clusters_ : where the tree was cut, and the number of clusters after tiny ones
        have joined their nearest.
    base_ : the fitted base.
    scale_ : (D,) what `scale=True` divided each column by, or ones.
    """

    base_: Any
    labels_: Indices
    n_clusters_: int
    threshold_: float
    linkage_: Array
    leaves_: np.ndarray
    leaf_labels_: Indices
    leaf_centres_: Array
    leaf_sizes_: Indices
    scale_: Array
    _row_leaves_: Indices

    def __init__(
        self,
        base: Any = None,
        *,
        threshold: float | None = None,
        n_clusters: int | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.base = base
        self.threshold = threshold
        self.n_clusters = n_clusters
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps."""
        with self._refitting():
            table, rng = self._training_table(X), generator(self.random_state, "fit")
            self._check_arguments()
            self.base_, pieces = self._over_cluster(X, table.n_rows, rng)
            self.leaves_, self._row_leaves_ = np.unique(pieces, return_inverse=True)
            n_leaves = len(self.leaves_)
            check_size("Comparing these pieces", (8, n_leaves, n_leaves), "Use a coarser base.")
            centres, clusters, hosts = summarise(table, self._row_leaves_, rng)
            pairs = neighbouring_pairs(table, self._row_leaves_, centres)
            with progress_bar(type(self).__name__, self.progress) as report:
                self.linkage_ = agglomerate(clusters, hosts, pairs, report)
            self.leaf_centres_, self.scale_ = centres * table.scale + table.mean, table.scale
            self.leaf_sizes_, self.n_iter_ = np.bincount(self._row_leaves_), n_leaves
            self.threshold_, self.leaf_labels_ = self._choose_cut()
            self.n_clusters_ = int(self.leaf_labels_.max()) + 1
            self.labels_ = self.leaf_labels_[self._row_leaves_]
        return self

    def predict(self, X: TableLike) -> Indices:
        """Return the cluster of each row's node, (N,), or that of the nearest occupied node."""
        data = self._new_rows(X)
        leaves, is_placed = np.zeros(len(data), np.intp), np.zeros(len(data), bool)
        if hasattr(self.base_, "predict"):
            pieces = np.asarray(self.base_.predict(X))
            leaves = np.searchsorted(self.leaves_, pieces).clip(max=len(self.leaves_) - 1)
            is_placed = self.leaves_[leaves] == pieces
        leaves[~is_placed] = nearest_nodes(data[~is_placed], self.leaf_centres_, self.scale_)[:, 0]
        return self.leaf_labels_[leaves]

    def cut(self, threshold: float) -> Indices:
        """Return the training rows' clusters at another threshold, (N,), without refitting."""
        return self._leaf_labels(self.count_clusters(threshold))[self._row_leaves_]

    def count_clusters(self, threshold: float) -> int:
        """Return the number of clusters at a threshold."""
        self._require_fit()
        check_between("threshold", threshold, 0, include_low=True)
        return 1 + int(np.sum(self.linkage_[:, 2] > threshold))

    def _check_arguments(self) -> None:
        if self.threshold is not None and self.n_clusters is not None:
            raise ValueError("Give threshold or n_clusters, not both.")
        if self.threshold is not None:
            check_between("threshold", self.threshold, 0, include_low=True)
        if self.base is not None and not hasattr(self.base, "fit"):
            raise TypeError(
                f"base must be a map or a clusterer, such as GTM(), or None; got {self.base!r}."
            )

    def _over_cluster(
        self, X: TableLike, n_rows: int, rng: np.random.Generator
    ) -> tuple[Any, Indices]:
        """Return the fitted base, and its label for each row."""
        if isinstance(self.base, FrozenEstimator):
            base = self.base.estimator
        else:
            template = self._default_base(n_rows) if self.base is None else self.base
            base = inner_copy(template, rng, self.progress)
            base.fit(X)
        pieces = base.predict(X) if hasattr(base, "predict") else getattr(base, "labels_", ())
        if np.shape(pieces) != (len(X),):
            raise ValueError(f"The base, a {type(base).__name__}, gives no label for each row.")
        return base, np.asarray(pieces)

    def _default_base(self, n_rows: int) -> SOM:
        """Return a SOM with enough rows at a node to show a piece's shape."""
        side = max(min(default_side(n_rows), isqrt(n_rows // FEWEST_IN_A_GROUP)), 2)
        return SOM((side, side), scale=self.scale)

    def _choose_cut(self) -> tuple[float, Indices]:
        """Return the threshold, and the leaves' labels (L,)."""
        heights, n_leaves = self.linkage_[:, 2], len(self.leaves_)
        if self.n_clusters is None:
            threshold = widest_plateau(heights) if self.threshold is None else float(self.threshold)
            return threshold, self._leaf_labels(self.count_clusters(threshold))
        why = "(the pieces that the base found), or None"
        wanted = check_count("n_clusters", self.n_clusters, 1, n_leaves, why)
        count = self._branches_for(wanted)
        labels = self._leaf_labels(count)
        is_stray, centres = labels >= wanted, self.leaf_centres_
        hosts = nearest_nodes(centres[is_stray], centres[~is_stray], self.scale_)[:, 0]
        labels[is_stray] = labels[~is_stray][hosts]
        ends = np.r_[0, heights, heights.max(initial=0)]
        return float(ends[n_leaves - count :][:2].mean()), self._largest_first(labels)

    def _branches_for(self, wanted: int) -> int:
        """Return how many branches to cut, so that `wanted` of them are more than a few strays.

        Some direction sets any D + 1 rows apart. But they do count as a cluster, if the only other
        way to make up the number is to halve a group.
        """
        few = min(self.n_features_in_ + 1, len(self._row_leaves_) / (4 * wanted))
        for count in range(wanted, 2 + int(np.sum(self.linkage_[:, 2] > _FLATTEST_GROUP))):
            if np.bincount(self._leaf_labels(count), self.leaf_sizes_)[wanted - 1] > few:
                return count
        return wanted

    def _leaf_labels(self, n_clusters: int) -> Indices:
        """Label the leaves (L,), largest cluster first. SciPy's cuts do not split tied heights."""
        n_leaves = len(self.leaves_)
        roots = np.arange(2 * n_leaves - n_clusters)
        for merged in range(len(roots) - 1, n_leaves - 1, -1):
            roots[self.linkage_[merged - n_leaves, :2].astype(np.intp)] = roots[merged]
        return self._largest_first(np.unique(roots[:n_leaves], return_inverse=True)[1])

    def _largest_first(self, labels: Indices) -> Indices:
        return np.argsort(np.argsort(-np.bincount(labels, self.leaf_sizes_), kind="stable"))[labels]


def widest_plateau(heights: Array) -> float:
    """Return the middle of the widest range of thresholds that holds no merge."""
    ends = np.r_[0, heights[heights < PLAINLY_SEPARATE], PLAINLY_SEPARATE]
    widest = np.diff(ends).argmax()
    return float(ends[widest : widest + 2].mean())
