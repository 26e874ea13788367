"""What the plots share: axes, curves of scores, and scatters that stay readable."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ppca_tfp.data.measured import plain_table
from ppca_tfp.plots import colours
from ppca_tfp.plots.names import literal, literals
from ppca_tfp.typing import Array, Indices, TableLike

#: The corners of a square of side 1 about the origin, (4, 2).
SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2

_MOST_POINTS = 50_000
_SPOTS = 40_000
_LONGEST_IN_KEY = 24


def require(model: Any, attribute: str, kind: str) -> None:
    """Refuse a model that is not fitted, or lacks what a plot shows. `kind` says which have it."""
    check_is_fitted(model)
    if not hasattr(model, attribute):
        raise TypeError(f"This plot needs {kind}; got {type(model).__name__}.")


def require_same_order(X: TableLike, **per_row: object) -> None:
    """Refuse a Series that has the rows of `X` in another order, since it is read by position."""
    if not isinstance(table := plain_table(X), pd.DataFrame):
        return
    for name, values in per_row.items():
        if not isinstance(values, pd.Series) or values.index.equals(table.index):
            continue
        if len(values) == len(table) and values.index.isin(table.index).all():
            raise ValueError(
                f"{name} has the index of X in another order. Pass {name}.loc[X.index] to match "
                f"the rows by index, or {name}.to_numpy() to match them by position."
            )


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 4.0), **subplot: Any) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        ax = plt.figure(figsize=size, layout="compressed").add_subplot(**subplot)
    return ax


def count_along_x(ax: Axes) -> None:
    """Tick the x-axis at whole numbers only."""
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plain_log_scale(ax: Axes) -> None:
    """Give the y-axis a log scale, ticked 0.1, 1, 10 and not in powers."""
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())


def score_curve(ax: Axes | None, scores: pd.Series, chosen: int, **labels: Any) -> Axes:
    """Plot a score against the size of a model, and mark the size that was chosen."""
    ax = axes_or_new(ax)
    ax.plot(scores.sort_index(), marker="o" if len(scores) <= 70 else "", markersize=4)
    mark = f"{chosen} chosen"
    # A search may settle on a size that it never had to score.
    height = np.interp(chosen, *scores.sort_index().reset_index().to_numpy(float).T)
    ax.plot(chosen, height, "o", color="C1", markersize=8, label=mark, clip_on=False)
    ax.set(**labels)
    count_along_x(ax)
    ax.legend()  # Without a frame, its marker would pass for a score.
    return ax


def shuffled(n_rows: int) -> Indices:
    """Return an order in which to draw, so that a sorted table's last class buries no other."""
    return np.random.default_rng(0).permutation(n_rows)


def scatter(ax: Axes, points: Array, labels: ArrayLike | None = None) -> Array:
    """Draw points (N, 2) or (N, 3), smaller and fainter the more there are, with a key to labels.

    Returns the colour of each point, (N, 4).
    """
    row_colours = colour_rows(ax, labels, len(points))
    drawn = _thinned(points)
    ax.scatter(  # type: ignore[misc]
        *points[drawn].T,
        c=row_colours[:1] if labels is None else row_colours[drawn],
        s=np.clip(600 / np.sqrt(len(drawn) + 1), 2, 24),
        alpha=np.clip(60 / np.sqrt(len(drawn) + 1), 0.25, 0.85),
        linewidths=0,
        rasterized=len(drawn) > 5000,
    )
    return row_colours


def colour_rows(ax: Axes, labels: ArrayLike | None, n_rows: int) -> Array:
    """Return each row's colour (N, 4), and put a legend or a colour bar beside `ax`."""
    if labels is None:
        return np.broadcast_to(to_rgba("C0"), (n_rows, 4))
    if np.shape(labels) != (n_rows,):
        raise ValueError(
            f"labels must hold one value for each of the {n_rows:,} rows, such as a column of a "
            f"frame; got shape {np.shape(labels)}."
        )
    series = pd.Series(labels)
    colouring = colours.colouring_of(series)
    title = "" if series.name is None else series.name
    if colouring.span:
        scale = plt.cm.ScalarMappable(plt.Normalize(*colouring.span), colours.SCALE)
        ax.figure.colorbar(scale, ax=ax, label=literal(title), extend="both")
    else:
        entries = colouring.entries
        ax.legend(
            [Line2D([], [], marker="o", linestyle="", color=entry.colour) for entry in entries],
            literals([entry.name for entry in entries], _LONGEST_IN_KEY),
            title=literal(title, _LONGEST_IN_KEY),
            fontsize="small" if len(entries) > 12 else None,
            labelspacing=0.3,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
        )
    return colouring.colours


def ellipses(
    ax: Axes, means: Array, covariances: Array, level: float, edges: Any, faces: Any = "none"
) -> None:
    """Outline `level` of each Gaussian, given as means (K, 2) and covariances (K, 2, 2)."""
    radius = np.sqrt(-2 * np.log1p(-level))
    variances, axes = np.linalg.eigh(covariances)
    widths, heights = 2 * radius * np.sqrt(np.maximum(variances, 0)).T
    outlines = EllipseCollection(
        widths,
        heights,
        np.degrees(np.arctan2(axes[:, 1, 0], axes[:, 0, 0])),
        units="xy",
        offsets=means,
        offset_transform=ax.transData,
        facecolors=faces,
        edgecolors=edges,
        linewidths=0.9,
        path_effects=[withStroke(linewidth=2, foreground="white")],  # To show over a crowd.
    )
    ax.add_collection(outlines, autolim=False)
    reach = radius * np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    ax.update_datalim(np.vstack([means - reach, means + reach]))
    ax.autoscale_view()


def _thinned(points: Array) -> Indices:
    """Choose the rows to draw: a sample of a crowd, and one row at every spot that it misses.

    Matplotlib takes seconds for a million points, but a plain sample would lose the odd rows.
    """
    order = shuffled(len(points))
    if len(points) <= _MOST_POINTS:
        return order
    side = round(_SPOTS ** (1 / points.shape[1]))
    spots = np.zeros(len(points), np.intp)
    for values in points.T:
        spots = spots * side + pd.cut(values, side, labels=False)
    is_drawn = ~pd.Index(spots[order]).duplicated()
    is_drawn[:_MOST_POINTS] = True
    return order[is_drawn]
