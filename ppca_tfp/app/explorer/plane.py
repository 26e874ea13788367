"""A flat map's panning and zooming."""

from dataclasses import replace
from typing import Any

import numpy as np
from bokeh.events import RangesUpdate
from bokeh.models import ColumnDataSource, PanTool, Range1d, ResetTool, WheelZoomTool
from bokeh.plotting import figure

from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.session import Camera, Session

_MARGIN = 0.05


class Plane:
    """Its camera is the left, right, bottom and top edges of what is in view."""

    def __init__(self, plot: figure) -> None:
        self._plot = plot
        self._camera: Camera = ()

    def move_with_hand(self, sources: list[ColumnDataSource], link: Link) -> list[Any]:
        """Frame all that these sources hold, and return the tools that move the frame."""
        self._plot.x_range, self._plot.y_range = (
            _range_round(np.concatenate([source.data[axis] for source in sources]))
            for axis in ("across", "up")
        )
        link.on_event(self._plot, RangesUpdate, self._moved)
        zoom = WheelZoomTool()
        # In a notebook, the wheel must scroll.
        self._plot.toolbar.active_scroll = None if link.is_inline else zoom
        return [PanTool(), zoom, ResetTool()]

    def show(self, camera: Camera) -> None:
        """Move to where another tab, or this one before a reload, was looking."""
        if camera != self._camera:
            self._camera = left, right, bottom, top = camera
            self._plot.x_range.update(start=left, end=right)
            self._plot.y_range.update(start=bottom, end=top)

    def _moved(self, session: Session, event: Any) -> Session:
        self._camera = event.x0, event.x1, event.y0, event.y1
        return replace(session, camera=self._camera)


def _range_round(places: np.ndarray) -> Range1d:
    low, high = float(np.nanmin(places)), float(np.nanmax(places))
    margin = _MARGIN * (high - low) or 1.0
    start, end = low - margin, high + margin
    return Range1d(start, end, reset_start=start, reset_end=end)
