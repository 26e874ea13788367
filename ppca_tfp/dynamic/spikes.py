"""Gross errors in a series: spikes unlike any others of their column.

A cell's height is its distance from the median of the five nearest values of its series, as in
Hampel's filter. So a lasting shift has none. The heights of a heavy-tailed column thin out by
degrees, and it keeps them all. Those of errors lie beyond an empty range.
"""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic.times import Timeline
from ppca_tfp.typing import Array, Indices, Mask

_WINDOW = 5
# An error is so many times as high as any real cell, and as the swing of the cells round it.
_APART = 3.0
# Errors are at most this share of a column. With fewer distinct values than this, an empty range
# is likelier by chance, and must be wider.
_MOST_ERRORS, _AMPLE_VALUES = 0.1, 20
_MOST_CELLS = 50_000


def tallest_real(rows: Readings, line: Timeline) -> Array:
    """Return the height (D,) beyond which a cell of each column of rows (N, D) is an error."""
    found = np.full(rows.values.shape[1], np.inf)
    for d, (values, series, _) in enumerate(_columns(rows, line)):
        cells = np.arange(0, len(values), 1 + len(values) // _MOST_CELLS)
        heights = _heights(values, series, cells)[0]
        # A cell that is its own median has none, as have most of those in a smooth series.
        heights = np.sort(heights[heights > 0])
        if (count := min(len(heights), len(np.unique(values[cells])), _AMPLE_VALUES)) > 1:
            apart = _APART ** (_AMPLE_VALUES / count)
            top = heights[-1 - min(int(_MOST_ERRORS * len(cells)), len(heights) // 2) :]
            found[d] = apart * top[np.append(top[1:] > apart * top[:-1], True).argmax()]
    return found


def spikes(rows: Readings, line: Timeline, tallest: Array) -> Mask:
    """Mark the gross errors (N, D). A cell's own error bar may excuse it."""
    marks = np.zeros(rows.values.shape, bool)
    for d, (values, series, places) in enumerate(_columns(rows, line)):
        jumps = np.flatnonzero(np.abs(np.diff(values)) > tallest[d] / 2)
        heights, swings = _heights(values, series, cells := np.union1d(jumps, jumps + 1))
        if rows.errors is not None:
            swings += np.sqrt(rows.errors[places[cells], d])
        marks[places[cells], d] = heights > np.maximum(tallest[d], _APART * swings)
    return marks


def _columns(rows: Readings, line: Timeline) -> Iterator[tuple[Array, Indices, Indices]]:
    """Yield each column's values in order of time, with their series and their rows."""
    series = line.series
    for column in rows.seen.T:
        is_kept = ~np.isnan(column := column[line.order]) & ~np.isnan(line.positions)
        yield column[is_kept], series[is_kept], line.order[is_kept]


def _heights(values: Array, series: Indices, cells: Indices) -> tuple[Array, Array]:
    """Return the heights (C,) of some of a column's values, and how far their neighbours swing.

    A series of fewer than three values has no heights.
    """
    first, stop = (series.searchsorted(series[cells], side) for side in ("left", "right"))
    starts = np.maximum(np.minimum(cells - _WINDOW // 2, stop - _WINDOW), first)
    places, sizes = starts[:, None] + np.arange(_WINDOW), np.minimum(stop - first, _WINDOW)
    window = np.where(places < stop[:, None], values[places.clip(max=len(values) - 1)], np.inf)
    window.sort(axis=1)
    ranks = np.column_stack([(sizes - 1) // 2, sizes // 2])
    low, high = np.take_along_axis(window, ranks, axis=1).T
    heights = np.maximum(low - values[cells], values[cells] - high).clip(0)
    # The swing is that of the closest majority of the window, which two errors do not widen.
    apart = np.sort(np.abs(window - low[:, None]), axis=1)
    return heights * (sizes > 2), 2 * np.take_along_axis(apart, ranks[:, 1:], axis=1)[:, 0]
