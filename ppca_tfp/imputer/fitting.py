"""From a table with gaps to a calibrated ensemble, and a report of what to expect from it."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.columns.classifier import Classifier
from ppca_tfp.imputer.columns.classifying import fit_classifiers
from ppca_tfp.imputer.columns.corrections import FEWEST_ROWS, MOST_ROWS, fit_corrections
from ppca_tfp.imputer.columns.predictors import MOST_COLUMNS, Predictors
from ppca_tfp.imputer.detection import find_limits
from ppca_tfp.imputer.domains import Domain, fit_domain
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.factors import Expansion, Factor
from ppca_tfp.imputer.findings import calibrated, column_findings
from ppca_tfp.imputer.folds import hide_cells
from ppca_tfp.imputer.limits import Limits
from ppca_tfp.imputer.parts import Parts
from ppca_tfp.imputer.rare_values import blurred, detached
from ppca_tfp.imputer.redrawing import fit_predictive
from ppca_tfp.imputer.screen import Screen, without
from ppca_tfp.imputer.search import Search
from ppca_tfp.imputer.trend import fit_trend
from ppca_tfp.imputer.underlying import fit_underlying
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.limits import check_size
from ppca_tfp.selection.apart import find_separations
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, Indices, Mask

# A table with more cells and more rows than these is learned from a sample of its rows.
_MOST_CELLS, _MOST_ROWS = 2_000_000, 5000
# Members are compared on this many of those cells, and the chosen ones then learn from them all.
_MOST_COMPARED_CELLS = 400_000
_SCARCE_CELLS = 200
# At its peak, a fit to a wide table holds up to about this many times the rows that it learns from.
_PEAK_COPIES = 20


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
    understood, untested = detached(understood, factors)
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
    parts = Parts(screen, underlying, ensemble, expansion, classifiers, untested)
    return parts, findings, understood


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
    learned = np.ascontiguousarray(data) if len(rows) == len(data) else data[rows]
    warps = fit_warps(learned)
    compared = sampled_rows(learned, rng, max(_MOST_COMPARED_CELLS // data.shape[1], _MOST_ROWS))
    sample, rows = (learned if len(compared) == len(rows) else learned[compared]), rows[compared]
    hidden = hide_cells(sample, warps, domain, expansion, rng)
    allowed = Effort.of(sample, hidden.masks, effort * expansion.share_of_numbers)
    search = Search(sample, warps, hidden, allowed, rng, report)
    groups, forecast, linear = search.run(np.delete(learned, compared, axis=0))
    numbers, two_valued = _modelled_singly(sample, expansion, domain)
    predictors, corrections = None, None
    if codes or len(numbers) or len(two_valued):
        predictors = Predictors.of(sample[_some(len(sample), MOST_ROWS, rng)], warps, rng)
        corrections, forecast = fit_corrections(sample, predictors, numbers, hidden, forecast, rng)
    trend = fit_trend(sample, warps[0], linear, hidden, hidden.errors(forecast.mean))

    is_gross = np.isnan(warps[-1].forward(data, keep_corroborated=False)) & ~np.isnan(data)
    marginals = Marginals.of(Table(np.where(is_gross, np.nan, data)))
    marginals.variance[marginals.variance == 0] = 1  # As when a constant column is warped.
    is_classified = ~expansion.is_plain | np.isin(np.arange(data.shape[1]), two_valued)
    calibration, tested = calibrated(
        forecast, hidden, marginals, sample, is_classified, warps[0].unit, rng
    )
    tested, trials = tested._replace(mean=domain.clip(tested.mean, hidden.columns)), {}
    if predictors is not None:
        codes, moments = {column: own[rows] for column, own in codes.items()}, tested[:2]
        trials = fit_classifiers(
            sample, codes, two_valued, expansion, domain, predictors, hidden, *moments, rng
        )
    findings = column_findings(tested, hidden, trials, expansion, domain, marginals)
    parts = groups, trend, domain, calibration, marginals, find_separations(learned)
    ensemble = Ensemble(*parts, predictors, corrections)
    is_shaped = (domain.is_piled | np.isin(np.arange(data.shape[1]), numbers)) & expansion.is_plain
    sound = np.where(is_gross[rows], np.nan, sample)
    ensemble = ensemble._replace(
        predictive=fit_predictive(ensemble, sound, is_shaped, expansion, rng)
    )
    classifiers = {column: trial.classifier for column, trial in trials.items()}
    return ensemble, classifiers, findings | {"outliers": is_gross.sum(axis=0)}


def _modelled_singly(data: Array, expansion: Expansion, domain: Domain) -> tuple[Indices, Indices]:
    """Return the numbers that get a correction, and those of two values that get a classifier."""
    is_ample = expansion.is_plain & (np.isfinite(data).sum(axis=0) >= FEWEST_ROWS)
    is_ample &= (1 < data.shape[1] <= MOST_COLUMNS) & (domain.low < domain.high)
    has_two = domain.is_two_valued
    return np.flatnonzero(is_ample & ~has_two), np.flatnonzero(is_ample & has_two)


def _some(n_rows: int, most: int, rng: np.random.Generator) -> Indices | slice:
    return slice(None) if n_rows <= most else rng.choice(n_rows, most, replace=False)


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
