"""One tab of the explorer: it lays out the views, and keeps them true to the workspace."""

from functools import partial
from importlib.resources import files
from itertools import count
from typing import Any

from bokeh.document import Document
from bokeh.events import ConnectionLost, DocumentReady
from bokeh.layouts import row
from bokeh.models import Button, ColumnDataSource, CustomJS, Select
from bokeh.themes import Theme

from ppca_tfp.app.explorer import downloads
from ppca_tfp.app.explorer.file_view import FileView
from ppca_tfp.app.explorer.form_view import FormView
from ppca_tfp.app.explorer.gaps_view import GapsView
from ppca_tfp.app.explorer.layouts import HALF_WIDTH, refill, stack, wrapping_row
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.results_view import ResultsView
from ppca_tfp.app.explorer.rows_view import RowsView
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.status_view import StatusView
from ppca_tfp.app.explorer.transfer import MOST_UPLOAD_BYTES, Outbox
from ppca_tfp.app.explorer.workspace import Workspace

# The map is as large as leaves room for the form, the profiles, its controls and its legend.
_MEASURE = """
const measure = () => {
  const room = Math.min(innerWidth - 640, innerHeight - 240)
  window_size.data = {side: [Math.max(300, Math.min(520, 20 * Math.floor(room / 20)))]}
}
let wait
addEventListener("resize", () => { clearTimeout(wait); wait = setTimeout(measure, 300) })
measure()
"""

# Until it has sent any message, BokehJS thinks that the server does not know the widgets that the
# server has just added. It would then send a clicked widget, or a whole map, back with the event.
_ACKNOWLEDGE = "cb_obj.name = `${cb_obj.tags}`"


# Bokeh's plots name Helvetica alone, for which Firefox may take a serif.
_FONT = "Helvetica, Arial, sans-serif"
_FONTS = {
    "Axis": {"axis_label_text_font": _FONT, "major_label_text_font": _FONT},
    "Legend": {"label_text_font": _FONT},
    "Title": {"text_font": _FONT},
}


class Page:
    """Holds no state of its own, so a reload or a second tab shows just what this one does."""

    def __init__(self, document: Document, workspace: Workspace) -> None:
        self._document, self._workspace = document, workspace
        self._context: Any = document.session_context
        self._link = link = Link(workspace, "inline" in self._context.request.arguments)
        self._status, self._file, self._form = StatusView(workspace), FileView(link), FormView(link)
        self._results: ResultsView | None = None
        self._rows: RowsView | None = None
        self._results_slot, self._table_slot = stack(), stack()
        self._outbox, self._window = Outbox(), ColumnDataSource({"side": []})
        self._side, self._is_due, self._refreshes = 0, False, count()
        side = stack(
            self._file.layout, self._form.layout, self._fitting(), *self._saving(), name="side"
        )
        body = stack(self._results_slot, self._table_slot, name="body")
        for root in (self._status.layout, side, body, self._outbox.source, self._window):
            document.add_root(root)
        self._dress(document)
        self._window.on_change("data", lambda attr, old, new: self._measured())
        self._refresh()

    def _dress(self, document: Document) -> None:
        document.title = "ppca_tfp explorer"
        document.theme = Theme(json={"attrs": _FONTS})
        document.template = files(__package__).joinpath("page.html").read_text("utf-8")
        document.template_variables["most_upload_bytes"] = MOST_UPLOAD_BYTES
        document.config.update(reconnect_session=False, notify_connection_status=False)
        document.js_on_event(ConnectionLost, CustomJS(code="rejoin()"))
        measure = CustomJS(args={"window_size": self._window}, code=_MEASURE)
        document.js_on_event(DocumentReady, measure)
        self._window.js_on_change("tags", CustomJS(code=_ACKNOWLEDGE))
        document.on_session_destroyed(lambda context: self._workspace.forget(self._changed))

    def _fitting(self) -> Any:
        self._fit = Button(name="fit", label="Fit", button_type="primary", width=HALF_WIDTH)
        self._fit.on_click(self._workspace.fit)
        self._stop = Button(name="stop", label="Stop", width=HALF_WIDTH)
        self._stop.on_click(self._workspace.stop)
        # They stay in sight while the form scrolls.
        pinned = {"position": "sticky", "bottom": "-4px", "background": "white", "z-index": "1"}
        return row(self._fit, self._stop, sizing_mode="stretch_width", styles=pinned)

    def _saving(self) -> list[Any]:
        self._format = Select(title="Download, with tables as", sizing_mode="stretch_width")
        self._format.update(name="format", options=list(downloads.FORMATS))
        self._link.bind(self._format, "value", "extension")
        self._savers = {
            kind: Button(name=kind, label=kind.capitalize(), width=HALF_WIDTH)
            for kind in downloads.KINDS
        }
        for kind, button in self._savers.items():
            button.on_click(partial(self._save, kind))
        return [self._format, wrapping_row(*self._savers.values())]

    def _save(self, kind: str) -> None:
        self._workspace.watch(self._changed)  # The tab that hears first takes the file.
        self._workspace.save(kind)

    def _measured(self) -> None:
        self._workspace.watch(self._changed)
        self._changed()

    def _changed(self) -> None:
        """Refresh soon, once for many changes. A closed tab lingers a while, and is left alone."""
        is_open = not self._context.destroyed and self._context.session.connection_count
        if is_open and not self._is_due:
            self._is_due = True
            self._document.add_next_tick_callback(self._refresh)

    def _refresh(self) -> None:
        self._is_due = False
        with self._link.showing() as (session, changes):
            if "status" in changes:
                self._status.show(session.status)
            self._file.show(session, changes)
            self._form.show(session, changes)
            self._show_buttons(session)
            self._show_results(session, changes)
            self._show_table(session, changes)
        self._window.tags = [next(self._refreshes)]
        if self._side and (download := self._workspace.collect()):
            self._outbox.send(download)

    def _show_buttons(self, session: Session) -> None:
        self._fit.disabled = session.is_busy or session.table.empty
        self._stop.disabled = not session.is_busy
        self._format.value = session.extension
        for kind, button in self._savers.items():
            button.disabled = session.is_busy or not downloads.is_ready(session, kind)

    def _show_results(self, session: Session, changes: set[str]) -> None:
        """Draw a map afresh if it is new, or the window is. Its size is unknown at first."""
        side = int(max(self._window.data["side"], default=0))
        if "map" in changes or side != self._side:
            self._side, self._results = side, None
            if session.map and side:
                self._results = ResultsView(session, self._link, side)
            refill(self._results_slot, [self._results.layout] if self._results else [])
        elif self._results:
            self._results.show(session, changes)

    def _show_table(self, session: Session, changes: set[str]) -> None:
        """Give each table new views, so that nothing of the last one's columns can remain."""
        if "catalogue" in changes and not session.table.empty:
            self._rows = RowsView(session)
            self._table_slot.children = [self._rows.layout, GapsView(session.catalogue).layout]
        elif self._rows and "selected" in changes:
            self._rows.show(session)
