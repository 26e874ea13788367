"""From a table with gaps to a calibrated ensemble, and a report of what to expect from it."""

from collections.abc import Callable

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import scarcity
from ppca_tfp.imputer.answers import Parts
from ppca_tfp.imputer.calibration import calibrate
from ppca_tfp.imputer.detection import find_limits
from ppca_tfp.imputer.domains import by_column, fit_domain
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.folds import HiddenCells, hide_cells
from ppca_tfp.imputer.limits import Limits
from ppca_tfp.imputer.piles import fit_knots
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

# A table with more cells and more rows than these is learned from a sample of its rows.
_MOST_CELLS, _MOST_ROWS = 2_000_000, 5000
_SCARCE_CELLS = 200
# At its peak, a fit to a wide table holds up to about this many times the rows that it learns from.
_PEAK_COPIES = 20
# Even a complete column is expected to have this share of gaps in new rows.
_NEW_GAPS = 0.1
_TRIAL_CELLS, _TRIAL_ROWS, _TRIAL_DRAWS, _TRIAL_PARTS = 100_000, (50, 3000), 12, 5


def fit_imputer(
    rows: Readings, effort: float, rng: np.random.Generator, report: Callable[[float], None]
) -> tuple[Parts, dict[str, Array]]:
    """Fit to a table (N, D). Also return the columns of `Imputer.report_`, each (D,)."""
    screen, is_error, limits = examine(rows)
    trusted, underlying = without(rows, is_error), None
    data, n_beyond = trusted.values, np.zeros(len(limits.lost))
    if rows.is_uncertain.any() or limits.is_found.any():
        # An empty row may be one that lies wholly beyond the limits.
        sample = _sampled_rows(np.where(limits.is_found, 0, trusted.values), rng)
        underlying = fit_underlying(trusted[sample], limits, rng)
        data, n_beyond = underlying.drawn(trusted, rng)
    ensemble, findings = _fit_ensemble(data, effort, rng, report)
    findings["outliers"] += is_error.sum(axis=0)
    findings["limit"] = limits.reported(rows)
    findings["beyond"] = (n_beyond / np.isnan(rows.seen).sum(axis=0).clip(1)).round(12)
    # No hidden cell can stand for a gap beyond a limit.
    for name in "hidden", "rmse", "relative_rmse", "coverage":
        findings[name] = np.where(findings["beyond"] > 0.5, np.nan, findings[name])
    return Parts(screen, underlying, ensemble), findings


def examine(rows: Readings) -> tuple[Screen, Mask, Limits]:
    """Return a table's screen, its gross errors (N, D) and the limits that it shows."""
    # Not the model's own seed: these are findings about the table, and should not vary with it.
    rng = np.random.default_rng(0)
    sample = _sampled_rows(rows.values, rng)
    check_size(
        "This fit",
        (_PEAK_COPIES, len(sample), rows.values.shape[1]),
        "Impute fewer columns at a time.",
    )
    screen = Screen.of(rows if len(sample) == len(rows) else rows[sample], rng)
    is_error = screen.distrusted(rows)
    return screen, is_error, find_limits(without(rows, is_error), screen, rng)


def _fit_ensemble(
    data: Array, effort: float, rng: np.random.Generator, report: Callable[[float], None]
) -> tuple[Ensemble, dict[str, Array]]:
    """Fit to a table (N, D). Also return what the hidden cells showed of each column."""
    rows = _sampled_rows(data, rng)
    sample = np.ascontiguousarray(data) if len(rows) == len(data) else data[rows]
    domain = fit_domain(data)
    warps = fit_warps(sample)
    hidden = hide_cells(sample, warps, domain, rng)
    allowed = Effort.of(sample, hidden.masks, effort)
    groups, forecast, linear = Search(sample, warps, hidden, allowed, rng, report).run()
    trend = fit_trend(sample, warps[0], linear, hidden, hidden.errors(forecast.mean))

    n_columns = data.shape[1]
    is_gross = np.isnan(warps[-1].forward(data, keep_corroborated=False)) & ~np.isnan(data)
    marginals = Marginals.of(Table(np.where(is_gross, np.nan, data)))
    marginals.variance[marginals.variance == 0] = 1  # As when a constant column is warped.
    mean, errors, std = _tempered(forecast, marginals, hidden)
    demand = np.isnan(sample).mean(axis=0) + _NEW_GAPS
    reach = np.zeros(n_columns)
    np.maximum.at(reach, hidden.columns, std * hidden.unit)
    calibration = calibrate(errors, std, hidden.columns, demand)._replace(reach=reach)
    counts = np.bincount(hidden.columns, minlength=n_columns)

    def column_means(values: Array | Mask) -> Array:
        return np.bincount(hidden.columns, values, n_columns) / np.where(counts, counts, np.nan)

    rmse = np.sqrt(column_means((hidden.truth - domain.clip(mean, hidden.columns)) ** 2))
    ensemble = _with_piles(Ensemble(groups, trend, domain, calibration, marginals), sample, rng)
    return ensemble._replace(separations=find_separations(sample)), {
        "hidden": counts,
        "rmse": rmse,
        "relative_rmse": rmse / np.sqrt(marginals.variance),
        "coverage": column_means(_is_covered(errors, std, hidden, demand, rng)),
        "outliers": is_gross.sum(axis=0),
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


def _with_piles(ensemble: Ensemble, data: Array, rng: np.random.Generator) -> Ensemble:
    """Draw a fifth of the piled columns' cells again, or each fifth in turn in a small table."""
    domain, (n_rows, n_columns) = ensemble.domain, data.shape
    if not domain.is_piled.any():
        return ensemble
    size = np.clip(_TRIAL_CELLS // n_columns, _TRIAL_ROWS[0], max(n_rows, _TRIAL_ROWS[1]))
    turns, rows = np.divmod(np.arange(min(size, _TRIAL_PARTS * n_rows)), n_rows)
    truth = data[rng.permutation(n_rows)[rows]]
    parts = rng.integers(_TRIAL_PARTS, size=data.shape, dtype=np.int8)[rows]
    redrawn = (parts == turns[:, None]) & domain.is_piled & ~np.isnan(truth)
    table = np.where(redrawn, np.nan, truth)
    mean, std, scores = ensemble.draw_scores(table, _TRIAL_DRAWS, rng)
    draws, values = (mean + std * scores)[:, redrawn[np.isnan(table)]], truth[redrawn]
    knots = {
        column: fit_knots(draws[:, cells], values[cells])
        for column, cells in enumerate(by_column(np.nonzero(redrawn)[1], n_columns))
        if len(cells)
    }
    return ensemble._replace(domain=domain._replace(knots=knots))


def _sampled_rows(data: Array, rng: np.random.Generator) -> Indices:
    """Return the rows to learn from: none that is empty, and enough to show every column."""
    is_observed = ~np.isnan(data)
    rows: Indices = np.flatnonzero(is_observed.any(axis=1))
    size = max(_MOST_CELLS // data.shape[1], _MOST_ROWS)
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
    tail = (1 - REPORTED_LEVEL) / 2
    for tested in halves == 0, halves == 1:
        fitted = calibrate(errors[~tested], std[~tested], hidden.columns[~tested], demand)
        low, high = (fitted.quantile(level)[hidden.columns] * std for level in (tail, 1 - tail))
        is_covered[tested] = ((low <= errors) & (errors <= high))[tested]
    return is_covered
