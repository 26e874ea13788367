"""From a table with gaps to a calibrated ensemble, and a report of what to expect from it."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import scarcity
from ppca_tfp.imputer.answers import Parts, two_valued_quantiles
from ppca_tfp.imputer.calibration import calibrate, fit_powers, sharpened
from ppca_tfp.imputer.columns.classifier import Classifier
from ppca_tfp.imputer.columns.classifying import fit_classifiers
from ppca_tfp.imputer.columns.corrections import FEWEST_ROWS, MOST_ROWS, fit_corrections
from ppca_tfp.imputer.columns.predictors import MOST_COLUMNS, Predictors
from ppca_tfp.imputer.detection import find_limits
from ppca_tfp.imputer.domains import Domain, fit_domain
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.factors import Expansion, Factor
from ppca_tfp.imputer.folds import HiddenCells, hide_cells
from ppca_tfp.imputer.limits import Limits
from ppca_tfp.imputer.rare_values import blurred, detached
from ppca_tfp.imputer.redrawing import fit_predictive
from ppca_tfp.imputer.scores import Forecast
from ppca_tfp.imputer.screen import Screen, without
from ppca_tfp.imputer.search import Search
from ppca_tfp.imputer.trend import fit_trend
from ppca_tfp.imputer.underlying import fit_underlying
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.limits import check_size
from ppca_tfp.selection.apart import find_separations
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, Indices, Mask

REPORTED_LEVEL = 0.9
REPORTED_ENDS = (1 - REPORTED_LEVEL) / 2, (1 + REPORTED_LEVEL) / 2

# A table with more cells and more rows than these is learned from a sample of its rows.
_MOST_CELLS, _MOST_ROWS = 2_000_000, 5000
_SCARCE_CELLS = 200
# At its peak, a fit to a wide table holds up to about this many times the rows that it learns from.
_PEAK_COPIES = 20
# Even a complete column is expected to have this share of gaps in new rows.
_NEW_GAPS = 0.1


def fit_imputer(
    cells: Readings,
    factors: dict[int, Factor],
    bounds: Array,
    people: list[Indices],
    effort: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
    order: Indices | None = None,
) -> tuple[Parts, dict[str, Array], Array]:
    """Fit to a table (N, D), whose `factors` hold codes, within `bounds` (2, D).

    `order` (N,) is that of the rows by group and time, if they have any.

    Also return the columns of `Imputer.report_`, each (D,), and the table as it was understood:
    with gross errors as gaps, partly known cells drawn, and private values `blurred` or `detached`.
    """
    expansion = Expansion.of(factors, cells.values.shape[1])
    rows = expansion.readings(cells)
    screen, is_error, limits = examine(rows, order)
    is_error &= expansion.is_plain
    trusted, underlying = without(rows, is_error), None
    data, n_beyond = trusted.values, np.zeros(len(limits.lost))
    if rows.is_uncertain.any() or limits.is_found.any():
        # An empty row may be one that lies wholly beyond the limits.
        sample = sampled_rows(np.where(limits.is_found, 0, trusted.values), rng)
        underlying = fit_underlying(trusted[sample], limits, rng)
        data, n_beyond = underlying.drawn(trusted, rng)
    understood = data[:, expansion.firsts] if factors else data
    understood = blurred(understood, people, rng)
    for column in factors:
        understood[:, column] = cells.seen[:, column]
    understood = detached(understood, factors)
    ensemble, classifiers, findings = _fit_ensemble(
        expansion.numbers(understood),
        {column: understood[:, column] for column in factors},
        expansion,
        fit_domain(data, bounds[:, expansion.sources], expansion.is_plain),
        effort,
        rng,
        report,
    )
    findings["outliers"] += is_error.sum(axis=0)
    findings["limit"] = limits.reported(rows)
    findings["beyond"] = (n_beyond / np.isnan(rows.seen).sum(axis=0).clip(1)).round(12)
    # No hidden cell can stand for a gap beyond a limit.
    for name in "hidden", "rmse", "relative_rmse", "coverage":
        findings[name] = np.where(findings["beyond"] > 0.5, np.nan, findings[name])
    findings = {name: found[expansion.firsts] for name, found in findings.items()}
    return Parts(screen, underlying, ensemble, expansion, classifiers), findings, understood


def examine(rows: Readings, order: Indices | None = None) -> tuple[Screen, Mask, Limits]:
    """Return a table's screen, its gross errors (N, D) and the limits that it shows."""
    # Not the model's own seed: these are findings about the table, and should not vary with it.
    rng = np.random.default_rng(0)
    sample = sampled_rows(rows.values, rng)
    check_size(
        "This fit",
        (_PEAK_COPIES, len(sample), rows.values.shape[1]),
        "Impute fewer columns at a time.",
    )
    screen = Screen.of(rows if len(sample) == len(rows) else rows[sample], rng)
    is_error = screen.distrusted(rows)
    return screen, is_error, find_limits(without(rows, is_error), screen, rng, order)


