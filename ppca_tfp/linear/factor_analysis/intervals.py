"""Standard errors of rotated loadings, by the Bayesian bootstrap (Rubin, 1981).

It reweighs the rows in place of resampling them, so no refit loses a scarce column or a level.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from ppca_tfp.base.warning import silenced
from ppca_tfp.data.weighted import are_counts
from ppca_tfp.typing import Array, TableLike


def bootstrap_loadings(
    model: Any,
    X: TableLike,
    weights: Array,
    n_resamples: int,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Array:
    """Refit and rotate under random weights. Return the standardised loadings, (S, D, M)."""
    quick = {
        "method": "auto",
        "tol": None,
        "max_iter": None,
        "progress": False,
        "warm_start": False,
    }
    seed, fitted = int(rng.integers(2**31)), model.standardised_loadings_
    refit = clone(model).set_params(n_components=model.n_components_, random_state=seed, **quick)
    # Each refit starts from the fit, and so stays with its maximum. Discrete columns cannot.
    refit._earlier = None if model._coding_ else model.density_
    found, is_counted = [], are_counts(weights)
    for _ in range(n_resamples):
        # A row that counts as w rows gets the sum of their w exponential weights.
        drawn = rng.gamma(weights) if is_counted else weights * rng.exponential(size=len(weights))
        with silenced():
            refit.fit(X, sample_weight=drawn)
        found.append(matched(refit.standardised_loadings_, fitted))
        report(float(refit.history_[-1]))
    return np.array(found)


def matched(loadings: Array, target: Array) -> Array:
    """Give the factors of `loadings` (D, M) the order and signs that bring them nearest `target`.

    Turning them toward it as well would hide how uncertain the rotation is.
    """
    products = target.T @ loadings
    own, order = linear_sum_assignment(np.abs(products), maximize=True)
    return loadings[:, order] * np.where(products[own, order] < 0, -1, 1)
