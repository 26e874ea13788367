"""Plots of linear models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppca_tfp.arguments import check_count
from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, count_along_x, require, score_curve

_IMAGES_A_ROW = 8


def spectrum(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the variance along each axis, any eigenvalues left out, and the noise level."""
    require(model, "explained_variance_", "a linear model")
    ax = axes_or_new(ax)
    kept = model.n_components_
    variances = getattr(model, "spectrum_", model.explained_variance_)
    # On a log scale, eigenvalues that are zero but for rounding would squash all the others.
    variances = np.where(variances > 1e-10 * variances.max(initial=0), variances, np.nan)
    numbers = np.arange(1, len(variances) + 1)
    ax.plot(numbers[:kept], variances[:kept], "o-", markersize=4, label="kept")
    if len(variances) > kept:
        ax.plot(numbers[kept:], variances[kept:], ".", color="0.55", label="left out")
    if kept < np.isfinite(variances).sum() or not isinstance(model, PCA):
        noise = np.mean(model.noise_variance_ / model.scale_**2)
        ax.axhline(noise, color="C1", linestyle="--", label="noise variance")
    ax.set(xlabel="component", ylabel="variance" + " (standardised)" * model.scale, yscale="log")
    count_along_x(ax)
    ax.legend(frameon=False)
    return ax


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
