"""Nearest neighbours by expected distance, bridges between groups, and local linear weights."""

import warnings

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array
from sklearn.neighbors import NearestNeighbors

from ppca_tfp.base.arguments import check_count
from ppca_tfp.nonlinear.points import means, partners, variances
from ppca_tfp.nonlinear.spectral import by_blocks
from ppca_tfp.typing import Array, Indices, Mask

_DEFAULT_NEIGHBOURS = 12
_MOST_COLUMNS_FOR_A_TREE = 15
_MOST_GROUPS_JOINED_IN_PAIRS = 16


def check_neighbours(value: object, n_rows: int) -> int:
    """Return the number of neighbours to use among `n_rows` rows."""
    if value is None:
        return min(_DEFAULT_NEIGHBOURS, n_rows - 1)
    return check_count("n_neighbors", value, 1, n_rows - 1, f"among {n_rows} rows")


def nearest(queries: Array, points: Array, count: int) -> tuple[Array, Indices]:
    """Return the root expected squared distances (n, k) and positions of the nearest points."""
    # Left to choose, scikit-learn would count the two extra columns.
    algorithm = "kd_tree" if means(points).shape[1] <= _MOST_COLUMNS_FOR_A_TREE else "brute"
    index = NearestNeighbors(n_neighbors=count, algorithm=algorithm).fit(partners(points))
    return index.kneighbors(queries)


def nearest_others(points: Array, count: int) -> tuple[Array, Indices]:
    """Return `nearest` for the points themselves, none being its own neighbour."""
    distances, found = nearest(points, points, count + 1)
    is_dropped = found == np.arange(len(points))[:, None]
    # Duplicates, or a row's own variance, can crowd it out of its own list.
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)
    return distances[~is_dropped].reshape(-1, count), found[~is_dropped].reshape(-1, count)


def bridges(points: Array, groups: Indices, model: str) -> tuple[Indices, Indices, Array]:
    """Return the two ends and the lengths of short edges that join all the groups, and warn."""
    groups = np.unique(groups, return_inverse=True)[1]
    warnings.warn(
        f"The neighbour graph fell into {groups.max() + 1} separate groups, which {model} joined "
        "at their closest rows. Distances between those groups mean little; raise n_neighbors to "
        "connect them.",
        stacklevel=6,
    )
    edges = []
    while (n_groups := groups.max() + 1) > 1:
        found = [_shortest_edges(points, groups, *split) for split in _splits(groups, n_groups)]
        edges += found
        if n_groups <= _MOST_GROUPS_JOINED_IN_PAIRS:
            break
        # Merging each group only with its closest (Borůvka) misses no edge of the shortest tree.
        starts, ends, lengths = map(np.concatenate, zip(*found, strict=True))
        best = _least_of_each(lengths, groups[starts])
        pairs = groups[starts[best]], groups[ends[best]]
        links = coo_array((np.ones(n_groups), pairs), (n_groups, n_groups))
        groups = csgraph.connected_components(links, directed=False)[1][groups]
    starts, ends, lengths = map(np.concatenate, zip(*edges, strict=True))
    _, once = np.unique(np.sort([starts, ends], axis=0), axis=1, return_index=True)
    return starts[once], ends[once], lengths[once]


def barycentric_weights(queries: Array, points: Array, found: Indices, reg: float) -> Array:
    """Return the w (n, k) that sum to 1 and minimise E ‖x - Σ_j w_j x_j‖² over x's neighbours.

    The neighbours' variances add to the diagonal of their Gram matrix, so uncertain ones count
    for less. As in Roweis and Saul (2000), so does `reg` times its trace.
    """
    count = found.shape[1]
    diagonal = np.arange(count)

    def solve(rows: slice) -> Array:
        around = points[found[rows]]
        spread = variances(around)
        around -= queries[rows, None]
        gram = means(around) @ means(around).swapaxes(1, 2)
        gram[:, diagonal, diagonal] += spread
        trace = np.trace(gram, axis1=1, axis2=2)
        gram /= np.where(trace > 0, trace, 1)[:, None, None]
        gram[:, diagonal, diagonal] += reg
        weights = np.linalg.solve(gram, np.ones(count))
        return weights / weights.sum(axis=1, keepdims=True)

    return by_blocks(solve, len(queries), count * max(count, points.shape[1]), count)


def as_matrix(weights: Array, found: Indices, n_points: int) -> csr_array:
    """Spread each row's weights (n, k) over the columns `found`, as a sparse (n, n_points)."""
    starts = np.arange(0, found.size + 1, found.shape[1], dtype=np.int32)
    shape = (len(found), n_points)
    return csr_array((weights.ravel(), found.ravel().astype(np.int32), starts), shape)


def _splits(groups: Indices, n_groups: int) -> list[tuple[Mask, Mask]]:
    """Return pairs of sets of rows, such that any two groups are on opposite sides of some pair.

    A few groups each face all those before them. Many are split by the bits of their number,
    which takes log₂ as many searches and still finds each group's closest other.
    """
    if n_groups <= _MOST_GROUPS_JOINED_IN_PAIRS:
        return [(groups < group, groups == group) for group in range(1, n_groups)]
    halves = [(groups >> bit) % 2 == 1 for bit in range(int(n_groups - 1).bit_length())]
    return [split for half in halves for split in ((half, ~half), (~half, half))]


def _shortest_edges(
    points: Array, groups: Indices, sources: Mask, targets: Mask
) -> tuple[Indices, Indices, Array]:
    """Return the shortest edge to the targets from each group among the sources."""
    starts, ends = np.flatnonzero(sources), np.flatnonzero(targets)
    lengths, found = nearest(points[starts], points[ends], 1)
    best = _least_of_each(lengths[:, 0], groups[starts])
    return starts[best], ends[found[best, 0]], lengths[best, 0]


def _least_of_each(lengths: Array, groups: Indices) -> Indices:
    """Return the position of the smallest length in each group."""
    order = np.argsort(lengths, kind="stable")
    return order[np.unique(groups[order], return_index=True)[1]]
