"""Scatters of a table's own columns, and of any model's coordinates."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.stats import norm

from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.linear.model import LinearModel
from ppca_tfp.plots.canvas import (
    axes_or_new,
    colour_rows,
    ellipses,
    require,
    require_same_order,
    scatter,
    shuffled,
)
from ppca_tfp.plots.labelling import name_points
from ppca_tfp.plots.names import literals
from ppca_tfp.typing import Array, Indices, TableLike

_MOST_COLUMNS = 12
_PIXELS = 100
_BINS = 40
# Rows tried for each ellipse, and the draws of each, which give its size to within about 3%.
_CANDIDATES, _DRAWS = 4, 500
_LETTERS_AN_INCH = 11

#: A name for each row, or whether to take them from a frame's index.
Names = bool | ArrayLike | None


@any_frame
def projection(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, ...] | None = None,
    names: Names = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot up to three of the coordinates that `model.transform` gives; by default the first two.

    A single coordinate is drawn against the row's position in the table. `names` is a name for each
    row, or True for a frame's index. Where names would collide, the outer rows get theirs.
    """
    require_same_order(X, labels=labels, names=names)
    points, named = np.asarray(model.transform(X)), row_names(names, X)
    shown = checked_dimensions(dimensions, points.shape[1], most=3 if named is None else 2)
    ax = draw_coordinates(ax, model, points[:, shown], shown, labels)[0]
    _name_scattered_rows(ax, points[:, shown], named)
    return ax


@any_frame
def latent_scatter(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, ...] | None = None,
    level: float = 0.9,
    n_ellipses: int = 10,
    names: Names = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows as `projection` does, and show how far their gaps could move them.

    Each ellipse is an approximate `level` region for the row's position if it were complete. Up to
    `n_ellipses` rows get one: the row with the most gaps (unfilled), and others at random that lie
    apart. A single coordinate is drawn against the row's position in the table, with intervals.
    """
    require(model, "sample_imputations", "a model that can draw its gaps (try projection)")
    check_between("level", level, 0, 1)
    check_count("n_ellipses", n_ellipses, 0)
    require_same_order(X, labels=labels, names=names)
    points, named = np.asarray(model.transform(X)), row_names(names, X)
    shown = checked_dimensions(dimensions, points.shape[1], most=2)
    table, points = plain_table(X), points[:, shown]
    is_gap = table.isna() if isinstance(table, pd.DataFrame) else np.isnan(frames.as_array(table))
    n_gaps, order = np.asarray(is_gap).sum(axis=1), shuffled(len(points))
    ax, colours = draw_coordinates(ax, model, points, shown, labels)
    if n_ellipses and n_gaps.any():
        rows = pd.unique(np.append(n_gaps.argmax(), order[n_gaps[order] > 0]))
        rows = rows[: _CANDIDATES * n_ellipses]
        covariances = _spread_from_gaps(model, X, rows, shown)
        if labels is None:
            colours = np.broadcast_to(to_rgba("C1"), colours.shape)
        if len(shown) == 1:
            rows, std = rows[:n_ellipses], np.sqrt(covariances[:n_ellipses, 0, 0])
            reach = norm.isf((1 - level) / 2) * std
            ax.hlines(rows, points[rows, 0] - reach, points[rows, 0] + reach, colours[rows])
        else:
            # The row with the most gaps can cover the plot, so it is clear and displaces no other.
            others = _apart(points[rows[1:]], -2 * np.log1p(-level) * covariances[1:])
            kept = [0, *(place + 1 for place in others)][:n_ellipses]
            rows, faces = rows[kept], colours[rows[kept]] * [1, 1, 1, 0.18]
            faces[0, 3] = 0
            ellipses(ax, points[rows], covariances[kept], level, colours[rows], faces)
            x, y = points[rows].T
            ax.scatter(x, y, c=colours[rows], s=26, edgecolors="black", linewidths=0.8)
        which = f"{len(rows)} of the {np.count_nonzero(n_gaps):,} rows with gaps"
        ax.set_xlabel(f"{ax.get_xlabel()}\nMarked: where {which} could lie ({level:.0%})")
    _name_scattered_rows(ax, points, named)
    return ax


@any_frame
def scatter_matrix(
    X: TableLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each pair of up to 12 columns, over the rows that observe both, and their histograms.

    A panel is an image, in which a pixel has the mean colour of its rows and is darker the more
    there are. The panels are the `child_axes` of the axes returned.
    """
    require_same_order(X, labels=labels)
    data = frames.as_array(plain_table(X))
    count = check_count("The number of columns", data.shape[1], 2, _MOST_COLUMNS, "to be legible")
    side = min(1.5 * count + 1, 11)
    width = int(_LETTERS_AN_INCH * (side - 1) / count)
    names = frames.column_names(X) or [f"column {place}" for place in range(count)]
    names = [textwrap.fill(name, width) for name in literals(names, 2 * width)]
    ax = axes_or_new(ax, (side + 1.5 * (labels is not None), side))
    ax.set(xticks=[], yticks=[], frame_on=False)
    colours = colour_rows(ax, labels, len(data))[:, :3].T.copy()
    limits = [_limits(column) for column in data.T]
    n_pixels = _PIXELS if len(data) > 2000 else _PIXELS // 2
    # Gaps go to one more pixel, which is not drawn.
    pixels = [
        np.nan_to_num((cells - low) / (high - low) * n_pixels, nan=n_pixels).astype(np.intp)
        for cells, (low, high) in zip(data.T, limits, strict=True)
    ]
    for row, column in zip(*np.tril_indices(count), strict=True):
        panel = ax.inset_axes((column / count, 1 - (row + 1) / count, 0.94 / count, 0.94 / count))
        if row == column:
            panel.stairs(*np.histogram(data[:, row], _BINS, limits[row]), fill=True, color="0.6")
        else:
            image = _image(pixels[row], pixels[column], colours, n_pixels)
            extent = (*limits[column], *limits[row])
            panel.imshow(image, extent=extent, origin="lower", aspect="auto")
        panel.set_xlim(limits[column])
        _label_edges(panel, names[column] if row == count - 1 else None, "x")
        _label_edges(panel, names[row] if column == 0 < row else None, "y")
    return ax


