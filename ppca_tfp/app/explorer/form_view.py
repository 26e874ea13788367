"""The form that says what to fit: columns, a model and its arguments."""

from collections.abc import Callable
from functools import partial

from bokeh.layouts import column, row
from bokeh.models import Button, Checkbox, CheckboxGroup, Paragraph, Row, Select, TextInput

from ppca_tfp.app.explorer.fitted_map import MODEL_NAMES, Map, fit_map, starting_arguments
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.plots.names import shortened

WIDTH = 260


class FormView:
    """Starts from the session's last fit, if it has one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._summary = Paragraph(name="summary", disable_math=True, width=WIDTH - 10)
        self._columns = CheckboxGroup(
            name="columns", width=WIDTH - 10, height=170, styles={"overflow": "auto"}
        )
        every, none = (Button(label=label, height=26) for label in ("All", "None"))
        every.on_click(lambda: self._tick(self._offered))
        none.on_click(lambda: self._tick([]))
        fitted = session.map
        self._model = Select(
            name="model",
            title="Model",
            options=list(MODEL_NAMES),
            value=fitted.name if fitted else "GTM",
            width=WIDTH - 10,
        )
        self._model.on_change("value", lambda attr, old, new: self._show_arguments({}))
        self._arguments = Row(width=WIDTH, styles={"flex-wrap": "wrap"})
        self._scale = Checkbox(
            label="Standardise the columns", active=fitted.scale if fitted else True
        )
        self.layout = column(
            self._summary,
            self._columns,
            row(every, none),
            self._model,
            self._arguments,
            self._scale,
        )
        self._show_arguments(fitted.arguments if fitted else {})
        self.show_table()

    def show_table(self) -> None:
        """Offer the numeric columns of the session's table."""
        session = self._session
        n_rows, n_columns = session.table.shape
        self._summary.text = (
            f"{shortened(session.catalogue.name)}: {n_rows:,} rows, {n_columns:,} columns"
            if n_columns
            else "No table is open."
        )
        self._offered = session.catalogue.numeric_columns
        self._columns.labels = [shortened(name, 30) for name in self._offered]
        self._tick(
            list(session.map.data.columns) if session.map else session.catalogue.measurements
        )

    def fitting(self) -> Callable[[], Map]:
        """Return the fit that the form now describes, ready to run on any thread."""
        names = [self._offered[place] for place in sorted(self._columns.active)]
        arguments = {field.title: field.value for field in self._fields}
        catalogue, name, scale = self._session.catalogue, self._model.value, self._scale.active
        return partial(
            fit_map, catalogue.table[names], name, arguments, scale, catalogue.qualifiers
        )

    def _tick(self, names: list[str]) -> None:
        wanted = set(names)
        self._columns.active = [place for place, name in enumerate(self._offered) if name in wanted]

    def _show_arguments(self, typed: dict[str, str]) -> None:
        self._fields = [
            TextInput(name=key, title=key, value=text, placeholder="auto", width=WIDTH // 2 - 10)
            for key, text in (starting_arguments(self._model.value) | typed).items()
        ]
        self._arguments.children = list(self._fields)
