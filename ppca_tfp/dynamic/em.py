"""One step of EM for a `System`.

Plain EM hardly moves W when the white noise is small, since the states then explain the cells
whatever W is. So the step is taken in a larger model, in which u too may load on z and each of u
and b has a free scale, and then reduced (PX-EM; Liu, Rubin and Wu, 1998). A series begins with the
mean and covariance that the states have over all rows.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.dynamic.smoother import Cells, noise_share, smoothed
from ppca_tfp.dynamic.system import System
from ppca_tfp.dynamic.times import BEGINS
from ppca_tfp.typing import Array

#: The least variance of any noise, where a column's is 1.
FLOOR = 1e-8
_LARGEST_RADIUS = 1 - 1e-6
_PERSISTENCE_PRECISION = 4.0


class Statistics(NamedTuple):
    """Expected sums. Since s begins with 1, each sum of s s' holds the count and the sum of s.

    before, after, across : (K, K) of s s' at the start and end of each step, and of end by start.
    overall, first : (K, K) of s s' over all rows, and over those that begin a series.
    seen : (D, K, K) of s s' over the rows where each column has a value.
    noise_by_state, noise_squares : (D, K) and (D,) of e s and e², for the white noise e there.
    """

    log_likelihood: float
    before: Array
    after: Array
    across: Array
    overall: Array
    first: Array
    seen: Array
    noise_by_state: Array
    noise_squares: Array


def expected_statistics(system: System, cells: Cells) -> Statistics:
    """Run the smoother, and add up what the M-step needs."""
    (D, K), H = system.emission.shape, system.emission
    ends = cells.steps == 1
    marks = np.array([np.append(ends[1:], False), ends, np.ones_like(ends), cells.steps == BEGINS])
    sums, pulls = np.zeros((len(marks) + D, K, K)), np.zeros((K, K))
    by_state, squares, log_likelihood = np.zeros((D, K)), np.zeros(D), 0.0
    for stretch in smoothed(system, cells, 3):
        rows, mean = stretch.rows, stretch.means[:, :, 0]
        is_seen, share = ~np.isnan(cells.values[rows].T), noise_share(system, cells, rows).T
        found = stretch.sums(np.vstack([marks[:, rows], is_seen]).astype(float))
        once = twice = found[len(marks) :]
        if cells.errors is not None:
            once, twice = stretch.sums(share), stretch.sums(share**2)
        # The white noise has the mean share × (x - h's).
        values = share * np.where(is_seen, cells.values[rows].T, 0)
        by_state += values @ mean - np.einsum("djk,dk->dj", once, H)
        squares += (values**2).sum(1) - 2 * ((share * values) @ mean * H).sum(1)
        squares += np.einsum("dj,djk,dk->d", H, twice, H) + system.noise * (is_seen - share).sum(1)
        sums += found
        pulls += stretch.pulls
        log_likelihood += stretch.log_densities.sum()
    before, after, overall, first = sums[: len(marks)]
    across = system.transition @ before + system.innovation @ pulls
    seen = sums[len(marks) :]
    return Statistics(
        log_likelihood, before, after, across, overall, first, seen, by_state, squares
    )


def log_prior(system: System, counts: Array) -> float:
    """Return the log density, but for a constant, of the priors on W, ρ, q and ψ."""
    own, W = system.own, system.emission[:, system.shared]
    variances = np.log(system.noise * system.innovation[own, own])
    shrinkage = ((W @ _loading_precision(system)) * W).sum()
    shrinkage += _PERSISTENCE_PRECISION * (system.transition[own, own] ** 2).sum()
    shrinkage += (unseen_scatter(counts) / system.noise).sum()
    return float(_spent(system, counts) @ variances - shrinkage) / 2


def maximise(system: System, sums: Statistics) -> System:
    """Return the system that the statistics favour."""
    T, Q, H = system.transition.copy(), system.innovation.copy(), system.emission.copy()
    shared, own, offsets = system.shared, system.own, system.offsets
    # The states of the reduced model, in terms of the larger one's.
    restated = np.eye(len(T))
    if sums.before[0, 0] > system.n_components + 2:
        both = slice(shared.stop)
        T[shared, both], Q[shared, shared] = shared_dynamics(
            sums.before[both, both], sums.after[both, both], sums.across[both, both]
        )
        borrowed, T[own, 0], T[own, own], Q[own, own] = _own_dynamics(system, sums)
        restated[own, shared] = -borrowed
    noise = _emission(system, sums, H, H[:, shared] - restated[own, shared])
    scales = np.ones(len(T))
    scales[shared.stop :] = H[:, shared.stop :].sum(axis=0)
    H[:, shared] -= H[:, own] @ restated[own, shared]
    H[:, shared.stop :] = system.emission[:, shared.stop :]
    restated *= scales[:, None]
    T[own, 0] *= scales[own]
    Q[own, own] = np.maximum(Q[own, own] * scales[own] ** 2, FLOOR)
    mean, covariance = first_state(system, restated @ sums.overall @ restated.T)
    if len(offsets):
        among = np.ix_(offsets, offsets)
        squares = (restated @ sums.first @ restated.T)[among]
        covariance[among] = offset_covariance(squares, sums.first[0, 0])
    return System(system.n_components, T, Q, H, noise, mean, covariance)


def shared_dynamics(before: Array, after: Array, across: Array) -> tuple[Array, Array]:
    """Regress z on 1 and the z before it, from sums over (1, z). Return (a, A) and Q."""
    across, n_steps = across[1:], max(before[0, 0], 1)
    slopes = _solve(before, across.T).T
    slopes[:, 1:] = _stable(slopes[:, 1:])
    slopes[:, 0] = (across[:, 0] - slopes[:, 1:] @ before[1:, 0]) / n_steps
    explained = slopes @ across.T
    left = after[1:, 1:] - explained - explained.T + slopes @ before @ slopes.T
    return slopes, _floored(left / n_steps)


def first_state(system: System, overall: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of z and of each u, from the sum of s s'; 0 for b."""
    mean, shared, own = overall[0] / overall[0, 0], system.shared, system.own
    spread, covariance = overall / overall[0, 0] - np.outer(mean, mean), np.zeros_like(overall)
    covariance[shared, shared] = _floored(spread[shared, shared])
    covariance[own, own] = np.maximum(spread[own, own], FLOOR)
    mean[system.offsets] = 0
    return mean, covariance


