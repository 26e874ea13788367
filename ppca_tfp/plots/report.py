"""What an Imputer expects of itself."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ppca_tfp.base.arguments import check_count
from ppca_tfp.plots.canvas import axes_or_new, literal
from ppca_tfp.workflows.imputer.fitting import REPORTED_LEVEL


def imputer_report(imputer: Any, *, n_columns: int = 30, ax: Axes | None = None) -> Axes:
    """Plot each column's error on the Imputer's own hidden cells, with its intervals' coverage.

    Of a wider table, the `n_columns` with the most gaps are drawn.
    """
    check_is_fitted(imputer)
    report = imputer.report_[imputer.report_["hidden"] > 0]
    if report.empty:
        raise ValueError("The table was too small to hide cells from, so there is nothing to plot.")
    shown = report.nlargest(check_count("n_columns", n_columns, 1), "missing")
    shown = shown.sort_values("relative_rmse")
    places = np.arange(len(shown))

    ax = axes_or_new(ax, (6.5, 1.5 + 0.24 * len(shown)))
    ax.barh(places, shown["relative_rmse"], color="C0", height=0.7)
    ax.axvline(1, color="0.3", linestyle="--", linewidth=0.8)
    names = [f"{literal(name)} ({share:.0%})" for name, share in shown["missing"].items()]
    ax.set_yticks(places, names)
    ax.set(
        xlabel="RMSE in standard deviations (1: no better than the mean)",
        ylabel="column (share missing)",
        ylim=(-0.6, len(shown) - 0.4),
        title="Error on hidden cells"
        + f": {len(shown)} of {len(report):,} columns" * (len(shown) < len(report)),
    )
    coverage = ax.secondary_yaxis("right")
    coverage.set_yticks(places, [f"{share:.0%}" for share in shown["coverage"]])
    coverage.set_ylabel(f"inside {REPORTED_LEVEL:.0%} intervals")
    coverage.tick_params(length=0)
    return ax
