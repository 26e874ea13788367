"""Rank models by the density that they give to rows that they have not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_outlier_detector
from sklearn.pipeline import Pipeline

from ppca_tfp.arguments import check_count, generator
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


@any_frame
def compare_models(
    models: Mapping[str, Any], X: TableLike, *, n_folds: int = 5, random_state: Seed = None
) -> pd.DataFrame:
    """Cross-validate copies of the models on the same folds of rows, and list the best first.

    `log_density` is the mean over held-out rows, in nats, for their observed cells. `difference` is
    relative to the best model, and `standard_error` is its paired standard error.

    If some models give a column's whole numbers a probability and others a density, the latter are
    fitted and scored with uniform noise of width 1 added to it. That bounds their log probability
    from below, by Jensen's inequality, and `is_lower_bound` marks them.

    `random_state` sets the folds, and seeds each model that has no seed of its own.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of one or more models by name.")
    for name, model in models.items():
        _check_has_density(name, model)
    data: Any = X if isinstance(X, pd.DataFrame | Measured) else frames.as_array(X)
    rng = generator(random_state, "compare models")
    rows = rng.permutation(np.flatnonzero(_says_something(data).any(axis=1)))
    check_count("n_folds", n_folds, 2, len(rows), "(the rows that are not empty)")
    folds, seed = np.array_split(rows, n_folds), int(rng.integers(2**31))

    scores, is_whole = {}, {}
    for name, model in models.items():
        scores[name], fitted = _held_out(name, model, data, folds, seed)
        is_whole[name] = _whole_columns(fitted, data.shape[1])
    has_mass = np.any(list(is_whole.values()), axis=0)
    is_bound = {name: bool((has_mass & ~own).any()) for name, own in is_whole.items()}
    noise = rng.uniform(-0.5, 0.5, data.shape if has_mass.any() else 0)
    for name in filter(is_bound.get, models):
        spread = _with_noise(data, noise, has_mass & ~is_whole[name])
        scores[name], _ = _held_out(name, models[name], spread, folds, seed)

    by_row = np.array(list(scores.values()))
    means = by_row.mean(axis=1)
    with np.errstate(invalid="ignore"):  # A model may call a row impossible.
        differences = by_row - by_row[np.nanargmax(means)]
        columns = {
            "log_density": means,
            "difference": differences.mean(axis=1),
            "standard_error": differences.std(axis=1, ddof=1) / np.sqrt(len(rows)),
            "is_lower_bound": list(is_bound.values()),
        }
    table = pd.DataFrame(columns, index=pd.Index(list(models), name="model", tupleize_cols=False))
    return table.sort_values("log_density", ascending=False, kind="stable")


def _says_something(X: TableLike) -> Mask:
    """Mark the cells (N, D) that have a value or a limit."""
    if isinstance(X, Measured):
        X.require_in_memory()
        X = X.readings().values
    return np.asarray(pd.notna(X))


def _with_noise(X: TableLike, noise: Array, chosen: Mask) -> TableLike:
    """Add noise (N, D) to some columns. The others may hold labels."""
    if isinstance(X, Measured):
        return replace(X, table=_with_noise(X.table, noise, chosen))
    if not isinstance(X, pd.DataFrame):
        return X + noise * chosen
    spread = X.copy()
    spread.isetitem(np.flatnonzero(chosen), frames.as_array(X.iloc[:, chosen]) + noise[:, chosen])
    return spread


def _check_has_density(name: str, model: Any) -> None:
    if isinstance(model, type):
        raise TypeError(f"{name!r} is a class. Pass a model, such as {model.__name__}().")
    if isinstance(model, Pipeline) and len(model) > 1:
        raise TypeError(
            f"{name!r} is a Pipeline, whose score_samples is a density of the transformed table, "
            "not of X. Transform X first for all the models, or use scale=True."
        )
    if not hasattr(model, "score_samples") or is_outlier_detector(model):
        raise TypeError(
            f"{name!r} ({type(model).__name__}) has no density of rows to compare. Leave it out, "
            "or judge it by how it fills cells that you have hidden."
        )


def _held_out(
    name: str, model: Any, X: TableLike, folds: list[Indices], seed: int
) -> tuple[Array, Any]:
    """Return each fold's scores, end to end, from a fit to the others; and the last such fit."""
    rows, scores = X.iloc if isinstance(X, pd.DataFrame) else X, []
    for place, fold in enumerate(folds):
        others = np.sort(np.concatenate(folds[:place] + folds[place + 1 :]))
        copy = clone(model)
        if copy.get_params().get("random_state", seed) is None:
            copy.set_params(random_state=seed)
        try:
            scores.append(np.asarray(copy.fit(rows[others]).score_samples(rows[fold])))
        except Exception as error:
            error.add_note(f"This came from {name!r}, with fold {place + 1} held out.")
            raise
    return np.concatenate(scores), copy


def _whole_columns(model: Any, n_columns: int) -> Mask:
    """Find the columns that a fitted model draws as whole numbers, and so scores by mass, (D,)."""
    if not isinstance(model, PredictiveModel):
        return np.zeros(n_columns, bool)
    # Not `sample`, which rounds a frame's integers under any likelihood. Codes are whole.
    drawn = model._draw_rows(256, generator(0, "sample"))
    # Where single precision has no fractions left, a continuous draw is whole too.
    has_fractions = np.abs(np.median(drawn, axis=0)) < 1 / np.finfo(np.float32).eps
    return (drawn == np.round(drawn)).all(axis=0) & has_fractions
