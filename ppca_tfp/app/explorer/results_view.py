"""All that the page shows of a fit: the map, its colours, the profiles and the threshold."""

from dataclasses import replace

import numpy as np
from bokeh.events import ButtonClick
from bokeh.layouts import column, row
from bokeh.models import Button, Column, Select

from ppca_tfp.app.explorer.layouts import stack, wrapping_row
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.map_view import MapView
from ppca_tfp.app.explorer.profile_view import ProfileView
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.threshold_view import ThresholdView
from ppca_tfp.plots.names import shortened


class ResultsView:
    """Shows one map, in a square of `side` pixels."""

    def __init__(self, session: Session, link: Link, side: int) -> None:
        self._link, self._side = link, side
        fitted = session.require_map()
        self._names = names = fitted.axis_names
        self._axes = [
            Select(name=title, title=title, options=list(names), width=60)
            for title in ("Across", "Up")
        ]
        for axis in self._axes:
            axis.visible = len(names) > 2 and not fitted.is_sphere
            link.on_change(axis, "value", self._axes_chosen)
        self._colour = Select(name="colour", title="Colour by", width=min(side - 200, 230))
        link.bind(self._colour, "value", "colour")
        clear = Button(label="Clear selection", align="end")
        link.on_event(clear, ButtonClick, lambda old, _: old.with_selection(np.empty(0, np.intp)))
        self._profiles = ProfileView(session, height=side // 2 + 100)
        self._threshold: ThresholdView | None = None
        self._map_slot, self._cluster_slot = Column(), stack()
        self.show(session, session.changes_since(None))
        self.layout = wrapping_row(
            column(row(self._colour, *self._axes, clear), self._map_slot),
            column(
                self._profiles.plot,
                self._cluster_slot,
                spacing=10,
                styles={"flex": "1 1 240px", "min-width": "0", "max-width": "640px"},
            ),
            spacing=10,
        )

    def show(self, session: Session, changes: set[str]) -> None:
        """Bring each part up to date. The clusters come later than the map."""
        if "clustering" in changes:
            labels = session.colourings()
            self._colour.options = [(key, shortened(label)) for key, label in labels.items()]
            if session.clustering is not None:
                self._threshold = ThresholdView(session, self._link, height=self._side // 3)
                self._cluster_slot.children = [self._threshold.layout]
        self._colour.value = session.colour
        if self._threshold and "threshold" in changes:
            self._threshold.show(session)
        if "selected" in changes:
            self._profiles.show(session)
        if "axes" not in changes:
            return self._map.show(session, changes)
        for axis, place in zip(self._axes, session.axes, strict=True):
            axis.value = self._names[place]
        self._map: MapView = MapView(session, self._link, self._side)
        self._map.show(session, session.changes_since(None))
        self._map_slot.children = [self._map.layout]

    def _axes_chosen(self, session: Session, name: str) -> Session:
        across, up = (self._names.index(axis.value) for axis in self._axes)
        return replace(session, axes=(across, up), camera=())
