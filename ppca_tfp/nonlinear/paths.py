"""Shortest paths from many sources at once.

Sources that lie close together reach the other rows in much the same order. So a few sweeps in that
order, each relaxing a vector of lengths at a row, do the work of one run of Dijkstra's algorithm
for every source. Sweeps go on until nothing changes, so the lengths are exact in any order.
"""

import numpy as np
from numba import njit
from scipy.sparse import csgraph, csr_array

from ppca_tfp.gaussian.threads import map_items, row_slices
from ppca_tfp.typing import Array, Indices, Mask

# More make better use of the vector unit, but are further apart, and so need more sweeps.
_SOURCES_AT_ONCE = 32
# With this few rows, any order takes only a few sweeps.
_MOST_ROWS_UNORDERED = 200
_WINDOW_ROWS = 1024

_compiled = njit(cache=True, nogil=True)


def path_lengths(graph: csr_array, sources: Indices) -> Array:
    """Return the length of the shortest path from every row to each source, (N, L).

    The graph (N, N) must be symmetric and connected.
    """
    lengths, batches = np.empty((graph.shape[0], len(sources))), _batches(graph, sources)
    column_of = np.argsort(np.concatenate([batch for batch, _ in batches]))

    def fill(number: int) -> None:
        batch, order = batches[number]
        # With the rows renumbered in their order, a sweep runs straight through memory.
        links = graph[order]
        position: np.ndarray = np.empty(len(order), np.uint32)
        position[order] = np.arange(len(order))
        found = _sweep(links.indptr, position[links.indices], links.data, position[sources[batch]])
        first = number * _SOURCES_AT_ONCE
        lengths[order, first : first + len(batch)] = found

    def restore_columns(rows: slice) -> None:
        lengths[rows] = lengths[rows].take(column_of, axis=1)

    map_items(fill, range(len(batches)))
    map_items(restore_columns, row_slices(0, *lengths.shape))
    return lengths


@_compiled
def extend(lengths: Array, neighbours: Indices, steps: Array) -> Array:
    """Return the lengths (n, L) for new rows, which are `steps` (n, k) from these neighbours."""
    extended = np.full((len(steps), lengths.shape[1]), np.inf)
    for row in range(len(steps)):
        _relax(extended[row], lengths, neighbours[row], steps[row])
    return extended


def _batches(graph: csr_array, sources: Indices) -> list[tuple[Indices, Indices]]:
    """Return sets of positions in `sources`, each with all rows in order of distance from it."""
    n_rows, left = graph.shape[0], np.arange(len(sources))
    if n_rows <= _MOST_ROWS_UNORDERED:
        return [(left, np.arange(n_rows))]
    batches = []
    while len(left):
        # Starting from the last batch's farthest source leaves few stragglers for the end.
        distances = csgraph.dijkstra(graph, indices=sources[left[-1]])
        left = left[np.argsort(distances[sources[left]])]
        batches.append((left[:_SOURCES_AT_ONCE].copy(), np.argsort(distances)))
        left = left[_SOURCES_AT_ONCE:]
    return batches


@_compiled
def _sweep(starts: Indices, ends: Indices, steps: Array, sources: Indices) -> Array:
    """Return the lengths (N, L) in a graph given as CSR, going outwards and inwards by turns."""
    n_rows = len(starts) - 1
    lengths, is_stale = np.full((n_rows, len(sources)), np.inf), np.zeros(n_rows, np.bool_)
    for column, source in enumerate(sources):
        lengths[source, column] = 0
        for link in range(starts[source], starts[source + 1]):
            is_stale[ends[link]] = True
    order = np.arange(n_rows)
    while is_stale.any():
        # A window is settled before the next, so that its corrections need not travel far.
        for low in range(0, n_rows, _WINDOW_ROWS):
            while _visit(order[low : low + _WINDOW_ROWS], is_stale, lengths, starts, ends, steps):
                pass
        order = order[::-1].copy()
    return lengths


@_compiled
def _visit(
    rows: Indices, is_stale: Mask, lengths: Array, starts: Indices, ends: Indices, steps: Array
) -> bool:
    """Relax each of these rows that has a newly improved neighbour. Tell whether any improved."""
    shortest, any_improved = np.empty(lengths.shape[1]), False
    for row in rows:
        if not is_stale[row]:
            continue
        is_stale[row] = has_improved = False
        first, stop = starts[row], starts[row + 1]
        for column in range(len(shortest)):
            shortest[column] = lengths[row, column]
        _relax(shortest, lengths, ends[first:stop], steps[first:stop])
        for column in range(len(shortest)):
            has_improved |= shortest[column] < lengths[row, column]
            lengths[row, column] = shortest[column]
        if has_improved:
            any_improved = True
            for link in range(first, stop):
                is_stale[ends[link]] = True
    return any_improved


@njit(inline="always")
def _relax(shortest: Array, lengths: Array, neighbours: Indices, steps: Array) -> None:
    """Lower `shortest` (L,) wherever a step to a neighbour, and its path onward, is shorter."""
    # One neighbour at a time compiles to masked stores, which are three times as slow.
    for one in range(0, len(steps), 2):
        other = min(one + 1, len(steps) - 1)
        a, b, to_a, to_b = neighbours[one], neighbours[other], steps[one], steps[other]
        for column in range(len(shortest)):
            through_a = min(shortest[column], to_a + lengths[a, column])
            shortest[column] = min(through_a, to_b + lengths[b, column])
