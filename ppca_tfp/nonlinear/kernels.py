"""Similarities (n, L) between two sets of rows.

They equal scikit-learn's, whose checks on a cache-sized block take longer than its arithmetic.
"""

import numpy as np

from ppca_tfp.typing import Array

# Far below rounding error, yet clear of underflow, which makes exp several times as slow.
_LEAST_EXPONENT = -300.0


def closeness(left: Array, right: Array, factor: float = 1.0, least: float = -np.inf) -> Array:
    """Return -‖x - x'‖² / 2, which centring turns into the inner product, times a factor."""
    scaled = factor * left
    values = scaled @ right.T
    values -= 0.5 * np.vecdot(scaled, left)[:, None]
    values -= 0.5 * factor * np.vecdot(right, right)
    return values.clip(least, 0, out=values)


def rbf(left: Array, right: Array, gamma: float) -> Array:
    """Return exp(-γ ‖x - x'‖²)."""
    values = closeness(left, right, 2 * gamma, _LEAST_EXPONENT)
    return np.exp(values, out=values)


def affine(left: Array, right: Array, gamma: float, coef0: float) -> Array:
    """Return γ xᵀx' + coef0."""
    values = (gamma * left) @ right.T
    values += coef0
    return values


def polynomial(left: Array, right: Array, gamma: float, coef0: float, degree: int) -> Array:
    """Return (γ xᵀx' + coef0)^degree."""
    with np.errstate(over="ignore"):
        values = affine(left, right, gamma, coef0) ** degree
    if not np.isfinite(values).all():
        raise ValueError("The polynomial kernel overflows on these rows. Lower gamma or degree.")
    return values


def cosine(left: Array, right: Array) -> Array:
    """Return xᵀx' / (‖x‖ ‖x'‖), or 0 for a row of zeros."""
    values = left @ right.T
    for lengths in np.linalg.norm(left, axis=1)[:, None], np.linalg.norm(right, axis=1):
        values /= np.where(lengths > 0, lengths, 1)
    return values
