"""From a table and its timeline to a `Context`, or to None if its rows tell nothing of others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import Clock, Timeline, timeline
from ppca_tfp.dynamic.excerpts import excerpt
from ppca_tfp.dynamic.spikes import spikes, tallest_real
from ppca_tfp.dynamic.volatility import Volatility
from ppca_tfp.imputer.context import constants
from ppca_tfp.imputer.context.blend import Blend
from ppca_tfp.imputer.context.experts import fit_experts, group_starts
from ppca_tfp.imputer.context.features import Ask, Features
from ppca_tfp.imputer.context.hidden import Hidden, hidden_forecasts
from ppca_tfp.imputer.context.margins import Forecast, Margins, feature_domain, margin_warp
from ppca_tfp.imputer.context.neighbours import Pooling, dependence
from ppca_tfp.imputer.context.panel import (
    NEAR,
    Evidence,
    Panel,
    in_order,
    trusted_values,
    with_constants,
    with_decided,
)
from ppca_tfp.imputer.domains import Domain
from ppca_tfp.imputer.findings import REPORTED_ENDS
from ppca_tfp.imputer.rules import Total
from ppca_tfp.imputer.warps import fit_warps
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices, Mask

# A longer table is learned from stretches that hold this many cells, or at least this many rows.
_MOST_CELLS, _MOST_ROWS = 100_000, 2000
# How often rows that are independent pass for alike: in a table, and in one of its columns.
_TABLE_ALARMS, _COLUMN_ALARMS = 0.01, 0.05
# A share of the squared error.
_LEAST_POOLED_GAIN = 0.01


@record("context_layer")
class Layer(NamedTuple):
    """The experts and their weights, and whether (F,) the blend answers for each feature."""

    panel: Panel
    blend: Blend
    margins: Margins
    is_used: Mask


@record("context")
class Context(NamedTuple):
    """What a fit learns of time and groups.

    constant : the columns that are the same throughout a group.
    categorical : the categorical columns whose chances may differ from the exchangeable ones.
    layer : for the gaps that a group's constants do not fill; None if it gained nothing.
    """

    clock: Clock
    constant: Indices
    categorical: Indices
    layer: Layer | None

    @property
    def has_times(self) -> bool:
        """Whether any answer depends on the rows' times."""
        return self.layer is not None and self.layer.panel.has_times


def fit_context(
    ask: Ask,
    rows: Readings,
    line: Timeline,
    has_times: bool,
    columns: Indices,
    categorical: Collection[int],
    bounds: Array,
    rng: np.random.Generator,
) -> tuple[Context, pd.DataFrame]:
    """Fit to some `columns` of a table (N, D). Its values keep within `bounds` (2, D).

    Also return how the layer did on hidden cells, with a row for each number that it answers for.
    """
    rows, line = rows[line.order], in_order(line)
    starts, constant = group_starts(line), np.empty(0, np.intp)
    if 1 < len(starts) < len(rows):
        constant = columns[constants.constant_columns(rows.seen[:, columns], starts)]
    rows, line = _sample(with_constants(rows, constant, line), line)
    rows = with_decided(ask, rows)
    features = Features.of(rows.seen, columns, categorical)
    touched = np.intersect1d(np.append(constant, features.columns), list(categorical))
    context = Context(line.clock, constant, touched.astype(np.intp), None)
    values = trusted_values(ask, rows, features, rng)
    is_kept, in_time, in_groups = _screened(features, values, line, has_times)
    # The row-by-row model counts a constant once for each row, and must not answer for it.
    is_kept |= np.isin(features.columns, constant) & (
        np.fmax.reduce(values) > np.fmin.reduce(values)
    )
    if not (in_time or in_groups or np.isin(features.columns[is_kept], constant).any()):
        return context, pd.DataFrame()
    features, values = features.chosen(is_kept), values[:, is_kept]
    is_constant = np.isin(features.columns, constant)
    in_time &= not is_constant.all()
    tallest = np.where(in_time, tallest_real(features.readings(rows), line), np.inf)
    values[spikes(features.readings(rows), line, tallest)] = np.nan
    residuals, stated = features.residuals(ask, rows, np.where(is_constant, np.nan, values))
    warps, domain = fit_warps(values, with_logs=True), feature_domain(values, features, bounds)
    experts = fit_experts(values, warps, is_constant, line, in_time, in_groups, rng)
    pooling = Pooling.of(residuals, line.steps, in_time)
    typical = np.nansum(stated, axis=0) / np.isfinite(stated).sum(axis=0).clip(1)
    units = np.nanstd(values, axis=0), margin_warp(warps, domain)
    volatility = Volatility.of(units[1].unfenced(values), line.steps)
    panel = Panel(features, is_constant, *units, pooling, typical, experts, volatility, tallest)
    seen = Evidence(rows, line, values, residuals)
    hidden = hidden_forecasts(ask, panel, seen, stated, rng)
    likeness = np.max([_likeness(part, line, in_time) for part in (values, residuals)], axis=(0, 1))
    is_alike = likeness > -ndtri(_COLUMN_ALARMS)
    layer, trial = _weighed(panel, domain, hidden, is_alike, ask(rows).ruled.totals, rng)
    return context._replace(layer=layer if layer.is_used.any() else None), trial


