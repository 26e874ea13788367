"""Plots of imputations."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from ppca_tfp.arguments import check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames, kinds
from ppca_tfp.data.foreign import to_pandas
from ppca_tfp.data.measured import plain_table
from ppca_tfp.imputer import Imputer
from ppca_tfp.imputer.findings import REPORTED_LEVEL
from ppca_tfp.plots.canvas import axes_or_new, require, shuffled
from ppca_tfp.plots.names import (
    MOST_NAMED_ROWS,
    find_column,
    literals,
    name_rows,
    room_for,
    shortened_apart,
)
from ppca_tfp.typing import Array, TableLike

_MOST_STRIPES = 2000
_MOST_BARS = 30


@any_frame
def gap_pattern(X: TableLike, *, sort: bool = True, ax: Axes | None = None) -> Axes:
    """Show which cells of a table are gaps: a line for each column that has any.

    Columns are ordered by their number of gaps, and incomplete rows by their pattern, so that gaps
    which go together line up. `sort=False` keeps every row, in order, to show outages.
    """
    gaps = _as_frame(X).isna()
    counts = gaps.sum().to_numpy()
    places = np.argsort(-counts, kind="stable") if sort else np.arange(len(counts))
    places = places[counts[places] > 0]
    if not len(places):
        raise ValueError("The table has no gaps, so there is nothing to plot.")
    cells = gaps.to_numpy()[:, places]
    packed, n_complete = np.packbits(~cells, axis=1), np.sum(~cells.any(axis=1))
    if sort:
        cells = cells[np.lexsort(packed.T[::-1])[: len(cells) - n_complete]]
    edges = np.linspace(0, len(cells), min(len(cells), _MOST_STRIPES) + 1).astype(int)
    stripes = np.add.reduceat(cells, edges[:-1], dtype=float) / np.diff(edges)[:, None]

    names = [*map("{} ({:,})".format, shortened_apart(gaps.columns[places], 28), counts[places])]
    ax = axes_or_new(ax, (6 + room_for(names), 1.5 + 0.22 * min(len(names), MOST_NAMED_ROWS)))
    extent = 0, len(cells), len(names) - 0.5, -0.5
    ax.imshow(
        stripes.T,
        "Blues",
        vmin=-0.1,
        vmax=1.2,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    name_rows(ax, names)
    if len(names) <= MOST_NAMED_ROWS:
        ax.set_ylabel("column (gaps)")
        ax.hlines(np.arange(1, len(names)) - 0.5, 0, len(cells), "white", linewidth=1.5)
    n_patterns = len(pd.DataFrame(packed).drop_duplicates())
    ax.set(
        xlabel="rows with gaps, sorted by pattern" if sort else "row",
        title=f"{n_patterns:,} patterns; {n_complete:,} of {len(gaps):,} rows complete",
    )
    return ax


@any_frame
def imputed_beside_observed(
    X: TableLike, draws: Any, column: int | str, *, ax: Axes | None = None
) -> Axes:
    """Compare a column's observed cells with what was drawn for its gaps.

    `draws` is from `sample_imputations(X)`, or is one completed table. Levels, and a few distinct
    numbers, get bars, with a dot for each draw; other numbers get histograms. The two need not
    agree, since rows with gaps may differ from the rest, but the draws should be plausible.
    """
    table = _as_frame(X)
    place, label = find_column(column, frames.column_names(plain_table(X)), table.shape[1])
    is_one = not isinstance(draws, list | tuple) and len(np.shape(draws)) == 2
    completed = [_as_frame(to_pandas(draw)[0]) for draw in ([draws] if is_one else draws)]
    if not completed or any(draw.shape != table.shape for draw in completed):
        raise ValueError(f"draws must be completed tables of X's shape, {table.shape}.")
    is_gap = table.iloc[:, place].isna().to_numpy()
    observed, imputed = table.iloc[~is_gap, place], [draw.iloc[is_gap, place] for draw in completed]
    pooled = pd.concat(imputed)
    if observed.empty or pooled.isna().all():
        raise ValueError(f"Column {column!r} needs observed cells, and gaps that the draws fill.")

    ax = axes_or_new(ax)
    labels = f"observed ({len(observed):,})", f"imputed ({is_gap.sum():,})"
    is_number = kinds.kind_of("", observed) == kinds.NUMBER
    if is_number and pd.concat([observed, pooled]).nunique() > kinds.FEW_LEVELS:
        _histograms(ax, observed.to_numpy(float), pooled.dropna().to_numpy(float), labels)
        ax.set(xlabel=label, ylabel="density")
    else:
        _level_bars(ax, observed, imputed, labels)
        ax.set(xlabel="share", ylabel=label)
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize="small")
    return ax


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
    hidden = np.isnan(data) & ~np.isnan(known + low)  # A category has no interval.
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
    """Plot each column's error on the Imputer's held-out cells, with its intervals' coverage.

    A number's error is relative to guessing the mean, and a category's to guessing its commonest
    level. Of a wider table, the `n_columns` with the most gaps are drawn.
    """
    require(model, "report_", "an Imputer")
    report = model.report_[model.report_["hidden"] > 0]
    if report.empty:
        raise ValueError(
            "There is nothing to plot: the table was too small to hide cells from, or its gaps all "
            "lie beyond limits."
        )
    shown = report.nlargest(check_count("n_columns", n_columns, 1), "missing")
    # An older file's report has no categories.
    wrong, guessed = shown.reindex(columns=["wrong", "commonest_wrong"]).to_numpy().T
    error = shown["relative_rmse"].fillna(0) + np.nan_to_num(wrong / np.where(guessed, guessed, 1))
    shown = shown.assign(error=error, is_category=~np.isnan(wrong)).sort_values("error")
    places = np.arange(len(shown))

    ax = axes_or_new(ax, (6 + room_for(shown.index), 1.5 + 0.24 * len(shown)))
    ax.barh(places, shown["error"], color=np.where(shown["is_category"], "C1", "C0"), height=0.7)
    if shown["is_category"].any():
        keys = [Patch(color="C0", label="RMSE"), Patch(color="C1", label="wrong levels")]
        ax.legend(handles=keys, frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.axvline(1, color="0.3", linestyle="--", linewidth=0.8)
    shares = ["<1%" if 0 < share < 0.01 else f"{share:.0%}" for share in shown["missing"]]
    ax.set_yticks(places, [*map("{} ({})".format, literals(shown.index), shares)])
    ax.set(
        xlabel="relative error (1: no better than a constant guess)",
        ylabel="column (share missing)",
        ylim=(-0.6, len(shown) - 0.4),
    )
    part = f": {len(shown)} of {len(report):,} columns" * (len(shown) < len(report))
    ax.set_title(f"Error on hidden cells{part}", pad=26 if ax.get_legend() else None)
    coverage = ax.secondary_yaxis("right")
    coverage.set_yticks(
        places, shown["coverage"].map("{:.0%}".format, na_action="ignore").fillna("")
    )
    coverage.set_ylabel(f"inside {REPORTED_LEVEL:.0%} intervals")
    coverage.tick_params(length=0)
    return ax


def _as_frame(X: TableLike) -> pd.DataFrame:
    table = plain_table(X)
    if isinstance(table, pd.DataFrame) or getattr(table, "dtype", None) == np.dtype(object):
        return pd.DataFrame(table)
    return pd.DataFrame(frames.as_array(table))


def _histograms(ax: Axes, observed: Array, imputed: Array, labels: tuple[str, str]) -> None:
    both = np.concatenate([observed, imputed])
    low, width = both.min(), np.ptp(both) / _MOST_BARS
    if (both == both.round()).all():  # Each bin must hold equally many whole numbers.
        low, width = low - 0.5, np.ceil(width)
    bins = (low + width * np.arange((both.max() - low) // width + 2)).tolist()
    ax.hist(observed, bins, density=True, color="C0", alpha=0.5, label=labels[0])
    ax.hist(imputed, bins, density=True, color="C1", histtype="step", lw=1.8, label=labels[1])


def _level_bars(
    ax: Axes, observed: pd.Series, imputed: list[pd.Series], labels: tuple[str, str]
) -> None:
    counts = [cells.value_counts(normalize=True, sort=False) for cells in (observed, *imputed)]
    shares = pd.concat(counts, axis=1, ignore_index=True).fillna(0)
    if not isinstance(observed.dtype, pd.CategoricalDtype):
        shares = shares.sort_index()
    shares = shares[shares.sum(axis=1).rank(method="first", ascending=False) <= _MOST_BARS]
    places, drawn = np.arange(len(shares)), shares.to_numpy(float)[:, 1:]
    ax.barh(places - 0.2, shares[0], 0.4, color="C0", alpha=0.5, label=labels[0])
    ax.barh(places + 0.2, drawn.mean(axis=1), 0.4, color="C1", label=labels[1])
    ax.plot(drawn, places + 0.2, ".", color="0.2", markersize=3)
    names = [f"{level:g}" if isinstance(level, float) else level for level in shares.index]
    ax.set_yticks(places, literals(names))
    ax.set_ylim(len(places) - 0.4, -0.6)
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))


def _numbers(X: TableLike, *others: TableLike) -> list[np.ndarray]:
    """Return tables of one shape as arrays, without the text and dates that `X` passes through."""
    is_number: Any = slice(None)
    if isinstance(X, pd.DataFrame):
        is_number = [dtype.kind in "fiub" for dtype in X.infer_objects().dtypes]
    return [frames.as_array(pd.DataFrame(table).loc[:, is_number]) for table in (X, *others)]
