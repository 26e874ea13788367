"""Plots of mixtures."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator

from ppca_tfp.base import frames
from ppca_tfp.base.arguments import check_between, check_count
from ppca_tfp.plots.canvas import axes_or_new, literal, scatter
from ppca_tfp.typing import TableLike


def cluster_scatter(
    model: Any,
    X: TableLike,
    columns: tuple[int | str, int | str] = (0, 1),
    *,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Plot two columns (by name or place) by cluster, with ellipses that hold `level` of each.

    A row with a gap in either column is drawn where it is imputed, and ringed.
    """
    radius = np.sqrt(-2 * np.log1p(-check_between("level", level, 0, 1)))
    labels, filled = model.predict(X), np.asarray(model.impute(X))
    names = frames.column_names(X) or [f"column {place}" for place in range(filled.shape[1])]
    shown = [_place(column, names) for column in columns]
    points, has_gap = filled[:, shown], np.isnan(frames.as_array(X)[:, shown]).any(axis=1)
    ax = axes_or_new(ax, (6.0, 4.4))
    colours = scatter(ax, points, labels)
    ax.scatter(points[has_gap, 0], points[has_gap, 1], 50, "none", edgecolors="0.1", linewidths=0.6)
    density = model.density_
    noise = np.broadcast_to(density.noise, density.means.shape)[:, shown]
    for k in range(density.n_clusters):
        factor = density.loadings[k, shown]
        variances, axes = np.linalg.eigh(density.sign * factor @ factor.T + np.diag(noise[k]))
        width, height = 2 * radius * np.sqrt(np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
        colour = colours[labels == k][0] if k in labels else "0.6"
        centre = tuple(density.means[k, shown])
        ax.add_patch(Ellipse(centre, width, height, angle=angle, fill=False, color=colour))
    ax.set(xlabel=literal(names[shown[0]]), ylabel=literal(names[shown[1]]))
    return ax


def bic_curve(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the BIC of each number of clusters that "auto" tried, at the rank that it chose."""
    scores = getattr(model, "bic_scores_", None)
    if not scores:
        raise ValueError("This needs a GaussianMixture or MixturePPCA fitted with 'auto'.")
    if hasattr(model, "n_components_"):
        scores = {k: bic for (k, rank), bic in scores.items() if rank == model.n_components_}
    ax = axes_or_new(ax)
    ax.plot(sorted(scores), [scores[k] for k in sorted(scores)], "o-", markersize=4)
    ax.plot(model.n_clusters_, scores[model.n_clusters_], "o", color="C1", label="chosen")
    ax.set(xlabel="clusters", ylabel="BIC (lower is better)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def _place(column: int | str, names: list[str]) -> int:
    if not isinstance(column, str):
        return check_count("columns", column, 0, len(names) - 1)
    if column not in names:
        raise ValueError(f"There is no column {column!r}. Choose from {frames.listing(names)}.")
    return names.index(column)
