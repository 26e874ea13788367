"""A first `System`, from each column's variogram and the principal axes of the rows' changes."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic import em
from ppca_tfp.dynamic.smoother import Cells
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import BEGINS
from ppca_tfp.typing import Array, Indices

_LAGS = np.array([1, 2, 3, 4, 6, 9, 14])
_PERSISTENCES = 1 - 0.7 * 0.7 ** np.arange(20)
# EM is slow to revive a source of variance, so none starts with less than this share.
_LEAST_SHARE = 0.1


class Sketch(NamedTuple):
    """Rough answers, from which a system of any size can start.

    filled : (N, D) the rows less their offsets, with straight lines across the gaps.
    offsets : (G, D) each series' mean, if there are several.
    persistence, innovation, noise : (D,) ρ, q and ψ, for each column by itself.
    """

    steps: Indices
    filled: Array
    offsets: Array | None
    persistence: Array
    innovation: Array
    noise: Array


def sketch(cells: Cells, has_offsets: bool) -> Sketch:
    """Describe each column by itself."""
    values, offsets = cells.values, None
    if has_offsets:
        begins = cells.steps == BEGINS
        sums, counts = (
            np.add.reduceat(each, np.flatnonzero(begins), dtype=float)
            for each in (np.nan_to_num(values), ~np.isnan(values))
        )
        offsets = sums / np.maximum(counts, 1)
        values = values - offsets[np.cumsum(begins) - 1]
    runs = np.cumsum(cells.steps < 0, dtype=np.intp)
    filled = np.column_stack([_interpolated(column, runs) for column in values.T])
    return Sketch(cells.steps, filled, offsets, *_variogram_fit(values, runs))


def first_system(rough: Sketch, n_axes: int, n_lagged: int) -> System:
    """Start z as the rows' places on `n_axes` axes, and `n_lagged` of those from earlier rows."""
    filled, M, D = rough.filled, n_axes + n_lagged, rough.filled.shape[1]
    ends = np.flatnonzero(rough.steps == 1)
    changes = filled[ends] - lag_one_slope(filled[ends - 1], filled[ends]) * filled[ends - 1]
    changes = changes if len(ends) > D else filled
    spread = np.sqrt(np.mean(changes**2, axis=0) + em.FLOOR)
    variances, axes = np.linalg.eigh((changes / spread).T @ (changes / spread) / len(changes))
    unique = 1 / (axes**2 @ (1 / (variances.clip(0) + D / len(changes) / 10)))
    variances, axes = variances[::-1][:n_axes], axes[:, ::-1][:, :n_axes]
    left = np.clip(1 - axes**2 @ variances, unique / 2, 1)
    states = np.ones((len(filled), 1 + M))
    states[:, 1 : 1 + n_axes] = filled / spread @ axes
    earlier = np.arange(len(filled)) - (rough.steps == 1)
    for state in range(1 + n_axes, 1 + M):
        states[:, state] = states[earlier, state - n_axes]
    K = 1 + M + D * (1 if rough.offsets is None else 2)
    T, Q, H = np.eye(K), np.zeros((K, K)), np.zeros((D, K))
    system = System(M, T, Q, H, np.maximum(rough.noise * left, em.FLOOR), np.eye(K)[0], Q.copy())
    shared, own = system.shared, system.own
    H[:, 1 : 1 + n_axes] = spread[:, None] * axes
    H[:, shared.stop :] = np.tile(np.eye(D), (K - shared.stop) // D)
    before, after = states[ends - 1], states[ends]
    T[shared, : shared.stop], Q[shared, shared] = em.shared_dynamics(
        before.T @ before, after.T @ after, after.T @ before
    )
    Q[shared, shared] += _LEAST_SHARE * unique.min() * np.eye(M)
    T[own, own], Q[own, own] = rough.persistence, np.maximum(rough.innovation * left, em.FLOOR)
    covariance = system.first_covariance
    covariance[shared, shared] = states[:, 1:].T @ states[:, 1:] / len(states) + Q[shared, shared]
    covariance[own, own] = np.mean(filled**2, axis=0) + Q[own, own]
    if rough.offsets is not None:
        covariance[np.ix_(system.offsets, system.offsets)] = em.offset_covariance(
            rough.offsets.T @ rough.offsets, len(rough.offsets)
        )
    return system


def lag_one_slope(before: Array, after: Array) -> Array:
    """Regress values (n, ...) on those before them, within 0 and 1."""
    return np.clip((before * after).sum(0) / ((before**2).sum(0) + em.FLOOR), 0, 1)


def _interpolated(column: Array, runs: Indices) -> Array:
    """Join the values within each run of rows, and hold them level to its ends."""
    seen = np.flatnonzero(~np.isnan(column))
    if not len(seen):
        return np.zeros(len(column))
    places = np.arange(len(column)) + runs * 1e3 * len(column)
    lines = np.interp(places, places[seen], column[seen])
    return np.where(np.isin(runs, runs[seen]), lines, 0)


def _variogram_fit(values: Array, runs: Indices) -> tuple[Array, Array, Array]:
    """Match E(x_t - x_(t-k))² / 2 to ψ + q (1 - ρ^k) / (1 - ρ²), over a grid of ρ."""
    n_values = (~np.isnan(values)).sum(0)
    variance = np.nansum(values**2, 0) / np.maximum(n_values, 1)
    halves = np.empty((len(_LAGS), values.shape[1]))
    for at, lag in enumerate(_LAGS):
        squares = (values[lag:] - values[:-lag])[runs[lag:] == runs[:-lag]] ** 2 / 2
        counts = (~np.isnan(squares)).sum(0)
        fallback = halves[at - 1] if at else variance
        halves[at] = np.where(counts > 2, np.nansum(squares, 0) / np.maximum(counts, 1), fallback)
    halves += em.unseen_scatter(n_values) / (1 + n_values) + em.FLOOR
    rho = _PERSISTENCES[:, None, None, None]
    white = np.linspace(_LEAST_SHARE, 1 - _LEAST_SHARE / 2, 12)[:, None, None]
    shapes = white + (1 - white) * (1 - rho ** _LAGS[:, None]) / (1 - rho)
    misfit = np.log(halves / shapes)
    weights = 1 / _LAGS[:, None] / (1 / _LAGS).sum()
    level = (weights * misfit).sum(axis=2, keepdims=True)
    costs = (weights * (misfit - level) ** 2).sum(axis=2).reshape(-1, len(variance))
    i, j = np.unravel_index(costs.argmin(axis=0), shapes.shape[:2])
    level = np.exp(level[i, j, 0, np.arange(len(variance))])
    share = white[j, 0, 0]
    return _PERSISTENCES[i], level * (1 - share) * (1 + _PERSISTENCES[i]), level * share