def _spread_from_gaps(model: Any, X: TableLike, rows: Indices, shown: list[int]) -> Array:
    """Return the covariances (n, m, m) of some rows' coordinates over draws of their gaps."""
    repeated = np.tile(rows, _DRAWS)
    if isinstance(X, pd.DataFrame):
        some = X.iloc[repeated]
    else:
        some = (X if isinstance(X, Measured) else frames.as_array(X))[repeated]
    (completed,) = model.sample_imputations(some, 1, random_state=0)
    places = np.asarray(model.transform(completed))[:, shown].reshape(_DRAWS, len(rows), -1)
    places = places - places.mean(axis=0)
    return np.einsum("snm,snk->nmk", places, places) / (_DRAWS - 1)


def _apart(centres: Array, shapes: Array) -> list[int]:
    """Take each ellipse {x : xᵀ S⁻¹ x ≤ 1} in turn, unless it may touch one taken before."""
    kept: list[int] = []
    for place, (centre, shape) in enumerate(zip(centres, shapes, strict=True)):
        steps = centres[kept] - centre
        own = np.sqrt(np.einsum("ki,ij,kj->k", steps, shape, steps).clip(0))
        others = np.sqrt(np.einsum("ki,kij,kj->k", steps, shapes[kept], steps).clip(0))
        if (own + others < np.vecdot(steps, steps)).all():
            kept.append(place)
    return kept


