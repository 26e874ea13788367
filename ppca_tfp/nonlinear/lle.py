"""Locally linear embedding (Roweis and Saul, 2000)."""

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph, csr_array
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from ppca_tfp.arguments import check_between
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.linear.model import axis_signs
from ppca_tfp.nonlinear.barycentric import barycentric_weights
from ppca_tfp.nonlinear.bridges import bridges
from ppca_tfp.nonlinear.model import EmbeddingModel
from ppca_tfp.nonlinear.neighbours import Search, as_matrix, check_neighbours, kept_search
from ppca_tfp.typing import Array, Indices, Seed

# A smaller pivot is swapped for another, which costs fill-in.
_LEAST_PIVOT = 1e-5


class LLE(EmbeddingModel):
    """Preserve the weights w that best reconstruct each row from its neighbours.

    The coordinates minimise Σ_i ‖z_i - Σ_j w_ij z_j‖², with axes that are centred and orthonormal.

    Parameters
    ----------
    n_components : M, from 1 to N - 1.
    n_neighbors : by default 12, or N - 1 if that is fewer.
    reg : the share of its trace that is added to the diagonal of each local Gram matrix.
    n_landmarks : rows that are embedded together; the rest are then placed as new rows are. "auto"
        takes up to 10,000, and None every row.
    density_model : the model of the missing values, of which a copy is fitted. None chooses one.
    scale : standardise the columns inside the model.

    Attributes
    ----------
    reconstruction_error_ : the minimum that was reached.
    n_neighbors_ : the number that was used.
    """

    _MOST_EXACT_ROWS = _LANDMARKS = 10_000

    n_neighbors_: int
    reconstruction_error_: float
    _landmark_coordinates_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int | None = None,
        reg: float = 1e-3,
        n_landmarks: int | str | None = "auto",
        density_model: DensityModel | None = None,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.reg = reg
        self.n_landmarks = n_landmarks
        self.density_model = density_model
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    def _check_arguments(self, table: Table) -> None:
        super()._check_arguments(table)
        check_between("reg", self.reg, 0)

    def _check_size(self, n_rows: int, n_landmarks: int) -> None:
        self.n_neighbors_ = check_neighbours(self.n_neighbors, n_landmarks)
        shape = (n_landmarks, self.n_neighbors_, self.n_neighbors_)
        check_size("The local Gram matrices", shape, "Lower n_neighbors or n_landmarks.")

    def _embed(self, points: Array, rank: int, rng: np.random.Generator) -> Array:
        search = kept_search(self, points, self.landmarks_)
        residuals, anchor = residual_operator(search, self.n_neighbors_, self.reg)
        vectors = smoothest_vectors(residuals, anchor, rank, rng)
        self._landmark_coordinates_ = vectors * axis_signs(vectors)
        self.reconstruction_error_ = float(np.square(residuals @ vectors).sum())
        return self._landmark_coordinates_

    def _place(self, points: Array) -> Array:
        search = kept_search(self, self._points_, self.landmarks_)
        _, found = search.nearest(points, self.n_neighbors_)
        weights = barycentric_weights(points, search.points, found, self.reg)
        return as_matrix(weights, found, len(self.landmarks_)) @ self._landmark_coordinates_


def residual_operator(search: Search, n_neighbours: int, reg: float) -> tuple[csr_array, int]:
    """Return A = I - W, (N, N), and an anchor: a row on which every other row depends.

    A group of rows whose neighbours are all within it can move as one at no cost, so with two
    such groups the embedding is arbitrary. Each end of a bridge is then rebuilt a second time, with
    the far end among its neighbours, and that residual is added to its first.
    """
    points = search.points

    def residuals(rows: Indices, found: Indices) -> csr_array:
        weights = barycentric_weights(points[rows], points, found, reg)
        terms = np.column_stack([np.ones(len(rows)), -weights])
        return as_matrix(terms, np.column_stack([rows, found]), len(points))

    _, found = search.nearest_others(n_neighbours)
    operator = residuals(np.arange(len(points)), found)
    links = as_matrix(np.ones(found.shape), found, len(points))
    _, groups = csgraph.connected_components(links, connection="strong")
    looks_outside = (groups[found] != groups[:, None]).any(axis=1)
    closed = np.flatnonzero(~np.isin(groups, groups[looks_outside]))
    if np.ptp(groups[closed]) > 0:
        starts, ends, _ = bridges(points[closed], groups[closed], "LLE")
        near, far = closed[np.append(starts, ends)], closed[np.append(ends, starts)]
        to_own_rows = as_matrix(np.ones((len(near), 1)), near[:, None], len(points)).T
        operator += to_own_rows @ residuals(near, np.column_stack([found[near], far]))
    return operator, int(np.bincount(found[closed].ravel()).argmax())


def smoothest_vectors(
    operator: csr_array, anchor: int, rank: int, rng: np.random.Generator
) -> Array:
    """Return the centred eigenvectors (N, M) of AᵀA of least eigenvalue, in rising order.

    AᵀA links neighbours of neighbours, so A has much the smaller factors. It is singular, with
    A 1 = 0 and Aᵀu = 0, but B = A + e eᵀ is not, where e marks the anchor. B⁻¹ inverts A on vectors
    orthogonal to u ∝ B⁻ᵀe, and B⁻ᵀ inverts Aᵀ on centred ones.
    """
    size = operator.shape[0]
    if size < 100 + 10 * rank:
        cost = (operator.T @ operator).toarray()
        # Lifting the constant vector is safer than skipping it, since others can tie with it.
        return linalg.eigh(cost + 2 * cost.trace() / size, driver="evd")[1][:, :rank]
    anchored = operator.tocsc()
    anchored[anchor, anchor] += 1
    # Most links run both ways, and telling SuperLU so leaves it a fraction of the fill-in.
    factor = splu(anchored, "MMD_AT_PLUS_A", _LEAST_PIVOT, options={"SymmetricMode": True})
    null = factor.solve(np.eye(1, size, anchor)[0], "T")
    null /= np.linalg.norm(null)

    def solve(vector: Array) -> Array:
        halfway = factor.solve(vector - vector.mean(), "T")
        solution = factor.solve(halfway - null * (null @ halfway))
        return solution - solution.mean()

    inverse = LinearOperator(operator.shape, solve, dtype=np.float64)
    start = rng.uniform(-1, 1, size)
    return eigsh(inverse, rank, v0=start, ncv=2 * rank + 8, tol=1e-10)[1][:, ::-1]
