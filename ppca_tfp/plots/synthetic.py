"""The plot of a check on synthetic rows."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ppca_tfp.analysis.synthetic_check import SyntheticReport
from ppca_tfp.arguments import check_count
from ppca_tfp.plots.canvas import scatter
from ppca_tfp.plots.names import literals, room_for


def synthetic_report(report: SyntheticReport, *, n_columns: int = 15) -> np.ndarray:
    """Plot what `check_synthetic` found: columns, associations, and nearness to the real rows.

    The `n_columns` that differ most are drawn. Returns three Axes.
    """
    if not isinstance(report, SyntheticReport):
        raise TypeError(
            f"This plot needs what check_synthetic returns; got {type(report).__name__}."
        )
    shown = report.columns.nlargest(check_count("n_columns", n_columns, 1), "distance")[::-1]
    size = 11.5 + room_for(shown.index), max(3.8, 1.2 + 0.18 * len(shown))
    figure, axes = plt.subplots(1, 3, figsize=size, layout="constrained")
    figure.suptitle(f"A classifier tells synthetic rows from real ones with AUC {report.auc:.2f}")

    places = np.arange(len(shown))
    axes[0].barh(places, shown["distance"], height=0.7, label="synthetic")
    if "unseen_distance" in shown:
        axes[0].plot(shown["unseen_distance"], places, "o", color="C1", ms=4, label="unseen")
        axes[0].legend(loc="lower right")
    axes[0].set_yticks(places, literals(shown.index))
    axes[0].set(xlabel="distance from the real distribution", title="Columns")

    scatter(axes[1], report.associations[["real", "synthetic"]].to_numpy())
    axes[1].axline((0, 0), slope=1, color="0.3", linewidth=0.8)
    axes[1].set(xlabel="real association", ylabel="synthetic association", title="Pairs of columns")
    _nearness(axes[2], report)
    return axes


def _nearness(ax: Axes, report: SyntheticReport) -> None:
    for role, distances in report.nearest.items():
        ax.ecdf(distances, label="other real" if role == "real" else role)
    title = f"{report.copies:.1%} copies"
    if "unseen" in report.nearest:
        title += f", {report.nearer_to_training:.0%} nearer to training"
    ax.set(xlabel="distance to the nearest training row", ylabel="share of rows", title=title)
    ax.legend(frameon=False, loc="lower right")
