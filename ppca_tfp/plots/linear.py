"""Plots of linear models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppca_tfp.arguments import check_count
from ppca_tfp.base.boundary import any_frame
from ppca_tfp.base.floors import floored
from ppca_tfp.gaussian.sampling import sample_gaps
from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, count_along_x, plain_log_scale, require, score_curve
from ppca_tfp.typing import Array, TableLike

_IMAGES_A_ROW = 8
_WIDEST_LINEAR_RANGE = 50


@any_frame
def spectrum(model: Any, X: TableLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a scree plot: the eigenvalues that were kept, those left out, and the noise level.

    A `PCA` or `PPCA` of a complete table usually knows them all. Otherwise give the table `X`,
    whose gaps are drawn from the model. The scale is logarithmic if a kept one would not show.
    """
    require(model, "explained_variance_", "a linear model")
    kept, variances = model.n_components_, _eigenvalues(model, X)
    ax, is_scaled = axes_or_new(ax), bool((model.scale_ != 1).any())
    # On a log scale, eigenvalues that are zero but for rounding would squash all the others.
    variances = np.where(variances > 1e-10 * variances.max(initial=0), variances, np.nan)
    numbers = np.arange(1, len(variances) + 1)
    ax.plot(numbers[:kept], variances[:kept], "o-", markersize=4, label="kept")
    if len(variances) > kept:
        ax.plot(numbers[kept:], variances[kept:], "o", ms=3, color="0.55", label="left out")
    if kept < len(model.mean_) and (kept < len(variances) or not isinstance(model, PCA)):
        noise = np.mean(model.noise_variance_ / model.scale_**2)
        ax.axhline(noise, color="C1", linestyle="--", linewidth=1, label="noise variance")
    ax.set(xlabel="component", ylabel="variance" + " (standardised)" * is_scaled)
    if (variances[:kept] < variances[:1] / _WIDEST_LINEAR_RANGE).any():
        plain_log_scale(ax)
    else:
        ax.set_ylim(bottom=0)
    count_along_x(ax)
    ax.legend(frameon=False)
    return ax


def _eigenvalues(model: Any, X: TableLike | None) -> Array:
    """Return those of `X` in the model's working units, or else as many as the model knows."""
    if X is None:
        known = getattr(model, "spectrum_", getattr(model, "_spectrum_", None))
        if known is not None:
            return known
        loadings = model.loadings_ / model.scale_[:, None]
        axes, lengths, _ = np.linalg.svd(loadings, full_matrices=False)
        return lengths**2 + (model.density_.noise[0] / model.scale_**2) @ axes**2
    rows = model._new_rows(floored(model, X))
    # Fills would lie in the model's subspace, and so shrink the eigenvalues that were left out.
    (rows,) = sample_gaps(model._density, rows, 1, np.random.default_rng(0))
    rows = (rows - rows.mean(axis=0)) / model.scale_
    return np.linalg.svd(rows, compute_uv=False) ** 2 / len(rows)


def distortion(model: PCA, *, ax: Axes | None = None) -> Axes:
    """Plot a row's mean squared reconstruction error against the number of axes kept."""
    require(model, "distortion_", "a PCA")
    return score_curve(
        ax,
        pd.Series(model.distortion_),
        model.n_components_,
        xlabel="components",
        ylabel="mean squared distance" + " (standardised)" * model.scale,
        ylim=(0, None),
    )


def component_images(
    model: Any, shape: tuple[int, int], *, n_images: int = 16, ax: Axes | None = None
) -> Axes:
    """Show the first components as images of `shape`: red is positive and blue negative."""
    require(model, "components_", "a linear model")
    components = model.components_[: check_count("n_images", n_images, 1)]
    if not len(components):
        raise ValueError("This model has no components to show.")
    height, width = shape
    if height * width != components.shape[1]:
        raise ValueError(f"shape {shape} does not hold the model's {components.shape[1]} columns.")
    n_rows = -(-len(components) // _IMAGES_A_ROW)
    n_columns = -(-len(components) // n_rows)
    ax = axes_or_new(ax, (1.2 * n_columns, 1.45 * n_rows * min(height / width, 3) + 0.1))
    for index, component in enumerate(components):
        left, top = index % n_columns * 1.1 * width, index // n_columns * 1.3 * height
        limit = np.abs(component).max()
        extent = (left, left + width, top + height, top)
        ax.imshow(component.reshape(shape), "RdBu_r", vmin=-limit, vmax=limit, extent=extent)
        ax.text(left + width / 2, top, str(index + 1), ha="center", va="bottom")
    ax.set(
        xlim=(0, (1.1 * n_columns - 0.1) * width),
        ylim=((1.3 * n_rows - 0.3) * height, -0.25 * height),
    )
    ax.set_axis_off()
    return ax
