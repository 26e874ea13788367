"""The generative topographic mapping (Bishop, Svensén and Williams, 1998)."""

from math import prod

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic import lattice
from ppca_tfp.topographic.lattice import Shape
from ppca_tfp.topographic.model import SurfaceModel
from ppca_tfp.typing import Array, Indices, Seed

ROWS_PER_BASIS = 15


class GTM(SurfaceModel):
    """x ~ N(Wᵀ φ(z), I / β), with z drawn evenly from the nodes of a grid over [-1, 1]^Q.

    Parameters
    ----------
    grid : nodes along each of 1, 2 or 3 sides, such as (rows, columns). By default a square with
        about a node for each row of the table, from 5 x 5 to 30 x 30.
    basis : Gaussian basis functions along each side. By default one for every 15 rows of the
        table, with from 2 to 10 a side, and at most half as many a side as there are nodes.
    width : of a basis function, in spacings between neighbouring ones. Wider is smoother.
    regularisation : λ. Each weight has the prior N(0, v / λ), where v is the mean variance of a
        column.
    projection : what `transform` gives: "mean", "mode", "node" or "triangle"; see `project`.
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps; by default 1,000.
    tol : stop once four steps gain less than this each, in nats per observed cell; by default 1e-4.
    warm_start : continue from the current surface, which must have the same number of nodes.

    Attributes
    ----------
    grid_, basis_ : the shapes that were used. Node k of a 2-D grid is in row k // columns.
    """

    grid_: Shape
    basis_: Shape

    def __init__(
        self,
        grid: tuple[int, ...] | None = None,
        *,
        basis: tuple[int, ...] | None = None,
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
        basis = None if self.basis is None else lattice.check_shape("basis", self.basis, 3)
        if self.grid is None:
            rank = 2 if basis is None else len(basis)
            grid = (round(np.clip(self._sized_for_, 25, 900) ** (1 / rank)),) * rank
        else:
            grid = lattice.check_shape("grid", self.grid, 3)
        if basis is None:
            side = min(round((self._sized_for_ / ROWS_PER_BASIS) ** (1 / len(grid))), 10)
            basis = tuple(max(min(side, nodes // 2), 2) for nodes in grid)
        if len(basis) != len(grid):
            raise ValueError(f"basis {basis} must have as many sides as grid {grid}.")
        self._check_sizes(prod(grid), prod(basis), table)
        self.grid_, self.basis_ = grid, basis
        return lattice.grid_points(grid), lattice.grid_points(basis), lattice.grid_spacing(basis)

    def _triangles(self) -> Indices:
        if len(self.grid_) == 3:
            raise ValueError("projection='triangle' needs a 1-D or 2-D grid. Use 'mean' or 'node'.")
        return lattice.grid_triangles(self.grid_)
