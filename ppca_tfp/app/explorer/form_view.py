"""The form that says what to fit: columns, a model and its arguments."""

from dataclasses import replace
from typing import Any

from bokeh.events import ButtonClick
from bokeh.layouts import row
from bokeh.models import Button, CheckboxGroup, Paragraph, Select, TextInput

from ppca_tfp.app.explorer import arguments
from ppca_tfp.app.explorer.gaps_view import percent
from ppca_tfp.app.explorer.layouts import HALF_WIDTH, refill, stack, wrapping_row
from ppca_tfp.app.explorer.link import Link
from ppca_tfp.app.explorer.session import Session
from ppca_tfp.plots.names import shortened

_MOST_HEIGHT_OF_COLUMNS = "clamp(100px, 100vh - 540px, 260px)"


class FormView:
    """Offers the numeric columns, each with its share of gaps."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._offered: list[str] = []
        self._fields: dict[str, Any] = {}
        self._count = Paragraph(name="ticked", sizing_mode="stretch_width", align="center")
        every, none = (Button(label=label, height=26) for label in ("All", "None"))
        link.on_event(every, ButtonClick, lambda old, _: replace(old, ticked=tuple(self._offered)))
        link.on_event(none, ButtonClick, lambda old, _: replace(old, ticked=()))
        self._columns = CheckboxGroup(
            name="columns",
            sizing_mode="stretch_width",
            styles={"overflow": "auto", "max-height": _MOST_HEIGHT_OF_COLUMNS},
        )
        link.on_change(self._columns, "active", self._ticked)
        self._model = Select(
            name="model",
            title="Model",
            options=[(name, arguments.model_label(name)) for name in arguments.MODEL_NAMES],
            sizing_mode="stretch_width",
        )
        link.on_change(
            self._model, "value", lambda old, name: replace(old, model=name, arguments={})
        )
        self._common, self._rare = wrapping_row(), wrapping_row()
        # A lone Checkbox would not answer a click on its words.
        self._scale = CheckboxGroup(labels=["Standardise the columns"])
        link.on_change(self._scale, "active", lambda old, active: replace(old, scale=bool(active)))
        self._unfold = Button(height=26)
        link.on_event(
            self._unfold, ButtonClick, lambda old, _: replace(old, is_unfolded=not old.is_unfolded)
        )
        self.layout = stack(
            row(self._count, every, none, sizing_mode="stretch_width"),
            self._columns,
            self._model,
            self._common,
            self._scale,
            self._unfold,
            self._rare,
        )

    def show(self, session: Session, changes: set[str]) -> None:
        """Set every widget from the session."""
        if "catalogue" in changes:
            self._offered = session.catalogue.numeric_columns
            shares = session.catalogue.gaps[self._offered].mean()
            self._columns.labels = [
                f"{shortened(name, 20)} · {percent(share)} gaps" if share else shortened(name, 30)
                for name, share in shares.items()
            ]
        if changes & {"catalogue", "ticked"}:
            ticked = set(session.ticked)
            active = [place for place, name in enumerate(self._offered) if name in ticked]
            if active != sorted(self._columns.active):
                self._columns.active = active
            self._count.text = f"{len(ticked):,} of {len(self._offered):,} columns ticked"
        if "model" in changes:
            self._model.value = session.model
            self._lay_out_fields(session.model)
        if changes & {"model", "arguments"}:
            typed = arguments.starting_arguments(session.model) | dict(session.arguments)
            for name, text in typed.items():
                self._fields[name].value = text
        self._scale.active = [0] if session.scale else []
        self._unfold.label = "Fewer settings" if session.is_unfolded else "More settings"
        self._rare.visible = session.is_unfolded

    def _ticked(self, session: Session, places: list[int]) -> Session:
        return replace(session, ticked=tuple(self._offered[place] for place in sorted(places)))

    def _lay_out_fields(self, model: str) -> None:
        self._fields = {name: self._field(name) for name in arguments.starting_arguments(model)}
        fields = self._fields.items()
        refill(self._common, (field for name, field in fields if name in arguments.COMMON))
        refill(self._rare, (field for name, field in fields if name not in arguments.COMMON))

    def _field(self, name: str) -> Any:
        def typed(session: Session, text: str) -> Session:
            if self._fields.get(name) is not field or session.model != self._model.value:
                return session
            return replace(session, arguments={**session.arguments, name: text})

        field: Any = TextInput(placeholder="auto")
        if choices := arguments.CHOICES.get(name):
            field = Select(options=[(choice, choice or "none") for choice in choices])
        field.update(name=name, title=arguments.label(name), width=HALF_WIDTH)
        self._link.on_change(field, "value", typed)
        return field
