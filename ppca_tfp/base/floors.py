"""Keeping censored amounts above 0, which the tail of a Gaussian fitted to skewed ones passes.

The floors are settled as a table enters a model, and travel with it. So no path within needs to
know of them, and a model within a model never judges residuals as if they were amounts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from ppca_tfp.data.measured import Measured


def keeping_floors(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Let `fit` choose the floors of a measured table, and any other method apply them."""
    if name == "fit":
        return _choosing(method)
    if "fit" in name.split("_"):  # These call `fit`, and must not be given an earlier one's.
        return method

    @wraps(method)
    def applying(self: Any, *arguments: Any, **options: Any) -> Any:
        given = {key: floored(self, value) for key, value in options.items()}
        return method(self, *(floored(self, value) for value in arguments), **given)

    return applying


def floored(model: Any, X: Any) -> Any:
    """Give a measured table the floors that a model was fitted with."""
    if not _is_open(model, X):
        return X
    floors = model._floors_
    # A table of the wrong width is refused further on.
    is_usable = floors is not None and len(floors) == X.shape[1]
    return replace(X, floors=floors if is_usable else np.zeros(X.shape[1], bool))


def with_own_floors(X: Any) -> Any:
    """Give a measured table the floors that a fit to it would choose."""
    return replace(X, floors=X.columns_of_amounts()) if isinstance(X, Measured) else X


def _choosing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def fit(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not _is_open(self, X):
            return method(self, X, *arguments, **options)
        X = with_own_floors(X)
        fitted = method(self, X, *arguments, **options)
        if X.floors.any():
            self._floors_ = X.floors
        return fitted

    return fit


def _is_open(model: Any, X: Any) -> bool:
    is_unsettled = isinstance(X, Measured) and X.floors is None
    return is_unsettled and model._takes_measured and not model._finds_floors
