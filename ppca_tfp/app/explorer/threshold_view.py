"""The clustering threshold: a slider, under the count of clusters that each threshold gives."""

from dataclasses import replace

import numpy as np
from bokeh.models import CustomJS, CustomJSTickFormatter, NoOverlap, Slider, Span
from bokeh.plotting import figure

from ppca_tfp.app.explorer.layouts import stack
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.session import CLUSTER, Session

_STEPS = 500

# The browser counts for itself, so that the count follows the hand.
_COUNT = """
const count = 1 + roots.filter(root => root > tick).length
const clusters = count == 1 ? "cluster" : "clusters"
return `${count.toLocaleString("en")} ${clusters} at negentropy ${+(tick * tick).toPrecision(3)}`
"""


class ThresholdView:
    """Cuts the session's clustering where the slider is let go, and colours the map by it."""

    def __init__(self, session: Session, link: Link, height: int) -> None:
        heights = np.sort(session.clustering.linkage_[:, 2])
        # The slider holds the square root, to spread out the many merges that cost almost nothing.
        end = 1.05 * np.sqrt(max(heights.max(initial=0), session.threshold)) or 1.0
        plot = figure(
            sizing_mode="stretch_width",
            height=height,
            x_range=(0, end),
            y_axis_type="log",
            y_axis_label="clusters",
            toolbar_location=None,
            tools=[],
        )
        squared = CustomJSTickFormatter(code="return `${+(tick * tick).toPrecision(3)}`")
        plot.xaxis.update(formatter=squared, major_label_policy=NoOverlap(min_distance=8))
        plot.yaxis.formatter = CustomJSTickFormatter(code="return `${+tick.toPrecision(3)}`")
        plot.yaxis.ticker = [lead * 10**power for power in range(5) for lead in (1, 3)]
        plot.axis.minor_tick_line_color = None
        counts = np.append(np.arange(len(heights) + 1, 0, -1), 1)
        plot.step([0, *np.sqrt(heights), end], counts, mode="after", color="#1f77b4", line_width=2)
        place = float(np.sqrt(session.threshold))
        mark = Span(location=place, dimension="height", line_color="#d9480f", syncable=False)
        plot.add_layout(mark)
        count = CustomJSTickFormatter(args={"roots": np.sqrt(heights).tolist()}, code=_COUNT)
        self._slider = Slider(
            name="threshold", start=0, end=end, step=end / _STEPS, value=place, format=count
        )
        self._slider.update(tooltips=False, sizing_mode="stretch_width", margin=(0, 10, 10, 60))
        follow = CustomJS(args={"mark": mark}, code="mark.location = cb_obj.value")
        self._slider.js_on_change("value", follow)
        link.on_change(
            self._slider,
            "value_throttled",
            lambda session, place: replace(session, threshold=place**2, colour=CLUSTER),
        )
        self.layout = stack(plot, self._slider)

    def show(self, session: Session) -> None:
        """Put the slider at the session's threshold."""
        self._slider.value = float(np.sqrt(session.threshold))
