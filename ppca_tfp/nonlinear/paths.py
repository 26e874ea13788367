"""The lengths of the shortest paths through a neighbour graph."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from ppca_tfp.typing import Array, Indices

# Few enough that the result need not be held twice, to transpose it.
_SOURCES_AT_ONCE = 64


def path_lengths(graph: csr_array, sources: Indices) -> Array:
    """Return the length from every row to each source, (N, L), in a symmetric graph (N, N)."""
    lengths = np.empty((graph.shape[0], len(sources)))
    for first in range(0, len(sources), _SOURCES_AT_ONCE):
        batch = slice(first, first + _SOURCES_AT_ONCE)
        lengths[:, batch] = csgraph.dijkstra(graph, indices=sources[batch]).T
    return lengths


def extend(lengths: Array, neighbours: Indices, steps: Array) -> Array:
    """Return the lengths (n, L) for new rows, which are `steps` (n, k) from these neighbours."""
    shortest = np.full((len(steps), lengths.shape[1]), np.inf)
    for step, neighbour in zip(steps.T, neighbours.T, strict=True):
        onward = lengths[neighbour]
        onward += step[:, None]
        np.minimum(shortest, onward, out=shortest)
    return shortest
