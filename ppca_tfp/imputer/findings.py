"""What the hidden cells show: how to correct the error bars, and what to report of each column."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.imputer import scarcity
from ppca_tfp.imputer.answers import two_valued_quantiles
from ppca_tfp.imputer.calibration import Calibration, calibrate, fit_powers, sharpened
from ppca_tfp.imputer.columns.classifying import Trial
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.factors import Expansion
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.scores import Forecast
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, Mask

REPORTED_LEVEL = 0.9
REPORTED_ENDS = (1 - REPORTED_LEVEL) / 2, (1 + REPORTED_LEVEL) / 2
# Even a complete column is expected to have this share of gaps in new rows.
_NEW_GAPS = 0.1


class Tested(NamedTuple):
    """Each hidden cell's (C,) mean, its calibrated spread, and whether its interval held it."""

    mean: Array
    std: Array
    is_covered: Mask


def calibrated(
    forecast: Forecast,
    hidden: HiddenCells,
    marginals: Marginals,
    data: Array,
    is_classified: Mask,
    unit: Array,
    rng: np.random.Generator,
) -> tuple[Calibration, Tested]:
    """Learn from the forecast for a table (N, E), whose columns' spreads are `unit` (E,)."""
    mean, errors, std = _tempered(forecast, marginals, hidden)
    demand = np.isnan(data).mean(axis=0) + _NEW_GAPS
    # The errors of a category's indicators have a shape that suits no other column.
    demand[is_classified] *= 1e-6
    stated, reach = std * hidden.unit, np.zeros(len(unit))
    np.maximum.at(reach, hidden.columns, stated)
    powers = fit_powers(errors * hidden.unit, stated, hidden.columns, unit)
    std = sharpened(stated, powers[:, hidden.columns]) / hidden.unit
    found = calibrate(errors, std, hidden.columns, demand)._replace(reach=reach, powers=powers)
    is_covered = _is_covered(errors, std, hidden, demand, rng)
    return found, Tested(mean, found.spread(stated, hidden.columns), is_covered)


def column_findings(
    tested: Tested,
    hidden: HiddenCells,
    trials: dict[int, Trial],
    expansion: Expansion,
    domain: Domain,
    marginals: Marginals,
) -> dict[str, Array]:
    """Return columns (E,) of the report. A classifier's trial speaks for its own column."""
    n_columns, mean, is_covered = (
        len(expansion.sources),
        tested.mean.copy(),
        tested.is_covered.copy(),
    )
    counts, wrong = (
        np.bincount(hidden.columns, minlength=n_columns),
        np.full((2, n_columns), np.nan),
    )
    for column, trial in trials.items():
        first, chances = expansion.firsts[column], trial.chances()
        if column not in expansion.factors:
            mean[hidden.columns == first] = chances @ domain.levels[first]
            low, high = two_valued_quantiles(chances[:, 1], list(REPORTED_ENDS))
            is_covered[hidden.columns == first] = (low <= trial.levels) & (trial.levels <= high)
        elif len(chances):
            guesses = chances.argmax(axis=1), trial.classifier.factor.shares.argmax()
            wrong[:, first] = [np.mean(guess != trial.levels) for guess in guesses]

    def means(values: Array | Mask) -> Array:
        sizes = np.where(expansion.is_plain & (counts > 0), counts, np.nan)
        return np.bincount(hidden.columns, values, n_columns) / sizes

    rmse = np.sqrt(means((hidden.truth - mean) ** 2))
    return {
        "hidden": counts,
        "rmse": rmse,
        "relative_rmse": rmse / np.sqrt(marginals.variance),
        "coverage": means(is_covered),
        "wrong": wrong[0],
        "commonest_wrong": wrong[1],
    }


def _tempered(forecast: Forecast, marginals: Marginals, hidden: HiddenCells) -> Forecast:
    """Treat each hidden cell as a gap will be treated, given the rest of its column."""
    whole = marginals.of_columns(hidden.columns)
    rest = scarcity.without(whole, hidden.truth)
    # The same optimism as a gap's, so that calibration can undo it for members that have none.
    variance = (forecast.std * hidden.unit) ** 2 * scarcity.optimism(whole)
    mean, variance = scarcity.tempered(rest, forecast.mean, variance)
    errors = forecast.errors + hidden.errors(forecast.mean) - hidden.errors(mean)
    std = np.sqrt(variance) / hidden.unit
    return Forecast(mean, scarcity.gaussian_scores(rest, errors / std) * std, std)


def _is_covered(
    errors: Array, std: Array, hidden: HiddenCells, demand: Array, rng: np.random.Generator
) -> Mask:
    """Test each half of the hidden cells against intervals calibrated on the other half."""
    is_covered, halves = np.empty(len(errors), bool), rng.permutation(len(errors)) % 2
    for tested in halves == 0, halves == 1:
        fitted = calibrate(errors[~tested], std[~tested], hidden.columns[~tested], demand)
        low, high = fitted.scores(ndtri(REPORTED_ENDS)[:, None], hidden.columns) * std
        is_covered[tested] = ((low <= errors) & (errors <= high))[tested]
    return is_covered
