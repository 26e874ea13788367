"""Isomap (Tenenbaum, de Silva and Langford, 2000): MDS on distances measured along the data."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csgraph, csr_array

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.nonlinear import neighbours
from ppca_tfp.nonlinear.spectral_model import SpectralModel
from ppca_tfp.typing import Array, Indices, Seed

_SOURCES_AT_ONCE = 64


class Isomap(SpectralModel):
    """Keep the lengths of the shortest paths through a graph that links each row to its nearest.

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    n_neighbors : links from each row; by default 12, or N - 1 if that is fewer.
    n_landmarks : rows from which paths are measured. "auto" takes every row up to 2,000 rows, and
        500 (or 20 M) of a larger table. None always takes every row.
    density : the model of the gaps, which is copied and fitted; None chooses one.
    scale : standardise the columns inside the model.

    Attributes
    ----------
    geodesics_ : (N, L) the length of the shortest path from each row to each landmark.
    n_neighbors_ : the number that was used.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        n_landmarks: int | str | None = "auto",
        density: DensityModel | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.density = density
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        self.n_neighbors_ = neighbours.check_neighbours(self.n_neighbors, table.n_rows)

    def _check_size(self, n_rows: int, n_landmarks: int) -> None:
        check_size("The paths to the landmarks", (n_rows, n_landmarks), "Lower n_landmarks.")
        check_size("The neighbour graph", (n_rows, self.n_neighbors_, 8), "Lower n_neighbors.")

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        graph = connected_graph(points, self.n_neighbors_)
        weights = self._redraw_landmarks(
            points,
            lambda chosen: _as_similarity(csgraph.dijkstra(graph, indices=chosen).T),
            rank,
            rng,
        )
        self.geodesics_ = path_lengths(graph, self.landmarks_)
        return self._embed_similarities(points, weights, rank, rng)

    def _landmark_matrix(self, points: Array) -> Array:
        return _as_similarity(self.geodesics_[self.landmarks_])

    def _training_rows_to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        return lambda rows: _as_similarity(self.geodesics_[rows].copy())

    def _to_landmarks(self, points: Array) -> Callable[[slice], Array]:
        first_steps, found = neighbours.nearest(points, self._points_, self.n_neighbors_)

        def through_neighbours(rows: slice) -> Array:
            shortest = np.full((len(found[rows]), len(self.landmarks_)), np.inf)
            for step, neighbour in zip(first_steps[rows].T, found[rows].T, strict=True):
                onward = self.geodesics_[neighbour]
                onward += step[:, None]
                np.minimum(shortest, onward, out=shortest)
            return _as_similarity(shortest)

        return through_neighbours


def connected_graph(points: Array, n_neighbours: int) -> csr_array:
    """Return the symmetric matrix (N, N) of the lengths of links, bridged if it falls apart."""
    lengths, found = neighbours.nearest_others(points, n_neighbours)
    starts = np.arange(len(points)).repeat(n_neighbours)
    graph = _both_ways(starts, found.ravel(), lengths.ravel(), len(points))
    n_groups, groups = csgraph.connected_components(graph, directed=False)
    if n_groups > 1:
        graph += _both_ways(*neighbours.bridges(points, groups, "Isomap"), len(points))
    return graph


def path_lengths(graph: csr_array, landmarks: Indices) -> Array:
    """Return the length of the shortest path from every row to each landmark, (N, L)."""
    if len(landmarks) == graph.shape[0]:
        return csgraph.dijkstra(graph)
    lengths = np.empty((graph.shape[0], len(landmarks)))
    for start in range(0, len(landmarks), _SOURCES_AT_ONCE):
        sources = slice(start, start + _SOURCES_AT_ONCE)
        lengths[:, sources] = csgraph.dijkstra(graph, indices=landmarks[sources]).T
    return lengths


def _both_ways(starts: Indices, ends: Indices, lengths: Array, n_rows: int) -> csr_array:
    # Sparse arithmetic would drop the link between identical rows if its length were 0.
    lengths = np.maximum(lengths, np.finfo(np.float64).tiny)
    links = csr_array((lengths, (starts.astype(np.int32), ends.astype(np.int32))), (n_rows,) * 2)
    return links.maximum(links.T)


def _as_similarity(distances: Array) -> Array:
    """Return -d² / 2, in place."""
    np.square(distances, out=distances)
    distances *= -0.5
    return distances
