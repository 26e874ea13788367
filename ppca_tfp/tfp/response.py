"""The uncertainty that independent posteriors for the rows and the shared variables leave out.

Shift or stretch every row's variables alike, by η, and the shared ones can mostly undo it. So η is
known only to about 1 / √N however small the noise is, but a mean-field fit holds it fixed. This is
linear response (Giordano, Broderick and Jordan, 2015) within those moves: u follows η by
R = -H_uu⁻¹ H_uη, and gains the covariance R S⁻¹ Rᵀ, for the information S along the joint move.
"""

from itertools import combinations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ppca_tfp.tfp.compiled import Compiled, Observed
from ppca_tfp.tfp.posterior import Response, SharedPosterior
from ppca_tfp.tfp.rows import RowGaussians, cubature
from ppca_tfp.typing import Array

# Each move costs a solve. With more variables a row than this, they stretch only one at a time.
_MOST_SHEARED = 10
# Differences are taken over this share of the width that one row leaves a variable.
_STEP = 0.02
# A solve stops once its error would add this share to the information.
_TOLERANCE, _MOST_STEPS = 0.05, 20


def linear_response(
    compiled: Compiled,
    shared: SharedPosterior,
    cells: Observed,
    rows: RowGaussians,
    n_rows: int,
    rng: np.random.Generator,
) -> Response:
    """Find how u follows the moves of some `rows`, which stand for a table of `n_rows`."""
    (mean, std, _), size = shared, rows.size
    if rows.mean.shape[1] != 1:  # Rows with no variables, or too many for a covariance.
        return Response.none(len(mean), size)
    points = rows.points(cubature(size, rng))
    root = np.linalg.cholesky(np.atleast_2d(np.cov(np.concatenate(points).T)))
    moves = _moves(points.mean(axis=(0, 1)), root)
    narrowest = np.linalg.svdvals(np.linalg.solve(root, rows.root[:, 0])).min(axis=1)
    step = _STEP * np.median(narrowest)
    weights = np.full(points.shape[:2], n_rows / points[..., 0].size)

    def slope(change: Array, shifts: Array | float) -> Array:
        """Return the change in the gradient, with u in units of its widths."""
        ends = [
            compiled.gradients(mean + sign * std * change, points + sign * shifts, cells, weights)
            for sign in (1, -1)
        ]
        after, before = (of_prior.numpy() + of_rows.numpy() for of_prior, of_rows, _ in ends)
        return std * (after - before) / 2

    def curvature(direction: Array) -> Array:
        length = np.abs(direction).max() / (_STEP * np.sqrt(n_rows))
        return -slope(direction / length, 0) * length

    hessian = LinearOperator((len(mean), len(mean)), curvature, dtype=np.float64)
    follows, scores = [], []
    with np.errstate(all="ignore"):
        for move in moves:
            shifts = step * (points @ move[:-1] + move[-1])
            pull = slope(0 * mean, shifts) / step
            found, _ = cg(hessian, pull, atol=np.sqrt(_TOLERANCE * n_rows), maxiter=_MOST_STEPS)
            after, before = (
                compiled.values(mean + sign * step * std * found, points + sign * shifts, cells)[1]
                for sign in (1, -1)
            )
            follows.append(std * found)
            scores.append((after.numpy() - before.numpy()).ravel() / (2 * step))
    is_sound = np.isfinite(scores).all(axis=1) & np.isfinite(follows).all(axis=1)
    centred = np.array(scores)[is_sound]
    centred -= centred.mean(axis=1, keepdims=True)
    values, axes = np.linalg.eigh(centred @ centred.T / weights.size)
    # A normal sample's information is 1 a row. With less, η would run along a ridge that curves.
    factor = (axes / np.sqrt(n_rows * np.maximum(values, 1))).T
    return Response(factor @ np.array(follows)[is_sound], np.tensordot(factor, moves[is_sound], 1))


def _moves(centre: Array, root: Array) -> Array:
    """Return the shifts, the stretches and any shears, as affine maps (M, L + 1, L).

    A draw from N(centre, root rootᵀ) bears one unit of information on each.
    """
    size = len(centre)
    pairs = list(combinations(range(size), 2)) if size <= _MOST_SHEARED else []
    moves, each = np.zeros((2 * size + len(pairs), size + 1, size)), np.arange(size)
    moves[each, -1, each], moves[size + each, each, each] = 1, np.sqrt(0.5)
    for move, (first, second) in zip(moves[2 * size :], pairs, strict=True):
        move[first, second] = move[second, first] = 0.5
    moves = moves @ root.T
    moves[:, :-1] = np.linalg.solve(root.T, moves[:, :-1])
    moves[:, -1] -= centre @ moves[:, :-1]
    return moves
