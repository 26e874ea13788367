"""The clustering threshold: a slider, under the count of clusters that each threshold gives."""

from collections.abc import Callable

import numpy as np
from bokeh.layouts import column
from bokeh.models import CustomJS, CustomJSTickFormatter, Slider, Span
from bokeh.plotting import figure

from ppca_tfp.app.explorer.session import Session

_STEPS = 500


class ThresholdView:
    """Cuts the session's clustering where the slider is let go, and then calls `changed`."""

    def __init__(self, session: Session, changed: Callable[[], None]) -> None:
        self._session, self._changed = session, changed
        heights = np.sort(session.clustering.linkage_[:, 2])
        # The slider holds the square root, to spread out the many merges that cost almost nothing.
        end = 1.05 * np.sqrt(max(heights.max(initial=0), session.threshold)) or 1.0
        plot = figure(
            sizing_mode="stretch_width",
            height=170,
            x_range=(0, end),
            y_axis_type="log",
            y_axis_label="clusters",
            toolbar_location=None,
            tools=[],
        )
        squared = CustomJSTickFormatter(code="return `${+(tick * tick).toPrecision(3)}`")
        plot.xaxis.formatter = squared
        plot.yaxis.formatter = CustomJSTickFormatter(code="return `${+tick.toPrecision(3)}`")
        plot.axis.minor_tick_line_color = None
        counts = np.append(np.arange(len(heights) + 1, 0, -1), 1)
        plot.step([0, *np.sqrt(heights), end], counts, mode="after", color="#1f77b4", line_width=2)
        place = float(np.sqrt(session.threshold))
        mark = Span(location=place, dimension="height", line_color="#d9480f", syncable=False)
        plot.add_layout(mark)
        self._slider = Slider(
            name="threshold", start=0, end=end, step=end / _STEPS, value=place, format=squared
        )
        self._slider.update(tooltips=False, sizing_mode="stretch_width", margin=(0, 10, 10, 60))
        follow = CustomJS(args={"mark": mark}, code="mark.location = cb_obj.value")
        self._slider.js_on_change("value", follow)
        self._slider.on_change("value_throttled", self._moved)
        self._show_count()
        self.layout = column(plot, self._slider, sizing_mode="stretch_width")

    def _moved(self, attr: str, old: object, place: float) -> None:
        self._session.threshold = place**2
        self._show_count()
        self._changed()

    def _show_count(self) -> None:
        count = self._session.clustering.count_clusters(self._session.threshold)
        self._slider.title = f"{count:,} cluster{'s' * (count != 1)} at negentropy"
