"""Noiseless ICA by maximum likelihood: log p(x) = log |det B| - Σ_m V_m((B x)_m) + a constant."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.quasi_newton import Slope, run_quasi_newton
from ppca_tfp.linalg.eigen import nearest_rotation, orthonormal
from ppca_tfp.linalg.threads import fieldwise, map_items, row_slices, sum_items
from ppca_tfp.linear.ica import sources
from ppca_tfp.typing import Array

_MOST_START_STEPS = 30
_START_TOLERANCE = 1e-3
_LEAST_CURVATURE = 0.01
_ROUNDING = 1e-6
# In nats over all rows. A pair of Gaussian sources seldom shows so much by chance.
_LEAST_TURNING_GAIN = 8

#: Rows with zero mean and identity covariance, each followed by a 1, in transposed blocks
#: (M + 1, n). Single precision makes tanh three times quicker, and its error on whitened data is
#: far below that of sampling.
Whitened = list[Array]


@dataclass(frozen=True, eq=False)
class Separation:
    """How to take whitened rows to sources of unit variance.

    Attributes
    ----------
    unmixing : B, (M, M), with rows of unit length.
    families : the density of each source.
    n_gaussian : how many of the sources cannot be told from Gaussian ones.
    """

    unmixing: Array
    families: list[str]
    n_gaussian: int


def whiten(table: Table, whitening: Array) -> Whitened:
    """Apply a matrix (M, D) to every row of a complete table."""

    def of_rows(rows: slice) -> Array:
        block: Array = np.ones((len(whitening) + 1, rows.stop - rows.start), np.float32)
        block[:-1] = whitening @ table.block(rows).values.T
        return block

    return map_items(of_rows, row_slices(0, table.n_rows, table.n_columns))


def separate(blocks: Whitened, rng: np.random.Generator, controls: Controls) -> Fit[Separation]:
    """Maximise the likelihood, and again from wherever a pair of sources seems still to be mixed.

    The history is the log-likelihood of a whitened cell. It can fall only where a choice changes.
    """
    n_rows = sum(block.shape[1] for block in blocks)
    centred = [block[:-1] for block in blocks]
    best = _climb(blocks, n_rows, *_start(centred, n_rows, rng), controls)
    while best.converged:
        turned = _with_pairs_turned(centred, n_rows, best.parameters.unmixing)
        if turned is None:
            break
        fit = _climb(blocks, n_rows, turned, _shapes(centred, n_rows, turned), controls)
        if not fit.converged or fit.history[-1] <= best.history[-1] + _ROUNDING:
            break
        best = fit
    return best


def _with_pairs_turned(blocks: list[Array], n_rows: int, unmixing: Array) -> Array | None:
    """Turn by 45° the pairs that are then clearly less Gaussian; None if there are no such pairs.

    The sum and difference of two like sources are a stationary point, and for two-valued sources
    often a local maximum. The measure is the negentropy to fourth order, κ₃² / 12 + κ₄² / 48
    (Comon, 1994), which three products give for all pairs.
    """
    rotation = nearest_rotation(unmixing)

    def sums(block: Array) -> Array:
        y = rotation.astype(np.float32) @ block
        squares = np.square(y)
        return np.array([squares @ y.T, (squares * y) @ y.T, squares @ squares.T], np.float64)

    def negentropy(third: Array, fourth: Array) -> Array:
        return third**2 / 12 + (fourth - 3) ** 2 / 48

    m21, m31, m22 = sum_items(sums, blocks) / n_rows
    m3, m4 = m21.diagonal(), m22.diagonal()
    after = sum(
        negentropy(
            (m3[:, None] + 3 * m21.T + sign * (m3 + 3 * m21)) / 8**0.5,
            (m4[:, None] + m4 + 6 * m22) / 4 + sign * (m31 + m31.T),
        )
        for sign in (1, -1)
    )
    before = negentropy(m3, m4)
    gains = np.triu(after - before[:, None] - before, 1)
    if gains.max() * n_rows < _LEAST_TURNING_GAIN:
        return None
    while gains.max() * n_rows >= _LEAST_TURNING_GAIN:
        pair = list(np.unravel_index(gains.argmax(), gains.shape))
        rotation[pair] = np.array([[1, 1], [1, -1]]) @ rotation[pair] / 2**0.5
        gains[pair], gains[:, pair] = 0, 0
    return rotation


def _climb(
    blocks: Whitened, n_rows: int, unmixing: Array, shapes: Array, controls: Controls
) -> Fit[Separation]:
    """Choose each source's density and maximise, until the choice stands or recurs."""
    centred, history = [block[:-1] for block in blocks], np.empty(0)
    chosen, tried = sources.choose_families(shapes, n_rows), []
    while True:
        tried.append(families := sorted(chosen))
        stds = np.array([sources.FAMILIES[name].std for name in families])
        start = np.eye(len(unmixing) + 1)
        start[:-1, :-1] = unmixing[np.argsort(chosen, kind="stable")] * stds[:, None]
        start[:-1, -1] = [sources.FAMILIES[name].mean for name in families]
        fit = run_quasi_newton(
            partial(_slope, blocks, n_rows, families),
            lambda matrix, step: matrix + np.vstack([step @ matrix, np.zeros(len(matrix))]),
            start,
            replace(controls, max_iter=controls.max_iter - len(history)),
            rounding=_ROUNDING,
        )
        history = np.append(history, fit.history)
        unmixing = fit.parameters[:-1, :-1]
        unmixing = unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True)
        shapes = _shapes(centred, n_rows, unmixing)
        chosen = sources.choose_families(shapes, n_rows)
        if chosen == families or sorted(chosen) in tried[:-1] or len(history) >= controls.max_iter:
            break
    separation = Separation(unmixing, families, sources.count_gaussian(shapes, n_rows))
    return Fit(separation, history, fit.converged)


