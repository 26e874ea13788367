"""A column over time, with its fills and their band."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.dynamic.layout import find_place, find_time
from ppca_tfp.dynamic.times import read_times
from ppca_tfp.plots.canvas import axes_or_new, require
from ppca_tfp.plots.names import find_column, literal
from ppca_tfp.typing import Array, TableLike


@any_frame
def series(
    model: Any,
    X: TableLike,
    column: int | str,
    *,
    group: Any = None,
    level: float = 0.9,
    n_ahead: int = 0,
    truth: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a column of `X` against time, with the imputations and their intervals.

    Of several series, the one labelled `group` is drawn, or else the first. A `DynamicPPCA` can add
    a forecast of `n_ahead` steps. `truth` is a table like `X` that holds the true values of the
    gaps.
    """
    require(model, "impute_interval", "a model with impute_interval")
    table = plain_table(X)
    place, name = find_column(column, frames.column_names(table), np.shape(table)[1])
    time = find_time(table, getattr(model, "time", "auto"))
    groups = find_place(table, "groups", _named(getattr(model, "groups", None)))
    rows, title = np.arange(len(table)), f"Fills, with {level:.0%} intervals"
    if groups:
        labels = np.asarray(groups.read(table, "groups"))
        group = labels[0] if group is None else group
        rows, title = rows[labels == group], f"{title}: {literal(group)}"
    if not len(rows) or (group is not None and not groups):
        raise ValueError(f"X has no series labelled {group!r}.")
    times = read_times(time.read(table, "times"))[rows] if time else pd.RangeIndex(len(rows))
    order = np.argsort(times[times.notna()], kind="stable")
    rows, times = rows[times.notna()][order], times[times.notna()][order]
    values, filled, low, high = (
        _column(each, place)[rows]
        for each in (table, model.impute(X), *model.impute_interval(X, level))
    )
    gaps = np.isnan(values)
    # A fill joins the values on each side of it, so that a single gap shows.
    is_near = np.convolve(gaps, np.ones(3))[1:-1] > 0

    ax, x = axes_or_new(ax, (8.0, 3.2)), _drawable(times)
    ax.plot(x, values, ".-", color="0.25", linewidth=0.9, markersize=2, label="observed")
    ax.plot(x, np.where(is_near, filled, np.nan), color="C0", linewidth=1.2, label="filled")
    ax.fill_between(x, low, high, where=is_near, color="C0", alpha=0.25, linewidth=0)
    if truth is not None:
        hidden = _column(plain_table(truth), place)[rows]
        ax.plot(x[gaps], hidden[gaps], ".", color="C3", markersize=3, label="hidden")
    if n_ahead:
        require(model, "forecast", "a DynamicPPCA, to forecast")
        ahead = model.forecast(
            n_ahead, X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows], level
        )
        later = len(rows) + np.arange(n_ahead)
        if isinstance(ahead[0], pd.DataFrame):
            place = list(ahead[0].columns).index(str(table.columns[place]))
            if time and time.is_index:
                later = _drawable(ahead[0].index.get_level_values(time.name))
            elif time:
                later = _drawable(pd.Index(ahead[0][time.name]))
        middle, low, high = (_column(each, place) for each in ahead)
        ax.plot(later, middle, color="C1", linewidth=1.2, label="forecast")
        ax.fill_between(later, low, high, color="C1", alpha=0.25, linewidth=0)
    if isinstance(times, pd.DatetimeIndex):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    label = literal(time.name or "") if time else "row"
    label += " (hours)" * isinstance(times, pd.TimedeltaIndex)
    ax.set(xlabel=label, ylabel=name, title=title)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _named(groups: Any) -> Any:
    return None if groups == "auto" else groups


def _column(table: TableLike, place: int) -> Array:
    return frames.as_array(pd.DataFrame(table).iloc[:, [place]])[:, 0]


def _drawable(times: pd.Index) -> np.ndarray:
    """Return dates as the local clock shows them, and durations in hours."""
    if isinstance(times, pd.TimedeltaIndex):
        return (times / pd.Timedelta(hours=1)).to_numpy()
    return (times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times).to_numpy()
