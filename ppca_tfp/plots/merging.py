"""Plots of negentropy clustering."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ppca_tfp.plots.canvas import axes_or_new, plain_log_scale, require
from ppca_tfp.plots.colours import PALETTE
from ppca_tfp.topographic.negentropy import NegentropyClustering


def dendrogram(model: NegentropyClustering, *, ax: Axes | None = None) -> Axes:
    """Plot the merges, with each cluster in the colour of its label and the cut dashed.

    A leaf is as wide as its share of the rows. SciPy's version would give each the same width,
    and recurses too deeply for the long chains that a large map makes.
    """
    require(model, "linkage_", "a NegentropyClustering")
    n_leaves, children = len(model.leaves_), model.linkage_[:, :2].astype(np.intp)
    heights = np.append(np.zeros(n_leaves), model.linkage_[:, 2])
    sizes, labels = model.leaf_sizes_.tolist(), model.leaf_labels_.tolist()
    for first, second in children:
        sizes.append(sizes[first] + sizes[second])
        labels.append(labels[first] if labels[first] == labels[second] else -1)
    starts = np.zeros(len(sizes))
    for merged, (first, second) in reversed(list(enumerate(children, n_leaves))):
        starts[first], starts[second] = starts[merged], starts[merged] + sizes[first]
    middles = starts + np.array(sizes) / 2
    tops = heights[n_leaves:, None].repeat(2, axis=1)
    x = middles[children].repeat(2, axis=1)
    y = np.column_stack([heights[children[:, 0]], tops, heights[children[:, 1]]])
    colours = [
        PALETTE[label] if 0 <= label < len(PALETTE) else "0.3" for label in labels[n_leaves:]
    ]
    ax = axes_or_new(ax, (7.0, 4.0))
    ax.add_collection(LineCollection(list(np.dstack([x, y])), colors=colours, linewidths=0.8))
    ax.axhline(model.threshold_, color="0.3", linestyle="--", linewidth=1)
    ax.set(xlim=(0, sizes[-1]), ylim=(0, _top(model)), xlabel="rows", ylabel="negentropy")
    return ax


def cluster_counts(model: NegentropyClustering, *, ax: Axes | None = None) -> Axes:
    """Plot the number of clusters against the threshold. A wide plateau is a stable answer."""
    require(model, "linkage_", "a NegentropyClustering")
    ax = axes_or_new(ax)
    edges = np.r_[0, model.linkage_[:, 2], _top(model)]
    ax.stairs(np.arange(len(model.leaves_), 0, -1), edges, baseline=None)
    mark = f"{model.n_clusters_} chosen"
    ax.plot(model.threshold_, model.n_clusters_, "o", color="C1", markersize=8, label=mark)
    ax.set(xlabel="negentropy threshold", ylabel="clusters", xlim=(0, edges[-1]))
    plain_log_scale(ax)
    ax.legend()
    return ax


def _top(model: NegentropyClustering) -> float:
    return 1.15 * model.linkage_[:, 2].max(initial=model.threshold_) or 1.0
