"""log p(x, k) of complete rows, for mixtures whose covariances are diagonal or full.

This is a fast path of `kernel`, which would also find latent vectors that nobody has asked for.
"""

from collections.abc import Callable

import numpy as np

from ppca_tfp.data.rows import Rows, less
from ppca_tfp.gaussian import affine
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array

# Blocks this many times shorter than usual stay in the faster cache.
_SHORTER = 2


def from_log_joint(
    density: Density, data: Array | Rows, shape: tuple[int, ...], answer: Callable[[Array], Array]
) -> Array | None:
    """Stack `answer(log p(x, k))`, from (K, n) to (n, *shape); None if this path does not apply."""
    is_plain = density.prior is None and density.tails is None and density.uncertainty is None
    if not (is_plain and density.n_clusters > 1 and affine.may_be_complete(data)):
        return None
    if density.rank == 0:
        log_joint, width = _diagonal(density), density.n_clusters + density.n_columns
    elif density.rank == density.n_columns - 1 and density.sign > 0 and len(data) > density.rank:
        log_joint, width = _full(density), density.means.size // 2
    else:
        return None
    answers = np.empty((len(data), *shape))

    def is_answered(rows: slice) -> bool:
        logs = log_joint(data[rows])
        if is_complete := not np.isnan(logs[0]).any():
            answers[rows] = answer(logs)
        return is_complete

    slices = row_slices(0, len(data), _SHORTER * width)
    return answers if all(map_items(is_answered, slices)) else None


def first_largest(scores: Array) -> Array:
    """Return `scores.argmax(axis=0)`, which would take each short column by itself."""
    countdown = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))[:, None]
    return len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)


def _diagonal(density: Density) -> Callable[[Array], Array]:
    centre, precision = density.mean, 1 / density.column_noise
    is_far = not affine.is_near_zero(centre, density.noise.min(axis=0))
    means = density.means - centre if is_far else density.means
    on_values, on_squares = means * precision, precision / -2
    peaks = np.log(precision / (2 * np.pi)).sum(axis=1) - np.einsum("kd,kd->k", means, on_values)
    constant = (peaks / 2 + np.log(density.weights))[:, None]
    is_round = bool((precision == precision[:, :1]).all())

    def log_joint(rows: Array) -> Array:
        values = less(rows, centre) if is_far else rows
        logs = on_values @ values.T
        if is_round:
            logs += on_squares[:, :1] * np.einsum("nd,nd->n", values, values)
        else:
            logs += on_squares @ np.square(values).T
        logs += constant
        return logs

    return log_joint


def _full(density: Density) -> Callable[[Array], Array]:
    centre = density.mean
    gaussians = Gaussians.of(density.shifted(-centre))
    constant = density.n_columns * np.log(2 * np.pi) / 2

    def log_joint(rows: Array) -> Array:
        padded = np.empty((rows.shape[1] + 1, len(rows)))
        padded[0] = 1
        np.subtract(rows.T, centre[:, None], out=padded[1:])
        return gaussians.log_joint(padded.T) - constant

    return log_joint
