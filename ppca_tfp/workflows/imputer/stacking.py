"""Weights for an average of predictors, from their errors on hidden cells (Breiman, 1996)."""

import numpy as np
from scipy.optimize import nnls

from ppca_tfp.typing import Array, Indices

# A column's own hidden cells outvote the whole table's once it has this many.
_PRIOR_CELLS = 200
# Makes the weights of predictors that cannot be told apart equal, and so stable.
_RIDGE = 0.003


def best_weights(products: Array) -> Array:
    """Minimise wᵀ G w over w ≥ 0 with Σ w = 1, for the errors' mean products G (J, J).

    Non-negative least squares on wᵀ G w + (Σ w - 1)² finds a multiple of the answer.
    """
    size = len(products)
    scaled = products / (products.diagonal().min() or 1.0) + _RIDGE * np.eye(size)
    values, axes = np.linalg.eigh(scaled)
    root = (axes * np.sqrt(np.maximum(values, 0))).T
    weights = nnls(np.vstack([root, np.ones(size)]), np.append(np.zeros(size), 1))[0]
    return weights / weights.sum()


def column_weights(errors: Array, columns: Indices, n_columns: int) -> Array:
    """Return weights (J, D) from errors (J, C) on cells in these columns (C,).

    Each column's products of errors are shrunk toward those of the whole table.
    """
    products = np.array([[np.bincount(columns, a * b, n_columns) for a in errors] for b in errors])
    counts = np.bincount(columns, minlength=n_columns)
    overall = best_weights(products.sum(axis=-1))
    weights = np.repeat(overall[:, None], n_columns, axis=1)
    own_loss = np.einsum("i,ijd,j->d", overall, products, overall)
    if own_loss.sum() > 0:
        typical = products.sum(axis=-1) / own_loss.sum()
        for column in np.flatnonzero((counts > _PRIOR_CELLS / 20) & (own_loss > 0)):
            own = products[..., column] * counts[column] / own_loss[column]
            weights[:, column] = best_weights(own + _PRIOR_CELLS * typical)
    return weights
