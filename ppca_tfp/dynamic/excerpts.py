"""The rows that a fit reads: stretches of a long table, with an empty row for each skipped step."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic.limits import Limits
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.times import BEGINS, RESUMES
from ppca_tfp.typing import Indices

_STRETCHES = 16
# Empty rows may make an excerpt so many times longer. A wait that needs more becomes a break.
_MOST_GROWTH, _LONGEST_WAIT = 3, 64


class Excerpt(NamedTuple):
    """The timeline's row at each place, or -1 for an empty one, and the steps: at most 1."""

    rows: Indices
    steps: Indices

    def take(self, table: np.ndarray, empty: float = np.nan) -> np.ndarray:
        """Return the excerpt of a table in the timeline's order."""
        return np.where(self.rows[:, None] < 0, empty, table[self.rows])

    def of(self, cells: Cells, limits: Limits | None) -> tuple[Cells, Limits | None]:
        """Return the excerpt of some cells and their limits."""
        errors = None if cells.errors is None else self.take(cells.errors, 0)
        cut = None if limits is None else Limits(*map(self.take, limits))
        return Cells(self.take(cells.values), self.steps, errors), cut


def excerpt(steps: Indices, most_rows: int) -> Excerpt:
    """Choose about `most_rows` rows, in stretches spread evenly along a timeline's `steps`."""
    rows = np.arange(len(steps))
    if len(steps) > most_rows:
        starts = np.linspace(0, len(steps) - most_rows // _STRETCHES, _STRETCHES).astype(int)
        rows = np.unique(starts[:, None] + np.arange(most_rows // _STRETCHES))
        is_new = np.diff(np.cumsum(steps == BEGINS)[rows], prepend=0) > 0
        follows = np.diff(rows, prepend=-1) == 1
        steps = np.where(is_new, BEGINS, np.where(follows, steps[rows], RESUMES))
    waits = np.bincount(steps[(steps > 0) & (steps <= _LONGEST_WAIT)], minlength=2)
    longest = np.flatnonzero(np.cumsum(waits * np.arange(len(waits))) <= _MOST_GROWTH * len(rows))[
        -1
    ]
    steps = np.where(steps > longest, RESUMES, steps)
    lengths = np.maximum(steps, 1)
    places = np.full(lengths.sum(), -1)
    places[np.cumsum(lengths) - 1] = rows
    return Excerpt(places, np.repeat(np.minimum(steps, 1), lengths))
