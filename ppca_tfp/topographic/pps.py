"""Probabilistic principal surfaces (Chang and Ghosh, 2001), on a grid or on the sphere."""

import numpy as np

from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic import lattice
from ppca_tfp.topographic.gtm import GTM, ROWS_PER_BASIS
from ppca_tfp.topographic.model import SurfaceModel
from ppca_tfp.typing import Array, Indices, Seed


class _Oriented(SurfaceModel):
    alpha: float

    def _alpha(self, table: Table, rank: int) -> float:
        if table.n_columns > rank:
            return check_between("alpha", self.alpha, 0, table.n_columns / rank)
        # The tangents fill the space, so there is nothing to orient the noise by.
        check_between("alpha", self.alpha, 0)
        return 1.0


class PPS(_Oriented, GTM):
    """A GTM whose noise is oriented to the surface.

    With P the projector onto the Q tangents at a node, its covariance is
    (α / β) P + (D - α Q) / (β (D - Q)) (I - P). The M-step is GTM's, which ignores how P moves
    with W and so may lower the likelihood. The fit keeps the best that it has seen.

    Parameters
    ----------
    alpha : α, above 0 and below D / Q. Below 1 the noise lies across the surface, as for a
        principal curve; 1 is GTM; above 1 it lies along the surface.
    grid, basis, width, regularisation, projection : as in `GTM`, whose attributes it also has.
    """

    def __init__(
        self,
        grid: tuple[int, ...] | None = None,
        *,
        basis: tuple[int, ...] | None = None,
        alpha: float = 0.5,
        width: float = 1.0,
        regularisation: float = 0.1,
        projection: str = "mean",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.grid = grid
        self.basis = basis
        self.alpha = alpha
        self.width = width
        self.regularisation = regularisation
        self.projection = projection
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress


class SphericalPPS(_Oriented):
    """A principal surface whose latent space is the unit sphere, which has no edges.

    `nodes_` and `transform` are unit 3-vectors. `posterior` gives the mean before it is scaled
    to the sphere, which is short for a row whose place is uncertain. A row with no observed
    cell has a mean near zero, so `transform` gives it an arbitrary direction.

    Parameters
    ----------
    n_nodes : K. By default as many as the table has rows, from 30 to 900.
    n_basis : basis functions. By default one for every 15 rows, from 4 to 100, and at most a
        quarter as many as there are nodes.
    alpha : as for `PPS`, with Q = 2.
    width, regularisation, projection : as in `GTM`.
    """

    def __init__(
        self,
        n_nodes: int | None = None,
        *,
        n_basis: int | None = None,
        alpha: float = 0.5,
        width: float = 1.0,
        regularisation: float = 0.1,
        projection: str = "mean",
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_nodes = n_nodes
        self.n_basis = n_basis
        self.alpha = alpha
        self.width = width
        self.regularisation = regularisation
        self.projection = projection
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    def _lay_out(self, table: Table) -> tuple[Array, Array, Array]:
        n_nodes = min(max(self._sized_for_, 30), 900)
        if self.n_nodes is not None:
            n_nodes = check_count("n_nodes", self.n_nodes, 4, why="or None")
        n_basis = max(min(self._sized_for_ // ROWS_PER_BASIS, n_nodes // 4, 100), 4)
        if self.n_basis is not None:
            n_basis = check_count("n_basis", self.n_basis, 4, why="or None")
        self._check_sizes(n_nodes, n_basis, table)
        spacing = np.full(3, np.sqrt(4 * np.pi / n_basis))
        return lattice.sphere_points(n_nodes), lattice.sphere_points(n_basis), spacing

    def _triangles(self) -> Indices:
        return lattice.sphere_triangles(self.nodes_)

    def _slopes(self) -> Array:
        return lattice.sphere_frames(self.nodes_).swapaxes(1, 2) @ super()._slopes()

    def _on_manifold(self, points: Array) -> Array:
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        pole = np.tile([0.0, 0.0, 1.0], (len(points), 1))
        return np.divide(points, lengths, out=pole, where=lengths > 0)
