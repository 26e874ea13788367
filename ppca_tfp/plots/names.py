"""Users' names for columns and classes: finding them, and showing them as short, plain text."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from ppca_tfp.data import frames

MOST_NAMED_ROWS = 60

_LONGEST_NAME = 36
_INCHES_A_LETTER = 0.08


def shortened(text: str, length: int = _LONGEST_NAME) -> str:
    """Cut the middle out of a long name, since names that are alike differ at either end."""
    tail = (length - 1) // 3
    return text if len(text) <= length else f"{text[: length - 1 - tail]}…{text[-tail:]}"


def literal(name: object, length: int = _LONGEST_NAME) -> str:
    """Return a name on one short line, escaped so that Matplotlib reads no mathematics in it."""
    return shortened(" ".join(str(name).split()), length).replace("$", r"\$")


def room_for(names: Sequence[object]) -> float:
    """Return about how many inches the longest of these names takes."""
    return _INCHES_A_LETTER * max(len(literal(name)) for name in names)


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Name the rows of a picture, which lie at 0, 1, 2, ...; or some of them, if they are many."""
    step = 1 if len(names) <= MOST_NAMED_ROWS else -(-2 * len(names) // MOST_NAMED_ROWS)
    ax.set_yticks(range(0, len(names), step), [literal(name) for name in names[::step]])
    if step > 1:
        ax.set_ylabel(f"{len(names):,} columns, of which one in {step:,} is named")


def find_column(column: int | str, names: list[str] | None, n_columns: int) -> tuple[int, str]:
    """Return the position and the label of a column that is given by name or position."""
    place = frames.column_places("The plot", column, names or (), n_columns)[0]
    return place, literal(names[place]) if names else f"column {place}"
