"""Each cell's prediction from the rest of its row, under one Gaussian of low rank."""

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.calibration import EXACT
from ppca_tfp.gaussian.cells import Cells
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.typing import Array, Indices

# The numbers that are held for each cell of a block.
_HELD = 8


def cavities(density: Density, rows: Readings) -> Array:
    """Return the mean and variance (2, N, D) of each underlying value, without its own cell.

    A value with the error variance s² has the leverage h = w_dᵀ Cov[z] w_d / (ψ_d + s²). Left out,
    its residual and w_dᵀ Cov[z] w_d both grow by 1 / (1 - h).
    """
    seen, found = rows.seen, np.empty((2, rows.values.size))

    def visit(key: int, places: Indices, cells: Cells) -> None:
        values, noise = seen.take(places), density.noise[0].take(cells.columns, mode="clip")
        shared = cells.variance - noise
        own = noise if rows.errors is None else noise + rows.errors.take(places)
        kept = np.where(np.isnan(values), 1, (1 - shared / own).clip(RELATIVE_NOISE_FLOOR))
        mean = cells.mean - np.nan_to_num(values - cells.mean) * (1 / kept - 1)
        variance = noise + shared / kept
        if bounded := predict.bounded_gaps(cells, EXACT):
            mean[bounded.chosen], variance[bounded.chosen] = bounded.means[0], bounded.variances[0]
        found[:, places] = mean, variance

    table = rows.table() if rows.is_uncertain.any() else seen
    predict.for_each_gap(
        density, table, EXACT, visit, np.ones(seen.shape, bool), _HELD * seen.shape[1]
    )
    return found.reshape(2, *seen.shape)
