"""Which file is open, and how it is read."""

from bokeh.events import ValueSubmit
from bokeh.layouts import row
from bokeh.models import Button, CustomJS, Paragraph, TextInput

from ppca_tfp.app.explorer.layouts import stack
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.plots.names import shortened


class FileView:
    """The options take effect only on Enter or the button, since reading again drops the map."""

    def __init__(self, link: Link) -> None:
        choose = Button(label="Open a table…", sizing_mode="stretch_width")
        choose.js_on_click(CustomJS(code='document.getElementById("chooser").click()'))
        self._summary = Paragraph(
            name="summary",
            disable_math=True,
            sizing_mode="stretch_width",
            styles={"font-weight": "bold", "overflow-wrap": "anywhere"},
        )
        self._options = TextInput(
            name="options", placeholder="such as --na -200", sizing_mode="stretch_width"
        )
        link.bind(self._options, "value", "options")
        self._options.on_event(ValueSubmit, lambda: link.workspace.read())
        self._read = Button(label="Read", align="end")
        self._read.on_click(lambda: link.workspace.read())
        reading = row(self._options, self._read, sizing_mode="stretch_width")
        self.layout = stack(choose, self._summary, reading)

    def show(self, session: Session, changes: set[str]) -> None:
        """Name the open table, and the file that the options are for if that is another."""
        n_rows, n_columns = session.table.shape
        name = session.catalogue.name
        self._summary.text = (
            f"{shortened(name, 60)}: {n_rows:,} rows, {n_columns:,} columns"
            if n_columns
            else "No table is open."
        )
        chosen = session.file.short_name if session.file else name
        title = "Reading options" + f" for {shortened(chosen, 12)}" * (chosen != name)
        self._options.update(title=title, value=session.options)
        if "file" in changes:  # Also wipe what was typed for the last file, but never entered.
            self._options.value_input = session.options
        self._read.disabled = session.file is None
