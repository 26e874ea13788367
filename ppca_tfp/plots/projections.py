"""Scatters of a table's own columns, and of any model's coordinates."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.utils import gen_batches

from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.plots.canvas import axes_or_new, colour_rows, ellipses, require, scatter
from ppca_tfp.plots.names import literal
from ppca_tfp.typing import Array, Indices, TableLike

_MOST_COLUMNS = 12
_PIXELS = 100
_BINS = 40
_ROWS_A_BATCH = 10_000
_LETTERS_AN_INCH = 11


@any_frame
def projection(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, ...] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot up to three of the coordinates that `model.transform` gives; by default the first two.

    A single coordinate is drawn against the row's position in the table.
    """
    points = np.asarray(model.transform(X))
    shown = _checked(dimensions, points.shape[1], most=3)
    return _draw_coordinates(ax, points[:, shown], shown, labels)[0]


@any_frame
def latent_scatter(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, ...] | None = None,
    level: float = 0.9,
    n_ellipses: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows' posterior means, with ellipses that hold `level` of the posterior.

    Up to `n_ellipses` rows get one, spaced evenly from the least uncertain row to the most. A
    single coordinate is drawn against the row's position in the table, with intervals.
    """
    require(model, "posterior", "a model with a posterior (try projection)")
    check_between("level", level, 0, 1)
    check_count("n_ellipses", n_ellipses, 0)
    means, covariances = [], []
    # All the rows' covariances in all the dimensions might not fit in memory.
    for batch in gen_batches(max(len(X), 1), _ROWS_A_BATCH):
        mean, covariance = model.posterior(X.iloc[batch] if hasattr(X, "iloc") else X[batch])
        shown = _checked(dimensions, mean.shape[1], most=2)
        means.append(mean[:, shown])
        covariances.append(covariance[:, shown][:, :, shown])
    mean, covariance = np.concatenate(means), np.concatenate(covariances)
    ax, colours = _draw_coordinates(ax, mean, shown, labels)
    ranks = np.linspace(0, len(mean) - 1, min(n_ellipses, len(mean))).astype(int)
    rows = np.argsort(np.linalg.det(covariance))[ranks]
    if len(shown) == 1:
        low, high = norm.interval(level, mean[rows, 0], np.sqrt(covariance[rows, 0, 0]))
        ax.hlines(rows, low, high, colours[rows], linewidth=0.9)
    else:
        ellipses(ax, mean[rows], covariance[rows], level, colours[rows])
        ax.set_aspect("equal", adjustable="datalim")
    return ax


@any_frame
def scatter_matrix(
    X: TableLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each pair of up to 12 columns, over the rows that observe both, and their histograms.

    A panel is an image, in which a pixel has the mean colour of its rows and is darker the more
    there are. The panels are the `child_axes` of the axes returned.
    """
    data = frames.as_array(plain_table(X))
    count = check_count("The number of columns", data.shape[1], 2, _MOST_COLUMNS, "to be legible")
    side = min(1.5 * count + 1, 11)
    width = int(_LETTERS_AN_INCH * (side - 1) / count)
    names = [
        textwrap.fill(literal(name, 2 * width), width)
        for name in frames.column_names(X) or [f"column {place}" for place in range(count)]
    ]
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


def _checked(dimensions: tuple[int, ...] | None, n_components: int, most: int) -> list[int]:
    if not n_components:
        raise ValueError("This model has no components, so it gives the rows no coordinates.")
    if dimensions is None:
        return [0, 1][:n_components]
    if np.ndim(dimensions) != 1 or not 1 <= len(dimensions) <= most:
        raise ValueError(f"dimensions must list 1 to {most} coordinates; got {dimensions!r}.")
    return [check_count("Each of dimensions", at, 0, n_components - 1) for at in dimensions]


def _draw_coordinates(
    ax: Axes | None, points: Array, shown: list[int], labels: ArrayLike | None
) -> tuple[Axes, Array]:
    """Scatter points (N, 1 to 3), and return the axes and each point's colour."""
    is_solid = len(shown) == 3
    ax = axes_or_new(ax, (6.0, 4.8), projection="3d" if is_solid else None)
    if (ax.name == "3d") != is_solid:
        raise ValueError("Three dimensions need axes made with projection='3d', and fewer do not.")
    names = [f"$z_{{{index + 1}}}$" for index in shown]
    if len(shown) == 1:
        points, names = np.column_stack([points, np.arange(len(points))]), [*names, "row"]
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
    opacity = (counts > 0) * (0.3 + 0.7 * np.log(counts.clip(1)) / np.log(max(counts.max(), 2)))
    return np.dstack([*(totals / counts.clip(1)), opacity]).clip(0, 1)
