"""Plots of mixtures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppca_tfp.arguments import check_between
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.data import frames
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.plots.canvas import axes_or_new, ellipses, require, scatter, shuffled
from ppca_tfp.plots.colours import GREY
from ppca_tfp.plots.dimension import selection
from ppca_tfp.plots.names import find_column, literals
from ppca_tfp.typing import TableLike

_MOST_RINGS = 300


@any_frame
def cluster_scatter(
    model: Any,
    X: TableLike,
    *,
    columns: tuple[int | str, int | str] = (0, 1),
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Plot two columns (by name or position) by cluster, with ellipses that hold `level` of each.

    A row with a gap in either column is drawn where it is imputed, and ringed. If there are
    many such rows, a sample of them is drawn.
    """
    for attribute in ("density_", "predict"):
        require(model, attribute, "a mixture or KMeans")
    check_between("level", level, 0, 1)
    if np.shape(columns) != (2,):
        raise ValueError(f"columns must be two names or positions; got {columns!r}.")
    names = frames.column_names(X) or model._schema_.names
    found = [find_column(column, names, model.n_features_in_) for column in columns]
    shown = [place for place, _ in found]
    labels, data = np.asarray(model.predict(X)), frames.as_array(plain_table(X))
    has_gap = np.isnan(data[:, shown]).any(axis=1)
    gappy = np.flatnonzero(has_gap)[shuffled(has_gap.sum())[:_MOST_RINGS]]
    rows = X[gappy] if isinstance(X, Measured) else data[gappy]
    imputed = np.asarray(model.impute(rows))[:, shown] if len(gappy) else np.empty((0, 2))
    labels = np.append(labels[~has_gap], labels[gappy])

    ax = axes_or_new(ax, (6.0, 4.4))
    points = np.vstack([data[:, shown][~has_gap], imputed])
    colours = scatter(ax, points, pd.Series(labels, dtype="category", name="cluster"))
    ax.scatter(imputed[:, 0], imputed[:, 1], 50, "none", edgecolors="0.1", linewidths=0.6)
    if len(gappy):
        share = f" ({len(gappy)} of {has_gap.sum():,} drawn)" * int(len(gappy) < has_gap.sum())
        ax.set_title(f"ringed: imputed{share}", loc="right", size="small")
    density = model.density_
    factors, noise = density.loadings[:, shown], density.column_noise[:, shown]
    covariances = density.sign * factors @ factors.mT + noise[:, None] * np.equal.outer(
        shown, shown
    )
    present, first = np.unique(labels, return_index=True)
    colour_of = dict(zip(present, colours[first], strict=True))
    edges = [colour_of.get(cluster, GREY) for cluster in range(density.n_clusters)]
    ellipses(ax, density.means[:, shown], covariances, level, edges)
    xlabel, ylabel = literals(names[at] for at in shown) if names else (name for _, name in found)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def bic_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the BIC of each number of clusters that "auto" tried, as `selection` does."""
    if not getattr(model, "bic_scores_", None):
        raise ValueError("This needs a GaussianMixture or MixturePPCA fitted with 'auto'.")
    return selection(model, ax=ax)
