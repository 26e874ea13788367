"""Plots of factor loadings and of separated sources."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ppca_tfp.arguments import check_between
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.linear.factor_analysis import FactorAnalysis
from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, require
from ppca_tfp.plots.names import MOST_NAMED_ROWS, name_rows, room_for
from ppca_tfp.typing import TableLike

_MOST_PRINTED_FACTORS = 12
_MOST_SIGNALS = 64
_ENVELOPE_POINTS = 1500


def factor_loadings(
    model: Any, *, sort: bool = True, threshold: float = 0.3, ax: Axes | None = None
) -> Axes:
    """Show a linear model's standardised loadings, one row for each column of the table.

    A `PCA`'s are the correlations of the columns with its components, scaled or not.
    With `sort`, columns are grouped by the factor on which they load most. Loadings of at least
    `threshold` are printed, if there is room.
    """
    require(model, "loadings_", "a linear model")
    check_between("threshold", threshold, 0, include_low=True)
    loadings = model._standardised_loadings()
    n_columns, rank = loadings.shape
    if rank == 0:
        raise ValueError("This model has no components, so it has no loadings to show.")
    size = np.abs(loadings)
    order = np.lexsort((-size.max(axis=1), size.argmax(axis=1))) if sort else np.arange(n_columns)
    loadings, names = loadings[order], np.array(model._schema_.labels)[order].tolist()
    has_room = n_columns <= MOST_NAMED_ROWS
    height = max(1 + 0.21 * n_columns, 2.6) if has_room else 7
    ax = axes_or_new(ax, (room_for(names) + min(2.4 + 0.55 * rank, 10), height))
    # Smoothing would blur each factor into the next.
    image = ax.imshow(loadings, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    is_pca = isinstance(model, PCA)
    meaning = "correlation" if is_pca else "standardised loading"
    ax.figure.colorbar(image, ax=ax, label=meaning, shrink=0.7)
    ticks = np.arange(0, rank, -(-rank // 20))
    ax.set(
        xlabel="factor" if isinstance(model, FactorAnalysis) else "component",
        xticks=ticks,
        xticklabels=ticks + 1,
    )
    name_rows(ax, names)
    if has_room and rank <= _MOST_PRINTED_FACTORS:
        for row, factor in np.argwhere(np.abs(loadings) >= threshold):
            value = loadings[row, factor]
            colour = "white" if abs(value) > 0.6 else "black"
            ax.text(
                factor,
                row,
                f"{value:z.2f}".replace("-", "−"),
                ha="center",
                va="center",
                color=colour,
                size=8,
            )
    return ax


@any_frame
def signals(X: TableLike, *, rate: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw each column of `X` (N, M) as a trace scaled to its own peak, the first at the top.

    `rate` is in samples a second. A long signal is drawn as its envelope.
    """
    data = frames.as_array(plain_table(X))
    n_rows, n_signals = data.shape
    if n_rows == 0 or n_signals > _MOST_SIGNALS:
        raise ValueError(f"signals draws 1 to {_MOST_SIGNALS} columns of rows; got {data.shape}.")
    starts = np.arange(0, n_rows, -(-n_rows // _ENVELOPE_POINTS))
    low, high = np.fmin.reduceat(data, starts), np.fmax.reduceat(data, starts)
    centre = np.nansum(data, axis=0) / np.maximum(np.isfinite(data).sum(axis=0), 1)
    peak = np.fmax.reduce(np.fmax(high - centre, centre - low), initial=1e-300)
    low, high = (np.arange(n_signals) - 0.45 * (edge - centre) / peak for edge in (low, high))
    times = starts / (1 if rate is None else check_between("rate", rate, 0))
    names = frames.column_names(X) or range(1, n_signals + 1)
    ax = axes_or_new(ax, (6.5 + room_for(names), min(0.8 + 0.6 * n_signals, 12)))
    for signal in range(n_signals):
        ax.fill_between(times, low[:, signal], high[:, signal], color=f"C{signal}", linewidth=0.7)
    name_rows(ax, names)
    ax.set(xlabel="sample" if rate is None else "seconds", ylim=(n_signals - 0.5, -0.5))
    ax.margins(x=0)
    return ax
