"""Nearest neighbours by expected distance."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from ppca_tfp.arguments import check_count
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.nonlinear.points import means, partners
from ppca_tfp.typing import Array, Indices

_DEFAULT_NEIGHBOURS = 12
# With more columns a k-d tree prunes too little, and every pair of rows is compared.
_MOST_COLUMNS_FOR_A_TREE = 15
_LEAF_ROWS = 32


class Search:
    """An exact search among points (N, D + 2): by a k-d tree, or over every pair if D is large."""

    def __init__(self, points: Array) -> None:
        self.points = points
        self._tree: KDTree | None = None
        if means(points).shape[1] > _MOST_COLUMNS_FOR_A_TREE:
            self._pairs = NearestNeighbors(algorithm="brute").fit(partners(points))
            return
        # A tree cuts along the axes, so it fits correlated columns better along principal ones.
        centred = means(points) - means(points).mean(axis=0)
        self._axes = np.eye(points.shape[1])
        self._axes[:-2, :-2] = np.linalg.eigh(centred.T @ centred).eigenvectors.T
        self._tree = KDTree(self._turned(partners(points)), _LEAF_ROWS, balanced_tree=False)

    def nearest(self, queries: Array, count: int) -> tuple[Array, Indices]:
        """Return the root expected squared distances (n, k) and positions of the nearest points."""
        if (tree := self._tree) is None:
            return self._pairs.kneighbors(queries, count)
        parts = map_items(
            lambda rows: tree.query(self._turned(queries[rows]), range(1, count + 1)),
            row_slices(0, len(queries), count * queries.shape[1]),
        )
        distances, found = map(np.concatenate, zip(*parts, strict=True))
        return distances, found

    def nearest_others(self, count: int, rows: Indices | None = None) -> tuple[Array, Indices]:
        """Return `nearest` for some or all of the points themselves, none its own neighbour."""
        rows = np.arange(len(self.points)) if rows is None else rows
        distances, found = self.nearest(self.points[rows], count + 1)
        is_dropped = found == rows[:, None]
        # Duplicates, or a row's own variance, can crowd it out of its own list.
        is_dropped[:, -1] |= ~is_dropped.any(axis=1)
        return distances[~is_dropped].reshape(-1, count), found[~is_dropped].reshape(-1, count)

    def _turned(self, points: Array) -> Array:
        # A matrix product would round a row, and so break its ties, differently in each batch.
        return np.vecdot(points[:, None], self._axes)


_kept: WeakKeyDictionary[object, tuple[Array, Search]] = WeakKeyDictionary()


def kept_search(model: object, points: Array, rows: Indices | slice = slice(None)) -> Search:
    """Return a search among some of a model's points, built only once for that array.

    It takes far longer to build than to place a row. It is kept beside the model rather than in
    it, so that copies and files hold only arrays.
    """
    if model not in _kept or _kept[model][0] is not points:
        _kept[model] = points, Search(points[rows])
    return _kept[model][1]


def check_neighbours(value: object, n_rows: int) -> int:
    """Return the number of neighbours to use among `n_rows` rows."""
    if value is None:
        return min(_DEFAULT_NEIGHBOURS, n_rows - 1)
    return check_count("n_neighbors", value, 1, n_rows - 1, f"among {n_rows} rows, or None")


def as_matrix(values: Array, found: Indices, n_points: int) -> csr_array:
    """Spread each row's values (n, k) over the columns `found`, as a sparse (n, n_points)."""
    starts = np.arange(0, found.size + 1, found.shape[1], dtype=np.int32)
    shape = (len(found), n_points)
    return csr_array((values.ravel(), found.ravel().astype(np.int32), starts), shape)
