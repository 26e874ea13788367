"""The self-organising map (Kohonen, 1982)."""

from math import prod

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_choice, check_count
from ppca_tfp.base.calibrated_model import CalibratedModel
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.gaussian.table import Table
from ppca_tfp.limits import check_size
from ppca_tfp.topographic import lattice, som_fit
from ppca_tfp.topographic.lattice import Shape
from ppca_tfp.topographic.principal_layout import principal_layout
from ppca_tfp.topographic.projection import nearest_nodes
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike

# Side neighbours are 1 apart, diagonal ones √2, and the next on a hexagonal grid √3.
_BEYOND_SIDES, _BEYOND_DIAGONALS = 1.2, 1.5


class SOM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CalibratedModel):
    """A grid of prototypes, trained so that neighbours on the grid are alike.

    A row's best-matching unit is the prototype nearest to its observed cells.

    Parameters
    ----------
    grid : (rows, columns), or (length,) for a chain. By default a square of about 5 √N nodes, up
        to 30 x 30.
    topology : "rectangular", or "hexagonal", whose odd rows are shifted right by half a step.
    method : "batch" moves all prototypes once an epoch; "online" moves them after every row.
    radius : the Gaussian neighbourhood's last standard deviation, in grid steps. It shrinks to
        this from a quarter of the longest side. Smaller fits closer; larger keeps better order.
    n_epochs : passes over the table. If it is long, early batch epochs pass over a sample.
    scale : standardise the columns inside the model. Distances are then in standardised units.

    Attributes
    ----------
    grid_ : the shape that was used. Node k of a 2-D grid is in row k // columns.
    nodes_ : (K, Q) coordinates (x, y), with neighbours 1 apart. x runs along a row.
    prototypes_ : (K, D), in the data's units.
    scale_ : (D,) what `scale=True` divided each column by, or ones.
    history_ : minus the squared distance to the best-matching unit, per observed cell, by epoch.
    """

    grid_: Shape
    nodes_: Array
    prototypes_: Array
    scale_: Array

    def __init__(
        self,
        grid: tuple[int, ...] | None = None,
        *,
        topology: str = "rectangular",
        method: str = "batch",
        radius: float = 0.75,
        n_epochs: int = 30,
        scale: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.grid = grid
        self.topology = topology
        self.method = method
        self.radius = radius
        self.n_epochs = n_epochs
        self.scale = scale
        self.random_state = random_state
        self.progress = progress

    @property
    def _n_features_out(self) -> int:
        return self.nodes_.shape[1]

    def predict(self, X: TableLike) -> Indices:
        """Return each row's best-matching unit, (N,)."""
        return nearest_nodes(self._new_rows(X), self.prototypes_, self.scale_)[:, 0]

    def fit_predict(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit, and return each row's best-matching unit, (N,)."""
        return self.fit(X, y, sample_weight).predict(X)

    def transform(self, X: TableLike) -> Array:
        """Return the coordinates of each row's best-matching unit, (N, Q)."""
        units = self.predict(X)
        return self.nodes_[units]

    def inverse_transform(self, Z: TableLike) -> Array:
        """Return the prototype of the node nearest to each point (N, Q), giving (N, D)."""
        self._require_fit()
        latent = self._latent_rows(Z, self.nodes_.shape[1])
        return self.prototypes_[KDTree(self.nodes_).query(latent)[1]]

    def hits(self, X: TableLike) -> Indices:
        """Return how many rows each node matches best, in the grid's shape."""
        return np.bincount(self.predict(X), minlength=len(self.nodes_)).reshape(self.grid_)

    def component_planes(self) -> Array:
        """Return each column's value over the map, (D, *grid)."""
        self._require_fit()
        return self.prototypes_.T.reshape(-1, *self.grid_).copy()

    def u_matrix(self) -> Array:
        """Return each prototype's mean distance from those it shares a side with, as the grid."""
        self._require_fit()
        pairs = KDTree(self.nodes_).query_pairs(_BEYOND_SIDES, output_type="ndarray")
        first, second = self.prototypes_[pairs.T]
        distances = np.linalg.norm((first - second) / self.scale_, axis=1)
        totals = np.bincount(pairs.ravel(), distances.repeat(2))
        return (totals / np.bincount(pairs.ravel())).reshape(self.grid_)

    def quantisation_error(self, X: TableLike) -> float:
        """Return the mean distance, over observed cells, of a row from its best-matching unit."""
        data = self._new_rows(X)
        offsets = (data - self.prototypes_[self.predict(data)]) / self.scale_
        return float(np.sqrt(np.nansum(offsets**2, axis=1)).mean())

    def topographic_error(self, X: TableLike) -> float:
        """Return the share of rows whose two best units do not touch, even at a corner."""
        units = nearest_nodes(self._new_rows(X), self.prototypes_, self.scale_, count=2)
        best, second = self.nodes_[units.T]
        return float(np.mean(np.linalg.norm(best - second, axis=1) > _BEYOND_DIAGONALS))

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, None]:
        return self.prototypes_[self.predict(data)][chosen], None

    def _n_coefficients(self) -> int:
        return len(self.nodes_)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("topology", self.topology, ("rectangular", "hexagonal"))
        check_choice("method", self.method, ("batch", "online"))
        last_radius = check_between("radius", self.radius, 1e-3)
        self.n_iter_ = check_count("n_epochs", self.n_epochs, 1)
        side = default_side(table.n_rows)
        grid = (side, side) if self.grid is None else lattice.check_shape("grid", self.grid, 2)
        widest = max(table.n_columns, *grid)
        check_size("This map", (8, prod(grid), widest), "Use fewer nodes.")
        self.grid_, self.scale_ = grid, table.scale
        self.nodes_ = lattice.grid_positions(grid, self.topology == "hexagonal")
        radii = som_fit.shrinking_radii(max(grid) / 4, last_radius, self.n_iter_)
        train = som_fit.train_batch if self.method == "batch" else som_fit.train_online
        start = principal_layout(self.nodes_, grid, table, rng)[0]
        history: list[float] = []
        with progress_bar(type(self).__name__, self.progress) as show:

            def report(objective: float) -> None:
                history.append(objective)
                show(objective)

            prototypes = train(table, start, som_fit.Neighbourhood(self.nodes_), radii, rng, report)
        self.prototypes_ = prototypes * table.scale + table.mean
        self.history_ = np.array(history)


def default_side(n_rows: int) -> int:
    """Return the side of a square grid with about 5 √N nodes, up to 30."""
    return min(round((5 * n_rows**0.5) ** 0.5), 30)
