"""An axis of a table's columns."""

from collections.abc import Iterable

from bokeh.models import FixedTicker, NoOverlap, PlainText
from bokeh.plotting import figure

from ppca_tfp.plots.names import shortened


def name_columns(plot: figure, names: Iterable[str], step: int = 1) -> None:
    """Write names at 0, step, 2 step, ... across a plot, as many as there is room for."""
    labels = {step * place: PlainText(shortened(name, 16)) for place, name in enumerate(names)}
    plot.xaxis.update(
        ticker=FixedTicker(ticks=list(labels)),
        major_label_overrides=labels,
        major_label_orientation="vertical",
        major_label_policy=NoOverlap(min_distance=0),
    )
