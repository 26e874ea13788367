"""Rotations of loadings W (D, M) toward simple structure. Each returns T, for W to become W T."""

import numpy as np
from scipy.optimize import minimize

from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.typing import Array, Mask

_PROMAX_POWER = 4
_OBLIMIN_STOP = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 2000}
# A factor or a column this much weaker than the strongest is rounding error, with no direction.
_NEGLIGIBLE = 1e-7


def varimax(loadings: Array) -> Array:
    """Maximise the variance of each factor's squared loadings (Kaiser, 1958). T is orthogonal.

    Rows are first scaled to unit length, so that all columns of the table count alike. With two
    factors' loadings written as z = x + iy, their best angle is arg(Σ z⁴ - (Σ z²)² / D) / 4.
    """
    lengths = np.linalg.norm(loadings, axis=1)
    is_loaded = lengths > _NEGLIGIBLE * lengths.max()
    n_loaded, rank = int(is_loaded.sum()), loadings.shape[1]
    # The identity is turned along with the loadings, and so becomes T.
    start = np.vstack([loadings[is_loaded] / lengths[is_loaded, None], np.eye(rank)]).T.copy()
    rounds = _disjoint_pairs(np.flatnonzero(_is_present(loadings)).tolist())

    def sweep(factors: Array) -> tuple[float, Array]:
        criterion, factors = np.var(factors[:, :n_loaded] ** 2, axis=1).sum(), factors.copy()
        for first, second in rounds:
            planes = factors[first] + 1j * factors[second]
            squares = planes[:, :n_loaded] ** 2
            pull = (squares**2).sum(axis=1) - squares.sum(axis=1) ** 2 / n_loaded
            angles = np.where(np.abs(pull) > _NEGLIGIBLE**2, np.angle(pull) / 4, 0)
            planes *= np.exp(-1j * angles)[:, None]
            factors[first], factors[second] = planes.real, planes.imag
        return criterion, factors

    if not rounds:
        return np.eye(rank)
    return run_em(sweep, start, Controls(tol=0)).parameters[:, n_loaded:].T


def promax(loadings: Array) -> Array:
    """Let varimax factors correlate, so as to shrink small loadings (Hendrickson and White, 1964).

    T regresses the loadings' signed fourth powers on the loadings. The new factors T⁻¹ z have
    unit variance and correlations (Tᵀ T)⁻¹.
    """
    matrix, present = np.eye(loadings.shape[1]), _is_present(loadings)
    if present.sum() > 1:
        kept = loadings[:, present]
        target = kept / np.abs(kept).max(axis=0)
        target *= np.abs(target) ** (_PROMAX_POWER - 1)
        oblique = np.linalg.lstsq(kept, target)[0]
        matrix[np.ix_(present, present)] = oblique * np.linalg.norm(np.linalg.inv(oblique), axis=1)
    return matrix


def oblimin(loadings: Array) -> Array:
    """Let factors correlate, so that each column loads on few (Jennrich and Sampson, 1966).

    This is direct oblimin with γ = 0, or quartimin, without Kaiser's normalisation. It minimises
    Σ_d Σ_{m ≠ n} w_dm² w_dn², from the axes as given and from the principal ones. The new factors
    are A z, for A = T⁻¹ with rows of unit length.
    """
    matrix, present = np.eye(loadings.shape[1]), _is_present(loadings)
    if (rank := int(present.sum())) < 2:
        return matrix
    kept = loadings[:, present] / np.linalg.norm(loadings)

    def criterion(free: Array) -> tuple[float, Array]:
        lengths = np.linalg.norm(free.reshape(rank, rank), axis=1, keepdims=True)
        shear = np.linalg.inv(factors := free.reshape(rank, rank) / lengths)
        squares = (pattern := kept @ shear) ** 2
        others = len(kept) * (squares.sum(axis=1, keepdims=True) - squares)
        slope = -4 * pattern.T @ (pattern * others) @ shear.T
        slope -= factors * np.vecdot(slope, factors)[:, None]
        return float(np.vdot(squares, others)), (slope / lengths).ravel()

    climbs = [
        minimize(criterion, start.ravel(), jac=True, method="L-BFGS-B", options=_OBLIMIN_STOP)
        for start in (np.eye(rank), np.linalg.svd(kept, full_matrices=False)[2])
    ]
    best = min(climbs, key=lambda climb: climb.fun).x.reshape(rank, rank)
    matrix[np.ix_(present, present)] = np.linalg.inv(best) * np.linalg.norm(best, axis=1)
    return matrix


def _is_present(loadings: Array) -> Mask:
    """Tell which factors (M,) have any loadings at all."""
    strengths = np.linalg.norm(loadings, axis=0)
    return strengths > _NEGLIGIBLE * strengths.max()


def _disjoint_pairs(items: list[int]) -> list[tuple[list[int], list[int]]]:
    """Schedule every pair, in rounds within which no item appears twice."""
    rounds = []
    for total in range(len(items)):
        pairs = [(i, j) for i in range(len(items)) if i < (j := (total - i) % len(items))]
        if pairs:
            rounds.append(([items[i] for i, _ in pairs], [items[j] for _, j in pairs]))
    return rounds
