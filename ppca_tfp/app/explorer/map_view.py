"""The map in the page: points, nodes, colours and the tools that select."""

from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import (
    BoxSelectTool,
    ColumnDataSource,
    Div,
    HoverTool,
    LassoSelectTool,
    SaveTool,
    TapTool,
)
from bokeh.plotting import figure

from ppca_tfp.app.explorer.legend import legend
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.plane import Plane
from ppca_tfp.app.explorer.session import CLUSTER, Session
from ppca_tfp.app.explorer.sphere import Globe
from ppca_tfp.plots.canvas import shuffled
from ppca_tfp.typing import Array

# Without WebGL, about this many points are drawn while the map is being dragged.
_POINTS_IN_MOTION = 4000


class MapView:
    """Draws two coordinates of one map, or its sphere, in a square of `side` pixels."""

    def __init__(self, session: Session, link: Link, side: int) -> None:
        fitted = session.require_map()
        self._map, self._axes, self._link = fitted, session.axes, link
        n_rows = len(fitted.coordinates)
        self._row_of_point = shuffled(n_rows)
        self._plot = figure(
            name="map",
            frame_width=side,
            frame_height=side,
            tools=[],
            toolbar_location="above",
            output_backend="webgl",
            lod_threshold=2 * _POINTS_IN_MOTION,
            lod_factor=max(n_rows // _POINTS_IN_MOTION, 1),
        )
        self._plot.toolbar.logo = None
        self._surface: Globe | Plane = (
            Globe(self._plot, fitted.coordinates, session.camera)
            if fitted.is_sphere
            else Plane(self._plot)
        )
        self._legend = Div(name="legend", disable_math=True, width=side + 50)
        self._nodes = ColumnDataSource(name="nodes")
        self._add_tools(self._draw_points(), self._draw_nodes())
        self.layout = column(self._plot, self._legend)

    def show(self, session: Session, changes: set[str]) -> None:
        """Send the browser only what has changed."""
        if "colour" in changes or ("threshold" in changes and session.colour == CLUSTER):
            colouring = session.colouring(session.colour)
            self._legend.text = legend(colouring)
            packed = np.round(255 * colouring.colours) @ 256 ** np.arange(3, -1, -1)  # 0xRRGGBBAA
            self._points.data["colour"] = packed.astype(np.uint32)[self._row_of_point]
        if "selected" in changes:
            points = np.flatnonzero(np.isin(self._row_of_point, session.selected))
            _select(self._points, points.tolist())
            _select(self._nodes, list(session.nodes))
        if "camera" in changes:
            self._surface.show(session.camera)

    def _columns(self, places: Array, heights: Array) -> dict[str, Any]:
        """Return where to draw `places` (n, M). A map with one coordinate goes up by `heights`."""
        if isinstance(self._surface, Globe):
            return self._surface.columns(places)
        across, up = self._axes
        return {"across": places[:, across], "up": places[:, up] if up != across else heights}

    def _draw_points(self) -> Any:
        n_rows = len(self._row_of_point)
        places = self._map.spread_coordinates()[self._row_of_point]
        columns = self._columns(places, self._row_of_point.astype(np.float64))
        self._points = ColumnDataSource(
            columns | {"colour": np.zeros(n_rows, np.uint32)}, name="points"
        )
        self._link.on_change(self._points.selected, "indices", self._points_picked)
        across, up = (self._map.axis_names[axis] for axis in self._axes)
        self._plot.xaxis.axis_label = across
        self._plot.yaxis.axis_label = up if up != across else "position in the table"
        self._plot.grid.visible = False
        return self._plot.scatter(
            "across",
            "up",
            source=self._points,
            size=float(np.clip(220 / np.sqrt(n_rows), 3, 8)),
            fill_color="colour",
            line_color=None,
            fill_alpha=float(np.clip(110 / np.sqrt(n_rows), 0.35, 0.85)),
            selection_fill_alpha=0.95,
            nonselection_fill_alpha=float(np.clip(28 / np.sqrt(n_rows), 0.06, 0.25)),
        )

    def _draw_nodes(self) -> Any:
        nodes, node_of_row = self._map.nodes, self._map.group_of_row
        if nodes is None or node_of_row is None:
            return None
        columns = self._columns(nodes, np.zeros(len(nodes)))
        counts = np.bincount(node_of_row, minlength=len(nodes))
        self._nodes.data = columns | {"rows": counts}
        self._link.on_change(self._nodes.selected, "indices", self._nodes_picked)
        self._plot.scatter(
            "across", "up", source=self._nodes, size=2, color="#30343b", alpha=0.3,
            nonselection_alpha=0.3, line_width=0,
        )  # fmt: skip
        # These rings are larger targets for the pointer, and show only when selected.
        return self._plot.scatter(
            "across",
            "up",
            source=self._nodes,
            size=float(np.clip(0.75 * self._plot.frame_width / np.sqrt(len(nodes)), 6, 18)),
            fill_color=None,
            line_color="#111",
            line_width=1.5,
            line_alpha=0,
            nonselection_line_alpha=0,
            selection_line_alpha=1,
        )

    def _add_tools(self, points: Any, nodes: Any) -> None:
        lasso = LassoSelectTool(renderers=[points], continuous=False)
        tools = [lasso, BoxSelectTool(renderers=[points])]
        tools.append(TapTool(renderers=[nodes or points], mode="replace"))
        if nodes:
            tips = [("node", "$index"), ("rows", "@rows")]
            tools.append(HoverTool(renderers=[nodes], tooltips=tips, visible=False))
        sources = [self._points, self._nodes] if nodes else [self._points]
        movers = self._surface.move_with_hand(sources, self._link)
        self._plot.add_tools(*tools, *movers, SaveTool())
        self._plot.toolbar.active_drag = movers[0] if self._map.is_sphere else lasso

    def _points_picked(self, session: Session, points: list[int]) -> Session:
        return session.with_selection(self._row_of_point[np.asarray(points, np.intp)])

    def _nodes_picked(self, session: Session, nodes: list[int]) -> Session:
        return session.with_selection(self._map.rows_of(nodes), tuple(nodes))


def _select(source: ColumnDataSource, indices: list[int]) -> None:
    """Leave alone a selection that the browser made, since the hand may be adding to it."""
    if set(source.selected.indices) != set(indices):
        source.selected.indices = indices
