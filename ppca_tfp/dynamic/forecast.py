"""Where each series ends, and what follows from there."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic.model import SeriesModel
from ppca_tfp.dynamic.smoother import smoothed
from ppca_tfp.dynamic.times import BEGINS, Clock, Timeline
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# Rows further back than this say next to nothing more of a series' last state.
_MOST_ROWS_BACK = 5000


@record("series_ends")
class Ends(NamedTuple):
    """The last moment of each of G series.

    labels : (G,) their groups, or None.
    times, zone : (G,) as numbers, durations or dates; the dates are in UTC if there is a zone.
    positions : (G,) the same in steps.
    means, covariances : of the state, (G, K) and (G, K, K), for each block of columns.
    widening : (G, D) of their intervals, by how restless each has lately been.
    """

    labels: np.ndarray | None
    times: np.ndarray
    zone: str | None
    positions: Array
    means: list[Array]
    covariances: list[Array]
    widening: Array


def series_ends(
    model: SeriesModel, rows: Readings, line: Timeline, times: pd.Index, groups: Any
) -> Ends:
    """Find the state at each series' last known time. A row without a label is left out."""
    is_kept = ~np.isnan(line.positions)
    if groups is not None:
        is_kept &= np.asarray(pd.notna(groups))[line.order]
    kept = np.flatnonzero(is_kept)
    series = line.series[kept]
    behind = series.searchsorted(series, "right") - 1 - np.arange(len(kept))
    kept, series, behind = (each[behind < _MOST_ROWS_BACK] for each in (kept, series, behind))
    steps = np.where(np.diff(series, prepend=-1) > 0, BEGINS, line.steps[kept])
    tails = Timeline(np.arange(len(kept)), steps, line.positions[kept], line.clock)
    last: Indices = np.flatnonzero(behind == 0)
    means, covariances = [], []
    for _, system, cells, _ in model.parts(rows[line.order[kept]], tails):
        K = len(system.transition)
        means.append(np.empty((len(last), K)))
        covariances.append(np.empty((len(last), K, K)))
        for stretch in smoothed(system, cells):
            here = slice(*last.searchsorted([stretch.rows.start, stretch.rows.stop]))
            means[-1][here] = stretch.means[last[here] - stretch.rows.start, :, 0]
            covariances[-1][here] = stretch.covariances[last[here] - stretch.rows.start]
    final = line.order[kept[last]]
    times, zone = times[final], getattr(times, "tz", None)
    times = times.tz_convert(None) if zone else times
    labels = None if groups is None else np.asarray(groups)[final]
    moments = means, covariances, model.widening(rows[line.order[kept]], tails)[last]
    return Ends(labels, times.to_numpy(), zone and str(zone), tails.positions[last], *moments)


def moments_ahead(model: SeriesModel, ends: Ends, n_steps: int) -> tuple[Array, Array]:
    """Return the mean and stated variance of each series' next rows, (G n_steps, D)."""
    shape = len(ends.positions), n_steps, len(model.units.scale)
    mean, variance = np.zeros(shape), np.ones(shape)
    blocks = zip(model.blocks, model.systems, ends.means, ends.covariances, strict=True)
    for columns, system, state, covariance in blocks:
        T, H = system.transition, system.emission
        for step in range(n_steps):
            state, covariance = state @ T.T, T @ covariance @ T.T + system.innovation
            mean[:, step, columns] = state @ H.T
            variance[:, step, columns] = ((H @ covariance) * H).sum(axis=-1).clip(0) + system.noise
    # A spell of calm or unrest is forgotten as fast as it is learned.
    fading = model.volatility.decay ** np.arange(n_steps)[:, None]
    variance *= ends.widening[:, None] ** (2 * fading)
    positions = (ends.positions[:, None] + np.arange(1, n_steps + 1)).ravel()
    line = Timeline(np.arange(len(positions)), np.ones(len(positions), int), positions, model.clock)
    stated = variance.reshape(-1, shape[2]) * model.units.scale**2
    return model.units.restore(mean.reshape(stated.shape), line), stated


def times_ahead(clock: Clock, ends: Ends, n_steps: int) -> pd.Index:
    """Return the times of those rows. Days and months follow the calendar of the time zone."""
    last, counts = pd.Index(ends.times), np.arange(1, n_steps + 1)
    if clock.kind == "numbers":
        times = (ends.times[:, None] + clock.unit * counts).ravel()
        return pd.Index(times.astype(int) if (times % 1 == 0).all() else times)
    if ends.zone:
        last = last.tz_localize("UTC")
        with suppress(KeyError, ValueError):  # A zone of dateutil's has no name to restore it by.
            last = last.tz_convert(ends.zone)
    step = pd.Timedelta(seconds=clock.unit).round("us" if clock.unit > 1e-3 else "ns")
    is_wall = isinstance(last, pd.DatetimeIndex) and (
        clock.kind == "months" or clock.unit % 86_400 == 0
    )
    start = last.tz_localize(None) if is_wall else last
    if clock.kind == "months":
        ahead = [start + pd.DateOffset(months=round(clock.unit * count)) for count in counts]
        ahead = [each.where(~start.is_month_end, each + pd.offsets.MonthEnd(0)) for each in ahead]
    else:
        ahead = [start + count * step for count in counts]
    times = ahead[0].append(ahead[1:])[
        np.arange(len(last) * n_steps).reshape(n_steps, -1).T.ravel()
    ]
    if is_wall:
        return times.tz_localize(last.tz, np.zeros(len(times), bool), "shift_forward")
    return times
