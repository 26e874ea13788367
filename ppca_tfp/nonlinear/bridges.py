"""Join the separate groups of a neighbour graph at their closest rows."""

import numpy as np
from scipy.sparse import coo_array, csgraph

from ppca_tfp.base.warning import warn
from ppca_tfp.nonlinear.neighbours import Search
from ppca_tfp.typing import Array, Indices, Mask

_MOST_GROUPS_JOINED_IN_PAIRS = 16


def bridges(points: Array, groups: Indices, model: str) -> tuple[Indices, Indices, Array]:
    """Return the two ends and the lengths of short edges that join all the groups, and warn."""
    groups = np.unique(groups, return_inverse=True)[1]
    warn(
        f"The neighbour graph fell into {groups.max() + 1} separate groups, which {model} joined "
        "at their closest rows. Distances between those groups mean little; raise n_neighbors to "
        "connect them."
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
    lengths, found = Search(points[ends]).nearest(points[starts], 1)
    best = _least_of_each(lengths[:, 0], groups[starts])
    return starts[best], ends[found[best, 0]], lengths[best, 0]


def _least_of_each(lengths: Array, groups: Indices) -> Indices:
    """Return the position of the smallest length in each group."""
    order = np.argsort(lengths, kind="stable")
    return order[np.unique(groups[order], return_index=True)[1]]
