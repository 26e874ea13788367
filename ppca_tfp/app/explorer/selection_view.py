"""The selected rows in the page: their column profiles, and the rows themselves."""

import math
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from bokeh.layouts import column
from bokeh.models import (
    ColumnDataSource,
    CustomJS,
    DataTable,
    FixedTicker,
    Paragraph,
    PlainText,
    ScientificFormatter,
    StringFormatter,
    TableColumn,
)
from bokeh.plotting import figure

from ppca_tfp.app.explorer.colours import shortened
from ppca_tfp.app.explorer.session import Session

MOST_ROWS_LISTED = 500
MOST_COLUMNS_LISTED = 60

_MOST_ROWS_TRACED = 25
_MOST_COLUMNS_PROFILED = 200
_MOST_TICKS = 30
_LONGEST_CELL = 300
_ALL, _SELECTED = "#8a919c", "#d9480f"


class Profiles:
    """The median and the 10% to 90% band of each column, for the selection and for all rows."""

    def __init__(self, session: Session, width: int) -> None:
        self._session = session
        modelled = session.require_map().data.columns
        self._shown = slice(None, None, math.ceil(len(modelled) / _MOST_COLUMNS_PROFILED))
        names = modelled[self._shown]
        self.plot = figure(
            title="Column profiles: median and 10–90% band, in standard deviations",
            width=width,
            height=400,
            toolbar_location=None,
            tools=[],
        )
        ticks = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
        self.plot.xaxis.ticker = FixedTicker(ticks=list(ticks))
        self.plot.xaxis.major_label_overrides = {
            tick: PlainText(shortened(names[tick], 16)) for tick in ticks
        }
        self.plot.xaxis.major_label_orientation = 1.0
        if len(names) < len(modelled):
            self.plot.xaxis.axis_label = f"one column in {self._shown.step}"
        self.plot.xgrid.visible = False
        self._traces = ColumnDataSource({"columns": [], "values": []})
        self._band = ColumnDataSource(name="profile")
        self.refresh()
        self._draw_band(ColumnDataSource(self._quantiles(slice(None))), _ALL, "all rows")
        self.plot.multi_line("columns", "values", source=self._traces, color=_SELECTED, alpha=0.25)
        self._draw_band(self._band, _SELECTED, "selection")
        self.plot.legend.update(orientation="horizontal", border_line_color=None, padding=0)
        self.plot.add_layout(self.plot.legend[0], "below")

    def refresh(self) -> None:
        """Draw the current selection; a small one also row by row."""
        rows = self._session.selected
        self._band.data = self._quantiles(rows)
        few = rows if len(rows) <= _MOST_ROWS_TRACED else rows[:0]
        traced = self._session.require_map().standardised[few, self._shown]
        columns = [np.arange(traced.shape[1])] * len(traced)
        self._traces.data = {"columns": columns, "values": list(traced)}

    def _quantiles(self, rows: Any) -> dict[str, Any]:
        low, median, high = self._session.profile(rows, self._shown)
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


class Rows:
    """A table of the selected rows, or of the first rows while none is selected."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._caption = Paragraph(name="caption", disable_math=True)
        self._source = ColumnDataSource(name="rows")
        self._table = DataTable(
            source=self._source,
            index_position=None,
            autosize_mode="none",
            selectable=False,
            reorderable=False,
            sizing_mode="stretch_width",
            height=230,
        )
        # Left to itself, the table is redrawn only when the number of rows changes.
        redraw = CustomJS(args={"view": self._table.view}, code="view.change.emit()")
        self._source.js_on_change("data", redraw)
        self.layout = column(self._caption, self._table, sizing_mode="stretch_width")
        self.show_table()

    def show_table(self) -> None:
        """Set out the columns of the session's table, after one for its index."""
        table, measurements = self._session.table, self._session.catalogue.measurements
        # If there is no room for all, IDs and labels are the last to go.
        by_need = np.argsort(table.columns.isin(measurements), kind="stable")
        self._listed = np.sort(by_need[:MOST_COLUMNS_LISTED])
        table = table.iloc[:, self._listed]
        self.layout.visible = not table.empty
        kinds = [(str(table.index.name or "row"), table.index.dtype), *table.dtypes.items()]
        # Fields are numbered, so that no name in a user's file can mean anything to Bokeh. It
        # takes a title as HTML, but a cell as text.
        self._table.columns = [
            TableColumn(field=f"c{at}", title=escape(name), width=92, formatter=_formatter(dtype))
            for at, (name, dtype) in enumerate(kinds)
        ]

    def refresh(self) -> None:
        """List the current selection."""
        table, rows = self._session.table, self._session.selected
        wanted = rows if len(rows) else np.arange(len(table))
        listed = table.iloc[wanted[:MOST_ROWS_LISTED], self._listed]
        caption = f"{len(rows):,} of {len(table):,} rows selected."
        if listed.shape != (len(wanted), table.shape[1]):
            caption += f" Showing {len(listed):,} rows of {listed.shape[1]} columns."
        series = [pd.Series(listed.index.to_flat_index()), *(cells for _, cells in listed.items())]
        self._source.data = {f"c{at}": _cells(values) for at, values in enumerate(series)}
        self._caption.text = caption


def _cells(values: pd.Series) -> Any:
    """Return numbers where the browser can hold them exactly, so that they sort; or else text."""
    if values.dtype.kind in "fiu":
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        if values.dtype.kind == "f" or not (np.abs(numbers) >= 2**53).any():
            return numbers
    gaps = values.isna()
    return [
        "" if is_gap else shortened(str(value), _LONGEST_CELL)
        for value, is_gap in zip(values, gaps, strict=True)
    ]


def _formatter(dtype: Any) -> StringFormatter:
    if dtype.kind == "f":
        return ScientificFormatter(precision=5, power_limit_high=10, nan_format="")
    return StringFormatter(nan_format="")
