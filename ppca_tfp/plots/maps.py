"""Plots of GTM, principal surfaces and self-organising maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ppca_tfp.base.arguments import check_count
from ppca_tfp.plots.canvas import axes_or_new, literal, scatter
from ppca_tfp.topographic.model import SurfaceModel
from ppca_tfp.topographic.pps import SphericalPPS
from ppca_tfp.topographic.som import SOM
from ppca_tfp.typing import Array, TableLike

_SIZE = (5.8, 4.6)
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_TURNS = np.pi / 3 * np.arange(6)
_HEXAGON = np.column_stack([np.sin(_TURNS), np.cos(_TURNS)]) / np.sqrt(3)


def mean_map(
    model: SurfaceModel, X: TableLike, labels: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each row at its posterior mean on a 1-D or 2-D grid."""
    _require(model, SurfaceModel, "a GTM or PPS")
    steps = _steps(model)
    points = model.project(X, "mean")
    return _draw_rows(model, points, steps * [0, points.shape[1] == 1], labels, ax)


def mode_map(
    model: Any, X: TableLike, labels: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each row at its best node, scattered within the node's cell so that all rows show."""
    steps = _steps(model)
    return _draw_rows(model, model.nodes_[model.predict(X)], steps, labels, ax)


def responsibilities(model: SurfaceModel, X: TableLike, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their share of the rows. For one row, that is its posterior."""
    _require(model, SurfaceModel, "a GTM or PPS")
    rows = np.asarray(X)[None] if np.ndim(X) == 1 else X
    return _shade(model, model.node_density(rows), "responsibility", ax, "magma_r", PowerNorm(0.5))


def magnification(model: SurfaceModel, ax: Axes | None = None) -> Axes:
    """Shade the nodes by how far the map is stretched there. Dark ridges part the groups."""
    _require(model, SurfaceModel, "a GTM or PPS")
    return _shade(model, model.magnification(), "magnification", ax, "Greys", PowerNorm(0.5))


def u_matrix(model: SOM, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their distance from their neighbours. Dark ridges part the groups."""
    _require(model, SOM, "a SOM")
    return _shade(model, model.u_matrix(), "distance to neighbours", ax, "Greys")


def hits(model: Any, X: TableLike, ax: Axes | None = None) -> Axes:
    """Shade the nodes by how many rows they match best."""
    counts = np.bincount(model.predict(X), minlength=len(model.nodes_))
    return _shade(model, counts, "rows", ax, "magma_r", PowerNorm(0.5, 0))


def component_plane(model: Any, column: int | str, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their value in one column, given by name or position."""
    _steps(model)
    names = list(getattr(model, "feature_names_in_", range(model.n_features_in_)))
    if isinstance(column, str) and column not in names:
        raise ValueError(f"The model has no column named {column!r}.")
    index = names.index(column) if isinstance(column, str) else column
    index = check_count("column", index, 0, len(names) - 1)
    return _shade(model, model.prototypes_[:, index], literal(names[index]), ax, "viridis")


def sphere(
    model: SphericalPPS, X: TableLike, labels: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the whole sphere in Mollweide's equal-area projection, shaded by the rows' density.

    With `labels`, the rows are drawn too. `projection` draws the sphere in three dimensions.
    """
    _require(model, SphericalPPS, "a SphericalPPS")
    density = model.node_density(X) * len(model.nodes_)
    ax = axes_or_new(ax, (8.0, 4.6), projection="mollweide")
    if ax.name != "mollweide":
        raise ValueError("The sphere needs axes made with projection='mollweide'.")
    edges = np.meshgrid(np.linspace(-np.pi, np.pi, 241), np.linspace(-np.pi / 2, np.pi / 2, 121))
    east, north = ((angle[1:, 1:] + angle[:-1, :-1]) / 2 for angle in edges)
    points = np.dstack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    values = density[KDTree(model.nodes_).query(points)[1]]
    colours = "magma_r" if labels is None else "Greys"
    mesh = ax.pcolormesh(*edges, values, cmap=colours, norm=PowerNorm(0.5, 0), rasterized=True)
    label = "density, as a multiple of an even spread"
    ax.figure.colorbar(mesh, ax=ax, label=label, location="bottom", shrink=0.5)
    if labels is not None:
        x, y, z = model.project(X, model.projection).T
        scatter(ax, np.column_stack([np.arctan2(y, x), np.arcsin(z.clip(-1, 1))]), labels)
    ax.set(xticklabels=[], yticklabels=[])
    ax.grid(linewidth=0.3)
    return ax


def _require(model: Any, kind: type, name: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"This plot needs {name}; got a {type(model).__name__}.")


def _steps(model: Any) -> Array:
    """The width and height of a node's cell. A line is drawn as a strip."""
    if isinstance(model, SurfaceModel | SOM):
        model._require_fit()
    if len(getattr(model, "grid_", ())) not in (1, 2):
        raise ValueError("This plot needs a map on a 1-D or 2-D grid. Try projection or sphere.")
    nodes = model.nodes_
    if nodes.shape[1] == 1:
        return np.array([nodes[1, 0] - nodes[0, 0], np.ptp(nodes) / 6])
    return np.array([nodes[1, 0] - nodes[0, 0], nodes[model.grid_[1], 1] - nodes[0, 1]])


def _planar(points: Array) -> Array:
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def _draw_rows(
    model: Any, points: Array, spread: Array, labels: ArrayLike | None, ax: Axes | None
) -> Axes:
    ax = axes_or_new(ax, _SIZE)
    jitter = np.random.default_rng(0).uniform(-0.42, 0.42, (len(points), 2))
    scatter(ax, _planar(points) + jitter * spread, labels)
    return _frame(model, ax)


def _shade(
    model: Any, values: Any, label: str, ax: Axes | None, colours: str, norm: Any = None
) -> Axes:
    cell = _SQUARE * _steps(model)
    if getattr(model, "topology", None) == "hexagonal" and len(model.grid_) == 2:
        cell = _HEXAGON
    ax = axes_or_new(ax, _SIZE)
    corners = list(_planar(model.nodes_)[:, None] + cell)
    cells = PolyCollection(corners, array=values.ravel(), cmap=colours, norm=norm, edgecolor="face")
    ax.add_collection(cells)
    ax.figure.colorbar(cells, ax=ax, label=label)
    return _frame(model, ax)


def _frame(model: Any, ax: Axes) -> Axes:
    nodes, margin = _planar(model.nodes_), 0.7 * _steps(model)
    (left, bottom), (right, top) = nodes.min(axis=0) - margin, nodes.max(axis=0) + margin
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel="$z_1$", aspect="equal")
    if len(model.grid_) == 2:
        ax.set_ylabel("$z_2$")
    else:
        ax.set_yticks([])
    return ax
