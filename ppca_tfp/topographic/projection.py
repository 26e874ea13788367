"""The part of a map that is nearest to each row's observed cells. Nodes are in the data's units."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block, centred_block
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.mixture.nearest import nearest_few, squared_distances
from ppca_tfp.typing import Array, Indices


class Blend(NamedTuple):
    """For each row, the nodes (N, 3) of a triangle and their shares (N, 3) in a point of it."""

    corners: Indices
    shares: Array

    def of(self, values: Array) -> Array:
        """Interpolate the nodes' values (K, J) at the points, giving (N, J)."""
        return np.einsum("nc,ncj->nj", self.shares, values[self.corners])


def nearest_nodes(data: Array, nodes: Array, scale: Array, count: int = 1) -> Indices:
    """Return the `count` nodes (K, D) nearest to each row, (N, count), in columns over `scale`.

    A row with no observed cell is placed at the mean of the nodes.
    """
    search = partial(nearest_few, count=count)
    return _search_rows(search, data, nodes, scale, count).astype(np.intp)


def nearest_triangles(data: Array, nodes: Array, scale: Array, triangles: Indices) -> Blend:
    """Return the point nearest to each row on the flat triangles (T, 3) between nodes.

    With d_i the distance to corner i and e_ij an edge's length, the squared distance to the point
    with shares λ is Σ λ_i d_i² - Σ_{i<j} λ_i λ_j e_ij². That is at least min d² - max e² / 3,
    which rules out nearly every triangle without solving it.
    """
    # Edge i lies opposite corner i.
    ends = nodes[np.roll(triangles.T, 1, axis=0)] - nodes[np.roll(triangles.T, 2, axis=0)]
    edge_squares = np.square(ends / scale)
    lengths = edge_squares.sum(axis=2)
    reach = lengths.max(axis=0)[:, None] / 3

    def search(block: Block, centred: Array) -> Array:
        distances = squared_distances(block, centred)
        is_close = distances[triangles.T].min(axis=0) - reach <= distances.min(axis=0)
        row, triangle = np.nonzero(is_close.T)
        if block.mask is None:
            edges = lengths[:, triangle]
        else:
            edges = (edge_squares @ block.mask.T)[:, triangle, row]
        shares, gaps = _nearest_shares(distances[triangles[triangle].T, row], edges)
        best = np.lexsort([gaps, row])[np.searchsorted(row, np.arange(len(block.values)))]
        return np.hstack([triangles[triangle[best]], shares[:, best].T])

    corners, shares = np.hsplit(_search_rows(search, data, nodes, scale, 6), 2)
    return Blend(corners.astype(np.intp), shares)


def _nearest_shares(corners: Array, edges: Array) -> tuple[Array, Array]:
    """From squared distances and edge lengths (3, n), find λ (3, n) and its squared distance."""
    tiny = np.finfo(np.float64).tiny
    candidates = np.zeros((4, *corners.shape))
    for edge, (start, end) in enumerate([(1, 2), (2, 0), (0, 1)]):
        along = np.clip((corners[start] - corners[end] + edges[edge]) / 2, 0, edges[edge])
        candidates[edge, end] = along / (edges[edge] + tiny)
        candidates[edge, start] = 1 - candidates[edge, end]
    # The normal equations for the foot of the perpendicular, with corner 0 as the origin.
    overlap = (edges[1] + edges[2] - edges[0]) / 2
    toward = (corners[0] - corners[1:] + edges[:0:-1]) / 2
    area = edges[1] * edges[2] - overlap**2
    inner = edges[1:] * toward - overlap * toward[::-1]
    inner = np.vstack([area - inner.sum(axis=0), inner])
    is_inside = (inner >= 0).all(axis=0) & (area > 1e-12 * edges[1] * edges[2])
    candidates[3] = np.divide(inner, area, out=candidates[0].copy(), where=is_inside)
    pairs = np.roll(candidates, 1, axis=1) * np.roll(candidates, 2, axis=1)
    distances = (candidates * corners - pairs * edges).sum(axis=1)
    return candidates[distances.argmin(axis=0), :, np.arange(len(area))].T, distances.min(axis=0)


def _search_rows(
    search: Callable[[Block, Array], Any], data: Array, nodes: Array, scale: Array, n_answers: int
) -> Array:
    """Stack `search(block, nodes)`, (n, `n_answers`), with both about the nodes' mean."""
    centre = nodes.mean(axis=0)
    centred = (nodes - centre) / scale

    def of_rows(rows: slice) -> Array:
        block = centred_block(data[rows], centre, scale)
        if block.mask is not None:
            block.mask[~block.mask.any(axis=1)] = 1
        return search(block, centred)

    return by_blocks(of_rows, len(data), sum(nodes.shape), n_answers)
