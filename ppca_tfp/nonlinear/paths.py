"""The lengths of the shortest paths through a neighbour graph."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.typing import Array, Indices

_SOURCES_AT_ONCE = 32


def path_lengths(graph: csr_array, sources: Indices) -> Array:
    """Return the length from every row to each source, (N, L), in a symmetric graph (N, N).

    Dijkstra's algorithm is run for only one of each batch of neighbouring sources. Its order of
    the rows nearly suits the others, so a few sweeps in that order settle them all, side by side.
    """
    lengths, waiting = np.empty((graph.shape[0], len(sources))), np.arange(len(sources))
    batches = []
    while len(waiting):
        distances = csgraph.dijkstra(graph, indices=sources[waiting[0]])
        waiting = waiting[np.argsort(distances[sources[waiting]], kind="stable")]
        batches.append((np.sort(waiting[:_SOURCES_AT_ONCE]), distances.argsort().astype(np.int32)))
        waiting = waiting[_SOURCES_AT_ONCE:]
    links = graph.indptr.astype(np.intp), graph.indices.astype(np.intp), graph.data

    def fill(batch: tuple[Indices, Indices]) -> None:
        columns, order = batch
        lengths[:, columns] = _sweep(*links, order, sources[columns].astype(np.intp))

    map_items(fill, batches)
    return lengths


@compiler(fastmath={"nnan", "nsz"})
def _sweep(starts: Indices, ends: Indices, steps: Array, order: Indices, sources: Indices) -> Array:
    """Shorten each row's paths by way of its neighbours, to and fro until none changes."""
    lengths, best = np.full((len(order), len(sources)), np.inf), np.empty(len(sources))
    # A row need only look at the neighbours that have changed since its last turn.
    changed, visited = np.zeros(len(order), np.intp), np.zeros(len(order), np.intp)
    for place in range(len(sources)):
        lengths[sources[place], place], changed[sources[place]] = 0, 1
    clock, is_forward, is_settled = 1, True, False
    while not is_settled:
        began = clock
        for turn in range(len(order)):
            row = order[turn if is_forward else len(order) - 1 - turn]
            is_open = False
            for link in range(starts[row], starts[row + 1]):
                other, step = np.uintp(ends[link]), steps[link]
                if changed[other] > visited[row]:
                    if not is_open:
                        for place in range(len(best)):
                            best[place] = lengths[row, place]
                        is_open = True
                    for place in range(len(best)):
                        best[place] = min(best[place], lengths[other, place] + step)
            visited[row] = clock
            if is_open:
                n_shorter = 0
                for place in range(len(best)):
                    n_shorter += best[place] < lengths[row, place]
                    lengths[row, place] = best[place]
                if n_shorter:
                    changed[row] = clock = clock + 1
        is_forward, is_settled = not is_forward, clock == began
    return lengths


def extend(lengths: Array, neighbours: Indices, steps: Array) -> Array:
    """Return the lengths (n, L) for new rows, which are `steps` (n, k) from these neighbours."""
    shortest = np.full((len(steps), lengths.shape[1]), np.inf)
    for step, neighbour in zip(steps.T, neighbours.T, strict=True):
        onward = lengths[neighbour]
        onward += step[:, None]
        np.minimum(shortest, onward, out=shortest)
    return shortest
