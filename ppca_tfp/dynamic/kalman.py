"""The Kalman filter, and the smoother that needs no inverse of a state's covariance.

With L L' the covariance of a row's observed cells given the rows before, the filter keeps the
whitened emission B = L⁻¹ H, the gain U = B P and the whitened errors v. The smoother carries back
the slope r and curvature N of the later rows' log density (de Jong, 1989). Means have a last axis
of S tables with the same gaps, which share all the work on covariances.
"""

import math

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.typing import Array, Indices

_compiled = compiler(error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def filter_rows(
    values: Array,
    noise: Array,
    emission: Array,
    kinds: Indices,
    transitions: Array,
    innovations: Array,
    means: Array,
    covariances: Array,
    whitened: Array,
    gains: Array,
    errors: Array,
    counts: Indices,
    log_densities: Array,
) -> None:
    """Filter `values` (n, D, S), whose `noise` (n, D) is infinite in the gaps.

    `means` (n + 1, K, S) and `covariances` (n + 1, K, K) come with the state before the first row.
    They are filled in, as are B and U (n, D, K), v (n, D, S), and each row's count of cells and
    log density in the first table.
    """
    n_rows, n_columns, n_tables = values.shape
    K = emission.shape[1]
    work, seen, spread = np.empty((K, K)), np.empty((n_columns, K)), np.empty((n_columns, K))
    surprise, shift = np.empty((n_columns, n_tables)), np.empty((K, n_tables))
    columns, squares = np.empty(n_columns, np.intp), np.empty((2, n_columns * n_columns))
    for t in range(n_rows):
        T, mean, P = transitions[kinds[t]], means[t + 1], covariances[t + 1]
        np.dot(T, means[t], mean)
        np.dot(T, covariances[t], work)
        np.dot(work, T.T, P)
        Q = innovations[kinds[t]]
        for i in range(K):
            for j in range(i + 1):  # Rounding must not build up an asymmetry.
                P[i, j] = P[j, i] = P[i, j] + Q[i, j]
        m = 0
        for d in range(n_columns):
            if noise[t, d] < np.inf:
                columns[m] = d
                for j in range(K):
                    seen[m, j] = emission[d, j]
                m += 1
        counts[t], log_densities[t] = m, 0.0
        if m == 0:
            continue
        H, B, U, v = seen[:m], whitened[t, :m], gains[t, :m], errors[t, :m]
        F, inverse = squares[0, : m * m].reshape(m, m), squares[1, : m * m].reshape(m, m)
        np.dot(H, P, spread[:m])
        np.dot(spread[:m], H.T, F)
        np.dot(H, mean, surprise[:m])
        for i in range(m):
            F[i, i] += noise[t, columns[i]]
            for s in range(n_tables):
                surprise[i, s] = values[t, columns[i], s] - surprise[i, s]
        _invert_root(F, noise[t], columns, inverse)
        np.dot(inverse, H, B)
        np.dot(inverse, spread[:m], U)
        np.dot(inverse, surprise[:m], v)
        np.dot(U.T, v, shift)
        _add(mean, 1.0, shift)
        np.dot(U.T, U, work)
        _add(P, -1.0, work)
        for i in range(m):
            log_densities[t] += math.log(inverse[i, i]) - (v[i, 0] ** 2 + math.log(2 * math.pi)) / 2


@_compiled
def smooth_rows(
    kinds: Indices,
    transitions: Array,
    means: Array,
    covariances: Array,
    whitened: Array,
    gains: Array,
    errors: Array,
    counts: Indices,
    slope: Array,
    curvature: Array,
    with_covariances: bool,
    paired_kind: int,
    pairs: Array,
) -> None:
    """Turn the filter's means, and perhaps covariances, into the smoother's, in place.

    `slope` (K, S) and `curvature` (K, K) come from the later rows and leave for the earlier ones.
    Cov(s_t, s_(t-1)) is added to `pairs` (K, K) for each move of `paired_kind`.
    """
    K, n_tables = slope.shape
    n_columns = whitened.shape[1]
    moved, work = np.empty((K, K)), np.empty((K, K))
    carried, lagged = np.empty((K, K)), np.empty((K, K))
    seen, left = np.empty((n_columns, K)), np.empty((n_columns, n_tables))
    shift = np.empty((K, n_tables))
    for t in range(len(kinds) - 1, -1, -1):
        T, P, m = transitions[kinds[t]], covariances[t + 1], counts[t]
        B, U = whitened[t, :m], gains[t, :m]
        np.dot(P, slope, shift)
        _add(means[t + 1], 1.0, shift)
        shift.fill(0.0)
        if m:
            np.dot(U, slope, left[:m])
            _add(left[:m], -1.0, errors[t, :m])
            np.dot(B.T, left[:m], shift)
        _subtract_from(slope, shift)
        np.dot(T.T, shift, slope)
        if not with_covariances:
            continue
        moved.fill(0.0)
        if m:
            np.dot(B, T, seen[:m])
            np.dot(U.T, seen[:m], moved)
        _subtract_from(T, moved)  # (I - U'B) T
        np.dot(curvature, moved, carried)
        if kinds[t] == paired_kind:
            np.dot(P, carried, work)
            _subtract_from(moved, work)
            np.dot(work, covariances[t], lagged)
            _add(pairs, 1.0, lagged)
        np.dot(P, curvature, work)
        np.dot(work, P, lagged)
        _add(P, -1.0, lagged)
        np.dot(moved.T, carried, curvature)
        if m:
            np.dot(seen[:m].T, seen[:m], work)
            _add(curvature, 1.0, work)


@_compiled
def advance(kinds: Indices, transitions: Array, state: Array, shocks: Array) -> None:
    """Turn `shocks` (n, K, S) into the states that they drive from `state` (K, S), in place."""
    moved = np.empty_like(state)
    for t in range(len(kinds)):
        np.dot(transitions[kinds[t]], shocks[t - 1] if t else state, moved)
        _add(shocks[t], 1.0, moved)


@_compiled
def _invert_root(F: Array, noise: Array, columns: Indices, inverse: Array) -> None:
    """Write L⁻¹, where L L' = F. No pivot can truly be less than its cell's noise."""
    m = len(F)
    for j in range(m):
        for i in range(j, m):
            total = F[i, j]
            for k in range(j):
                total -= F[i, k] * F[j, k]
            if i == j:
                F[j, j] = 1 / math.sqrt(max(total, noise[columns[j]]))
            else:
                F[i, j] = total * F[j, j]
    inverse.fill(0.0)
    for i in range(m):
        for k in range(i):
            factor = F[i, k] * F[i, i]
            for j in range(k + 1):
                inverse[i, j] -= factor * inverse[k, j]
        inverse[i, i] = F[i, i]


@_compiled
def _add(target: Array, factor: float, term: Array) -> None:
    flat, other = target.reshape(-1), term.reshape(-1)
    for i in range(len(flat)):
        flat[i] += factor * other[i]


@_compiled
def _subtract_from(whole: Array, target: Array) -> None:
    flat, other = target.reshape(-1), whole.reshape(-1)
    for i in range(len(flat)):
        flat[i] = other[i] - flat[i]
