"""Plots of GTM, principal surfaces and self-organising maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data.measured import plain_table
from ppca_tfp.plots.canvas import SQUARE, axes_or_new, require, require_same_order, scatter
from ppca_tfp.plots.names import find_column
from ppca_tfp.topographic.model import SurfaceModel
from ppca_tfp.topographic.pps import SphericalPPS
from ppca_tfp.topographic.som import SOM
from ppca_tfp.typing import Array, TableLike

_SIZE = (6.0, 4.6)
_TURNS = np.pi / 3 * np.arange(6)
_HEXAGON = np.column_stack([np.sin(_TURNS), np.cos(_TURNS)]) / np.sqrt(3)


@any_frame
def mean_map(
    model: SurfaceModel, X: TableLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each row at its posterior mean. Rows that sit on a node are scattered round it."""
    _require_grid(model, "magnification", "a GTM or PPS")
    require_same_order(X, labels=labels)
    return _draw_rows(model, model.project(X, "mean"), labels, ax)


@any_frame
def mode_map(
    model: Any, X: TableLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each row at its best node, scattered round it so that all rows show."""
    _require_grid(model)
    require_same_order(X, labels=labels)
    return _draw_rows(model, model.nodes_[model.predict(X)], labels, ax)


@any_frame
def responsibilities(model: SurfaceModel, X: TableLike, *, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their share of the rows. For one row, that is its posterior."""
    _require_grid(model, "magnification", "a GTM or PPS")
    rows = np.asarray(X)[None] if np.ndim(plain_table(X)) == 1 else X
    return _shade(model, model.node_density(rows), "responsibility", ax, "magma_r", PowerNorm(0.5))


def magnification(model: SurfaceModel, *, ax: Axes | None = None) -> Axes:
    """Shade the nodes by how far the map is stretched there. Dark ridges divide clusters."""
    _require_grid(model, "magnification", "a GTM or PPS")
    return _shade(model, model.magnification(), "magnification", ax, "Greys", PowerNorm(0.5))


def u_matrix(model: SOM, *, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their distance from their neighbours. Dark ridges divide clusters."""
    _require_grid(model, "u_matrix", "a SOM")
    return _shade(model, model.u_matrix(), "distance to neighbours", ax, "Greys")


@any_frame
def hits(model: Any, X: TableLike, *, ax: Axes | None = None) -> Axes:
    """Shade the nodes by how many rows they match best."""
    _require_grid(model)
    counts = np.bincount(model.predict(X), minlength=len(model.nodes_))
    return _shade(model, counts, "rows", ax, "magma_r", PowerNorm(0.5, 0))


def component_plane(model: Any, column: int | str, *, ax: Axes | None = None) -> Axes:
    """Shade the nodes by their value in one column, given by name or position."""
    _require_grid(model)
    place, label = find_column(column, model._schema_.names, model.n_features_in_)
    return _shade(model, model.prototypes_[:, place], label, ax, "viridis")


@any_frame
def sphere(
    model: SphericalPPS, X: TableLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the whole sphere in Mollweide's equal-area projection, shaded by the rows' density.

    With `labels`, the rows are drawn too. `projection` draws the sphere in three dimensions.
    """
    require(model, "n_nodes", "a SphericalPPS")
    require_same_order(X, labels=labels)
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
        x, y, z = spread(model.project(X, model.projection), model.nodes_, on_sphere=True).T
        scatter(ax, np.column_stack([np.arctan2(y, x), np.arcsin(z.clip(-1, 1))]), labels)
    ax.set(xticklabels=[], yticklabels=[])
    ax.grid(linewidth=0.3)
    return ax


def spread(points: Array, nodes: Array, on_sphere: bool = False) -> Array:
    """Scatter those points (N, M) that sit on a node round it, so that a crowd looks like one."""
    if len(nodes) < 2:
        return points
    tree = KDTree(nodes)
    reach = 0.45 * np.median(tree.query(nodes, k=2)[0][:, 1])
    is_on_node = np.isfinite(tree.query(points, distance_upper_bound=0.05 * reach)[0])
    rng = np.random.default_rng(0)
    offsets = rng.standard_normal(points.shape)
    lengths = reach * is_on_node * rng.random(len(points)) ** (1 / points.shape[1])
    places = points + offsets * (lengths / np.linalg.norm(offsets, axis=1))[:, None]
    return places / np.linalg.norm(places, axis=1, keepdims=True) if on_sphere else places


def _require_grid(model: Any, attribute: str = "nodes_", kind: str = "a GTM, PPS or SOM") -> None:
    require(model, attribute, kind)
    if len(getattr(model, "grid_", ())) not in (1, 2):
        raise ValueError("This plot needs a map on a 1-D or 2-D grid. Try projection or sphere.")


def _steps(model: Any) -> Array:
    """The width and height of a node's cell. A line is drawn as a strip."""
    nodes = model.nodes_
    if nodes.shape[1] == 1:
        return np.array([nodes[1, 0] - nodes[0, 0], np.ptp(nodes) / 6])
    return np.array([nodes[1, 0] - nodes[0, 0], nodes[model.grid_[1], 1] - nodes[0, 1]])


def _planar(points: Array) -> Array:
    return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])


def _draw_rows(model: Any, points: Array, labels: ArrayLike | None, ax: Axes | None) -> Axes:
    places = _planar(spread(points, model.nodes_))
    if points.shape[1] == 1:
        places[:, 1] = _steps(model)[1] * np.random.default_rng(1).uniform(-0.45, 0.45, len(points))
    ax = axes_or_new(ax, _SIZE)
    scatter(ax, places, labels)
    return _frame(model, ax)


def _shade(
    model: Any, values: Any, label: str, ax: Axes | None, colours: str, norm: Any = None
) -> Axes:
    cell = SQUARE * _steps(model)
    if getattr(model, "topology", None) == "hexagonal" and len(model.grid_) == 2:
        cell = _HEXAGON
    ax = axes_or_new(ax, _SIZE)
    corners = list(_planar(model.nodes_)[:, None] + cell)
    cells = PolyCollection(corners, array=values.ravel(), cmap=colours, norm=norm, edgecolor="face")
    ax.add_collection(cells)
    # As an inset it stays by its map, where a neighbouring panel's legend would push it away.
    ax.figure.colorbar(cells, ax.inset_axes((1.03, 0, 0.045, 1)), label=label)
    return _frame(model, ax)


def _frame(model: Any, ax: Axes) -> Axes:
    nodes, margin = _planar(model.nodes_), 0.7 * _steps(model)
    (left, bottom), (right, top) = nodes.min(axis=0) - margin, nodes.max(axis=0) + margin
    ax.set(xlim=(left, right), ylim=(bottom, top), xlabel="$z_1$", aspect="equal")
    ax.locator_params(nbins=5)
    if len(model.grid_) == 2:
        ax.set_ylabel("$z_2$")
    else:
        ax.set_yticks([])
    return ax
