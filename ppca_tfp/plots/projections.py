"""Scatters of a table's own columns, and of any model's coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ppca_tfp.base import frames
from ppca_tfp.base.arguments import check_count
from ppca_tfp.plots.canvas import axes_or_new, literal, scatter
from ppca_tfp.typing import Array, TableLike

_MOST_COLUMNS = 12
_PIXELS = 100
_BINS = 40


def projection(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, ...] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Plot two or three of the coordinates that `model.transform` gives the rows."""
    points = np.asarray(model.transform(X))
    if len(dimensions) not in (2, 3):
        raise ValueError(f"dimensions must name 2 or 3 coordinates; got {dimensions!r}.")
    shown = [check_count("dimensions", index, 0, points.shape[1] - 1) for index in dimensions]
    ax = axes_or_new(ax, (6.0, 4.8), projection="3d" if len(shown) == 3 else None)
    if (ax.name == "3d") != (len(shown) == 3):
        raise ValueError("Three dimensions need axes made with projection='3d', and two do not.")
    scatter(ax, points[:, shown], labels)
    for axis, index in zip("xyz", shown, strict=False):
        ax.set(**{f"{axis}label": f"$z_{{{index + 1}}}$"})
    if len(shown) == 3:
        ax.locator_params(nbins=4)
        ax.set_box_aspect(None, zoom=0.85)  # type: ignore[call-arg]
    return ax


def scatter_matrix(X: TableLike, labels: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Plot each pair of up to 12 columns, over the rows that observe both, and their histograms.

    A panel is an image, in which a pixel has the mean colour of its rows and is darker the more
    there are. The panels are the `child_axes` of the axes returned.
    """
    data = frames.as_array(X)
    count = check_count("The number of columns", data.shape[1], 2, _MOST_COLUMNS, "to be legible")
    names = frames.column_names(X) or [str(column) for column in range(count)]
    side = min(1.5 * count + 1, 11)
    ax = axes_or_new(ax, (side + (labels is not None), side))
    ax.set_axis_off()
    # A scatter with nothing to draw still makes the key, and tells each row's colour.
    colours = scatter(ax, np.full((len(data), 2), np.nan), labels)[:, :3]
    ax.collections[-1].remove()
    limits = [_limits(column) for column in data.T]
    for row, column in zip(*np.tril_indices(count), strict=True):
        panel = ax.inset_axes((column / count, 1 - (row + 1) / count, 0.94 / count, 0.94 / count))
        if row == column:
            cells = pd.Series(data[:, row]).dropna()
            panel.stairs(*np.histogram(cells, _BINS, limits[row]), fill=True, color="0.6")
        else:
            image = _image(data[:, [row, column]], colours, [limits[row], limits[column]])
            extent = (*limits[column], *limits[row])
            panel.imshow(image, extent=extent, origin="lower", aspect="auto")
        panel.set_xlim(limits[column])
        _label_edges(panel, names[column] if row == count - 1 else None, "x")
        _label_edges(panel, names[row] if column == 0 < row else None, "y")
    # The layout makes no room for the labels of axes that are switched off.
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_axis_on()
    return ax


def _label_edges(panel: Axes, name: str | None, which: str) -> None:
    axis = panel.xaxis if which == "x" else panel.yaxis
    if name is None:
        axis.set_ticks([])
        return
    axis.set_label_text(literal(name))
    axis.set_major_locator(MaxNLocator(3))
    axis.set_tick_params(labelsize="small")


def _limits(cells: Array) -> tuple[float, float]:
    low, high = (np.nanmin(cells), np.nanmax(cells)) if (cells == cells).any() else (0, 0)
    margin = 0.03 * (high - low) or 0.5 * max(abs(low), 1)
    return low - margin, high + margin


def _image(points: Array, colours: Array, limits: list[tuple[float, float]]) -> Array:
    """Bin points (N, 2), which may have gaps, with colours (N, 3) into an RGBA image."""
    side = _PIXELS if len(points) > 2000 else _PIXELS // 2
    low, high = np.array(limits).T
    is_seen = ~np.isnan(points).any(axis=1)
    pixels = ((points[is_seen] - low) / (high - low) * side).astype(np.intp) @ [side, 1]
    counts = np.bincount(pixels, minlength=side**2)
    channels = [np.bincount(pixels, c, side**2) / np.maximum(counts, 1) for c in colours[is_seen].T]
    opacity = (counts > 0) * (0.3 + 0.7 * np.log(counts.clip(1)) / np.log(max(counts.max(), 2)))
    return np.column_stack([*channels, opacity]).clip(0, 1).reshape(side, side, 4)
