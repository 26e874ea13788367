"""The message line, with a button for each option that would mend a file's reading."""

from functools import partial

from bokeh.models import Button, Paragraph

from ppca_tfp.app.explorer.layouts import refill, stack, wrapping_row
from ppca_tfp.app.explorer.session import Status
from ppca_tfp.app.explorer.workspace import Workspace


class StatusView:
    """It stays at the top of the window, whatever is scrolled."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._message = Paragraph(name="message", disable_math=True, sizing_mode="stretch_width")
        self._remedies = wrapping_row()
        self.layout = stack(self._message, self._remedies, name="status")

    def show(self, status: Status) -> None:
        """Show a fault in red."""
        colour, background = ("#8f1d14", "#fdecea") if status.is_fault else ("#22262b", "#eef2f7")
        self.layout.styles = {"color": colour, "background": background, "padding": "4px"}
        self._message.text = status.text
        buttons = [Button(label=f"Read with {options}") for options in status.remedies]
        for button, options in zip(buttons, status.remedies, strict=True):
            button.on_click(partial(self._read_with, options))
        refill(self._remedies, buttons)

    def _read_with(self, options: str) -> None:
        self._workspace.read(options)
