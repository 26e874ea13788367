"""Containers that the views share."""

from collections.abc import Iterable
from typing import Any

from bokeh.models import Column, Row, Spacer

#: Two widgets of this width sit side by side in the form.
HALF_WIDTH = 120


def stack(*parts: Any, **properties: Any) -> Column:
    """Return a column that takes the width it is given."""
    return Column(children=_never_empty(parts), sizing_mode="stretch_width", **properties)


def wrapping_row(*parts: Any, **properties: Any) -> Row:
    """Return a row that goes on below when it is full."""
    wrap = {"flex-wrap": "wrap"}
    return Row(children=_never_empty(parts), sizing_mode="stretch_width", styles=wrap, **properties)


def refill(container: Column | Row, parts: Iterable[Any]) -> None:
    """Replace what a container holds."""
    container.children = _never_empty(parts)


def _never_empty(parts: Iterable[Any]) -> list[Any]:
    """Bokeh warns of an empty container, on the user's terminal."""
    return list(parts) or [Spacer()]
