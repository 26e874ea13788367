"""Judge a default fit's fills and intervals against those that each column gives by itself."""

import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import ppca_tfp as pt
from benchmarks.defaults.frames import DATE, GROUP, FrameCase
from benchmarks.defaults.tables import Case

WORSE, TOO_SELDOM = 1.1, 0.8
_FEWEST_FOR_ERROR, _FEWEST_FOR_COVERAGE = 30, 100
_ABSURD_RANGES = 100
_UNIT_FREE = "Imputer", "FactorAnalysis", "DynamicPPCA"


class Verdict(NamedTuple):
    """NaN stands for a figure that too few gaps inform, or that the model does not give.

    is_absurd : a fill is not finite, or lies 100 times the data's range beyond it. Of a frame, so
        does a draw, or either breaks a told limit, is no level of its column, or changes a cell.
    error : RMSE over that of column means and commonest levels.
    coverage : of 90% intervals.
    interval_score : Winkler's, over that of Student's interval round the column mean.
    """

    is_absurd: bool
    error: float
    coverage: float
    interval_score: float
    fit_seconds: float
    first_fill_seconds: float


def judge(label: str, case: Case) -> Verdict:
    """`label` names a model, and perhaps its method, as in "PPCA:vi"."""
    name, *method = label.split(":")
    model = getattr(pt, name)(random_state=0, **dict(zip(["method"], method, strict=False)))
    labels = np.arange(len(case.table)) % 2 if name == "DensityClassifier" else None
    filled, interval, seconds = _answers(model, case.table, labels)
    return Verdict(*_figures(name, case, [filled], interval), *seconds)


def judge_frame(name: str, case: FrameCase) -> Verdict:
    """Only the Imputer looks for limits and groups, so the other models are told them."""
    truth, table = case[:2]
    groups = {"groups": GROUP} if name == "DynamicPPCA" and GROUP in table else {}
    model = getattr(pt, name)(random_state=0, **groups)
    limits = case.limits if case.is_told or name != "Imputer" else {}
    if name not in ("Imputer", "DynamicPPCA"):  # They refuse a column of dates.
        table = table.drop(columns=DATE, errors="ignore")
        limits = {side: own[table.columns] for side, own in limits.items()}
    given = pt.measured(table, **limits) if limits else table
    filled, interval, seconds = _answers(model, given)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        completed = [filled, *model.sample_imputations(given, 3)]
    names = truth.select_dtypes("number").columns
    numbers = Case(truth[names].to_numpy(), table[names].to_numpy(), case.about)
    tables, ends = ([own[names].to_numpy(float) for own in each] for each in (completed, interval))
    levels = [] if name == "DynamicPPCA" else truth.columns.difference(names)
    misses = [_level_misses(truth[own], table[own], filled[own]) for own in levels]
    is_absurd, *figures = _figures(name, numbers, tables, ends, misses)
    is_absurd |= not all(_is_valid(own, table[[*names, *levels]], limits) for own in completed)
    return Verdict(is_absurd, *figures, *seconds)


def _answers(model, table, labels=None):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        started = time.perf_counter()
        model.fit(table, labels)
        fitted = time.perf_counter()
        filled = model.impute(table)
        seconds = fitted - started, time.perf_counter() - fitted
        interval = model.impute_interval(table) if hasattr(model, "impute_interval") else None
    return filled, interval, seconds


def _level_misses(truth: pd.Series, table: pd.Series, filled: pd.Series):
    """Return the squared errors (2, gaps) of the fills and of the commonest level.

    They are those of the column's indicators, over their variance, so a guess costs about 1 to 2.
    """
    variance = 1 - np.square(truth.value_counts(normalize=True)).sum()
    guesses = filled.to_numpy(object), table.mode().iloc[0]
    misses = np.array([truth.to_numpy(object) != own for own in guesses])[:, table.isna()]
    if filled.dtype.kind == "f":  # A linear model may fill a boolean with its chance.
        errors = np.square(filled.to_numpy(float) - truth.to_numpy(float))
        misses = np.array([errors[table.isna()], misses[1]])
    return 2 * misses / (variance or 1)


def _is_valid(completed, table, limits):
    for name, given in table.items():
        own, is_seen = completed[name], given.notna().to_numpy()
        if own.isna().any() or (own[is_seen] != given[is_seen]).any():
            return False
        if pd.api.types.is_string_dtype(given.dtype) and not own.isin(given).all():
            return False
        for side, sign in ("below", 1), ("above", -1):
            is_bounded = side in limits and given.dtype == float
            if is_bounded and (sign * (own - limits[side][name]) > 0).any():
                return False
    return True


def _figures(name, case, completed, interval, level_misses=()):
    """Return a `Verdict`'s first four. The first of the `completed` tables holds the fills."""
    truth, table, _ = case
    low, high = np.fmin.reduce(np.vstack(case[:2])), np.fmax.reduce(np.vstack(case[:2]))
    varies = np.fmax.reduce(truth) > np.fmin.reduce(truth)
    scored = np.isnan(table) & np.isfinite(truth) & varies
    std, mean = np.where(varies, np.nanstd(truth, axis=0), 1), np.nanmean(table, axis=0)
    # The other models minimise the error in the data's units, so they are judged in the better.
    units = [std] if name in _UNIT_FREE or len(level_misses) else [std, 1]
    reach = _ABSURD_RANGES * (high - low if name in _UNIT_FREE else np.max(high - low))
    is_absurd = not np.all((np.abs(completed - mean) <= reach) | ~varies & np.isfinite(completed))
    level_misses = np.hstack([np.empty((2, 0)), *level_misses])

    def relative_error(unit):
        squares = [np.square((own - truth) / unit)[scored] for own in (completed[0], mean)]
        ours, theirs = np.hstack([squares, level_misses]).sum(axis=1)
        return np.sqrt(ours / theirs)

    def winkler(lower, upper):
        misses = np.maximum(np.maximum(lower - truth, truth - upper), 0)
        return np.mean(((upper - lower + 20 * misses) / std)[scored])

    error = coverage = score = np.nan
    if scored.sum() + level_misses.shape[1] >= _FEWEST_FOR_ERROR:
        error = min(map(relative_error, units))
    if scored.sum() >= _FEWEST_FOR_COVERAGE and interval is not None:
        counts, slack = np.isfinite(table).sum(axis=0), 1e-9 * np.abs(truth)
        half = stats.t.ppf(0.95, counts - 1) * np.nanstd(table, 0, ddof=1) * np.sqrt(1 + 1 / counts)
        coverage = np.mean(
            ((interval[0] - slack <= truth) & (truth <= interval[1] + slack))[scored]
        )
        score = winkler(*interval) / winkler(mean - half, mean + half)
    return is_absurd, error, coverage, score
