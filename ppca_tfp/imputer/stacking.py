"""Weights for an average of predictors, from their errors on hidden cells (Breiman, 1996)."""

import numpy as np
from scipy.optimize import nnls

from ppca_tfp.typing import Array

# Evens out the weights of predictors that the cells cannot tell apart, as this many cells would.
_RIDGE_CELLS = 10


def best_weights(errors: Array, reducible: Array) -> Array:
    """Return the weights (J,) with the least squared error, from J predictors' errors (J, C).

    `reducible` (J, C) is the part of each squared error that a predictor will be rid of by the
    time it is used. With G the errors' summed products less that, the weights minimise wᵀ G w over
    w ≥ 0 with Σ w = 1. Non-negative least squares on wᵀ G w + (Σ w - 1)² finds a multiple of them.
    """
    (size, n_cells), products = errors.shape, errors @ errors.T - np.diag(reducible.sum(axis=1))
    values, axes = np.linalg.eigh(products / (np.abs(products.diagonal()).min() or 1.0))
    root = (axes * np.sqrt(values.clip(0) + _RIDGE_CELLS / (n_cells + 1))).T
    weights = nnls(np.vstack([root, np.ones(size)]), np.append(np.zeros(size), 1))[0]
    return weights / weights.sum()
