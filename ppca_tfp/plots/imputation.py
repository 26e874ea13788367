"""Plots of imputations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppca_tfp.arguments import check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.imputer import Imputer
from ppca_tfp.imputer.fitting import REPORTED_LEVEL
from ppca_tfp.plots.canvas import axes_or_new, require, shuffled
from ppca_tfp.plots.names import literal, room_for
from ppca_tfp.typing import TableLike


@any_frame
def imputed_against_true(
    model: Any,
    X: TableLike,
    truth: TableLike,
    *,
    level: float = 0.9,
    n_cells: int = 150,
    ax: Axes | None = None,
) -> Axes:
    """Plot imputations, with their intervals, against the values hidden from `X`.

    A sample of `n_cells` is drawn. The title gives the error and coverage over all of them. For
    the Imputer, or under `scale=True`, each column is in its own standard deviations.
    """
    require(model, "impute_interval", "a model with impute_interval")
    check_count("n_cells", n_cells, 1)
    table, truth = plain_table(X), plain_table(truth)
    if np.shape(table) != np.shape(truth):
        raise ValueError(f"X has shape {np.shape(table)}, but truth has {np.shape(truth)}.")
    if isinstance(table, pd.DataFrame) and isinstance(truth, pd.DataFrame):
        truth = truth if truth.index.equals(table.index) else truth.loc[table.index]
        truth = truth if truth.columns.equals(table.columns) else truth[table.columns]
    data, known, imputed, low, high = _numbers(
        table, truth, model.impute(X), *model.impute_interval(X, level)
    )
    hidden = np.isnan(data) & ~np.isnan(known)
    if not hidden.any():
        raise ValueError("No cell is a gap in X and known in truth, so there is nothing to plot.")
    centre, spread, unit = 0, 1, ""
    # Otherwise the column with the largest unit would be the whole picture.
    if model.scale or isinstance(model, Imputer):
        columns = pd.DataFrame(known)
        centre, spread = columns.mean().to_numpy(), columns.std(ddof=0).replace(0, 1).to_numpy()
        unit = " (standard deviations)"
    true, imputed, low, high = (
        ((t - centre) / spread)[hidden] for t in (known, imputed, low, high)
    )
    is_covered = (low <= true) & (true <= high)
    is_shown = shuffled(len(true)) < n_cells

    ax = axes_or_new(ax, (5.0, 5.0))
    for cells, colour, label in [
        (is_shown & is_covered, "C0", "interval holds the truth"),
        (is_shown & ~is_covered, "C3", "interval misses"),
    ]:
        ax.vlines(true[cells], low[cells], high[cells], colour, alpha=0.35, linewidth=1)
        ax.plot(true[cells], imputed[cells], ".", color=colour, label=label)
    ax.axline((true.mean(), true.mean()), slope=1, color="0.3", linewidth=0.8)
    error = np.sqrt(np.mean((imputed - true) ** 2))
    title = f"RMSE {error:.3g}; {level:.0%} intervals cover {is_covered.mean():.1%}"
    ax.set(xlabel=f"true value{unit}", ylabel=f"imputed value{unit}", title=title)
    ax.locator_params(nbins=6)
    ax.legend(frameon=False, loc="upper left")
    return ax


def imputer_report(model: Imputer, *, n_columns: int = 30, ax: Axes | None = None) -> Axes:
    """Plot each column's error on the Imputer's own hidden cells, with its intervals' coverage.

    Of a wider table, the `n_columns` with the most gaps are drawn.
    """
    require(model, "report_", "an Imputer")
    report = model.report_[model.report_["hidden"] > 0]
    if report.empty:
        raise ValueError(
            "There is nothing to plot: the table was too small to hide cells from, or its gaps all "
            "lie beyond limits."
        )
    shown = report.nlargest(check_count("n_columns", n_columns, 1), "missing")
    shown = shown.sort_values("relative_rmse")
    places = np.arange(len(shown))

    ax = axes_or_new(ax, (6 + room_for(shown.index), 1.5 + 0.24 * len(shown)))
    ax.barh(places, shown["relative_rmse"], color="C0", height=0.7)
    ax.axvline(1, color="0.3", linestyle="--", linewidth=0.8)
    names = [f"{literal(name)} ({share:.0%})" for name, share in shown["missing"].items()]
    ax.set_yticks(places, names)
    ax.set(
        xlabel="RMSE in standard deviations (1: no better than the mean)",
        ylabel="column (share missing)",
        ylim=(-0.6, len(shown) - 0.4),
        title="Error on hidden cells"
        + f": {len(shown)} of {len(report):,} columns" * (len(shown) < len(report)),
    )
    coverage = ax.secondary_yaxis("right")
    coverage.set_yticks(places, [f"{share:.0%}" for share in shown["coverage"]])
    coverage.set_ylabel(f"inside {REPORTED_LEVEL:.0%} intervals")
    coverage.tick_params(length=0)
    return ax


def _numbers(X: TableLike, *others: TableLike) -> list[np.ndarray]:
    """Return tables of one shape as arrays, without the text and dates that `X` passes through."""
    is_number: Any = slice(None)
    if isinstance(X, pd.DataFrame):
        is_number = [dtype.kind in "fiub" for dtype in X.infer_objects().dtypes]
    return [frames.as_array(pd.DataFrame(table).loc[:, is_number]) for table in (X, *others)]
