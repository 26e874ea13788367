"""All that the page shows of a fit: the map, its colours, the profiles and the threshold."""

from collections.abc import Callable

from bokeh.layouts import column, row
from bokeh.models import Button, Column, Select, Spacer

from ppca_tfp.app.explorer.map_view import MapView
from ppca_tfp.app.explorer.profile_view import ProfileView
from ppca_tfp.app.explorer.session import CLUSTER, Session
from ppca_tfp.app.explorer.threshold_view import ThresholdView
from ppca_tfp.plots.names import shortened
from ppca_tfp.typing import Indices


class ResultsView:
    """Shows the session's map. It calls `selected` whenever the selection has changed.

    `colour` is the key of the colouring to start with, if this map offers it.
    """

    def __init__(
        self, session: Session, colour: str, selected: Callable[[], None], is_inline: bool
    ) -> None:
        self._session, self._selected, self._is_inline = session, selected, is_inline
        fitted = session.require_map()
        names = fitted.axis_names
        self._axes = [
            Select(name=title, title=title, options=list(names), value=name, width=60)
            for title, name in (("Across", names[0]), ("Up", names[:2][-1]))
        ]
        for axis in self._axes:
            axis.visible = len(names) > 2 and not fitted.is_sphere
            axis.on_change("value", lambda attr, old, new: self._draw_map())
        colour = colour if colour in session.colourings() else session.first_colouring()
        self.colour = Select(
            name="colour", title="Colour by", value=colour, width=150 if is_inline else 230
        )
        self.colour.on_change("value", lambda attr, old, new: self._recolour())
        clear = Button(label="Clear selection", align="end")
        clear.on_click(lambda: self._view.clear())
        self._profiles = ProfileView(session)
        self._map_slot, self._cluster_slot = Column(), column(Spacer(), sizing_mode="stretch_width")
        self._draw_map()
        self.show_clustering()
        self.layout = row(
            column(row(self.colour, *self._axes, clear), self._map_slot),
            column(
                self._profiles.plot,
                self._cluster_slot,
                spacing=10,
                styles={"flex": "1 1 260px", "min-width": "0", "max-width": "640px"},
            ),
            sizing_mode="stretch_width",
            styles={"flex-wrap": "wrap"},
            spacing=10,
        )

    def show_clustering(self) -> None:
        """Offer the clusters, which are found after the map is drawn."""
        labels = self._session.colourings()
        self.colour.options = [(key, shortened(label)) for key, label in labels.items()]
        if self._session.clustering is not None:
            threshold = ThresholdView(self._session, self._show_clusters)
            self._cluster_slot.children = [threshold.layout]

    def _draw_map(self) -> None:
        fitted = self._session.require_map()
        across, up = (fitted.axis_names.index(axis.value) for axis in self._axes)
        self._view = MapView(fitted, (across, up), self._select, self._is_inline)
        self._view.highlight(self._session.selected)
        self._recolour()
        self._map_slot.children = [self._view.layout]

    def _recolour(self) -> None:
        self._view.colour(self._session.colouring(self.colour.value))

    def _show_clusters(self) -> None:
        if self.colour.value == CLUSTER:
            self._recolour()
        self.colour.value = CLUSTER

    def _select(self, rows: Indices) -> None:
        self._session.select(rows)
        self._profiles.refresh()
        self._selected()
