"""Making the calls that answer row by row return a lazy collection for a Dask one."""

from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from typing import Any

import pandas as pd

from ppca_tfp.base.boundary import any_frame_method
from ppca_tfp.base.floors import keeping_floors
from ppca_tfp.data.frames import is_dask
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.typing import TableLike

_ROW_BY_ROW = (
    "transform",
    "impute",
    "impute_std",
    "score_samples",
    "predict",
    "predict_proba",
    "anomaly_score",
    "outlier_cells",
)


class LazyForDask(ABCMeta):
    """A metaclass, so that its wrappers lie outside `set_output`'s, which would compute.

    It also lets every public method take a Polars or Arrow frame, and keep amounts above 0.
    """

    def __init__(cls, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for name in _ROW_BY_ROW:
            if isfunction(method := vars(cls).get(name)):
                setattr(cls, name, _lazy(name, method))
        # This one is usually inherited from scikit-learn, and the first heir wraps it for the rest.
        owner = next((base for base in cls.__mro__ if "fit_transform" in vars(base)), None)
        is_new = owner is cls or not isinstance(owner, LazyForDask)
        if owner and is_new and isfunction(method := vars(owner)["fit_transform"]):
            cls.fit_transform = _lazy_after_fit(method)
        for name, method in list(vars(cls).items()):
            if isfunction(method) and not name.startswith(("_", "get_", "set_")):
                setattr(cls, name, any_frame_method(name, keeping_floors(name, method)))


def _lazy(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def answer(self: Any, X: TableLike, *arguments: Any, **options: Any) -> Any:
        if arguments or options or not (self._answers_row_by_row and is_dask(plain_table(X))):
            return _indexed_like(X, method(self, X, *arguments, **options))
        from ppca_tfp.data.distributed import map_rows

        return map_rows(self, name, X)

    return answer


def _lazy_after_fit(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def fit_transform(self: Any, X: TableLike, *arguments: Any, **options: Any) -> Any:
        if is_dask(plain_table(X)):
            return self.fit(X, *arguments, **options).transform(X)
        return _indexed_like(X, method(self, X, *arguments, **options))

    return fit_transform


def _indexed_like(X: TableLike, answer: Any) -> Any:
    """`set_output` finds no index in a measured frame."""
    if isinstance(X, Measured) and isinstance(answer, pd.DataFrame):
        answer.index = getattr(X.table, "index", answer.index)
    return answer
