"""Metric stress, Σ_{i<j} (δ_ij - ‖z_i - z_j‖)², minimised by majorisation (de Leeuw, 1977)."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.manifold import smacof

from ppca_tfp.inference.fit import Controls
from ppca_tfp.typing import Array

# The majorising function is a round bowl, so any step under twice the way to its bottom descends.
_OVERSHOOT = 1.8
_MOST_PLACING_STEPS = 200
# As shares of a row's mean distance to the landmarks.
_SETTLED, _COINCIDENT = 1e-4, 1e-6


def minimise(distances: Array, start: Array, controls: Controls) -> tuple[Array, float, int]:
    """Improve coordinates (L, M) by SMACOF. Returns them, their stress and the steps taken."""
    unit = float(distances.max())
    if unit == 0:
        return start, 0.0, 1
    # scikit-learn's guard against coincident rows is an absolute distance.
    coordinates, stress, n_steps = smacof(
        (distances + distances.T) / (2 * unit),
        init=start / unit,
        n_init=1,
        max_iter=controls.max_iter,
        eps=controls.tol,
        normalized_stress=False,
        return_n_iter=True,
    )
    return coordinates * unit, float(stress) * unit**2, n_steps


def place(distances: Array, landmarks: Array) -> Array:
    """Minimise each row's stress against fixed landmarks (L, M), given its distances (n, L).

    A row starts at its nearest landmark and stops on its own, so its batch makes no difference.
    """
    coordinates = landmarks[distances.argmin(axis=1)]
    reach, centre = distances.mean(axis=1), landmarks.mean(axis=0)
    moving = np.flatnonzero(distances.min(axis=1) > _COINCIDENT * reach)
    with_ones = np.column_stack([landmarks, np.ones(len(landmarks))]) / len(landmarks)
    for _ in range(_MOST_PLACING_STEPS):
        if len(moving) == 0:
            break
        current = coordinates[moving]
        ratios = cdist(current, landmarks)
        np.divide(distances[moving], ratios, out=ratios, where=ratios > 0)
        sums = ratios @ with_ones
        step = centre + current * sums[:, -1:] - sums[:, :-1] - current
        coordinates[moving] += _OVERSHOOT * step
        moving = moving[np.linalg.norm(step, axis=1) > _SETTLED * reach[moving]]
    return coordinates
