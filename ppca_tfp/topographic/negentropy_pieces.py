"""The pieces of an over-clustering: their centres, their rows, and which are neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.mixture.whitening import FEWEST_IN_A_GROUP
from ppca_tfp.topographic.negentropy_blends import find_hosts
from ppca_tfp.topographic.negentropy_merging import Cluster
from ppca_tfp.topographic.projection import nearest_nodes
from ppca_tfp.typing import Array, Indices, Mask

# A wide table is measured along at most this many of its principal axes.
_MOST_DIMENSIONS = 32
# In many dimensions, nearly every two pieces of a large group share a row or two.
_MOST_NEIGHBOURS = 20

#: A piece has a column if it observes it at least this often, relative to the whole table.
_LEAST_SEEN = 0.5


class Pieces(NamedTuple):
    """Centres (L, D) in working units, clusters, and the piece (L,) that speaks for each."""

    centres: Array
    clusters: list[Cluster]
    hosts: Indices


def summarise(table: Table, pieces: Indices, rng: np.random.Generator) -> Pieces:
    """Describe the rows labelled 0 to L - 1.

    Each gap is drawn from its piece's spread in that column, since filling it with a mean would
    make a spike, which is far from Gaussian. A wide table is reduced to its main axes.
    """
    members = np.split(np.argsort(pieces, kind="stable"), np.cumsum(np.bincount(pieces))[:-1])
    centres, residuals, counts = np.empty((3, len(members), table.n_columns))
    for piece, rows in enumerate(members):
        values = table.working_rows(rows)
        counts[piece] = (values == values).sum(axis=0)
        centres[piece] = np.nansum(values, axis=0) / np.maximum(counts[piece], 1)
        residuals[piece] = np.nansum((values - centres[piece]) ** 2, axis=0)
    centres = _borrow_unseen(centres, counts > 0)
    freedom = np.maximum(counts - 1, 0)
    pooled = residuals.sum(axis=0) / np.maximum(freedom.sum(axis=0), 1)
    spreads = np.sqrt((residuals + pooled) / (freedom + 1))
    axes = _main_axes(table, rng)
    shares = counts / np.bincount(pieces)[:, None]
    is_seen = shares > _LEAST_SEEN * table.counts / table.n_rows
    clusters = []
    for centre, spread, seen, rows in zip(centres, spreads, is_seen, members, strict=True):
        values = table.working_rows(rows)
        row, column = np.nonzero(np.isnan(values))
        values[row, column] = rng.normal(centre[column], spread[column])
        clusters.append(
            Cluster.of(values, rng, seen) if axes is None else Cluster.of(values @ axes, rng)
        )
    gaps = 1 - shares.mean(axis=1)
    spread = np.sqrt(np.maximum(pooled, table.noise_floor))
    return Pieces(centres, clusters, find_hosts(table, pieces, members, centres, spread, gaps))


def neighbouring_pairs(table: Table, pieces: Indices, centres: Array) -> Indices:
    """Return pairs (E, 2): each piece with those next nearest to most of its rows, and a tree.

    Neighbours are found among the data, not on a map's grid, which may fold or tear a group.
    """
    if len(centres) == 1:
        return np.empty((0, 2), np.intp)
    nearest = nearest_nodes(table.data, centres * table.scale + table.mean, table.scale, count=2)
    other = np.where(nearest[:, 0] == pieces, nearest[:, 1], nearest[:, 0])
    shared = sparse.coo_array((np.ones(len(pieces)), (pieces, other)), (len(centres),) * 2)
    links = (shared + shared.T).toarray()
    np.put_along_axis(links, np.argsort(-links, kind="stable")[:, _MOST_NEIGHBOURS:], 0, axis=1)
    distances = pdist(centres)
    # SciPy reads a distance of zero as no edge.
    links += minimum_spanning_tree(squareform(1 + distances / (distances.max() or 1))).toarray()
    return np.argwhere(np.triu(links + links.T, 1))


def _main_axes(table: Table, rng: np.random.Generator) -> Array | None:
    """Return as many principal axes (D, Q) as the rows can support, or None if that is all D.

    They are the rows' axes. The centres' own would be those along which pieces differ by chance.
    """
    rank = min(max(table.n_rows // FEWEST_IN_A_GROUP, 2), _MOST_DIMENSIONS)
    if rank >= table.n_columns:
        return None
    return np.linalg.qr(spectral_start(table, rank, rng).loadings[0])[0]


def _borrow_unseen(centres: Array, is_seen: Mask) -> Array:
    """Where none of a piece's rows observes a column, take the value of the nearest that does."""
    completed = centres.copy()
    for piece in np.flatnonzero(~is_seen.all(axis=1)):
        shared, unseen = is_seen & is_seen[piece], np.flatnonzero(~is_seen[piece])
        squares = (np.square(centres - centres[piece]) * shared).sum(axis=1)
        n_shared = shared.sum(axis=1)
        order = np.lexsort([squares / np.maximum(n_shared, 1), n_shared == 0])
        donors = order[is_seen[np.ix_(order, unseen)].argmax(axis=0)]
        completed[piece, unseen] = centres[donors, unseen]
    return completed
