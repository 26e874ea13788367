"""Plots of how many latent dimensions a table has."""

from itertools import cycle
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from ppca_tfp.analysis.dimension import Selection
from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.base.report import ReportingModel
from ppca_tfp.linear.bayesian_pca import BayesianPCA
from ppca_tfp.plots.canvas import SQUARE, axes_or_new, count_along_x, require, score_curve
from ppca_tfp.plots.colours import PALETTE
from ppca_tfp.plots.names import MOST_NAMED_ROWS, name_rows, room_for

_SCORE_LABELS = {
    "minka": "log evidence (Minka)",
    "bic": "−BIC / 2 (higher is better)",
    "cv": "log density of a hidden cell",
    "log_evidence": "log evidence (Minka)",
    "cv_log_density": "log density of a hidden cell",
    "silhouette": "silhouette",
}


def hinton(
    model: Any,
    *,
    n_components: int | None = None,
    largest: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a linear model's W as squares with area |w|: white if positive, black if negative.

    To set two models side by side, give both the same `n_components`, which leaves empty columns
    for those that are switched off, and the same `largest`, the |w| that fills a cell. Under
    `scale=True` the loadings are those of the standardised columns.
    """
    require(model, "loadings_", "a linear model")
    loadings = model.loadings_ / model.scale_[:, None]
    n_rows, rank = loadings.shape
    width = max(rank, 1) if n_components is None else n_components
    check_count("n_components", width, max(rank, 1))
    if largest is None:
        largest = np.abs(loadings).max(initial=0) or 1.0
    sides = 0.92 * np.sqrt(np.abs(loadings.ravel()) / check_between("largest", largest, 0))
    rows, columns = np.indices(loadings.shape).reshape(2, -1)
    squares = np.column_stack([columns + 1, rows])[:, None] + sides[:, None, None] * SQUARE

    cell = min(0.35, 9 / max(n_rows, width))
    names = model._schema_.labels
    ax = axes_or_new(
        ax, (0.8 + room_for(names) + max(cell * width, 1.2), 0.8 + max(cell * n_rows, 1))
    )
    colours = np.where(loadings.ravel() > 0, "white", "black").tolist()
    ax.add_collection(PolyCollection(list(squares), facecolors=colours, linewidths=0))
    ax.set(xlim=(0.5, width + 0.5), ylim=(n_rows - 0.5, -0.5), facecolor="0.55", xlabel="component")
    count_along_x(ax)
    name_rows(ax, names)
    if n_rows <= MOST_NAMED_ROWS:
        ax.set_aspect("equal")
    return ax


def selection(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the scores behind a size, from `select_n_components` or a model fitted with "auto".

    For parallel analysis they are the eigenvalues, beside those of chance. A `MixturePPCA` has
    a curve over the numbers of clusters for each rank that it tried.
    """
    if isinstance(result, Selection):
        if result.eigenvalues is not None:
            return _against_chance(result.eigenvalues, result.n_components, ax)
        scores, chosen, size = result.scores, result.n_components, "components"
        label = _SCORE_LABELS[result.criterion]
    elif isinstance(result, ReportingModel):
        if (table := result.size_scores_).empty:
            raise ValueError(
                "BayesianPCA switches components off in one fit, so it has no scores to plot. Use "
                "hinton, or select_n_components."
                if isinstance(result, BayesianPCA)
                else "This model scored no sizes. Fit it with the size left as 'auto'."
            )
        scores, fitted = table.iloc[:, -1].dropna(), cast(Any, result)
        label = "BIC (lower is better)" if scores.name == "bic" else _SCORE_LABELS[scores.name]
        if scores.index.nlevels > 1:
            return _by_clusters_and_rank(scores, fitted, label, ax)
        chosen, size = getattr(fitted, f"{scores.index.name}_"), scores.index.name[2:]
    else:
        raise TypeError(
            "Pass what select_n_components returns, a linear model or a mixture; got a "
            f"{type(result).__name__}."
        )
    return score_curve(ax, scores, chosen, xlabel=size, ylabel=label)


def _by_clusters_and_rank(scores: pd.Series, model: Any, label: str, ax: Axes | None) -> Axes:
    curves = {rank: own.droplevel(1) for rank, own in scores.groupby(level="n_components")}
    chosen = curves.pop(model.n_components_)
    ax = score_curve(ax, chosen, model.n_clusters_, xlabel="clusters", ylabel=label)
    if curves:
        ax.lines[-2].set_label(f"{model.n_components_} (chosen)")
        ax.lines[-1].set_label(f"_{model.n_clusters_} chosen")
        for colour, (rank, curve) in zip(cycle(PALETTE[2:]), curves.items()):
            ax.plot(curve, "o--", color=colour, ms=3, linewidth=0.8, label=str(rank), zorder=1)
        ax.legend(title="components", loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _against_chance(eigenvalues: pd.DataFrame, chosen: int, ax: Axes | None) -> Axes:
    ax, observed = axes_or_new(ax), eigenvalues["observed"]
    ax.plot(observed, "o-", markersize=4, label="observed")
    ax.plot(eigenvalues["chance"], "--", color="0.4", label="95th percentile by chance")
    ax.plot(observed[:chosen], "o", color="C1", label=f"{chosen} above chance")
    ax.set(xlabel="component", ylabel="eigenvalue of the correlations", ylim=(0, None))
    count_along_x(ax)
    ax.legend(frameon=False)
    return ax