def _shapes(blocks: list[Array], n_rows: int, unmixing: Array) -> Array:
    """Each source's peakedness, lean and kurtosis, (3, M)."""
    matrix = unmixing.astype(np.float32)
    return sum_items(lambda block: sources.shape_sums(matrix @ block), blocks) / n_rows


def _start(blocks: list[Array], n_rows: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a rotation that is near the answer, and the shapes of its sources."""
    rank = len(blocks[0])
    rotation = _fixed_point(blocks, orthonormal(rng.standard_normal((rank, rank))), [])
    shapes = _shapes(blocks, n_rows, rotation)
    if _skewed(shapes, n_rows):
        # The difference of two skewed sources can pass for a symmetric one, so all are searched.
        rotation = _fixed_point(blocks, rotation, list(range(rank)))
        shapes = _shapes(blocks, n_rows, rotation)
        if len(skewed := _skewed(shapes, n_rows)) < rank:
            rotation = _fixed_point(blocks, rotation, skewed)
            shapes = _shapes(blocks, n_rows, rotation)
    return rotation, shapes


def _skewed(shapes: Array, n_rows: int) -> list[int]:
    families = sources.choose_families(shapes, n_rows)
    return [index for index, name in enumerate(families) if name in sources.MIRRORED]


def _fixed_point(blocks: list[Array], rotation: Array, skewed: list[int]) -> Array:
    """Take FastICA's steps (Hyvärinen, 1999), which far from the answer outrun Newton's.

    The contrast is log cosh, which is blind to skewness, or for the `skewed` sources y³.
    """

    def sums(matrix: Array, block: Array) -> tuple[Array, Array]:
        y = matrix @ block
        slope = np.tanh(y)
        curvature = block.shape[1] - np.vecdot(slope, slope)
        if skewed:
            slope[skewed], curvature[skewed] = y[skewed] ** 2, 0
        return slope @ block.T, curvature

    for _ in range(_MOST_START_STEPS):
        cross, curvature = sum_items(partial(sums, rotation.astype(np.float32)), blocks)
        previous, rotation = rotation, nearest_rotation(cross - curvature[:, None] * rotation)
        if 1 - np.abs(np.vecdot(previous, rotation)).min() < _START_TOLERANCE:
            break
    return rotation


def _slope(blocks: Whitened, n_rows: int, families: list[str], unmixing: Array) -> Slope:
    """The log-likelihood of a cell, and its gradient I - E[V'(y) yᵀ] for B → (I + E) B.

    For independent sources the Hessian couples E_ij only with E_ji, through the matrix
    [[h_ij, 1], [1, h_ji]] with h_ij = E[V''(y_i) y_j²].

    B is (M + 1, M + 1) and affine. A skewed source is separated best if its density may be centred
    away from its mean. `families` must be sorted.
    """
    rank, single = len(families), unmixing.astype(np.float32)
    runs = [(sources.FAMILIES[name], len(list(run))) for name, run in groupby(families)]

    def sums(block: Array) -> tuple[float, Array, Array]:
        y = single @ block
        squares, first, potential = np.square(y), 0, 0.0
        cross, curvature = np.empty((2, rank, rank + 1))
        for family, size in runs:
            rows = slice(first, first := first + size)
            total, slope, second = family.terms(y[rows])
            potential += float(total) + size * block.shape[1] * family.log_normaliser
            cross[rows], curvature[rows] = slope @ y.T, second @ squares.T
        return potential, cross, curvature

    potential, cross, curvature = fieldwise(lambda total: total / n_rows, sum_items(sums, blocks))
    diagonal, of_centres = curvature.diagonal() + 1, curvature[:, -1] + _LEAST_CURVATURE
    curvature = curvature[:, :-1]
    smaller = (curvature + curvature.T - np.hypot(curvature - curvature.T, 2)) / 2
    curvature += np.maximum(_LEAST_CURVATURE - smaller, 0)

    def precondition(gradient: Array) -> Array:
        square = gradient[:, :-1]
        step = (curvature.T * square - square.T) / (curvature * curvature.T - 1)
        np.fill_diagonal(step, square.diagonal() / diagonal)
        return rank * np.column_stack([step, gradient[:, -1] / of_centres])

    objective = (np.linalg.slogdet(unmixing)[1] - potential) / rank
    return Slope(objective, (np.eye(rank, rank + 1) - cross) / rank, precondition)
