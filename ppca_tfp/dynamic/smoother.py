"""The states given every row, a stretch of rows at a time.

The filter runs once to note the state at the start of each stretch, and again as the smoother
comes back to it. So the covariances of only one stretch are ever held.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic import kalman
from ppca_tfp.dynamic.system import System
from ppca_tfp.typing import Array, Indices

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

    means, covariances : (n, K, S) and (n, K, K).
    log_densities : (n,) of each row, given those before it.
    pairs : (K, K) the sum of Cov(s_t, s_(t-1)) over the rows that come one step after another.
    """

    rows: slice
    means: Array
    covariances: Array
    log_densities: Array
    pairs: Array


def smoothed(
    system: System, cells: Cells, order: int = 2, tables: Array | None = None
) -> Iterator[Stretch]:
    """Yield the stretches, last first: with means at `order` 1, covariances at 2 and pairs at 3.

    Any `tables` (N, D, S) take the place of the values, as departures from the system's mean.
    """
    values = cells.values[:, :, None] if tables is None else tables
    (n_rows, D, S), K = values.shape, len(system.transition)
    stretches = _stretches(n_rows, (K + 2 * D) * (K + S))
    if not stretches:
        return
    kinds, transitions, innovations = system.moves(cells.steps)
    n = stretches[0].stop
    means, covariances = np.zeros((n + 1, K, S)), np.zeros((n + 1, K, K))
    kept = np.empty((n, D, K)), np.empty((n, D, K)), np.empty((n, D, S)), np.empty(n, np.intp)
    means[0, 0], log_densities = tables is None, np.empty(n)

    def run_filter(rows: slice) -> int:
        noise = system.noise if cells.errors is None else system.noise + cells.errors[rows]
        noise = np.ascontiguousarray(np.where(np.isnan(cells.values[rows]), np.inf, noise))
        moves = kinds[rows], transitions, innovations
        given = np.array(values[rows], order="C"), noise, np.array(system.emission, order="C")
        kalman.filter_rows(*given, *moves, means, covariances, *kept, log_densities)
        return len(noise)

    starts = []
    for rows in stretches:
        starts.append((means[0].copy(), covariances[0].copy()))
        if rows is not stretches[-1]:
            run_filter(rows)
            means[0], covariances[0] = means[n], covariances[n]
    later = np.zeros((K, S)), np.zeros((K, K))
    paired = int(kinds[cells.steps == 1][:1].sum()) if order > 2 and 1 in cells.steps else -1
    for rows in reversed(stretches):
        means[0], covariances[0] = starts.pop()
        n, pairs = run_filter(rows), np.zeros((K, K))
        kalman.smooth_rows(
            kinds[rows], transitions, means, covariances, *kept, *later, order > 1, paired, pairs
        )
        yield Stretch(rows, means[1 : n + 1], covariances[1 : n + 1], log_densities[:n], pairs)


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
    products = (H[:, :, None] * H[:, None]).reshape(len(H), -1)
    spread = np.maximum(stretch.covariances.reshape(len(mean), -1) @ products.T, 0)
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
    for rows in _stretches(len(steps), K * (K + n_draws)):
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


def _stretches(n_rows: int, numbers_a_row: int) -> list[slice]:
    length = max(_STRETCH_NUMBERS // numbers_a_row, 1)
    return [slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length)]
