"""The Kalman filter, and the smoother that needs no inverse of a state's covariance.

Cells are taken one at a time (Koopman and Durbin, 2000). For a cell with emission h and variance f
given all before it, the filter keeps 1 / √f, the gain u = P h / √f and the error over √f. The
smoother carries back the slope r and curvature N of the later cells' log density.

Several tables with the same gaps, S of them, share all the work on covariances. The K states are
padded with zeros to L, a multiple of the lanes' width. Stacks of matrices are laid row upon row,
and T and H come as lists of their nonzero entries, since most of each is a diagonal.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.lanes import WIDTH, entry, load, plus, store, summed, zeros
from ppca_tfp.typing import Array, Indices

# These loops allocate nothing, and counting references to arrays would take half of their time.
_compiled = compiler(error_model="numpy", _nrt=False)
_inlined = compiler(error_model="numpy", _nrt=False, forceinline=True)


class Sparse(NamedTuple):
    """A matrix whose row i has `entries` in `columns`, from `starts[i]` to `starts[i + 1]`."""

    starts: Indices
    columns: Indices
    entries: Array

    @classmethod
    def of(cls, matrix: Array) -> "Sparse":
        """List a matrix, or a stack of them."""
        matrix = matrix.reshape(-1, matrix.shape[-1])
        rows, columns = np.nonzero(matrix)
        starts = rows.searchsorted(np.arange(len(matrix) + 1))
        return cls(starts.astype(np.uintp), columns.astype(np.uintp), matrix[rows, columns])


class Track(NamedTuple):
    """What the filter leaves for the smoother, for n rows.

    means, covariances : (n S, L) and (n K, L) of the states.
    gains, weights, errors : u (n D, L), 1 / √f (n, D), which is 0 for a gap, and (n D, S).
    log_densities : (n,) of each row of the first table, given those before it.
    """

    means: Array
    covariances: Array
    gains: Array
    weights: Array
    errors: Array
    log_densities: Array


@_compiled
def filter_rows(
    values: Array,
    noise: Array,
    H: Sparse,
    kinds: Indices,
    T: Sparse,
    innovations: Array,
    K: int,
    mean: Array,
    P: Array,
    work: Array,
    track: Track,
) -> None:
    """Filter `values` (n, D, S), whose `noise` (n, D) is infinite in the gaps.

    `mean` (S, L) and `P` (L, L) come as the state before the first row, and leave as the last's.
    """
    n_rows, D, S = values.shape
    means, covariances, gains, weights, errors, log_densities = track
    X, Y = work[0], work[1]
    for t in range(n_rows):
        first = kinds[t] * K
        _move(T, first, K, mean, X)
        _sandwich(T, first, K, P, X, Y)
        _add_rows(P, 0, K, 1.0, innovations, first)
        total = 0.0
        for d in range(D):
            weights[t, d] = 0.0
            if noise[t, d] == np.inf:
                continue
            _combine(H, d, P, 0, X, 0)
            variance = max(_dot(H, d, X, 0), 0.0) + noise[t, d]
            weight, cell = 1 / math.sqrt(variance), t * D + d
            for j in range(0, P.shape[1], WIDTH):
                store(gains, cell, j, plus(zeros(), weight, load(X, 0, j)))
            for j in range(0, P.shape[1], WIDTH):
                _add_outer(P, 0, K, j, gains, cell, plus(zeros(), -weight, load(X, 0, j)))
            for s in range(S):
                errors[cell, s] = weight * (values[t, d, s] - _dot(H, d, mean, s))
                _add_rows(mean, s, 1, errors[cell, s], gains, cell)
            weights[t, d] = weight
            total -= math.log(2 * math.pi * variance) + errors[cell, 0] ** 2
        log_densities[t] = total / 2
        _copy(mean, 0, means, t * S, S)
        _copy(P, 0, covariances, t * K, K)


@_compiled
def smooth_rows(
    H: Sparse,
    emission: Array,
    next_kinds: Indices,
    T: Sparse,
    reversed_T: Sparse,
    K: int,
    slope: Array,
    N: Array,
    work: Array,
    track: Track,
    order: int,
    is_step: np.ndarray,
    pulls: Array,
) -> None:
    """Turn the track's means into the smoother's. `next_kinds` are the moves that leave its rows.

    At `order` 2 its covariances become the smoother's too, and at 3 they become E[s s']. Then, for
    each move that `is_step`, Q⁻¹ E[(s_next - T s) s'] is added to `pulls` (K, L). The `slope`
    (S, L) and `N` (L, L) come from the later rows, and leave for the earlier ones.
    """
    means, covariances, gains, weights, errors, _ = track
    S, D = len(slope), weights.shape[1]
    X, Y, G, before = work[0], work[1], work[2], work[3]
    for t in range(len(next_kinds) - 1, -1, -1):
        first, top = next_kinds[t] * K, t * K
        _copy(slope, 0, before, 0, 1)
        _move(reversed_T, first, K, slope, X)
        for s in range(S):
            _weigh(slope, s, covariances, top, K, X, 0)
            _add_rows(means, t * S + s, 1, 1.0, X, 0)
        if order > 1:
            for i in range(K):
                _combine(T, first + i, covariances, top, X, i)
            _product(N, X, K, G)
            _product(X, G, K, Y)
            _add_rows(covariances, top, K, -1.0, Y, 0)
            if order > 2:
                for j in range(0, N.shape[1], WIDTH):
                    _add_outer(covariances, top, K, j, means, t, load(means, t, j))
                    if is_step[t]:
                        _add_outer(pulls, 0, K, j, before, 0, load(means, t, j))
                if is_step[t]:
                    _add_rows(pulls, 0, K, -1.0, G, 0)
            _sandwich(reversed_T, first, K, N, X, Y)
        for d in range(D - 1, -1, -1):
            weight, cell = weights[t, d], t * D + d
            if weight == 0:
                continue
            for s in range(S):
                left = errors[cell, s] - _inner(gains, cell, slope, s)
                _add_rows(slope, s, 1, weight * left, emission, d)
            if order > 1:
                # With b = h / √f, N becomes b b' + (I - b u') N (I - u b') = N - b w' - w b'.
                _weigh(gains, cell, N, 0, K, Y, 0)
                _add_rows(Y, 0, 1, -weight * (1 + _inner(gains, cell, Y, 0)) / 2, emission, d)
                for at in range(H.starts[d], H.starts[d + 1]):
                    row: Any = np.intp(H.columns[at])
                    _add_rows(N, row, 1, -weight * H.entries[at], Y, 0)
                    j = row - row % WIDTH
                    if at == H.starts[d] or H.columns[np.intp(at) - 1] < j:
                        _add_outer(N, 0, K, j, Y, 0, plus(zeros(), -weight, load(emission, d, j)))


@compiler()
def advance(kinds: Indices, transitions: Array, state: Array, shocks: Array) -> None:
    """Turn `shocks` (n, K, S) into the states that they drive from `state` (K, S), in place."""
    for t in range(len(kinds)):
        moved = transitions[kinds[t]] @ (shocks[t - 1] if t else state)
        for i, j in np.ndindex(moved.shape):
            shocks[t, i, j] += moved[i, j]


@_inlined
def _add_rows(
    target: Array, top: int, n_rows: int, factor: float, source: Array, other: int
) -> None:
    for j in range(0, n_rows * target.shape[1], WIDTH):
        store(target, top, j, plus(load(target, top, j), factor, load(source, other, j)))


@_inlined
def _add_outer(
    target: Array, top: int, K: int, j: int, vectors: Array, row: int, lanes: Any
) -> None:
    """Add a vector times `lanes` to the lanes at column j of K rows."""
    for i in range(K):
        store(target, top + i, j, plus(load(target, top + i, j), entry(vectors, row, i), lanes))


@_inlined
def _copy(source: Array, top: int, target: Array, place: int, n_rows: int) -> None:
    for j in range(0, n_rows * source.shape[1], WIDTH):
        store(target, place, j, load(source, top, j))


@_inlined
def _dot(A: Sparse, row: int, vectors: Array, which: int) -> float:
    total = 0.0
    for at in range(A.starts[row], A.starts[row + 1]):
        total += A.entries[at] * vectors[which, A.columns[at]]
    return total


@_inlined
def _inner(A: Array, row: int, B: Array, other: int) -> float:
    total = zeros()
    for j in range(0, A.shape[1], WIDTH):
        total = plus(total, load(A, row, j), load(B, other, j))
    return summed(total)


@_inlined
def _combine(A: Sparse, row: int, B: Array, top: int, target: Array, place: int) -> None:
    """Write a row of A times the matrix that starts at row `top` of B."""
    for j in range(0, B.shape[1], WIDTH):
        total = zeros()
        for at in range(A.starts[row], A.starts[row + 1]):
            total = plus(total, A.entries[at], load(B, top + np.intp(A.columns[at]), j))
        store(target, place, j, total)


@_inlined
def _weigh(A: Array, row: int, B: Array, top: int, K: int, target: Array, place: int) -> None:
    """Do the same for a dense A."""
    for j in range(0, B.shape[1], WIDTH):
        even = odd = zeros()  # Two sums, so that each need not wait for the last addition.
        for i in range(0, K - 1, 2):
            even = plus(even, entry(A, row, i), load(B, top + i, j))
            odd = plus(odd, entry(A, row, i + 1), load(B, top + i + 1, j))
        if K % 2:
            even = plus(even, entry(A, row, K - 1), load(B, top + K - 1, j))
        store(target, place, j, plus(even, 1.0, odd))


@_compiled
def _move(T: Sparse, first: int, K: int, vectors: Array, work: Array) -> None:
    """Multiply each of the `vectors` by the matrix that starts at row `first` of T."""
    for s in range(len(vectors)):
        _copy(vectors, s, work, 0, 1)
        for i in range(K):
            vectors[s, i] = _dot(T, first + i, work, 0)


@_compiled
def _sandwich(T: Sparse, first: int, K: int, P: Array, X: Array, Y: Array) -> None:
    """Replace P by T P T'."""
    for i in range(K):
        _combine(T, first + i, P, 0, X, i)
    for i in range(K):
        for j in range(K):
            Y[i, j] = entry(X, j, i)
    for i in range(K):
        _combine(T, first + i, Y, 0, P, i)


@_compiled
def _product(A: Array, B: Array, K: int, target: Array) -> None:
    """Write A' B, four rows at a time so that each load of B serves them all."""
    for i in range(0, K, 4):
        for j in range(0, B.shape[1], WIDTH):
            one = two = three = four = zeros()
            for k in range(K):
                b = load(B, k, j)
                one, two = plus(one, entry(A, k, i), b), plus(two, entry(A, k, i + 1), b)
                three, four = plus(three, entry(A, k, i + 2), b), plus(four, entry(A, k, i + 3), b)
            store(target, i, j, one)
            store(target, i + 1, j, two)
            store(target, i + 2, j, three)
            store(target, i + 3, j, four)
