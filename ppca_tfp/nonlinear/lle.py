"""Locally linear embedding (Roweis and Saul, 2000)."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from ppca_tfp.base.arguments import check_between
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.linear.model import axis_signs
from ppca_tfp.nonlinear import neighbours
from ppca_tfp.nonlinear.model import EmbeddingModel
from ppca_tfp.typing import Array, Indices, Seed

# Makes the singular cost matrix, whose diagonal is about 1, safe to factorise without pivoting.
_SHIFT = 1e-12


class LLE(EmbeddingModel):
    """Keep the weights w that best rebuild each row from its neighbours.

    The coordinates minimise Σ_i ‖z_i - Σ_j w_ij z_j‖², with axes that are centred and orthonormal.

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    n_neighbors : by default 12, or N - 1 if that is fewer.
    reg : the share of its trace that is added to the diagonal of each local Gram matrix.
    n_landmarks : rows that are embedded together; the rest are then placed as new rows are. "auto"
        takes up to 10,000, and None every row.
    density : the model of the gaps, which is copied and fitted; None chooses one.
    scale : standardise the columns inside the model.

    Attributes
    ----------
    reconstruction_error_ : the minimum that was reached.
    n_neighbors_ : the number that was used.
    """

    _MOST_EXACT_ROWS = _LANDMARKS = 10_000

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        reg: float = 1e-3,
        n_landmarks: int | str | None = "auto",
        density: DensityModel | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.reg = reg
        self.n_landmarks = n_landmarks
        self.density = density
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        check_between("reg", self.reg, 0)

    def _check_size(self, n_rows: int, n_landmarks: int) -> None:
        self.n_neighbors_ = neighbours.check_neighbours(self.n_neighbors, n_landmarks)
        shape = (n_landmarks, self.n_neighbors_, self.n_neighbors_)
        check_size("The local Gram matrices", shape, "Lower n_neighbors or n_landmarks.")

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        residuals = residual_operator(self._landmark_points(), self.n_neighbors_, self.reg)
        vectors = smoothest_vectors((residuals.T @ residuals).tocsc(), rank, rng)
        self._landmark_coordinates_ = vectors * axis_signs(vectors)
        self.reconstruction_error_ = float(np.square(residuals @ vectors).sum())
        if self.solver_ == "exact":
            return self._landmark_coordinates_
        coordinates = self._place(points)
        coordinates[self.landmarks_] = self._landmark_coordinates_
        return coordinates

    def _place(self, points: Array) -> Array:
        landmarks = self._landmark_points()
        _, found = neighbours.nearest(points, landmarks, self.n_neighbors_)
        weights = neighbours.barycentric_weights(points, landmarks, found, self.reg)
        return neighbours.as_matrix(weights, found, len(landmarks)) @ self._landmark_coordinates_


def residual_operator(points: Array, n_neighbours: int, reg: float) -> sparse.csr_array:
    """Return I - W, (N, N), with a further row for each end of each bridge that it needs.

    A group of rows whose neighbours are all within it can move as one at no cost, so with two
    such groups the embedding is arbitrary. A bridge's end is then rebuilt a second time, with the
    far end among its neighbours.
    """

    def residuals(rows: Indices, queries: Array, found: Indices) -> sparse.csr_array:
        weights = neighbours.barycentric_weights(queries, points, found, reg)
        terms = np.column_stack([np.ones(len(rows)), -weights])
        return neighbours.as_matrix(terms, np.column_stack([rows, found]), len(points))

    _, found = neighbours.nearest_others(points, n_neighbours)
    operator = residuals(np.arange(len(points)), points, found)
    links = neighbours.as_matrix(np.ones(found.shape), found, len(points))
    _, groups = csgraph.connected_components(links, connection="strong")
    looks_outside = (groups[found] != groups[:, None]).any(axis=1)
    closed = np.flatnonzero(~np.isin(groups, groups[looks_outside]))
    if np.ptp(groups[closed]) == 0:
        return operator
    starts, ends, _ = neighbours.bridges(points[closed], groups[closed], "LLE")
    near, far = closed[np.append(starts, ends)], closed[np.append(ends, starts)]
    bridged = residuals(near, points[near], np.column_stack([found[near], far]))
    return sparse.vstack([operator, bridged], format="csr")


def smoothest_vectors(cost: sparse.csc_array, rank: int, rng: np.random.Generator) -> Array:
    """Return the centred eigenvectors (N, M) of least eigenvalue, in rising order.

    The constant vector is projected out, not skipped, since others can tie with it.
    """
    size = cost.shape[0]
    if size < 100 + 10 * rank:
        lifted = cost.toarray() + 2 * cost.trace() / size
        return linalg.eigh(lifted, driver="evd")[1][:, :rank]
    # Telling SuperLU of the symmetry leaves it a fraction of the fill-in.
    factor = splu(
        cost + _SHIFT * sparse.eye_array(size, format="csc"),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )

    def solve(vector: Array) -> Array:
        solution = factor.solve(vector - vector.mean())
        return solution - solution.mean()

    inverse = LinearOperator(cost.shape, solve, dtype=np.float64)
    return eigsh(inverse, rank, v0=rng.uniform(-1, 1, size), tol=1e-10)[1][:, ::-1]
