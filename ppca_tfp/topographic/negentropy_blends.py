"""Blends: pieces that a map forms from rows that lack the same columns, whatever their groups.

Such a piece's centre is a blend that lies in no group, so it would look like a cluster of its own.
Only its rows' observed cells can show whether it is one.
"""

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture.samples import FEWEST_SAMPLED_ROWS
from ppca_tfp.mixture.whitening import FEWEST_IN_A_GROUP
from ppca_tfp.topographic.projection import nearest_nodes
from ppca_tfp.typing import Array, Indices

#: A piece is patchy if its share of gaps exceeds the median piece's by this much.
_PATCHY = 0.15
#: Pieces with about as many gaps cannot vouch for each other, or a whole group could follow one.
_FULLER = 0.05
#: A row with n cells fits a piece within a squared Mahalanobis distance of 3.5 n. So that many
#: cells cannot hide a group that stands apart in a few, the limit is also n + 32.
_FIT_PER_CELL, _FIT_MARGIN = 3.5, 32
_SHARED_AXES = 3


def find_hosts(
    table: Table,
    pieces: Indices,
    members: list[Indices],
    centres: Array,
    spread: Array,
    gaps: Array,
) -> Indices:
    """Return the piece (L,) that speaks for each: itself, or a fuller one that fits its rows.

    `spread` (D,) is a column's deviation within pieces, and `gaps` (L,) each one's share of gaps.
    """
    hosts, order = np.arange(len(gaps)), np.argsort(gaps, kind="stable")
    is_patchy = gaps > np.median(gaps) + _PATCHY
    if not is_patchy.any():
        return hosts
    sample = np.arange(0, len(pieces), len(pieces) // FEWEST_SAMPLED_ROWS + 1)
    loadings = _shared_loadings((table.working_rows(sample) - centres[pieces[sample]]) / spread)
    # A piece of very few rows is often itself a blend.
    can_vouch = np.bincount(pieces) >= FEWEST_IN_A_GROUP
    for piece in order[is_patchy[order]]:
        fuller = np.flatnonzero(can_vouch & (gaps < gaps[piece] - _FULLER))
        if len(fuller) == 0:
            continue
        values = table.working_rows(members[piece])
        nearest = fuller[nearest_nodes(values, centres[fuller], spread)[:, 0]]
        misfit = _misfit((values - centres[nearest]) / spread, loadings)
        host = np.bincount(hosts[nearest]).argmax()
        # A group that is patchy throughout needs all its pieces to show its size and shape.
        if np.median(misfit) <= 0 and not is_patchy[host]:
            hosts[piece] = host
    return hosts


def _shared_loadings(offsets: Array) -> Array:
    """Return W (D, Q) for which I + W Wᵀ is about the covariance of standardised offsets (n, D)."""
    lengths, axes = np.linalg.svd(np.nan_to_num(offsets), full_matrices=False)[1:]
    extra = np.maximum(lengths[:_SHARED_AXES] ** 2 / len(offsets) - 1, 0)
    return axes[:_SHARED_AXES].T * np.sqrt(extra)


def _misfit(offsets: Array, loadings: Array) -> Array:
    """Return rᵀ (I + W Wᵀ)⁻¹ r over each row's observed cells, less their allowance, (n,)."""
    is_seen, filled = offsets == offsets, np.nan_to_num(offsets)
    along = filled @ loadings
    inner = np.einsum("nd,di,dj->nij", is_seen, loadings, loadings) + np.eye(loadings.shape[1])
    explained = (along * np.linalg.solve(inner, along[..., None])[..., 0]).sum(axis=1)
    n_seen = is_seen.sum(axis=1)
    allowance = np.minimum(_FIT_PER_CELL * n_seen, n_seen + _FIT_MARGIN)
    return np.square(filled).sum(axis=1) - explained - allowance
