"""Regularised EM for a surface (Bishop, Svensén and Williams, 1998), exact for missing cells."""

import numpy as np
from scipy.linalg import lapack

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.em import Coordinates, run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.topographic.expectation import NodeSums, node_sums
from ppca_tfp.topographic.start import principal_layout
from ppca_tfp.topographic.surface import Design, Surface
from ppca_tfp.typing import Array

# Nodes that sit on single rows would otherwise drive the likelihood to infinity.
_RELATIVE_NOISE_FLOOR = 1e-6


def flat_start(design: Design, nodes: Array, table: Table, rng: np.random.Generator) -> Surface:
    """Start on the principal axes, with noise that reaches what they leave out."""
    places, left_out = principal_layout(nodes, table, rng)
    gram = design.values.T @ design.values
    weights = _solve(gram, np.full(len(gram), 1e-3), design.values.T @ places)
    return Surface(design, weights, left_out)


def fit_surface(
    table: Table, start: Surface, regularisation: float, controls: Controls
) -> Fit[Surface]:
    """Maximise the log-likelihood less λ |W|² / 2v, per observed cell."""
    design = start.design
    precision = np.full(len(start.weights), regularisation / table.typical_variance)
    precision[-1] = 0

    def step(surface: Surface) -> tuple[float, Surface]:
        sums = node_sums(surface, table)
        penalty = precision @ np.square(surface.weights).sum(axis=1) / 2
        objective = (sums.log_likelihood - penalty) / table.n_observed
        return objective, maximise(design, sums, precision * surface.variance, table)

    return run_em(step, start, controls, _coordinates(design, table))


def maximise(design: Design, sums: NodeSums, ridge: Array, table: Table) -> Surface:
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
    means = design.values @ weights
    residual = table.counts @ table.variance + np.vdot(means, sums.counts * means - 2 * sums.cells)
    floor = _RELATIVE_NOISE_FLOOR * table.typical_variance
    return Surface(design, weights, max(residual / table.n_observed, floor))


def _solve(gram: Array, ridge: Array, right: Array) -> Array:
    """Solve (gram + diag(ridge)) w = right, with enough ridge to outweigh rounding in `gram`."""
    gram.flat[:: len(gram) + 1] += ridge + 1e-13 * gram[-1, -1]
    return lapack.dposv(gram.T, right, overwrite_a=True)[1]


def _coordinates(design: Design, table: Table) -> Coordinates[Surface]:
    """W and log σ, both free of the data's scale."""
    unit = np.sqrt(table.typical_variance)

    def flatten(surface: Surface) -> Array:
        return np.append(surface.weights / unit, np.log(surface.variance / unit**2) / 2)

    def unflatten(vector: Array) -> Surface:
        variance = np.exp(np.clip(2 * vector[-1], np.log(_RELATIVE_NOISE_FLOOR), 50)) * unit**2
        return Surface(design, vector[:-1].reshape(-1, table.n_columns) * unit, variance)

    return Coordinates(flatten, unflatten)


def fit_map(table, design, nodes, regularisation, rng, controls):
    return fit_surface(table, flat_start(design, nodes, table, rng), regularisation, controls)
