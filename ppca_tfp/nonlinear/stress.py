"""Metric stress, Σ_{i<j} (δ_ij - ‖z_i - z_j‖)², minimised by majorisation (de Leeuw, 1977)."""

import numpy as np
from scipy.spatial.distance import cdist

from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.nonlinear.row_ascent import ascend_rows
from ppca_tfp.typing import Array, Indices

# The majorising function is a round bowl, so any step under twice the way to its bottom descends.
_OVERSHOOT = 1.8
# As a share of a row's mean distance to the landmarks.
_COINCIDENT = 1e-6


def minimise(distances: Array, start: Array, controls: Controls) -> Fit[Array]:
    """Improve coordinates (L, M) by SMACOF. The history is minus the stress over Σ_{i<j} δ²."""
    total = float(np.vdot(distances, distances)) or 1.0

    def step(places: Array) -> tuple[float, Array]:
        stresses, following = _majorise(distances, places, places)
        return -stresses.sum() / total, following

    flat = Coordinates(np.ravel, lambda vector: vector.reshape(start.shape))
    return run_em(step, start, controls, flat)


def place(distances: Array, landmarks: Array) -> Array:
    """Minimise each row's stress against fixed landmarks (L, M), given its distances (n, L).

    A row starts at its nearest landmark, and stays if it is that landmark.
    """
    places = landmarks[distances.argmin(axis=1)]
    is_new = distances.min(axis=1) > _COINCIDENT * distances.mean(axis=1)
    distances = distances[is_new]
    totals = np.vecdot(distances, distances)

    def step(rows: Indices, current: Array) -> tuple[Array, Array]:
        stresses, following = _majorise(distances[rows], current, landmarks)
        return np.exp(-stresses / totals[rows]), current + _OVERSHOOT * (following - current)

    places[is_new] = ascend_rows(step, places[is_new])
    return places


def _majorise(distances: Array, places: Array, others: Array) -> tuple[Array, Array]:
    """Return the stress (n,) of places (n, M) against others (L, M), and their Guttman transform.

    That is the mean, over the others, of the nearest point at the right distance from each.
    """
    lengths = cdist(places, others)
    misses = distances - lengths
    ratios = np.divide(distances, lengths, out=lengths, where=lengths > 0)
    pushes = places * ratios.sum(axis=1, keepdims=True) - ratios @ others
    return np.vecdot(misses, misses), others.mean(axis=0) + pushes / len(others)
