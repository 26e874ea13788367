"""Weights for an average of predictors, from their errors on hidden cells (Breiman, 1996).

`errors` is (J, C), for J predictors and C cells. `reducible` (J, C) is the part of each squared
error that the predictor will be rid of by the time it is used.
"""

import numpy as np
from scipy.optimize import nnls

from ppca_tfp.imputer.domains import by_column
from ppca_tfp.typing import Array, Indices

# A column's own hidden cells outvote the whole table's once it has this many.
_PRIOR_CELLS = 500
# Evens out the weights of predictors that the cells cannot tell apart, as this many cells would.
_RIDGE_CELLS = 10


def overall_weights(errors: Array, reducible: Array) -> Array:
    """Return the weights (J,) with the least squared error."""
    return _best_weights(errors @ errors.T - np.diag(reducible.sum(axis=1)), errors.shape[1])


def column_weights(errors: Array, reducible: Array, columns: Indices, n_columns: int) -> Array:
    """Return weights (J, D), given the column (C,) of each cell.

    Each column's products of errors are shrunk toward those of the whole table.
    """
    overall = overall_weights(errors, reducible)
    weights = np.repeat(overall[:, None], n_columns, axis=1)
    losses = np.bincount(columns, (overall @ errors) ** 2, n_columns)
    counts = np.bincount(columns, minlength=n_columns)
    products = errors @ errors.T - np.diag(reducible.sum(axis=1))
    own_cells = by_column(columns, n_columns)
    for column in np.flatnonzero((counts > _PRIOR_CELLS / 50) & (losses > 0)):
        cells = own_cells[column]
        own = errors[:, cells] @ errors[:, cells].T - np.diag(reducible[:, cells].sum(axis=1))
        blend = own * len(cells) / losses[column] + _PRIOR_CELLS * products / losses.sum()
        weights[:, column] = _best_weights(blend, len(columns))
    return weights


def _best_weights(products: Array, n_cells: int) -> Array:
    """Minimise wᵀ G w over w ≥ 0 with Σ w = 1, for the errors' summed products G (J, J).

    Non-negative least squares on wᵀ G w + (Σ w - 1)² finds a multiple of the answer.
    """
    size = len(products)
    values, axes = np.linalg.eigh(products / (np.abs(products.diagonal()).min() or 1.0))
    root = (axes * np.sqrt(values.clip(0) + _RIDGE_CELLS / (n_cells + 1))).T
    weights = nnls(np.vstack([root, np.ones(size)]), np.append(np.zeros(size), 1))[0]
    return weights / weights.sum()
