"""The lengths of the shortest paths through a neighbour graph."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.typing import Array, Indices


def path_lengths(graph: csr_array, sources: Indices) -> Array:
    """Return the length from every row to each source, (N, L), in a symmetric graph (N, N)."""
    lengths = np.empty((graph.shape[0], len(sources)))
    # In batches, so that the result need not be held twice to transpose it.
    for batch in row_slices(0, len(sources), len(lengths)):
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
