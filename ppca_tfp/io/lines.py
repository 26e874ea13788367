"""A file's first lines, split into fields, and which of them have the shape of its table."""

from collections import Counter
from collections.abc import Iterable

_FEWEST_LINES, _MOST_LINES, _MOST_CELLS = 12, 200, 5_000


class Line:
    """A row's `fields`, and the `number` of the line of the file on which it starts, from 1.

    A comment starts with #, other than as #N/A does, or an ID such as #12.
    """

    __slots__ = ("fields", "is_blank", "is_comment", "number")

    def __init__(self, number: int, fields: list[str]) -> None:
        first = fields[0].lstrip() if fields else ""
        self.number, self.fields = number, fields
        self.is_blank = not first and not any(map(str.strip, fields))
        self.is_comment = first[:1] == "#" and first.upper() != "#N/A" and not first[1:].isdigit()

    def ragged(self, width: int) -> ValueError:
        """Return the error for having other than `width` fields."""
        return ValueError(
            f"Line {self.number} has {len(self.fields)} field(s), but the table has {width}. Mend "
            f"it, leave it out with --skip {self.number}, or name the separator with --sep."
        )


def opening(lines: Iterable[Line]) -> list[Line]:
    """Return enough of the first lines to judge a file by, without the empty ones."""
    head: list[Line] = []
    n_lines = n_cells = 0
    for line in lines:
        if len(line.fields) > 1 or not line.is_blank:
            head.append(line)
        if not (line.is_comment or line.is_blank):
            n_lines, n_cells = n_lines + 1, n_cells + len(line.fields)
        if n_lines == _MOST_LINES or (n_cells > _MOST_CELLS and n_lines >= _FEWEST_LINES):
            break
    return head


def table_rows(head: list[Line]) -> list[Line]:
    """Return the lines that have the table's number of fields."""
    filled = [line for line in head if not line.is_blank]
    rows = [line for line in filled if not line.is_comment] or filled
    # Counting fields, not lines, keeps a long preamble from outvoting a short table.
    counts = Counter(len(line.fields) for line in rows[len(rows) // 3 :])
    width = max(counts, key=lambda width: counts[width] * min(width, 4), default=0)
    return [line for line in rows if len(line.fields) == width]