def _fit_ensemble(
    data: Array,
    codes: dict[int, Array],
    expansion: Expansion,
    domain: Domain,
    effort: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> tuple[Ensemble, dict[int, Classifier], dict[str, Array]]:
    """Fit to a table (N, E). Also return what the hidden cells showed of each column."""
    rows = sampled_rows(data, rng)
    sample = np.ascontiguousarray(data) if len(rows) == len(data) else data[rows]
    warps = fit_warps(sample)
    hidden = hide_cells(sample, warps, domain, expansion, rng)
    allowed = Effort.of(sample, hidden.masks, effort * expansion.share_of_numbers)
    groups, forecast, linear = Search(sample, warps, hidden, allowed, rng, report).run()
    numbers, two_valued = _modelled_singly(sample, expansion, domain)
    predictors, corrections = None, None
    if codes or len(numbers) or len(two_valued):
        predictors = Predictors.of(sample[_some(len(sample), MOST_ROWS, rng)], warps, rng)
        corrections, forecast = fit_corrections(sample, predictors, numbers, hidden, forecast, rng)
    trend = fit_trend(sample, warps[0], linear, hidden, hidden.errors(forecast.mean))

    n_columns = data.shape[1]
    is_gross = np.isnan(warps[-1].forward(data, keep_corroborated=False)) & ~np.isnan(data)
    marginals = Marginals.of(Table(np.where(is_gross, np.nan, data)))
    marginals.variance[marginals.variance == 0] = 1  # As when a constant column is warped.
    mean, errors, std = _tempered(forecast, marginals, hidden)
    demand = np.isnan(sample).mean(axis=0) + _NEW_GAPS
    # The classifiers answer for these, and their errors have a shape that suits no other column.
    demand[~expansion.is_plain | np.isin(np.arange(n_columns), two_valued)] *= 1e-6
    reach = np.zeros(n_columns)
    np.maximum.at(reach, hidden.columns, std * hidden.unit)
    stated = std * hidden.unit
    powers = fit_powers(errors * hidden.unit, stated, hidden.columns, warps[0].unit)
    std = sharpened(stated, powers[:, hidden.columns]) / hidden.unit
    calibration = calibrate(errors, std, hidden.columns, demand)
    calibration = calibration._replace(reach=reach, powers=powers)
    counts = np.bincount(hidden.columns, minlength=n_columns)

    def column_means(values: Array | Mask) -> Array:
        return np.bincount(hidden.columns, values, n_columns) / np.where(counts, counts, np.nan)

    mean, spread = (
        domain.clip(mean, hidden.columns),
        calibration.spread(stated, hidden.columns),
    )
    is_covered, classifiers, wrong = (
        _is_covered(errors, std, hidden, demand, rng),
        {},
        np.full((2, n_columns), np.nan),
    )
    if predictors is not None:
        codes = {column: own[rows] for column, own in codes.items()}
        trials = fit_classifiers(
            sample, codes, two_valued, expansion, domain, predictors, hidden, mean, spread, rng
        )
        for column, trial in trials.items():
            classifiers[column], first, chances = (
                trial.classifier,
                expansion.firsts[column],
                trial.chances(),
            )
            if column not in codes:
                mean[hidden.columns == first] = chances @ domain.levels[first]
                low, high = two_valued_quantiles(chances[:, 1], list(REPORTED_ENDS))
                is_covered[hidden.columns == first] = (low <= trial.levels) & (trial.levels <= high)
            elif len(chances):
                guesses = chances.argmax(axis=1), trial.classifier.factor.shares.argmax()
                wrong[:, first] = [np.mean(guess != trial.levels) for guess in guesses]
    rmse = np.where(expansion.is_plain, np.sqrt(column_means((hidden.truth - mean) ** 2)), np.nan)
    ensemble = Ensemble(
        groups,
        trend,
        domain,
        calibration,
        marginals,
        find_separations(sample),
        predictors,
        corrections,
    )
    is_shaped = domain.is_piled | np.isin(np.arange(n_columns), numbers)
    sound = np.where(is_gross[rows], np.nan, sample)
    predictive = fit_predictive(ensemble, sound, is_shaped & expansion.is_plain, expansion, rng)
    return (
        ensemble._replace(predictive=predictive),
        classifiers,
        {
            "hidden": counts,
            "rmse": rmse,
            "relative_rmse": rmse / np.sqrt(marginals.variance),
            "coverage": np.where(expansion.is_plain, column_means(is_covered), np.nan),
            "wrong": wrong[0],
            "commonest_wrong": wrong[1],
            "outliers": is_gross.sum(axis=0),
        },
    )


def _modelled_singly(data: Array, expansion: Expansion, domain: Domain) -> tuple[Indices, Indices]:
    """Return the numbers that get a correction, and those of two values that get a classifier."""
    is_ample = expansion.is_plain & (np.isfinite(data).sum(axis=0) >= FEWEST_ROWS)
    is_ample &= (1 < data.shape[1] <= MOST_COLUMNS) & (domain.low < domain.high)
    has_two = domain.is_two_valued
    return np.flatnonzero(is_ample & ~has_two), np.flatnonzero(is_ample & has_two)


def _some(n_rows: int, most: int, rng: np.random.Generator) -> Indices | slice:
    return slice(None) if n_rows <= most else rng.choice(n_rows, most, replace=False)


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


def sampled_rows(data: Array, rng: np.random.Generator, size: int | None = None) -> Indices:
    """Return the rows to learn from: none that is empty, and enough to show every column."""
    is_observed = ~np.isnan(data)
    rows: Indices = np.flatnonzero(is_observed.any(axis=1))
    size = size or max(_MOST_CELLS // data.shape[1], _MOST_ROWS)
    if len(rows) <= size:
        return rows
    rows, rest = np.split(rng.permutation(rows), [size])
    scarce = np.flatnonzero(is_observed[rows].sum(axis=0) < _SCARCE_CELLS)
    extra = [rest[is_observed[rest, column]][:_SCARCE_CELLS] for column in scarce]
    return np.unique(np.concatenate([rows, *extra]))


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