def _sample(rows: Readings, line: Timeline) -> tuple[Readings, Timeline]:
    most = max(_MOST_CELLS // rows.values.shape[1], _MOST_ROWS)
    if len(rows) <= most:
        return rows, line
    kept = excerpt(line.steps, most).rows
    kept = kept[kept >= 0]
    part = timeline(line.positions[kept], line.series[kept], Clock("numbers", 0.0, 1.0))
    return rows[kept[part.order]], in_order(part)._replace(clock=line.clock)


def _likeness(values: Array, line: Timeline, has_times: bool) -> Array:
    """Return `dependence` in time and in groups, (2, F)."""
    scores = np.zeros((2, values.shape[1]))
    if has_times:
        scores[0] = np.abs(dependence(values, line.steps, NEAR))
    if len(group_starts(line)) > 1:
        scores[1] = dependence(values, line.steps, 1.0)
    return scores


def _screened(
    features: Features, values: Array, line: Timeline, has_times: bool
) -> tuple[Mask, bool, bool]:
    """Return the features (F,) to model, and whether time and the groups tell anything of them.

    A categorical column is left out unless it is like its neighbours, since its levels cost much.
    """
    scores, varies = (
        _likeness(values, line, has_times),
        np.fmax.reduce(values) > np.fmin.reduce(values),
    )
    is_alike = scores > -ndtri(_TABLE_ALARMS / (np.count_nonzero(scores) or 1))
    is_kept = (features.levels < 0) | np.isin(features.columns, features.columns[is_alike.any(0)])
    is_kept &= ~np.isin(features.columns, features.columns[~varies])
    in_time, in_groups = (is_alike & is_kept).any(axis=1).tolist()
    return is_kept, in_time, in_groups


def _is_gain(
    gains: Array, features: Indices, size: int, alarms: float, least: Array | float = 0
) -> Mask:
    """Test whether each feature's cells (C,) gain more in all than `least`, and than by chance."""
    chance = -ndtri(alarms) * np.sqrt(np.bincount(features, gains**2, size))
    return np.bincount(features, gains, size) > np.maximum(chance, least)


def _without_idle_pooling(panel: Panel, hidden: Hidden) -> tuple[Panel, Hidden]:
    """Residuals cost several passes over a table, so keep them only where they lower the error."""
    if np.isinf(panel.pooling.prior_count).all():
        return panel, hidden
    (pooled, alone, truth), features = hidden[:3], hidden.features
    plain, size = np.concatenate([alone[None], pooled[1:]]), len(panel.unit)
    means = (hidden._replace(forecasts=own).blend()(own, features)[0] for own in (pooled, plain))
    better, worse = ((mean - truth) ** 2 for mean in means)
    least = _LEAST_POOLED_GAIN * np.bincount(features, worse, size).astype(float)
    is_kept = _is_gain(worse - better, features, size, _COLUMN_ALARMS, least)
    pooling = panel.pooling._replace(
        prior_count=np.where(is_kept, panel.pooling.prior_count, np.inf)
    )
    forecasts = np.where(is_kept[features], pooled, plain)
    return panel._replace(pooling=pooling), hidden._replace(forecasts=forecasts)


def _weighed(
    panel: Panel,
    domain: Domain,
    hidden: Hidden,
    is_alike: Mask,
    totals: list[Total],
    rng: np.random.Generator,
) -> tuple[Layer, pd.DataFrame]:
    """Weigh and calibrate the experts, for the features (F,) that are like their neighbours."""
    panel, hidden = _without_idle_pooling(panel, hidden)
    forecasts, _, truth, values, plain_fills, features, _, unrest, *_ = hidden
    size, warp, blend = len(panel.unit), panel.warp.of_columns(features), hidden.blend()
    centre, spread, _ = blend(forecasts, features)
    own = panel.is_restless[features]
    volatility, factors = panel.volatility.tuned(
        ((truth - centre) / spread)[own], unrest[:, own], features[own]
    )
    panel = panel._replace(volatility=volatility)
    spread[own] *= factors
    forecast = Forecast(centre, spread, features).within(domain, panel.warp)
    margins = Margins.of(domain, panel.warp, forecast, values, hidden.n_outages, rng)
    fills = np.array([margins.moments(forecast)[0], domain.clip(plain_fills, features)])
    counts = np.bincount(features, minlength=size)
    after, before = (np.bincount(features, (own - values) ** 2, size) for own in fills)
    # Under the warp, a few large cells do not decide for the rest.
    gains = np.diff((warp.unfenced(fills) - truth) ** 2, axis=0)[0]
    # A cycle can make a column predictable, though it is not like its nearest neighbours.
    is_alike = is_alike | _is_gain(gains, features, size, _TABLE_ALARMS)
    # The indicators of one category stand or fall together, as do a total and its parts.
    sets = np.arange(size)
    for category in domain.categories:
        sets[category.start : category.stop] = category.start
    for total in totals:
        if (own := np.isin(panel.features.columns, total.columns)).any():
            sets[np.isin(sets, sets[own])] = sets[own][0]
    is_alike = np.bincount(sets, is_alike)[sets] > 0
    # Where the exchangeable model can recall the hidden cells, its seeming win there is no win.
    is_better = np.bincount(sets[features], gains, size) > 0
    is_better |= np.bincount(sets, hidden.is_recalled, size) > 0
    is_used = is_alike & is_better[sets] & (counts >= PRIOR_CELLS)
    is_used |= panel.is_constant
    shown = is_used & (panel.features.levels < 0) & (counts > 0)
    low, high = (margins.quantile(forecast, score) for score in ndtri(REPORTED_ENDS))
    covered = np.bincount(features, (low <= values) & (values <= high), size)
    rmse = np.sqrt(after / counts.clip(1))
    gain = 1 - np.sqrt(after / np.where(before > 0, before, 1))
    findings = {
        "hidden": counts,
        "rmse": rmse,
        "relative_rmse": rmse / panel.unit,
        "coverage": covered / counts.clip(1),
        "gain": np.where((gain < 0) & (hidden.is_recalled | panel.is_constant), np.nan, gain),
    }
    trial = pd.DataFrame(findings, panel.features.columns)[shown]
    return Layer(panel, blend, margins, is_used), trial
