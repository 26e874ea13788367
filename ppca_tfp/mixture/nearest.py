"""The centre nearest to each row's observed cells, and the sums of the rows that each centre wins.

k-means and the self-organising map share these. Centres are (K, D), in the units of the block.
Several sets of them, (S, K, D), can be searched at once; every answer then gains the axis S.
"""

from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.threads import by_blocks
from ppca_tfp.typing import Array, Indices

_RESOLVED_SHARE = 1e-6
_NO_MASK, _NO_WEIGHTS = np.empty((0, 0)), np.empty(0)

_compiled = compiler(error_model="numpy")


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
    sets = centres.reshape(-1, *centres.shape[-2:])

    def of_block(block: Block) -> ClusterSums:
        values, mask = np.ascontiguousarray(block.values), block.mask
        labels, lowest = least(*_terms(block, sets))
        sizes, counts, cells = _add_rows(
            labels,
            sets.shape[1],
            values,
            _NO_MASK if mask is None else np.ascontiguousarray(mask),
            _NO_WEIGHTS if block.weights is None else np.asarray(block.weights, np.float64),
        )
        inertia = _inertia(block, sets, labels, lowest)
        return ClusterSums(inertia, sizes, sizes[..., None] if mask is None else counts, cells)

    sums = table.total(of_block, centres.size // table.n_columns + 2 * table.n_columns)
    return sums if centres.ndim == 3 else ClusterSums(*(field[0] for field in sums))


def nearest(block: Block, centres: Array) -> Indices:
    """Return each row's nearest centre, (n,); the first, if several tie."""
    return least(*_terms(block, centres[None]))[0][0]


def nearest_few(block: Block, centres: Array, count: int) -> Indices:
    """Return each row's `count` nearest centres, (n, count), the nearest first."""
    products, offsets = _terms(block, centres[None])
    found = np.empty((count, len(block.values)), np.intp)
    for place in found:
        place[:] = least(products, offsets)[0]
        products[0, place, np.arange(len(place))] = np.inf
    return found.T


def nearest_centres(table: Table, centres: Array) -> tuple[Indices, Array]:
    """Return each row's nearest centre (N,) and squared distance (N,), in working units."""

    def of_rows(rows: slice) -> Array:
        block = table.block(rows)
        (labels,), (lowest,) = least(*_terms(block, centres[None]))
        return np.column_stack([labels, lowest + np.einsum("nd,nd->n", block.values, block.values)])

    labels, squares = by_blocks(of_rows, table.n_rows, sum(centres.shape), 2).T
    return labels.astype(np.intp), squares


def squared_distances(block: Block, centres: Array) -> Array:
    """Return Σ_d (x_d - c_kd)² over each row's observed columns, (K, n)."""
    distances = scores(block, centres)
    distances += np.einsum("nd,nd->n", block.values, block.values)
    return np.maximum(distances, 0, out=distances)


def scores(block: Block, centres: Array) -> Array:
    """Return the squared distances less each row's own squared length, (K, n)."""
    products, offsets = _terms(block, centres)
    products += offsets[..., None]
    return products


def membership(labels: np.ndarray, n_clusters: int) -> Array:
    """Return (K, n), with 1.0 where a row has that label and 0.0 elsewhere."""
    clusters = np.arange(n_clusters, dtype=labels.dtype)[:, None]
    return (labels[..., None, :] == clusters).astype(np.float64)


def _terms(block: Block, centres: Array) -> tuple[Array, Array]:
    """Return the scores as the sum of a part (..., K, n), and a part (..., K) that rows share."""
    flat, shape = centres.reshape(-1, centres.shape[-1]), centres.shape[:-1]
    values, mask = block.values, block.mask
    if mask is None:
        products = (-2 * flat) @ values.T
        return products.reshape(*shape, -1), np.einsum("...d,...d->...", centres, centres)
    if len(flat) > values.shape[1]:  # Copying the rows costs less than a second product.
        products = np.hstack([-2 * flat, np.square(flat)]) @ np.hstack([values, mask]).T
    else:
        products = (-2 * flat) @ values.T + np.square(flat) @ mask.T
    return products.reshape(*shape, -1), np.zeros(shape)


def _inertia(block: Block, centres: Array, labels: Indices, lowest: Array) -> Array:
    """Add up the least scores, unless groups lie so far apart that this would cancel the digits."""
    values, mask = block.values, block.mask
    total = np.vdot(block.weighted(values.T).T, values)
    inertia = total + block.total(lowest)
    if inertia.min() > _RESOLVED_SHARE * total:
        return inertia
    offsets = values - np.take_along_axis(centres, labels[..., None], -2)
    return block.total(np.square(offsets if mask is None else offsets * mask).sum(axis=-1))


@_compiled
def least(products: Array, offsets: Array) -> tuple[Indices, Array]:
    """Return the first place and the value, each (S, n), of the least (S, K, n) + (S, K)."""
    n_sets, n_centres, n_rows = products.shape
    labels, lowest = np.zeros((n_sets, n_rows), np.intp), np.full((n_sets, n_rows), np.inf)
    for each in range(n_sets):
        places, values = labels[each], lowest[each]
        for centre in range(n_centres):
            line, offset = products[each, centre], offsets[each, centre]
            for row in range(n_rows):
                score, value, place = line[row] + offset, values[row], places[row]
                # Arithmetic in place of a branch, which would become a slow masked store.
                places[row] = place + (score < value) * (centre - place)
                values[row] = min(score, value)
    return labels, lowest


@_compiled
def _add_rows(
    labels: Indices, n_centres: int, values: Array, mask: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Add up the rows' weights, masks and values by their labels (S, n)."""
    sizes = np.zeros((len(labels), n_centres))
    counts = np.zeros((len(labels), n_centres, mask.shape[1]))
    cells = np.zeros((len(labels), n_centres, values.shape[1]))
    for row in range(len(values)):
        weight = weights[row] if len(weights) else 1.0
        for each in range(len(labels)):
            centre = np.uintp(labels[each, row])
            sizes[each, centre] += weight
            for column in range(values.shape[1]):
                cells[each, centre, column] += weight * values[row, column]
            for column in range(mask.shape[1]):
                counts[each, centre, column] += weight * mask[row, column]
    return sizes, counts, cells
