"""Plots that show how a linear model's columns relate to its components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, require, require_same_order
from ppca_tfp.plots.labelling import add_note, name_points
from ppca_tfp.plots.names import name_rows, room_for
from ppca_tfp.plots.projections import (
    Names,
    axis_names,
    checked_dimensions,
    draw_coordinates,
    row_names,
)
from ppca_tfp.typing import Array, TableLike

_ARROW, _SUPPLEMENTARY = "0.15", "C3"


@any_frame
def biplot(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, int] | None = None,
    names: Names = False,
    n_arrows: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows as `projection` does, and each column's standardised loadings as an arrow.

    The arrows are read on the top and right axes. A `PCA`'s are correlations. Only the longest
    `n_arrows` are drawn.
    """
    shown, tips, columns = _arrows(model, dimensions, n_arrows)
    require_same_order(X, labels=labels, names=names)
    points, named = np.asarray(model.transform(X))[:, shown], row_names(names, X)
    ax = axes_or_new(ax, (7.0 + 1.2 * (labels is not None), 6.0))
    draw_coordinates(ax, model, points, shown, labels)
    # The longest arrow reaches about as far as the rows do, if a few strays are ignored.
    reach = np.quantile(np.hypot(*points.T), 0.98) or 1.0
    stretch = reach / (np.hypot(*tips.T).max() or 1.0)
    _draw_arrows(ax, stretch * tips, _ARROW)
    ax.update_datalim(1.3 * stretch * tips)
    if named is not None:  # Before any name is placed, since new limits would move them together.
        ax.margins(0.1)
    ax.autoscale_view()
    ax.set_aspect("equal", adjustable="datalim")
    scales = (lambda x: x / stretch, lambda x: x * stretch)
    meaning = "correlation" if isinstance(model, PCA) else "standardised loading"
    ax.secondary_xaxis("top", functions=scales).tick_params(labelsize="small", colors="0.3")
    right = ax.secondary_yaxis("right", functions=scales)
    right.tick_params(labelsize="small", colors="0.3")
    right.set_ylabel(f"arrows: {meaning}", size="small", color="0.3")
    if legend := ax.get_legend():
        legend.set_bbox_to_anchor((1.12, 0.5))
    _name_arrows(ax, model, stretch * tips, columns, [_ARROW] * len(tips))
    if named is not None:
        name_points(ax, points, named, "0.4", arrows=stretch * tips)
    return ax


@any_frame
def correlation_circle(
    model: Any,
    X: TableLike | None = None,
    *,
    supplementary: Any = None,
    dimensions: tuple[int, int] | None = None,
    n_arrows: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """Plot each column's correlations with two components. Long arrows are well represented.

    For a `PCA`, `supplementary` holds further numeric columns for the rows of `X`, drawn in red.
    Only the longest `n_arrows` of the model's own columns are drawn.
    """
    shown, tips, columns = _arrows(model, dimensions, n_arrows, as_correlations=True)
    colours = [_ARROW] * len(tips)
    if supplementary is not None:
        require(model, "distortion_", "a PCA, to place supplementary columns")
        extra = model.summary(X, supplementary=supplementary).get("supplementary_correlations")
        if extra is None:
            raise ValueError("supplementary has no numeric column. Colour a biplot by its levels.")
        tips = np.vstack([tips, extra.fillna(0).to_numpy()[:, shown]])
        columns, colours = [*columns, *extra.index], colours + [_SUPPLEMENTARY] * len(extra)
    ax = axes_or_new(ax, (6.2, 6.0))
    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.6"))
    _draw_arrows(ax, tips, colours)
    xlabel, ylabel = axis_names(model, shown)
    ticks, limits = np.linspace(-1, 1, 5), (-1.25, 1.25)
    ax.set(xlabel=xlabel, ylabel=ylabel, xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlim=limits, ylim=limits)
    _name_arrows(ax, model, tips, columns, colours)
    return ax


def contributions(
    model: PCA, *, dimension: int = 0, n_columns: int = 25, ax: Axes | None = None
) -> Axes:
    """Plot the largest `n_columns` shares that the columns have in one axis of a `PCA`."""
    require(model, "distortion_", "a PCA")
    check_count("dimension", dimension, 0, model.n_components_ - 1)
    shares = 100 * model.components_[dimension] ** 2
    order = np.argsort(-shares, kind="stable")[: check_count("n_columns", n_columns, 1)]
    names = [model._schema_.labels[place] for place in order]
    ax = axes_or_new(ax, (4.5 + room_for(names), min(1.2 + 0.22 * len(order), 14)))
    ax.barh(range(len(order)), shares[order])
    ax.axvline(100 / len(shares), color="C1", linestyle="--", label="if all were equal")
    name_rows(ax, names)
    name = model._component_names[dimension]
    ax.set(xlabel=f"contribution to {name} (%)", ylim=(len(order) - 0.4, -0.6))
    ax.legend(frameon=False, loc="lower right")
    if len(order) < len(shares):
        add_note(ax, f"the largest {len(order)} of {len(shares):,}")
    return ax


def _arrows(
    model: Any, dimensions: tuple[int, int] | None, n_arrows: int, as_correlations: bool = False
) -> tuple[list[int], Array, list[Any]]:
    """Return the two components, and the longest arrows' tips (n, 2) and names."""
    require(model, "loadings_", "a linear model")
    shown = checked_dimensions(dimensions, model.n_components_, most=2)
    if len(shown) < 2:
        raise ValueError("This plot needs two components.")
    loadings = model._standardised_loadings()
    if as_correlations and hasattr(model, "factor_correlation_"):
        loadings = loadings @ model.factor_correlation_
    lengths = np.hypot(*loadings[:, shown].T)
    kept = np.sort(np.argsort(-lengths, kind="stable")[: check_count("n_arrows", n_arrows, 1)])
    return shown, loadings[kept][:, shown], [model._schema_.labels[place] for place in kept]


def _draw_arrows(ax: Axes, tips: Array, colours: str | Sequence[str]) -> None:
    for draw in ax.axhline, ax.axvline:
        draw(0, color="0.85", linewidth=0.8, zorder=0)
    units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
    ax.quiver(*np.zeros_like(tips).T, *tips.T, color=colours, width=0.003, headwidth=5, **units)


def _name_arrows(ax: Axes, model: Any, tips: Array, names: list[Any], colours: list[str]) -> None:
    n_drawn, n_columns = colours.count(_ARROW), len(model.mean_)
    if n_drawn < n_columns:
        add_note(ax, f"the longest {n_drawn} of {n_columns:,} arrows")
    name_points(ax, tips, names, colours, with_leaders=True)
