"""The selection's column profiles, against those of the whole table."""

import math
from typing import Any

import numpy as np
from bokeh.models import ColumnDataSource
from bokeh.plotting import figure

from ppca_tfp.app.explorer.column_axis import name_columns
from ppca_tfp.app.explorer.session import Session

_MOST_ROWS_TRACED = 25
_MOST_COLUMNS_PROFILED = 200
_ALL, _SELECTED = "#8a919c", "#d9480f"


class ProfileView:
    """The median and the 10% to 90% band of each column, for the selection and for all rows."""

    def __init__(self, session: Session, height: int) -> None:
        modelled = session.require_map().data.columns
        self._shown = slice(None, None, math.ceil(len(modelled) / _MOST_COLUMNS_PROFILED))
        names = modelled[self._shown]
        self.plot = figure(
            title="Median and 10–90% band",
            y_axis_label="standard deviations",
            sizing_mode="stretch_width",
            height=height,
            toolbar_location=None,
            tools=[],
        )
        name_columns(self.plot, names)
        if len(names) < len(modelled):
            self.plot.xaxis.axis_label = f"one column in {self._shown.step}"
        self.plot.xgrid.visible = False
        self._traces = ColumnDataSource({"columns": [], "values": []})
        self._band = ColumnDataSource(name="profile")
        self.show(session)
        self._draw_band(ColumnDataSource(self._quantiles(session, slice(None))), _ALL, "all rows")
        self.plot.multi_line("columns", "values", source=self._traces, color=_SELECTED, alpha=0.25)
        self._draw_band(self._band, _SELECTED, "selection")
        self.plot.legend.update(orientation="horizontal", border_line_color=None, padding=0)
        self.plot.add_layout(self.plot.legend[0], "below")

    def show(self, session: Session) -> None:
        """Draw the current selection; a small one also row by row."""
        rows = session.selected
        self._band.data = self._quantiles(session, rows)
        few = rows if len(rows) <= _MOST_ROWS_TRACED else rows[:0]
        traced = session.require_map().standardised[few, self._shown]
        columns = [np.arange(traced.shape[1])] * len(traced)
        self._traces.data = {"columns": columns, "values": list(traced)}

    def _quantiles(self, session: Session, rows: Any) -> dict[str, Any]:
        low, median, high = session.profile(rows, self._shown)
        return {"column": np.arange(len(median)), "low": low, "median": median, "high": high}

    def _draw_band(self, source: ColumnDataSource, colour: str, label: str) -> None:
        # One bar a column, since a column with no observed cell would tear a continuous band.
        self.plot.vbar(
            "column", 0.7, "high", "low", source=source, fill_color=colour, fill_alpha=0.22,
            line_color=None,
        )  # fmt: skip
        self.plot.line(
            "column", "median", source=source, color=colour, line_width=2, legend_label=label
        )
        self.plot.scatter("column", "median", source=source, color=colour, size=4)