def offset_covariance(squares: Array, n_series: float) -> Array:
    """Return b's covariance from its sum of squares, with correlations shrunk if series are few."""
    trust = n_series / (n_series + len(squares))
    return _floored((trust * squares + (1 - trust) * np.diag(squares.diagonal())) / n_series)


def _own_dynamics(system: System, sums: Statistics) -> tuple[Array, Array, Array, Array]:
    """Fit u - V z as an autoregression: V given the old ρ, and then c, ρ and q given V."""
    M, own = system.n_components, system.own
    states = np.column_stack([np.tile(np.arange(M + 1), (len(own), 1)), own])
    before, after, across = (
        each[states[:, :, None], states[:, None]] for each in (sums.before, sums.after, sums.across)
    )
    rho = system.transition[own, own][:, None, None]
    changes = after - rho * (across + across.mT) + rho**2 * before
    n_steps, start, end = sums.before[0, 0], before[:, 0], after[:, 0]
    total = end - rho[:, 0] * start
    changes -= total[:, :, None] * total[:, None] / n_steps
    q = system.innovation[own, own]
    ridge, W = q[:, None, None] * _loading_precision(system), system.emission[:, system.shared]
    products = changes[:, 1:-1, -1:] - ridge @ W[:, :, None]
    borrowed = _solve(changes[:, 1:-1, 1:-1] + ridge, products)[:, :, 0]
    rest = np.column_stack([np.zeros(len(own)), -borrowed, np.ones(len(own))])
    start, end = (rest * start).sum(1) / n_steps, (rest * end).sum(1) / n_steps
    before, after, across = (
        np.einsum("dj,djk,dk->d", rest, each, rest) / n_steps - product
        for each, product in ((before, start**2), (after, end**2), (across, start * end))
    )
    rho = np.clip(across / (before + _PERSISTENCE_PRECISION * q / n_steps), 0, _LARGEST_RADIUS)
    spent = np.minimum(_spent(system, sums.seen[:, 0, 0]) / n_steps, 0.5)
    return (
        borrowed,
        end - rho * start,
        rho,
        (after - 2 * rho * across + rho**2 * before) / (1 - spent),
    )


def _emission(system: System, sums: Statistics, H: Array, W: Array) -> Array:
    """Regress each column's white noise on its states. Add the slopes to `H`, and return ψ."""
    columns, z = np.arange(len(H))[:, None], system.shared
    common = np.tile(np.arange(z.stop), (len(H), 1))
    states = np.hstack([common, np.arange(z.stop, H.shape[1]).reshape(-1, len(H)).T])
    products = sums.noise_by_state[columns, states]
    gram = sums.seen[columns[:, :, None], states[:, :, None], states[:, None]]
    # The ridge on the other slopes only shortens their steps, where a column has few values.
    ridge, pull = system.noise[:, None, None] * np.eye(states.shape[1]), np.zeros(products.shape)
    ridge[:, z, z] = system.noise[:, None, None] * _loading_precision(system)
    pull[:, z] = (ridge[:, z, z] @ W[:, :, None])[:, :, 0]
    slopes = _solve(gram + ridge, (products - pull)[:, :, None])[:, :, 0]
    H[columns, states] += slopes
    left = sums.noise_squares + (
        slopes * ((gram @ slopes[:, :, None])[:, :, 0] - 2 * products)
    ).sum(1)
    counts = sums.seen[:, 0, 0]
    freedom = np.maximum(counts - _spent(system, counts), 1)
    return np.maximum((left + unseen_scatter(counts)) / freedom, FLOOR)


def unseen_scatter(counts: Array) -> Array:
    """Return a sum of squares (D,) that keeps a few values from seeming exact, and soon fades."""
    return (2 / (1 + counts)) ** 3


def _loading_precision(system: System) -> Array:
    """The prior precision (M, M) of a column's loadings, under which W z has a variance below 1."""
    return (system.n_components + 2) * system.first_covariance[system.shared, system.shared]


def _spent(system: System, counts: Array) -> Array:
    """The degrees of freedom (D,) that each of q and ψ gives up for its column's coefficients."""
    return np.minimum(system.n_components + 2, 0.4 * counts)


def _solve(gram: Array, products: Array) -> Array:
    eye = np.eye(gram.shape[-1])
    return np.linalg.solve(gram + eye * (1e-10 * np.abs(gram) + FLOOR), products).astype(float)


def _floored(covariance: Array) -> Array:
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    return (axes * np.maximum(variances, FLOOR)) @ axes.T


def _stable(A: Array) -> Array:
    """Bring within the unit circle any mode that would grow without end."""
    rates, modes = np.linalg.eig(A)
    if (radius := np.abs(rates).max()) <= _LARGEST_RADIUS:
        return A
    if np.linalg.cond(modes) > FLOOR**-0.5:
        return A * _LARGEST_RADIUS / radius
    rates = rates * _LARGEST_RADIUS / np.maximum(np.abs(rates), _LARGEST_RADIUS)
    return ((modes * rates) @ np.linalg.inv(modes)).real
