"""One tab of the explorer: it lays out the views, and runs what the buttons ask for."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from bokeh.document import Document
from bokeh.layouts import column, row
from bokeh.models import Button, Column, Paragraph, Select, Spacer, TextInput

from ppca_tfp.app.explorer import downloads
from ppca_tfp.app.explorer.catalogue import Catalogue, TableFile
from ppca_tfp.app.explorer.fitted_map import Map
from ppca_tfp.app.explorer.form_view import WIDTH, FormView
from ppca_tfp.app.explorer.jobs import Job
from ppca_tfp.app.explorer.results_view import ResultsView
from ppca_tfp.app.explorer.rows_view import RowsView
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.transfer import MOST_UPLOAD_BYTES, Download, Upload

# The policy keeps the page from loading anything from beyond its own server.
_TEMPLATE = """
{% block preamble %}
<meta http-equiv="Content-Security-Policy"
      content="default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:">
<link rel="icon" href="data:,">
{% endblock %}
"""

_HOW_TO_START = "Tick the columns to model, choose a model and press Fit."


class Page:
    """Everything here runs on the server's thread; slow work goes to a `Job`."""

    def __init__(self, document: Document, session: Session) -> None:
        self._document, self._session = document, session
        self._is_inline = "inline" in document.session_context.request.arguments
        self._job: Job | None = None
        self._results: ResultsView | None = None
        self._download, self._form, self._rows = Download(), FormView(session), RowsView(session)
        self._message = Paragraph(name="message", disable_math=True, sizing_mode="stretch_width")
        self._results_slot = Column(sizing_mode="stretch_width")
        document.title, document.template = "ppca_tfp explorer", _TEMPLATE
        side = column(
            *self._opening(), self._form.layout, self._fitting(), *self._saving(), width=WIDTH
        )
        body = column(
            self._message,
            self._results_slot,
            self._rows.layout,
            sizing_mode="stretch_width",
            styles={"min-width": "0"},
        )
        self._show_session()
        if session.map and session.clustering is None:
            self._find_clusters(session.map.description)
        elif session.map:
            self._end_job(session.map.description)
        elif not session.table.empty:
            self._end_job(_HOW_TO_START)
        elif session.file:
            self._read()
        else:
            self._end_job("Open a table: CSV or other text, xlsx, Parquet or npy.")
        document.add_root(row(side, body, spacing=10, sizing_mode="stretch_width"))
        document.add_root(self._download.outbox)
        document.on_session_destroyed(lambda context: self._drop_job())

    def _opening(self) -> list[Any]:
        self._options = TextInput(
            name="options",
            title="Reading options",
            placeholder="such as --na -200 --sep ';'",
            value=self._session.options,
            sizing_mode="stretch_width",
        )
        self._options.on_change("value", lambda attr, old, new: self._read())
        return [Upload(self._uploaded).widget, self._options]

    def _fitting(self) -> Any:
        self._fit = Button(name="fit", label="Fit", button_type="primary", width=160)
        self._fit.on_click(lambda: self._start_job("Fitting", self._form.fitting(), self._fitted))
        self._stop = Button(name="stop", label="Stop", width=80)
        self._stop.on_click(lambda: self._end_job("Stopped."))
        return row(self._fit, self._stop)

    def _saving(self) -> list[Any]:
        self._format = Select(title="Download, with tables as", width=WIDTH - 10)
        self._format.update(name="format", options=list(downloads.FORMATS), value="csv")
        self._savers = {
            kind: Button(name=kind, label=kind.capitalize(), width=WIDTH // 2 - 10)
            for kind in downloads.KINDS
        }
        for kind, button in self._savers.items():
            button.on_click(partial(self._save, kind))
        return [self._format, row(*self._savers.values(), styles={"flex-wrap": "wrap"})]

    def _show_session(self) -> None:
        """Draw afresh, after a new table or a new fit."""
        colour = self._results.colour.value if self._results else ""
        self._results = None
        if self._session.map:
            self._results = ResultsView(
                self._session, colour, self._show_selection, self._is_inline
            )
        self._results_slot.children = [self._results.layout if self._results else Spacer()]
        self._show_selection()

    def _show_selection(self) -> None:
        self._rows.refresh()
        self._enable_buttons()

    def _uploaded(self, name: str, content: bytes | None) -> None:
        if content is None:
            return self._end_job(
                f"{name} is over {MOST_UPLOAD_BYTES // 10**6} MB, the most that the page takes. "
                "Name it on the command line instead: ppca-tfp explore FILE",
                is_fault=True,
            )
        self._session.file = TableFile(name, content)
        self._read()

    def _read(self) -> None:
        self._session.options = options = self._options.value
        if file := self._session.file:
            self._start_job(f"Reading {file.name}", partial(file.read, options), self._opened)

    def _opened(self, catalogue: Catalogue, notes: list[str]) -> None:
        self._session.open(catalogue)
        self._form.show_table()
        self._rows.show_table()
        self._show_session()
        self._end_job(" ".join([f"Opened {catalogue.name}.", *catalogue.notes, _HOW_TO_START]))

    def _fitted(self, fitted: Map, notes: list[str]) -> None:
        self._session.adopt(fitted)
        self._show_session()
        self._find_clusters(" ".join([fitted.description, *notes]))

    def _find_clusters(self, account: str) -> None:
        def clustered(clustering: Any, notes: list[str]) -> None:
            self._session.adopt_clustering(clustering)
            if self._results:
                self._results.show_clustering()
            self._end_job(" ".join([account, *notes]))

        work = self._session.require_map().fit_clustering
        self._start_job(f"{account} Finding clusters", work, clustered)

    def _save(self, kind: str) -> None:
        def made(file: tuple[str, bytes], notes: list[str]) -> None:
            self._download.send(*file)
            self._end_job(" ".join([f"Sent {file[0]} to the browser's downloads.", *notes]))

        work = partial(downloads.make_file, copy.copy(self._session), kind, self._format.value)
        self._start_job(f"Writing the {kind}", work, made)

    def _start_job(
        self, doing: str, work: Callable[[], Any], finish: Callable[[Any, list[str]], None]
    ) -> None:
        """Run `work` in the background, in place of any other job."""

        def on_page(action: Callable[..., None], *values: Any) -> None:
            def unless_replaced() -> None:
                if self._job is job:
                    action(*values)

            self._document.add_next_tick_callback(unless_replaced)

        self._end_job(f"{doing}…")
        self._job = job = Job(
            work,
            report=lambda line: on_page(self._say, f"{doing}: {line}"),
            finish=partial(on_page, finish),
            fail=lambda fault: on_page(self._end_job, f"{doing} failed. {fault}", True),
        )
        self._enable_buttons()
        job.start()

    def _end_job(self, message: str, is_fault: bool = False) -> None:
        self._drop_job()
        self._say(message, is_fault)
        self._enable_buttons()

    def _drop_job(self) -> None:
        if self._job:
            self._job.stop()
        self._job = None

    def _say(self, message: str, is_fault: bool = False) -> None:
        colour, background = ("#8f1d14", "#fdecea") if is_fault else ("#22262b", "#eef2f7")
        style = {"color": colour, "background": background, "padding": "8px 12px"}
        self._message.update(text=message, styles=style)

    def _enable_buttons(self) -> None:
        is_busy = self._job is not None
        self._fit.disabled = is_busy or self._session.table.empty
        self._stop.disabled = not is_busy
        for kind, button in self._savers.items():
            button.disabled = is_busy or not downloads.is_ready(self._session, kind)
