"""Training a self-organising map (Kohonen, 1982). Prototypes (K, D) are in working units."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.mixture.nearest import cluster_sums
from ppca_tfp.mixture.samples import ROWS_PER_CENTRE, sample_rows
from ppca_tfp.typing import Array, Indices

_FIRST_RATE, _LAST_RATE = 0.5, 0.01
_EPOCHS_ON_EVERY_ROW = 7


class Neighbourhood:
    """h_jk = exp(-|z_j - z_k|² / 2 radius²), as a factor for each coordinate of the nodes (K, Q).

    Smoothing along one coordinate and then the other never needs the K x K matrix.
    """

    def __init__(self, nodes: Array) -> None:
        planar = np.pad(nodes, [(0, 0), (0, 2 - nodes.shape[1])])
        (xs, self.x), (ys, self.y) = (np.unique(along, return_inverse=True) for along in planar.T)
        self._squares = [np.square(values[:, None] - values) for values in (xs, ys)]

    def factors(self, radius: float) -> list[Array]:
        """Return h between the distinct values of x, and between those of y."""
        return [np.exp(-np.minimum(squares / (2 * radius**2), 150)) for squares in self._squares]

    def smooth(self, values: Array, radius: float) -> Array:
        """Return Σ_j h_jk values_j, (K, J)."""
        along_x, along_y = self.factors(radius)
        plane = np.zeros((len(along_y), len(along_x), values.shape[1]))
        plane[self.y, self.x] = values
        plane = along_y @ (along_x @ plane).reshape(len(plane), -1)
        return plane.reshape(len(along_y), len(along_x), -1)[self.y, self.x]


def shrinking_radii(first: float, last: float, n_epochs: int) -> Array:
    """Shrink geometrically, and leave the last third of the epochs for the map to settle."""
    left = np.linspace(-0.5, 1, n_epochs)[::-1].clip(0)
    return last * max(first / last, 1) ** left


def train_batch(
    table: Table,
    prototypes: Array,
    neighbourhood: Neighbourhood,
    radii: Array,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Array:
    """For each radius, move every prototype to the h-weighted mean of the cells that nodes won."""
    n_nodes, n_columns = prototypes.shape
    sample = sample_rows(table, ROWS_PER_CENTRE * n_nodes, rng)
    for epoch, radius in enumerate(radii):
        rows = sample if epoch < len(radii) - _EPOCHS_ON_EVERY_ROW else table
        inertia, _, counts, cells = cluster_sums(rows, prototypes)
        report(-float(inertia) / rows.n_observed)
        smoothed = neighbourhood.smooth(np.hstack([cells, counts]), radius)
        cells, counts = np.hsplit(smoothed, [n_columns])
        prototypes = np.divide(cells, counts, out=prototypes.copy(), where=counts > 0)
    return prototypes


def train_online(
    table: Table,
    prototypes: Array,
    neighbourhood: Neighbourhood,
    radii: Array,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Array:
    """For each radius, show the rows in a random order, each pulling the nodes near its winner."""
    columns, table = prototypes.T.copy(), table.resampled()
    for radius, rate in zip(radii, np.geomspace(_FIRST_RATE, _LAST_RATE, len(radii)), strict=True):
        along_x, along_y = neighbourhood.factors(radius)
        factors = along_x, neighbourhood.x, rate * along_y, neighbourhood.y
        order = rng.permutation(table.n_rows)
        blocks = (table.working_rows(order[rows]) for rows in row_slices(0, *table.data.shape))
        error = sum(_present(block, columns, *factors) for block in blocks)
        report(-error / table.n_observed)
    return columns.T.copy()


@compiler()
def _present(
    rows: Array, columns: Array, along_x: Array, x: Indices, along_y: Array, y: Indices
) -> float:
    """Update prototypes (D, K) in place, row by row, and return the winners' squared distances."""
    n_columns, n_nodes = columns.shape
    distances, pulls, error = np.empty(n_nodes), np.empty(n_nodes), 0.0
    for row in rows:
        distances[:] = 0
        for column in range(n_columns):
            cell = row[column]
            if not np.isnan(cell):
                for node in range(n_nodes):
                    distances[node] += (cell - columns[column, node]) ** 2
        winner = distances.argmin()
        error += distances[winner]
        for node in range(n_nodes):
            pulls[node] = along_x[x[winner], x[node]] * along_y[y[winner], y[node]]
        for column in range(n_columns):
            cell = row[column]
            if not np.isnan(cell):
                for node in range(n_nodes):
                    columns[column, node] += pulls[node] * (cell - columns[column, node])
    return error
