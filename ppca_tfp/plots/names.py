"""Users' names for columns and classes: finding them, and showing them as short, plain text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from matplotlib.axes import Axes

from ppca_tfp.data import frames

MOST_NAMED_ROWS = 60

_LONGEST_NAME = 36
_INCHES_A_LETTER = 0.08


def shortened(text: str, length: int = _LONGEST_NAME) -> str:
    """Cut the middle out of a long name, since names that are alike differ at either end."""
    tail = (length - 1) // 3
    return text if len(text) <= length else f"{text[: length - 1 - tail]}…{text[-tail:]}"


def shortened_apart(names: Iterable[object], length: int = _LONGEST_NAME) -> list[str]:
    """Put each name on one short line. Those that would look the same show where they differ."""
    whole = [" ".join(str(name).split()) for name in names]
    shown, alike = [shortened(name, length) for name in whole], defaultdict(list)
    for place, name in enumerate(shown):
        alike[name].append(place)
    for places in alike.values():
        if len(own := {whole[place] for place in places}) == 1:
            continue
        alike_letters = takewhile(lambda letters: len({*letters}) == 1, zip(*own, strict=False))
        shared = "".join(letters[0] for letters in alike_letters)
        # Keep the start of the word in which they part.
        start = len(re.sub(rf"[^\W_]{{0,{length // 3}}}$", "", shared, count=1))
        rests = shortened_apart([f"…{whole[place][start:]}" for place in places], length)
        for place, rest in zip(places, rests, strict=True):
            shown[place] = rest
    return shown


def literals(names: Iterable[object], length: int = _LONGEST_NAME) -> list[str]:
    """Return short names, escaped so that Matplotlib reads no mathematics in them."""
    return [name.replace("$", r"\$") for name in shortened_apart(names, length)]


def literal(name: object, length: int = _LONGEST_NAME) -> str:
    """Do the same for a name that stands alone."""
    return literals([name], length)[0]


def room_for(names: Sequence[object]) -> float:
    """Return about how many inches the longest of these names takes."""
    return _INCHES_A_LETTER * max(map(len, literals(names)))


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Name the rows of a picture, which lie at 0, 1, 2, ...; or some of them, if they are many."""
    step = 1 if len(names) <= MOST_NAMED_ROWS else -(-2 * len(names) // MOST_NAMED_ROWS)
    ax.set_yticks(range(0, len(names), step), literals(names[::step]))
    if step > 1:
        ax.set_ylabel(f"{len(names):,} columns, of which one in {step:,} is named")


def find_column(column: int | str, names: list[str] | None, n_columns: int) -> tuple[int, str]:
    """Return the position and the label of a column that is given by name or position."""
    place = frames.column_places("The plot", column, names or (), n_columns)[0]
    return place, literal(names[place]) if names else f"column {place}"
