"""The list of the selected rows."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import (
    ColumnDataSource,
    CustomJS,
    DataTable,
    Paragraph,
    ScientificFormatter,
    StringFormatter,
    TableColumn,
)

from ppca_tfp.app.explorer.layouts import stack
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.plots.names import shortened
from ppca_tfp.typing import Indices

_MOST_ROWS = 500
_MOST_COLUMNS = 60
_LONGEST_CELL = 300
_NARROWEST, _WIDEST, _PIXELS_A_LETTER = 92, 300, 8

# Bokeh wraps each cell in an element that is cut with no mark.
_MARK_CUTS = ".slick-cell > div { overflow: hidden; text-overflow: ellipsis }"


class RowsView:
    """One table's selected rows, or its first rows while none is selected."""

    def __init__(self, session: Session) -> None:
        table, measurements = session.table, session.catalogue.measurements
        # If there is no room for all, IDs and labels are the last to go.
        by_need = np.argsort(table.columns.isin(measurements), kind="stable")
        self._listed = np.sort(by_need[:_MOST_COLUMNS])
        self._caption = Paragraph(name="caption", disable_math=True)
        self._source = ColumnDataSource(name="rows")
        self.show(session)
        names = [str(table.index.name or "row"), *table.columns[self._listed]]
        first_rows = self._columns(table, np.arange(len(table)))
        grid = DataTable(
            source=self._source,
            columns=list(map(_column, self._source.data, names, first_rows)),
            index_position=None,
            autosize_mode="none",
            selectable=False,
            reorderable=False,
            sizing_mode="stretch_width",
            height=230,
            stylesheets=[_MARK_CUTS],
        )
        # Left to itself, the table is redrawn only when the number of rows changes.
        redraw = CustomJS(args={"view": grid.view}, code="view.change.emit()")
        self._source.js_on_change("data", redraw)
        self.layout = stack(self._caption, grid)

    def show(self, session: Session) -> None:
        """List the session's selection."""
        table, rows = session.table, session.selected
        wanted = rows if len(rows) else np.arange(len(table))
        caption = f"{len(rows):,} of {len(table):,} rows selected."
        if len(wanted) > _MOST_ROWS or len(self._listed) < table.shape[1]:
            n_rows = min(len(wanted), _MOST_ROWS)
            caption += f" Showing {n_rows:,} rows of {len(self._listed)} columns."
        # Fields are numbered, so that no name in a user's file can mean anything to Bokeh.
        columns = enumerate(self._columns(table, wanted))
        self._source.data = {f"c{at}": _cells(values) for at, values in columns}
        self._caption.text = caption

    def _columns(self, table: pd.DataFrame, rows: Indices) -> list[pd.Series]:
        """Return the index and the listed columns, for as many of these rows as are listed."""
        listed = table.iloc[rows[:_MOST_ROWS], self._listed]
        return [pd.Series(listed.index.to_flat_index()), *(cells for _, cells in listed.items())]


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


def _column(field: str, name: str, values: pd.Series) -> TableColumn:
    """Set out a column that is wide enough for its name and these values, within reason."""
    formatter, texts = StringFormatter(nan_format=""), [name]
    if values.dtype.kind == "f":
        formatter = ScientificFormatter(precision=5, power_limit_high=10, nan_format="")
    else:
        texts += map(str, values)
    width = int(np.clip(_PIXELS_A_LETTER * (max(map(len, texts)) + 2), _NARROWEST, _WIDEST))
    # Bokeh takes a title as HTML, but a cell as text.
    return TableColumn(field=field, title=escape(name), width=width, formatter=formatter)
