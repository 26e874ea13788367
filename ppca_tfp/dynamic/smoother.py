"""The states given every row, a stretch of rows at a time.

The filter runs once to note the state at the start of each stretch, and again as the smoother
comes back to it. So the covariances of only one stretch are ever held. The first run is spared
where a stretch begins afresh.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic import kalman
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import BEGINS
from ppca_tfp.linalg.lanes import aligned_empty, aligned_zeros, padded
from ppca_tfp.typing import Array, Indices, Mask

_STRETCH_NUMBERS = 2**22


class Cells(NamedTuple):
    """Rows in a timeline's order, in working units.

    values : (N, D), with NaN in the gaps.
    steps : (N,) the timeline's.
    errors : (N, D) the known variance of each value, or None.
    """

    values: Array
    steps: Indices
    errors: Array | None = None


class Stretch(NamedTuple):
    """The smoothed states of some rows. The next stretch overwrites the arrays.

    means : (n, K, S).
    padded : (n, K, L) the covariances, or E[s s'] at order 3, with columns of zeros after them.
    log_densities : (n,) of each row, given those before it.
    pulls : (K, K) at order 3, the sum of Q⁻¹ E[(s_next - T s) s'] over single steps.
    """

    rows: slice
    means: Array
    padded: Array
    log_densities: Array
    pulls: Array

    @property
    def covariances(self) -> Array:
        """(n, K, K), at order 2."""
        return self.padded[:, :, : self.padded.shape[1]]

    def sums(self, weights: Array) -> Array:
        """Return the sums (J, K, K) of those matrices, under `weights` (J, n)."""
        n, K, L = self.padded.shape
        return (weights @ self.padded.reshape(n, -1)).reshape(-1, K, L)[:, :, :K]


def smoothed(
    system: System, cells: Cells, order: int = 2, tables: Array | None = None
) -> Iterator[Stretch]:
    """Yield the stretches, last first: with means at `order` 1, covariances at 2, and more at 3.

    Any `tables` (N, D, S) take the place of the values, as departures from the system's mean.
    """
    values = cells.values[:, :, None] if tables is None else tables
    (_, D, S), K = values.shape, len(system.transition)
    L = padded(K)
    is_fresh = cells.steps == BEGINS if len(system.offsets) else cells.steps < 0
    if not (stretches := _stretches(is_fresh, (K + D + 2 * S) * L)):
        return
    kinds, transitions, innovations = system.moves(cells.steps)
    H, T, reversed_T = map(kalman.Sparse.of, (system.emission, transitions, transitions.mT))
    emission, innovations = _widened(system.emission, L), _widened(innovations.reshape(-1, K), L)
    n, work = max(rows.stop - rows.start for rows in stretches), aligned_zeros(4, L, L)
    lanes = np.split(aligned_empty(n * (S + K + D), L), [n * S, n * (S + K)])
    track = kalman.Track._make([*lanes, np.empty((n, D)), np.empty((n * D, S)), np.empty(n)])
    state, later = aligned_zeros(2, S + L, L)
    state[0, 0] = tables is None

    def run_filter(rows: slice) -> None:
        noise = system.noise if cells.errors is None else system.noise + cells.errors[rows]
        noise = np.ascontiguousarray(np.where(np.isnan(cells.values[rows]), np.inf, noise))
        given, moves = (np.array(values[rows], order="C"), noise, H), (kinds[rows], T, innovations)
        kalman.filter_rows(*given, *moves, K, state[:S], state[S:], work, track)

    starts = [state.copy()]
    for rows in stretches[:-1]:
        if is_fresh[rows.stop]:
            state[:] = starts[0]
        else:
            run_filter(rows)
        starts.append(state.copy())
    next_kinds, is_step = np.roll(kinds, -1), np.append(cells.steps[1:] == 1, False)
    for rows in reversed(stretches):
        state[:], n, pulls = starts.pop(), rows.stop - rows.start, aligned_zeros(K, L)
        run_filter(rows)
        given = H, emission, next_kinds[rows], T, reversed_T, K
        kalman.smooth_rows(*given, later[:S], later[S:], work, track, order, is_step[rows], pulls)
        means = track.means[: n * S, :K].reshape(n, S, K).mT
        squares = track.covariances[: n * K].reshape(n, K, L)
        yield Stretch(rows, means, squares, track.log_densities[:n], pulls[:, :K])


def cell_moments(system: System, cells: Cells, order: int = 2) -> tuple[Array, Array]:
    """Return the mean of each cell's H s + white noise, (N, D), and at `order` 2 its variance."""
    mean = np.empty(cells.values.shape)
    variance = np.empty(mean.shape if order > 1 else 0)
    for stretch in smoothed(system, cells, order):
        mean[stretch.rows], spread = stretch_moments(system, cells, stretch, order)
        if order > 1:
            variance[stretch.rows] = spread
    return mean, variance


def stretch_moments(
    system: System, cells: Cells, stretch: Stretch, order: int = 2
) -> tuple[Array, Array]:
    """Return `cell_moments` for one stretch."""
    H, share = system.emission, noise_share(system, cells, stretch.rows)
    signal = stretch.means[:, :, 0] @ H.T
    mean = signal + share * np.nan_to_num(cells.values[stretch.rows] - signal)
    if order < 2:
        return mean, np.empty(0)
    products = (H[:, :, None] * _widened(H, stretch.padded.shape[2])[:, None]).reshape(len(H), -1)
    spread = np.maximum(stretch.padded.reshape(len(mean), -1) @ products.T, 0)
    return mean, (1 - share) ** 2 * spread + (1 - share) * system.noise


def noise_share(system: System, cells: Cells, rows: slice) -> Array:
    """Return how much of a value's departure from H s is white noise, not error: 0 for a gap."""
    is_seen = ~np.isnan(cells.values[rows])
    if cells.errors is None:
        return is_seen.astype(float)
    return is_seen * system.noise / (system.noise + cells.errors[rows])


def simulate(system: System, steps: Indices, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw whole tables, as departures from the system's mean, (N, D, n_draws)."""
    kinds, transitions, innovations = system.moves(steps)
    variances, axes = np.linalg.eigh(innovations)
    roots = axes * np.sqrt(np.maximum(variances, 0))[:, None]
    roots[:, 0] = 0
    (D, K), draws = system.emission.shape, np.empty((len(steps), len(system.noise), n_draws))
    state = np.zeros((K, n_draws))
    for rows in _stretches(steps == BEGINS, K * (K + n_draws)):
        n = len(kinds[rows])
        states = roots[kinds[rows]] @ rng.standard_normal((n, K, n_draws))
        kalman.advance(kinds[rows], transitions, state, states)
        white = np.sqrt(system.noise)[:, None] * rng.standard_normal((n, D, n_draws))
        draws[rows], state = system.emission @ states + white, states[-1]
    return draws


def draw_departures(system: System, cells: Cells, n_draws: int, rng: np.random.Generator) -> Array:
    """Draw every cell's departure from its mean given the rows, jointly, (N, D, n_draws).

    It is the error that the smoother makes on a simulated table (Durbin and Koopman, 2002).
    """
    draws = tables = simulate(system, cells.steps, n_draws, rng)
    if cells.errors is not None:
        tables = draws + np.sqrt(cells.errors)[:, :, None] * rng.standard_normal(draws.shape)
    for rows, means, *_ in smoothed(system, cells, 1, tables):
        signal = system.emission @ means
        share = noise_share(system, cells, rows)[:, :, None]
        draws[rows] -= signal + share * (tables[rows] - signal)
    return draws


def _widened(matrix: Array, width: int) -> Array:
    wide = aligned_zeros(len(matrix), width)
    wide[:, : matrix.shape[1]] = matrix
    return wide


def _stretches(is_fresh: Mask, numbers_a_row: int) -> list[slice]:
    """Cut the rows (N,) to fit in memory, before one that `is_fresh` wherever there is one."""
    length, edges = max(_STRETCH_NUMBERS // numbers_a_row, 1), [0]
    while (stop := edges[-1] + length) < len(is_fresh):
        edges.append(stop - int(is_fresh[stop : edges[-1] : -1].argmax()))
    return [slice(*ends) for ends in pairwise([*edges, len(is_fresh)]) if len(is_fresh)]
