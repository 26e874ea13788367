"""Judge a default fit's fills and intervals against those that each column gives by itself."""

import time
import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats

import ppca_tfp as pt
from benchmarks.defaults.tables import Case

WORSE, TOO_SELDOM = 1.1, 0.8
_FEWEST_FOR_ERROR, _FEWEST_FOR_COVERAGE = 30, 100
_ABSURD_RANGES = 100
_UNIT_FREE = "Imputer", "FactorAnalysis"


class Verdict(NamedTuple):
    """NaN stands for a figure that too few gaps inform, or that the model does not give.

    is_absurd : a fill is not finite, or lies 100 times the data's range beyond it.
    error : RMSE over that of column means.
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
    truth, table, _ = case
    labels = np.arange(len(table)) % 2 if name == "DensityClassifier" else None
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        started = time.perf_counter()
        model.fit(table, labels)
        fitted = time.perf_counter()
        filled = model.impute(table)
        seconds = fitted - started, time.perf_counter() - fitted
        interval = model.impute_interval(table) if hasattr(model, "impute_interval") else None

    low, high = np.fmin.reduce(np.vstack(case[:2])), np.fmax.reduce(np.vstack(case[:2]))
    varies = np.fmax.reduce(truth) > np.fmin.reduce(truth)
    scored = np.isnan(table) & np.isfinite(truth) & varies
    std, mean = np.where(varies, np.nanstd(truth, axis=0), 1), np.nanmean(table, axis=0)
    # The other models minimise the error in the data's units, so they are judged in the better.
    units = [std] if name in _UNIT_FREE else [std, 1]
    reach = _ABSURD_RANGES * (high - low if name in _UNIT_FREE else np.max(high - low))
    is_absurd = not np.all((np.abs(filled - mean) <= reach) | ~varies & np.isfinite(filled))

    def rmse(guesses, unit):
        return np.sqrt(np.mean(np.square((guesses - truth) / unit)[scored]))

    def winkler(lower, upper):
        misses = np.maximum(np.maximum(lower - truth, truth - upper), 0)
        return np.mean(((upper - lower + 20 * misses) / std)[scored])

    error = coverage = score = np.nan
    if scored.sum() >= _FEWEST_FOR_ERROR:
        error = min(rmse(filled, unit) / rmse(mean, unit) for unit in units)
    if scored.sum() >= _FEWEST_FOR_COVERAGE and interval is not None:
        counts, slack = np.isfinite(table).sum(axis=0), 1e-9 * np.abs(truth)
        half = stats.t.ppf(0.95, counts - 1) * np.nanstd(table, 0, ddof=1) * np.sqrt(1 + 1 / counts)
        coverage = np.mean(
            ((interval[0] - slack <= truth) & (truth <= interval[1] + slack))[scored]
        )
        score = winkler(*interval) / winkler(mean - half, mean + half)
    return Verdict(is_absurd, error, coverage, score, *seconds)
