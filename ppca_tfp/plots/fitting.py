"""Plots of how a fit went."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ppca_tfp.linear.pca import PCA
from ppca_tfp.plots.canvas import axes_or_new, count_along_x, require
from ppca_tfp.plots.names import literals

_MOST_STEPS_MARKED = 40
_NATS = "nats per observed cell"
_OBJECTIVES = {
    "KMeans": ("−inertia", "share of one cluster's"),
    "SOM": ("−squared distance to the best node", "per observed cell"),
    "Autoencoder": ("−mean squared error", "share of the variance"),
}


def trace(models: Any, *, ax: Axes | None = None) -> Axes:
    """Plot what a fit maximised at each step, for a model or a dict of them."""
    named = models if isinstance(models, Mapping) else {"": models}
    if not named:
        raise ValueError("models must be a fitted model, or a dict of them; got an empty dict.")
    for model in named.values():
        require(model, "history_", "a model that keeps the history_ of its fit")
    ax = axes_or_new(ax)
    histories = [model.history_ for model in named.values()]
    lines = []
    for history in histories:
        marker = "o" if len(history) <= _MOST_STEPS_MARKED else ""
        steps = np.arange(1, len(history) + 1)
        lines += ax.plot(steps, history, marker=marker, markersize=4, linewidth=1.2)
    if max(map(len, histories)) > 10 * min(map(len, histories)):
        ax.set_xscale("log")
    else:
        count_along_x(ax)
    quantities, units = zip(*map(_objective, named.values()), strict=True)
    quantity, unit = (" or ".join(dict.fromkeys(parts)) for parts in (quantities, units))
    ax.set_xlabel("step")
    ax.set_ylabel(f"{quantity}\n({unit})", wrap=True)
    ax.ticklabel_format(axis="y", useOffset=False)
    if isinstance(models, Mapping):
        ax.legend(lines, literals([*named]), frameon=False)
    return ax


def _objective(model: Any) -> tuple[str, str]:
    """Name what a model's `history_` holds, and its unit."""
    name, method = type(model).__name__, getattr(model, "method_", getattr(model, "method", None))
    if isinstance(model, PCA):
        is_em = model.solver_ == "em"
        return "−log of the variance left" if is_em else "variance captured", "share of the total"
    if name in _OBJECTIVES:
        return _OBJECTIVES[name]
    if method in ("vi", "vb", "hmc"):
        return "log joint density" if method == "hmc" else "ELBO", _NATS
    has_prior = name == "BayesianPCA" or hasattr(model, "predict_proba")
    return "penalised log-likelihood" if has_prior else "log-likelihood", _NATS
