"""z as users see it: of unit covariance, along the principal axes of the standardised columns."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic.model import SeriesModel
from ppca_tfp.dynamic.smoother import smoothed
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import Timeline
from ppca_tfp.typing import Array


class Description(NamedTuple):
    """W (D, M), A (M, M), ρ (D,) and ψ (D,), in the data's units, for all blocks together."""

    loadings: Array
    transition: Array
    persistence: Array
    noise: Array


def describe(model: SeriesModel) -> Description:
    """Return the parameters that a reader would want."""
    scale = model.units.scale
    persistence, noise = np.zeros((2, len(scale)))
    loadings: list[np.ndarray] = [np.empty((len(scale), 0))]
    transitions: list[np.ndarray] = [np.empty((0, 0))]
    for columns, system in zip(model.blocks, model.systems, strict=True):
        basis, z = _basis(system), system.shared
        loadings.append(np.zeros((len(scale), system.n_components)))
        loadings[-1][columns] = system.emission[:, z] @ basis
        transitions.append(np.linalg.solve(basis, system.transition[z, z] @ basis))
        persistence[columns], noise[columns] = (
            system.transition[system.own, system.own],
            system.noise,
        )
    return Description(
        scale[:, None] * np.hstack(loadings),
        block_diag(*transitions),
        persistence,
        noise * scale**2,
    )


def latent_means(model: SeriesModel, rows: Readings, line: Timeline) -> Array:
    """Return the smoothed z, (N, M), in the table's order."""
    found = [np.empty((len(rows), 0))]
    for _, system, cells, _ in model.parts(rows, line):
        found.append(np.empty((len(rows), system.n_components)))
        restated, z = np.linalg.inv(_basis(system)).T, system.shared
        for stretch in smoothed(system, cells, 1):
            found[-1][stretch.rows] = (stretch.means[:, z, 0] - system.first_mean[z]) @ restated
    return line.restored(np.hstack(found))


def _basis(system: System) -> Array:
    """Return the matrix (M, M) that takes the z that users see to the system's, less its mean."""
    z = system.shared
    root = np.linalg.cholesky(system.first_covariance[z, z])
    basis = root @ np.linalg.svd(system.emission[:, z] @ root)[2].T
    loadings = system.emission[:, z] @ basis
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(len(basis))]
    return basis * np.where(largest < 0, -1, 1)
