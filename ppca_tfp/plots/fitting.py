"""Plots of how a fit went."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ppca_tfp.plots.canvas import axes_or_new, literal

_MOST_STEPS_MARKED = 40


def trace(models: Any, ax: Axes | None = None) -> Axes:
    """Plot the objective (log-likelihood or ELBO) at each step, for a model or a dict of them."""
    named = models if isinstance(models, Mapping) else {None: models}
    histories = [model.history_ for model in named.values()]
    ax = axes_or_new(ax)
    for name, history in zip(named, histories, strict=True):
        marker = "o" if len(history) <= _MOST_STEPS_MARKED else ""
        steps = np.arange(1, len(history) + 1)
        ax.plot(steps, history, marker=marker, markersize=4, linewidth=1.2, label=literal(name))
    lengths = [len(history) for history in histories]
    if max(lengths) > 10 * min(lengths):
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="step", ylabel="objective per observed cell")
    ax.ticklabel_format(axis="y", useOffset=False)
    if isinstance(models, Mapping):
        ax.legend(frameon=False)
    return ax
