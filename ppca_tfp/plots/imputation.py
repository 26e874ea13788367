"""Plots of imputations."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ppca_tfp.base import frames
from ppca_tfp.plots.canvas import axes_or_new
from ppca_tfp.typing import TableLike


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

    A sample of `n_cells` is drawn. The title gives the error and coverage over all of them.
    """
    data, known = frames.as_array(X), frames.as_array(truth)
    if data.shape != known.shape:
        raise ValueError(f"X has shape {data.shape}, but truth has {known.shape}.")
    hidden = np.isnan(data) & ~np.isnan(known)
    if not hidden.any():
        raise ValueError("No cell is a gap in X and known in truth, so there is nothing to plot.")
    tables = known, model.impute(X), *model.impute_interval(X, level)
    true, imputed, low, high = (np.asarray(table, np.float64)[hidden] for table in tables)
    is_covered = (low <= true) & (true <= high)
    is_shown = np.random.default_rng(0).permutation(len(true)) < n_cells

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
    ax.set(xlabel="true value", ylabel="imputed value", title=title)
    ax.legend(frameon=False, loc="upper left")
    return ax
