"""The list of the selected rows."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from bokeh.layouts import column
from bokeh.models import (
    ColumnDataSource,
    CustomJS,
    DataTable,
    Paragraph,
    ScientificFormatter,
    StringFormatter,
    TableColumn,
)

from ppca_tfp.app.explorer.session import Session
from ppca_tfp.plots.names import shortened

_MOST_ROWS = 500
_MOST_COLUMNS = 60
_LONGEST_CELL = 300


class RowsView:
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
        self._listed = np.sort(by_need[:_MOST_COLUMNS])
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
        listed = table.iloc[wanted[:_MOST_ROWS], self._listed]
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
