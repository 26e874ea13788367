"""A globe that turns in the browser, with no round trip to the server."""

from dataclasses import replace
from typing import Any

import numpy as np
from bokeh.events import Pan, PanEnd, PanStart
from bokeh.models import ColumnDataSource, CustomJS, PanTool, Range1d
from bokeh.plotting import figure

from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.session import Camera
from ppca_tfp.typing import Array

# `rotation` holds the screen's axes (right, up, toward the viewer) as its rows. The far side gets
# no place on the screen, so that it is neither drawn nor caught by the lasso.
_PROJECT = """
const {x: rx, y: ry, z: rz} = rotation.data
for (const source of sources) {
  const {x, y, z, across, up} = source.data
  for (let i = 0; i < x.length; i++) {
    const is_near = rx[2] * x[i] + ry[2] * y[i] + rz[2] * z[i] >= 0
    across[i] = is_near ? rx[0] * x[i] + ry[0] * y[i] + rz[0] * z[i] : NaN
    up[i] = is_near ? rx[1] * x[i] + ry[1] * y[i] + rz[1] * z[i] : NaN
  }
  source.change.emit()
}
"""

# A change in place stays in the browser. The server hears of the turn when the hand lets go.
_TURN = """
if (!hand.active) return
const last = cb_obj.event_name == "panstart" ? cb_obj : hand.last_place ?? cb_obj
hand.last_place = {sx: cb_obj.sx, sy: cb_obj.sy}
for (const [axis, pixels] of [[0, cb_obj.sx - last.sx], [1, last.sy - cb_obj.sy]]) {
  const cos = Math.cos(pixels / radius), sin = Math.sin(pixels / radius)
  for (const r of Object.values(rotation.data))
    [r[axis], r[2]] = [cos * r[axis] + sin * r[2], cos * r[2] - sin * r[axis]]
}
project.execute(rotation)
if (cb_obj.event_name == "panend") rotation.setv({data: {...rotation.data}}, {check_eq: false})
"""

_REACH = 1.04


class Globe:
    """Turns a figure into a view of the unit sphere, which first faces the bulk of `points`.

    Its camera is the nine entries of its rotation.
    """

    def __init__(self, plot: figure, points: Array, camera: Camera) -> None:
        self._rotation = np.reshape(camera, (3, 3)) if camera else facing(points.mean(axis=0))
        self._turn = ColumnDataSource(_by_column(self._rotation))
        # The ranges cannot move, which leaves the pan tool free to mean "turn".
        plot.x_range = Range1d(-_REACH, _REACH, bounds="auto")
        plot.y_range = Range1d(-_REACH, _REACH, bounds="auto")
        plot.axis.visible = plot.grid.visible = False
        plot.outline_line_color = None
        plot.circle([0], [0], radius=1, fill_color="#f6f7f9", line_color="#9aa1ab")
        lines = ColumnDataSource(self.columns(_graticule()))
        plot.line("across", "up", source=lines, color="#d5d9df")
        self._sources = [lines]
        self._plot = plot

    def columns(self, points: Array) -> dict[str, Array]:
        """Return the columns of a data source for unit vectors (N, 3)."""
        seen = points @ self._rotation.T
        seen[seen[:, 2] < 0] = np.nan
        columns = np.hstack([points, seen[:, :2]]).T.astype(np.float32, order="C")
        return dict(zip(("x", "y", "z", "across", "up"), columns, strict=True))

    def move_with_hand(self, sources: list[ColumnDataSource], link: Link) -> list[Any]:
        """Return the tool that turns the globe and these sources, which came from `columns`."""
        hand = PanTool(description="Turn the sphere")
        shared = {"rotation": self._turn}
        project = CustomJS(code=_PROJECT, args=shared | {"sources": self._sources + sources})
        radius = (self._plot.frame_width or 0) / (2 * _REACH)
        turn = CustomJS(
            code=_TURN, args=shared | {"hand": hand, "radius": radius, "project": project}
        )
        for event in (PanStart, Pan, PanEnd):
            self._plot.js_on_event(event, turn)
        self._turn.js_on_change("data", project)
        link.on_change(self._turn, "data", lambda session, _: replace(session, camera=self._camera))
        return [hand]

    def show(self, camera: Camera) -> None:
        """Turn as another tab has."""
        if camera and camera != self._camera:
            self._turn.data = _by_column(np.reshape(camera, (3, 3)))

    @property
    def _camera(self) -> Camera:
        return tuple(np.column_stack([self._turn.data[axis] for axis in "xyz"]).ravel())


def _by_column(rotation: Array) -> dict[str, Any]:
    return dict(zip("xyz", rotation.T.tolist(), strict=True))


def facing(direction: Array) -> Array:
    """Return the rotation (3, 3) that brings `direction` toward the viewer, with +z upward."""
    longitude = np.arctan2(direction[1], direction[0])
    latitude = np.arctan2(direction[2], np.hypot(*direction[:2]))
    toward = _unit_vectors(longitude, latitude)
    right = np.array([-np.sin(longitude), np.cos(longitude), 0])
    return np.array([right, np.cross(toward, right), toward])


def _unit_vectors(longitude: Array | float, latitude: Array | float) -> Array:
    ring = np.cos(latitude)
    parts = ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def _graticule() -> Array:
    """Circles of longitude and latitude every 30°, as one path broken by NaN."""
    around = np.append(np.radians(np.arange(0, 361, 2)), np.nan)
    meridians = [_unit_vectors(angle, around) for angle in np.radians(range(0, 180, 30))]
    parallels = [_unit_vectors(around, angle) for angle in np.radians(range(-60, 61, 30))]
    return np.vstack(meridians + parallels)
