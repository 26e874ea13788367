"""Regularised EM for a surface (Bishop, Svensén and Williams, 1998), exact for missing cells."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import linalg

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture.samples import GROWTH, ROWS_PER_CENTRE, growing_samples
from ppca_tfp.topographic.surface import Design, Surface
from ppca_tfp.topographic.surface_e_step import NodeSums, node_sums
from ppca_tfp.typing import Array

# Nodes that sit on single rows would otherwise drive the likelihood to infinity.
_RELATIVE_NOISE_FLOOR = 1e-6

# Four fill real tables as well as one does, in fewer steps and with less drift of the mean.
_HOLDING_ROWS = 4
_OVERSHOOT, _PATIENCE = 1.4, 4
_FEWEST_SAMPLED_ROWS, _MOST_CELLS_READ = 1000, 2**19

# A surface that is solved for only once it is wanted, so that a failed leap costs no M-step.
_Lazy = Callable[[], Surface]


def fit_surface(
    table: Table,
    start: Surface,
    regularisation: float,
    rng: np.random.Generator,
    controls: Controls,
) -> Fit[Surface]:
    """Climb from `start`. A long table's first steps are taken on ever larger samples of it.

    Steps on the smaller samples are cheap, so they go further. A fit of p weights to n cells falls
    short on other cells by about p / 2n nats each. Once that is less than patience would wait for,
    the surface has unfolded, and the first small gain ends a climb.
    """
    fewest, patience = max(_FEWEST_SAMPLED_ROWS, ROWS_PER_CENTRE * len(start.weights)), _PATIENCE
    samples = growing_samples(table, fewest, rng, _MOST_CELLS_READ)
    for rows in samples:
        sample = Table(table.working_rows(rows))
        if sample.counts.all() and sample.variance.any():
            heat = controls if rows is samples[-1] else replace(controls, tol=controls.tol / GROWTH)
            rough = climb(sample, start.shifted(-sample.mean), regularisation, heat, patience)
            start = rough.parameters.shifted(sample.mean)
            if start.weights.size / (2 * sample.n_observed) < _PATIENCE * controls.tol:
                patience = 1
    return climb(table, start, regularisation, controls, patience)


def flat_start(design: Design, places: Array, left_out: float, table: Table) -> Surface:
    """Start with the nodes near `places` (K, D), and noise of the variance that they leave out."""
    gram = design.values.T @ design.values
    weights = _solve(gram, np.full(len(gram), 1e-3), design.values.T @ places)
    return Surface(design, weights, max(left_out, _RELATIVE_NOISE_FLOOR * table.typical_variance))


def resumed(design: Design, density: Density) -> Surface:
    """Return the surface through a density's means, with its noise averaged over directions."""
    oriented = density.sign * np.square(density.loadings).sum(axis=2).mean()
    weights = linalg.lstsq(design.values, density.means)[0]
    return Surface(design, weights, density.noise.mean() + oriented)


def climb(
    table: Table,
    start: Surface,
    regularisation: float,
    controls: Controls,
    patience: int = _PATIENCE,
) -> Fit[Surface]:
    """Maximise the log-likelihood less λ |W|² / 2v, per observed cell.

    Where cells are partly known, a prior also holds the nodes near `start`: imaginary rows for
    each basis function, shared among the nodes, with the start's noise.
    """
    precision = np.full(len(start.weights), regularisation / table.typical_variance)
    precision[-1] = 0
    imagined = _HOLDING_ROWS * len(start.weights) if table.is_partly_known else 0
    hold = imagined / len(start.means) / start.variance

    def maximised(surface: Surface, sums: NodeSums) -> Surface:
        anchored = sums
        if held := hold * surface.variance:
            anchored = sums._replace(
                cells=sums.cells + held * start.means, counts=sums.counts + held
            )
        weights = _weights(start.design, anchored, precision * surface.variance, table)
        return _with_noise(start.design, weights, sums, table)

    def step(current: _Lazy) -> tuple[float, _Lazy]:
        surface = current()
        sums = node_sums(surface, table)
        penalty = precision @ np.square(surface.weights).sum(axis=1) / 2
        if hold:
            penalty += hold * np.square(surface.means - start.means).sum() / 2
        plain = cache(lambda: maximised(surface, sums))
        return (sums.log_likelihood - penalty) / table.n_observed, plain

    # Oriented noise makes the M-step approximate, and a surface unfolds in fits and starts.
    fit = run_em(step, lambda: start, controls, leaps=_Momentum(), patience=patience)
    return fit.with_parameters(fit.parameters())


class _Momentum:
    """Over-relaxed steps with Nesterov's momentum, which restarts at a fall.

    Anderson mixing heads for the nearest fixed point, often a saddle while the surface unfolds.
    """

    _streak = 0
    _previous: Surface | None = None

    def propose(self, current: _Lazy, plain: _Lazy) -> _Lazy:
        streak, previous, here, there = self._streak, self._previous, current(), plain()
        self._streak, self._previous = streak + 1, there
        if previous is None:
            return plain
        weights = here.weights + _OVERSHOOT * (there.weights - here.weights)
        weights += streak / (streak + 2) * (there.weights - previous.weights)
        return cache(lambda: replace(there, weights=weights))

    def forget(self) -> None:
        self._streak, self._previous = 0, None


def _weights(design: Design, sums: NodeSums, ridge: Array, table: Table) -> Array:
    """Solve (Φᵀ G_d Φ + ridge) w_d = Φᵀ Σ r x_d, where G_d counts the rows that observe d."""

    def gram(counts: Array) -> Array:
        weighted = design.values * np.sqrt(counts)[:, None]
        return weighted.T @ weighted

    weights = design.values.T @ sums.cells
    whole = table.counts == table.n_rows
    if whole.any():
        weights[:, whole] = _solve(gram(sums.counts[:, whole.argmax()]), ridge, weights[:, whole])
    for column in np.flatnonzero(~whole):
        weights[:, column] = _solve(gram(sums.counts[:, column]), ridge, weights[:, column])
    return weights


def _with_noise(design: Design, weights: Array, sums: NodeSums, table: Table) -> Surface:
    """Give the surface the mean squared distance of the cells from their nodes."""
    means = design.values @ weights
    residual = sums.squares + np.vdot(means, sums.counts * means - 2 * sums.cells)
    floor = _RELATIVE_NOISE_FLOOR * table.typical_variance
    return Surface(design, weights, max(float(residual) / table.n_observed, floor))


def _solve(gram: Array, ridge: Array, right: Array) -> Array:
    """Solve (gram + diag(ridge)) w = right, with enough ridge to outweigh rounding in `gram`."""
    gram.flat[:: len(gram) + 1] += ridge + 1e-13 * gram[-1, -1]
    return linalg.lapack.dposv(gram.T, right, overwrite_a=True)[1]
