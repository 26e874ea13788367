"""How one tab's widgets ask the workspace for changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ppca_tfp.app.explorer.session import Session
from ppca_tfp.app.explorer.workspace import Workspace

Edit = Callable[[Session, Any], Session]


class Link:
    """Passes on what the user does, but not the echoes of what the tab is being shown.

    `is_inline` says that the tab is a frame in a notebook.
    """

    def __init__(self, workspace: Workspace, is_inline: bool) -> None:
        self.workspace, self.is_inline = workspace, is_inline
        self._shown: Session | None = None
        self._is_showing = False

    @contextmanager
    def showing(self) -> Iterator[tuple[Session, set[str]]]:
        """Yield the present session, and the names of what has changed since the last was shown."""
        session, self._is_showing = self.workspace.session, True
        try:
            yield session, session.changes_since(self._shown)
            self._shown = session
        finally:
            self._is_showing = False

    def bind(self, widget: Any, attribute: str, name: str) -> None:
        """Have a widget's attribute set the session's attribute of that `name`."""
        self.on_change(widget, attribute, lambda session, new: replace(session, **{name: new}))

    def on_change(self, widget: Any, attribute: str, edit: Edit) -> None:
        """Adopt `edit(session, value)` whenever the user changes a widget's attribute."""
        widget.on_change(attribute, lambda attr, old, new: self._apply(edit, new))

    def on_event(self, widget: Any, kind: Any, edit: Edit) -> None:
        """Adopt `edit(session, event)` at each of a widget's events of this kind."""
        widget.on_event(kind, lambda event: self._apply(edit, event))

    def _apply(self, edit: Edit, value: Any) -> None:
        session = self.workspace.session
        # A widget of the last table or map would name columns and rows that are gone.
        if not (self._is_showing or session.changes_since(self._shown) & {"catalogue", "map"}):
            self.workspace.adopt(edit(session, value))
