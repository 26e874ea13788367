"""The pieces of an over-clustering: their centres, their rows, and which are neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from ppca_tfp.gaussian.table import Table
from ppca_tfp.topographic.merging import Cluster
from ppca_tfp.topographic.nearest import nearest_nodes
from ppca_tfp.typing import Array, Indices

_MOST_DIMENSIONS = 32


def summarise(
    table: Table, pieces: Indices, rng: np.random.Generator
) -> tuple[Array, list[Cluster]]:
    """Return the centres (L, D), in working units, and clusters of rows labelled 0 to L - 1."""
    members = np.split(np.argsort(pieces, kind="stable"), np.cumsum(np.bincount(pieces))[:-1])
    centres = np.empty((len(members), table.n_columns))
    residual, freedom = np.zeros((2, table.n_columns))
    for centre, rows in zip(centres, members, strict=True):
        values = table.working_rows(rows)
        counts = (values == values).sum(axis=0)
        centre[:] = np.nansum(values, axis=0) / np.maximum(counts, 1)
        residual += np.nansum((values - centre) ** 2, axis=0)
        freedom += np.maximum(counts - 1, 0)
    spread = np.sqrt(residual / np.maximum(freedom, 1))
    axes = None
    if table.n_columns > _MOST_DIMENSIONS:
        axes = np.linalg.svd(centres, full_matrices=False)[2][:_MOST_DIMENSIONS].T
    clusters = []
    for centre, rows in zip(centres, members, strict=True):
        values = table.working_rows(rows)
        row, column = np.nonzero(np.isnan(values))
        values[row, column] = rng.normal(centre[column], spread[column])
        clusters.append(Cluster.of(values if axes is None else values @ axes, rng))
    return centres, clusters


def neighbouring_pairs(table: Table, pieces: Indices, centres: Array) -> Indices:
    """Return pairs (E, 2) of pieces that are the two nearest to some row, or join what is left."""
    if len(centres) == 1:
        return np.empty((0, 2), np.intp)
    nearest = nearest_nodes(table.data, centres * table.scale + table.mean, table.scale, count=2)
    other = np.where(nearest[:, 0] == pieces, nearest[:, 1], nearest[:, 0])
    graph = sparse.coo_array((np.ones(len(pieces)), (pieces, other)), (len(centres),) * 2).tocsr()
    distances = pdist(centres)
    graph += minimum_spanning_tree(squareform(1 + distances / (distances.max() or 1)))
    return np.column_stack(sparse.triu(graph + graph.T, 1).nonzero())
