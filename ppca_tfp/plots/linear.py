"""Plots of linear models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ppca_tfp.base import frames
from ppca_tfp.base.arguments import check_between, check_count
from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, scatter
from ppca_tfp.typing import TableLike

_IMAGES_A_ROW = 8


def spectrum(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the variance along each axis, any eigenvalues left out, and the noise level."""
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
    ax.set(xlabel="component", ylabel="variance", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def distortion(model: PCA, ax: Axes | None = None) -> Axes:
    """Plot a row's mean squared reconstruction error against the number of axes kept."""
    if not isinstance(model, PCA):
        raise TypeError(f"The distortion is that of a PCA; got a {type(model).__name__}.")
    ax = axes_or_new(ax)
    kept = model.n_components_
    ax.plot(model.distortion_)
    ax.plot(kept, model.distortion_[kept], "o", color="C1", label=f"{kept} kept", clip_on=False)
    ax.set(xlabel="components kept", ylabel="mean squared distance", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def latent_scatter(
    model: Any,
    X: TableLike,
    labels: ArrayLike | None = None,
    *,
    dimensions: tuple[int, int] = (0, 1),
    level: float = 0.9,
    n_ellipses: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Plot the rows' posterior means, with ellipses that hold `level` of the posterior.

    Up to `n_ellipses` rows get one, spaced evenly from the least uncertain row to the most.
    """
    check_between("level", level, 0, 1)
    mean, covariance = model.posterior(X)
    if mean.shape[1] < 2:
        raise ValueError("A latent scatter needs a model with at least 2 components.")
    shown = [check_count("dimensions", index, 0, mean.shape[1] - 1) for index in dimensions]
    mean, covariance = mean[:, shown], covariance[:, shown][:, :, shown]
    ax = axes_or_new(ax, (6.0, 4.8))
    colours = scatter(ax, mean, labels)
    ranks = np.linspace(0, len(mean) - 1, min(n_ellipses, len(mean))).astype(int)
    rows = np.argsort(np.linalg.det(covariance))[ranks]
    variances, axes = np.linalg.eigh(covariance[rows])
    radius = np.sqrt(-2 * np.log1p(-level))
    diameters = 2 * radius * np.sqrt(np.maximum(variances, 0))
    ellipses = EllipseCollection(
        diameters[:, 0],
        diameters[:, 1],
        np.degrees(np.arctan2(axes[:, 1, 0], axes[:, 0, 0])),
        units="xy",
        offsets=mean[rows],
        offset_transform=ax.transData,
        facecolors="none",
        edgecolors=colours[rows],
        linewidths=0.8,
    )
    ax.add_collection(ellipses, autolim=False)
    reach = radius * np.sqrt(covariance[rows].diagonal(axis1=1, axis2=2))
    ax.update_datalim([*(mean[rows] - reach), *(mean[rows] + reach)])
    ax.autoscale_view()
    ax.set(xlabel=f"$z_{{{shown[0] + 1}}}$", ylabel=f"$z_{{{shown[1] + 1}}}$")
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def component_images(
    model: Any, shape: tuple[int, int], n_images: int = 16, ax: Axes | None = None
) -> Axes:
    """Show the first components as images of `shape`: red is positive and blue negative."""
    components = frames.as_array(model.components_)[: check_count("n_images", n_images, 1)]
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