def row_names(names: Names, X: TableLike) -> list[Any] | None:
    """Return a name for each row of `X`, or None if none is wanted."""
    if names is False or names is None:
        return None
    table = plain_table(X)
    if names is True:
        return list(table.index if isinstance(table, pd.DataFrame) else range(len(table)))
    if np.shape(names) != (len(table),):
        raise ValueError(
            f"names must be True, or hold one for each of the {len(table):,} rows; got shape "
            f"{np.shape(names)}."
        )
    return np.asarray(names, object).tolist()


def _name_scattered_rows(ax: Axes, points: Array, names: list[Any] | None) -> None:
    """Name as many as there is room for of the rows that `draw_coordinates` drew."""
    if names is not None:
        ax.margins(0.1)
        name_points(ax, _against_position(points), names)


def axis_names(model: Any, shown: list[int]) -> list[str]:
    """Name a model's coordinates, with their shares of the variance if it is linear."""
    if not isinstance(model, LinearModel):
        return [f"$z_{{{index + 1}}}$" for index in shown]
    names, shares = model._component_names, model._component_variances()[1]
    return [f"{names[index]} ({shares[index]:.1%})" for index in shown]


def _against_position(points: Array) -> Array:
    return points if points.shape[1] > 1 else np.column_stack([points, np.arange(len(points))])


def checked_dimensions(
    dimensions: tuple[int, ...] | None, n_components: int, most: int
) -> list[int]:
    """Return the coordinates to draw: those given, up to `most`, or else the first two."""
    if not n_components:
        raise ValueError("This model has no components, so it gives the rows no coordinates.")
    if dimensions is None:
        return [0, 1][:n_components]
    if np.ndim(dimensions) != 1 or not 1 <= len(dimensions) <= most:
        raise ValueError(f"dimensions must list 1 to {most} coordinates; got {dimensions!r}.")
    return [check_count("Each of dimensions", at, 0, n_components - 1) for at in dimensions]


def draw_coordinates(
    ax: Axes | None, model: Any, points: Array, shown: list[int], labels: ArrayLike | None
) -> tuple[Axes, Array]:
    """Scatter points (N, 1 to 3), and return the axes and each point's colour."""
    is_solid = len(shown) == 3
    ax = axes_or_new(ax, (6.0, 4.8), projection="3d" if is_solid else None)
    if (ax.name == "3d") != is_solid:
        raise ValueError("Three dimensions need axes made with projection='3d', and fewer do not.")
    points, names = (
        _against_position(points),
        axis_names(model, shown) + ["row"] * (len(shown) == 1),
    )
    ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
    if is_solid:
        ax.locator_params(nbins=4)
        ax.set_box_aspect(None, zoom=0.85)  # type: ignore[call-arg]
    return ax, scatter(ax, points, labels)


def _label_edges(panel: Axes, name: str | None, which: str) -> None:
    axis = panel.xaxis if which == "x" else panel.yaxis
    if name is None:
        axis.set_ticks([])
        return
    axis.set_label_text(name)
    axis.set_major_locator(MaxNLocator(3))
    axis.set_tick_params(labelsize="small")


def _limits(cells: Array) -> tuple[float, float]:
    low, high = (np.nanmin(cells), np.nanmax(cells)) if (cells == cells).any() else (0, 0)
    margin = 0.03 * (high - low) or 0.5 * max(abs(low), 1)
    return low - margin, high + margin


def _image(up: Indices, across: Indices, colours: Array, side: int) -> Array:
    """Bin rows by their pixels (N,), with their colours (3, N), into an RGBA image."""
    pixels = up * (side + 1) + across
    counts, *totals = (
        np.bincount(pixels, weights, (side + 1) ** 2).reshape(side + 1, -1)[:side, :side]
        for weights in (None, *colours)
    )
    faintest = np.clip(15 / np.sqrt(len(pixels)), 0.3, 0.9)  # In a short table every row matters.
    crowding = np.log(counts.clip(1)) / np.log(max(counts.max(), 2))
    opacity = (counts > 0) * (faintest + (1 - faintest) * crowding)
    return np.dstack([*(totals / counts.clip(1)), opacity]).clip(0, 1)
