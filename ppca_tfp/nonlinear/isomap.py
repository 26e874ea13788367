"""Isomap (Tenenbaum, de Silva and Langford, 2000): MDS on distances measured along the data."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.nonlinear.bridges import bridges
from ppca_tfp.nonlinear.neighbours import Search, as_matrix, check_neighbours, kept_search
from ppca_tfp.nonlinear.paths import extend, path_lengths
from ppca_tfp.nonlinear.points import variances
from ppca_tfp.nonlinear.spectral_model import SpectralModel
from ppca_tfp.typing import Array, Indices, Seed


class Isomap(SpectralModel):
    """Preserve geodesic distances: shortest paths through the graph of nearest neighbours.

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    n_neighbors : links from each row; by default 12, or N - 1 if that is fewer.
    n_landmarks : rows from which paths are measured. "auto" takes every row up to 2,000 rows, and
        500 (or 20 M) of a larger table. None always takes every row.
    density_model : the model of the missing values, of which a copy is fitted. None chooses one.
    scale : standardise the columns inside the model.

    Attributes
    ----------
    waypoints_ : (W,) the positions of the rows in the graph. Rows whose gaps make their position
        too uncertain are left out, and embedded like new rows.
    geodesics_ : (W, L) the length of the shortest path from each waypoint to each landmark.
    n_neighbors_ : the number that was used.
    """

    n_neighbors_: int
    waypoints_: Indices
    geodesics_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        n_landmarks: int | str | None = "auto",
        density_model: DensityModel | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.density_model = density_model
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        self.n_neighbors_ = check_neighbours(self.n_neighbors, table.n_rows)

    def _check_size(self, n_rows: int, n_landmarks: int) -> None:
        check_size("The paths to the landmarks", (n_rows, n_landmarks), "Lower n_landmarks.")
        check_size("The neighbour graph", (n_rows, self.n_neighbors_, 8), "Lower n_neighbors.")

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        lengths, found = kept_search(self, points).nearest_others(self.n_neighbors_)
        self.waypoints_ = well_located(points, lengths, found, max(rank, self.n_neighbors_) + 1)
        if len(self.waypoints_) < len(points):
            self._points_ = points = points[self.waypoints_]
            lengths, found = relinked(kept_search(self, points), self.waypoints_, lengths, found)
            self._take_landmarks(len(points), self._count_landmarks(len(points), rank), rng)
        graph = connected_graph(points, lengths, found)
        weights = self._redraw_landmarks(
            points, lambda chosen: _as_similarity(path_lengths(graph, chosen)), rank, rng
        )
        self.geodesics_ = path_lengths(graph, self.landmarks_)
        coordinates = self._embed_similarities(points, weights, rank, rng)
        self.landmarks_ = self.waypoints_[self.landmarks_]
        return coordinates

    def _landmark_matrix(self, points: Array) -> Array:
        return _as_similarity(self.geodesics_[self.landmarks_])

    def _training_rows_to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        return lambda rows: _as_similarity(self.geodesics_[rows].copy())

    def _to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        steps, found = kept_search(self, self._points_).nearest(points, self.n_neighbors_)
        return lambda rows: _as_similarity(extend(self.geodesics_, found[rows], steps[rows]))


def well_located(points: Array, lengths: Array, found: Indices, fewest: int) -> Indices:
    """Return the rows that paths may cross, given their links (N, k); all, if under `fewest`.

    A row that could lie on either of two folds has its mean between them, and would be a short cut.
    It shows by a variance above the squared length of its neighbours' own longest links.
    """
    rows = np.flatnonzero(variances(points) <= np.square(lengths[found, -1]).mean(axis=1))
    return rows if len(rows) >= fewest else np.arange(len(points))


def relinked(
    search: Search, kept: Indices, lengths: Array, found: Indices
) -> tuple[Array, Indices]:
    """Return the links among the kept rows alone, searching again only for those that lost one."""
    position = np.full(len(found), -1)
    position[kept] = np.arange(len(kept))
    lengths, found = lengths[kept], position[found[kept]]
    if len(lost := np.flatnonzero((found < 0).any(axis=1))):
        lengths[lost], found[lost] = search.nearest_others(found.shape[1], lost)
    return lengths, found


def connected_graph(points: Array, lengths: Array, found: Indices) -> csr_array:
    """Return the symmetric matrix (N, N) of these links (N, k), bridged if it falls apart."""
    # Sparse arithmetic would drop the link between identical rows if its length were 0.
    least = np.finfo(np.float64).tiny
    graph = as_matrix(np.maximum(lengths, least), found, len(points))
    graph = graph.maximum(graph.T)
    # The graph is symmetric, so "strong" gives the same groups without a transpose.
    n_groups, groups = connected_components(graph, connection="strong")
    if n_groups == 1:
        return graph
    starts, ends, spans = bridges(points, groups, "Isomap")
    added = csr_array((np.maximum(spans, least), np.array([starts, ends], np.int32)), graph.shape)
    return graph + added + added.T


def _as_similarity(distances: Array) -> Array:
    """Return -d² / 2, in place."""
    np.square(distances, out=distances)
    distances *= -0.5
    return distances
