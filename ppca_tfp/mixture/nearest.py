"""The centre nearest to each row's observed cells, and the sums of the rows that each centre wins.

k-means and the self-organising map share these. Centres are (K, D), in the units of the block.
Several sets of them, (S, K, D), can be searched at once; every answer then gains the axis S.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.typing import Array, Indices

# NumPy is quick along the axis that is long and contiguous. Up to this many centres that is the
# rows' axis, and beyond it the centres'.
_FEW_CENTRES = 48
_RESOLVED_SHARE = 1e-6


class ClusterSums(NamedTuple):
    """Sums over the rows that are nearest to each centre. They add across blocks.

    inertia : the rows' squared distances from those centres.
    sizes : (K,) rows.
    counts : (K, D) observed cells; (K, 1) if no row has a gap.
    cells : (K, D) Σ x_d.
    """

    inertia: Any
    sizes: Array
    counts: Array
    cells: Array


def cluster_sums(table: Table, centres: Array) -> ClusterSums:
    """Make one pass over a table, for centres in its working units."""
    *sets, n_centres, n_columns = centres.shape
    n_all = centres.size // n_columns

    def of_block(block: Block) -> ClusterSums:
        labels, least = _least(scores(block, centres))
        if n_centres <= _FEW_CENTRES:
            members = block.weighted(membership(labels, n_centres).reshape(n_all, -1))
        else:
            places = labels.T + np.arange(0, n_all, n_centres).reshape(sets)
            starts = np.arange(0, places.size + 1, n_all // n_centres)
            entries = block.weighted(np.ones(len(places))).repeat(n_all // n_centres)
            members = sparse.csc_array((entries, places.ravel(), starts), (n_all, len(places)))
        sizes = members @ np.ones(len(block.values))
        counts = sizes if block.mask is None else members @ block.mask
        return ClusterSums(
            _inertia(block, centres, labels, least),
            sizes.reshape(*sets, n_centres),
            counts.reshape(*sets, n_centres, -1),
            (members @ block.values).reshape(centres.shape),
        )

    return table.total(of_block, n_all + 2 * n_columns)


def nearest(block: Block, centres: Array) -> Indices:
    """Return each row's nearest centre, (n,); the first, if several tie."""
    return _least(scores(block, centres))[0].astype(np.intp)


def nearest_centres(table: Table, centres: Array) -> tuple[Indices, Array]:
    """Return each row's nearest centre (N,) and squared distance (N,), in working units."""

    def of_rows(rows: slice) -> Array:
        block = table.block(rows)
        labels, least = _least(scores(block, centres))
        return np.column_stack([labels, least + np.einsum("nd,nd->n", block.values, block.values)])

    labels, squares = by_blocks(of_rows, table.n_rows, sum(centres.shape), 2).T
    return labels.astype(np.intp), squares


def squared_distances(block: Block, centres: Array) -> Array:
    """Return Σ_d (x_d - c_kd)² over each row's observed columns, (K, n)."""
    distances = scores(block, centres)
    distances += np.einsum("nd,nd->n", block.values, block.values)
    return np.maximum(distances, 0, out=distances)


def scores(block: Block, centres: Array) -> Array:
    """Return the squared distances less each row's own squared length, (K, n)."""
    values, mask = block.values, block.mask
    flat = centres.reshape(-1, centres.shape[-1])
    squares = np.square(flat)
    if mask is None:
        squares = squares.sum(axis=1, keepdims=True)
    if centres.shape[-2] <= _FEW_CENTRES:
        products = (-2 * flat) @ values.T
        products += squares if mask is None else squares @ mask.T
    else:
        features = np.hstack([values, np.ones((len(values), 1)) if mask is None else mask])
        products = (features @ np.hstack([-2 * flat, squares]).T).T
    return products.reshape(*centres.shape[:-1], len(values))


def membership(labels: np.ndarray, n_clusters: int) -> Array:
    """Return (K, n), with 1.0 where a row has that label and 0.0 elsewhere."""
    clusters = np.arange(n_clusters, dtype=labels.dtype)[:, None]
    return (labels[..., None, :] == clusters).astype(np.float64)


def _inertia(block: Block, centres: Array, labels: np.ndarray, least: Array) -> Any:
    """Add up the least scores, unless groups lie so far apart that this would cancel the digits."""
    values, mask = block.values, block.mask
    total = np.vdot(block.weighted(values.T).T, values)
    inertia = total + block.total(least)
    if inertia.min() > _RESOLVED_SHARE * total:
        return inertia
    offsets = values - np.take_along_axis(centres, labels[..., None], -2)
    return block.total(np.square(offsets if mask is None else offsets * mask).sum(axis=-1))


def _least(scores: Array) -> tuple[np.ndarray, Array]:
    """Return the place (n,) and value (n,) of the least in each column of scores (K, n)."""
    n_centres = scores.shape[-2]
    if n_centres > _FEW_CENTRES:
        labels = scores.swapaxes(-1, -2).argmin(axis=-1)
        return labels, np.take_along_axis(scores, labels[..., None, :], -2)[..., 0, :]
    # `argmin` would take each short column by itself, at several times the cost.
    least = scores.min(axis=-2)
    countdown = np.arange(n_centres, 0, -1, dtype=np.uint8)[:, None]
    return n_centres - ((scores == least[..., None, :]) * countdown).max(axis=-2), least
