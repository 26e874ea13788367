"""What the plots share: axes, text that stays text, and scatters that stay readable."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from ppca_tfp.typing import Array

_MOST_CLASSES = 20


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 4.0), **subplot: Any) -> Axes:
    """Return `ax`, or the axes of a new figure."""
    if ax is None:
        ax = plt.figure(figsize=size, layout="constrained").add_subplot(**subplot)
    return ax


def literal(text: object) -> str:
    """Escape a user's label, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def scatter(ax: Axes, points: Array, labels: Any = None) -> Array:
    """Draw points (N, 2) or (N, 3), smaller and fainter the more there are.

    Labels (N,) that are classes get a legend, and other numbers a colour bar. Returns the
    colour of each point, (N, 4).
    """
    n_points = len(points)
    colours = to_rgba_array(["C0"]).repeat(n_points, axis=0)
    if labels is not None:
        labels = pd.Series(labels)
        if len(labels) != n_points:
            raise ValueError(f"There are {n_points} rows but {len(labels)} labels.")
        is_quantity = labels.dtype.kind in "fiu" and labels.nunique() > _MOST_CLASSES
        colours = (_colour_by_value if is_quantity else _colour_by_class)(ax, labels)
    # Sorted tables would otherwise bury their first classes under their last.
    order = np.random.default_rng(0).permutation(n_points)
    ax.scatter(  # type: ignore[misc]
        *points[order].T,
        c=colours[order],
        s=np.clip(600 / np.sqrt(n_points + 1), 1, 24),
        alpha=np.clip(60 / np.sqrt(n_points + 1), 0.15, 0.85),
        linewidths=0,
        rasterized=n_points > 5000,
    )
    return colours


def _colour_by_value(ax: Axes, labels: pd.Series) -> Array:
    values = labels.to_numpy(np.float64, na_value=np.nan)
    colour_map = plt.get_cmap("viridis").with_extremes(bad="0.7")
    scale = plt.cm.ScalarMappable(plt.Normalize(np.nanmin(values), np.nanmax(values)), colour_map)
    ax.figure.colorbar(scale, ax=ax, label=literal(labels.name or ""))
    return scale.to_rgba(values)


def _colour_by_class(ax: Axes, labels: pd.Series) -> Array:
    codes, classes = pd.factorize(labels, sort=True, use_na_sentinel=False)
    palette = plt.get_cmap("tab10" if len(classes) <= 10 else "tab20")
    colours = palette(np.arange(len(classes)) % palette.N)
    if len(classes) <= _MOST_CLASSES:
        ax.legend(
            [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours],
            [literal(name) for name in classes],
            title=literal(labels.name or ""),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
        )
    return colours[codes]
