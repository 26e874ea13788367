"""The one owner of the explorer's state. Tabs show it and ask for changes; they keep nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ppca_tfp.app.explorer import downloads
from ppca_tfp.app.explorer.arguments import with_labels
from ppca_tfp.app.explorer.catalogue import Catalogue, TableFile, suggested_options
from ppca_tfp.app.explorer.fitted_map import Map
from ppca_tfp.app.explorer.jobs import Job
from ppca_tfp.app.explorer.session import Download, Session, Status

_HOW_TO_OPEN = "Open a table: a text file, a workbook, Parquet, or any other that ppca-tfp reads."
_HOW_TO_FIT = "Tick the columns to model, choose a model and press Fit."


def _fault(message: str) -> Status:
    return Status(message, is_fault=True)


def _with_remedies(name: str, message: str) -> Status:
    """The line names the file already, and so does the reader's part of it."""
    return Status(message.replace(f" {name}: ", " ", 1), True, suggested_options(message))


class Workspace:
    """Holds the session and the running job, both of which outlive any tab.

    Its methods run on one thread. `post` hands that thread a function, from a job's.
    """

    def __init__(self, session: Session, post: Callable[[Callable[[], None]], Any]) -> None:
        greeting = _HOW_TO_OPEN if session.table.empty else _HOW_TO_FIT
        self._session = replace(session, status=Status(greeting))
        self._post = post
        self._watchers: list[Callable[[], None]] = []
        self._job: Job | None = None
        self._is_unread = session.file is not None

    @property
    def session(self) -> Session:
        """The present state, which any thread may read."""
        return self._session

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call `watcher` after each change, and before the others."""
        self.forget(watcher)
        self._watchers.insert(0, watcher)
        if self._is_unread:
            self.read()

    def forget(self, watcher: Callable[[], None]) -> None:
        """Stop calling `watcher`."""
        self._watchers = [other for other in self._watchers if other != watcher]

    def adopt(self, session: Session) -> None:
        """Make this the present state."""
        self._session = session
        for watcher in self._watchers:
            watcher()

    def say(self, status: Status) -> None:
        """Change the message line."""
        self._change(status=status)

    def open(self, file: TableFile) -> None:
        """Read another file. Options belong to one file: only the first finds any waiting."""
        self._change(file=file, options="" if self._session.file else self._session.options)
        self.read()

    def read(self, more_options: str = "") -> None:
        """Read the file with the typed options. If that fails, the open table and its map stay."""
        self._is_unread = False
        options = f"{self._session.options} {more_options}".strip()
        self._change(options=options)
        if file := self._session.file:
            work, explain = partial(file.read, options), partial(_with_remedies, file.short_name)
            self._start(f"Reading {file.short_name}", work, self._opened, explain)

    def fit(self) -> None:
        """Fit what the form describes, and then find its clusters."""
        session = self._session
        self._start(
            "Fitting",
            session.fit,
            self._fitted,
            lambda message: _fault(with_labels(message, session.model)),
        )

    def save(self, kind: str) -> None:
        """Make one of `downloads.KINDS` of file, for a tab to `collect`."""
        work = partial(downloads.make_file, self._session, kind)
        self._start(f"Making the {kind}", work, self._made)

    def collect(self) -> Download | None:
        """Hand over the file that is waiting, once."""
        if download := self._session.download:
            self._change(download=None)
        return download

    def stop(self) -> None:
        """Abandon the running job."""
        if self._job:
            self._end(Status("Stopped."))

    def _change(self, **attributes: Any) -> None:
        self.adopt(replace(self._session, **attributes))

    def _opened(self, catalogue: Catalogue, notes: list[str]) -> None:
        if catalogue.is_same(self._session.catalogue):
            return self._end(Status(f"{catalogue.name} reads as before, so nothing has changed."))
        self.adopt(self._session.with_table(catalogue))
        self._succeed(f"Opened {catalogue.name}.", *catalogue.notes, *notes, _HOW_TO_FIT)

    def _fitted(self, fitted: Map, notes: list[str]) -> None:
        def clustered(clustering: Any, more_notes: list[str]) -> None:
            self.adopt(self._session.with_clustering(clustering))
            self._succeed(account, *more_notes)

        account = " ".join([fitted.description, with_labels(" ".join(notes), fitted.name)]).strip()
        self.adopt(self._session.with_map(fitted))
        self._start(f"{account} Finding clusters", fitted.fit_clustering, clustered)

    def _made(self, download: Download, notes: list[str]) -> None:
        self._change(download=download)
        self._succeed(f"Sent {download.name} to the browser's downloads.", *notes)

    def _start(
        self,
        doing: str,
        work: Callable[[], Any],
        finish: Callable[[Any, list[str]], None],
        explain: Callable[[str], Status] = _fault,
    ) -> None:
        """Run `work` in the background, in place of any other job."""

        def at_home(action: Callable[..., None], *values: Any) -> None:
            self._post(lambda: action(*values) if self._job is job else None)

        job = Job(
            self._session.catalogue.trusted()(work),
            report=lambda line: at_home(self.say, Status(f"{doing}: {line}")),
            finish=partial(at_home, finish),
            fail=lambda fault: at_home(self._end, explain(f"{doing} failed. {fault}")),
        )
        self._end(Status(f"{doing}…"), job)
        job.start()

    def _succeed(self, *sentences: str) -> None:
        self._end(Status(" ".join(dict.fromkeys(sentences))))

    def _end(self, status: Status, next_job: Job | None = None) -> None:
        if self._job:
            self._job.stop()
        self._job = next_job
        self._change(status=status, is_busy=next_job is not None)
