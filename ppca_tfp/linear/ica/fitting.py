"""Fits of x = A s + μ + noise without TensorFlow. Everything is in the table's working units."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.quasi_newton import Slope, run_quasi_newton
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.eigen import nearest_rotation
from ppca_tfp.linalg.threads import add_up
from ppca_tfp.linear import em
from ppca_tfp.linear.ica import separation
from ppca_tfp.linear.ica.propagation import (
    RELATIVE_NOISE_FLOOR,
    Sources,
    first_sites,
)
from ppca_tfp.linear.prior import WeakPrior
from ppca_tfp.linear.spectrum import choose_route, decompose
from ppca_tfp.linear.starts import spectral_start
from ppca_tfp.typing import Array

# No more than it takes: the latent means of rows with gaps make a flat source look peaked.
_START_ROWS_A_SOURCE = 50
# Where there are as many sources as columns, only the sources' shapes can reveal the noise.
_FIRST_NOISE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Mixing:
    """A fitted ICA model.

    Attributes
    ----------
    density : μ, A and the noise. As a Gaussian, it has the model's mean and covariance.
    families : the density of each source.
    n_gaussian : how many of the sources cannot be told from Gaussian ones.
    unmixing : (M, D), if it takes a complete row to its sources exactly, as without noise.
    """

    density: Density
    families: list[str]
    n_gaussian: int
    unmixing: Array | None = None


def fit_noiseless(
    table: Table, rank: int | None, rng: np.random.Generator, controls: Controls
) -> Fit[Mixing]:
    """Whiten a complete table along `rank` principal axes, or all that it has, and separate them.

    What those axes leave out is Gaussian noise, at right angles to the columns of A.
    """
    n_columns = table.n_columns
    whitening, colouring, unexplained = _whitening(table, rank, rng)
    fit = separation.separate(separation.whiten(table.resampled(), whitening), rng, controls)
    unmixing, rank = fit.parameters.unmixing, len(whitening)
    n_left_out = n_columns - rank
    noise: Array | float = RELATIVE_NOISE_FLOOR * table.variance
    log_likelihood = (
        rank * fit.history
        - np.log(np.abs(linalg.qr(colouring, mode="economic")[1].diagonal())).sum()
    )
    if n_left_out:
        noise = max(unexplained / n_left_out, RELATIVE_NOISE_FLOOR * table.typical_variance)
        log_likelihood -= (n_left_out * np.log(2 * np.pi * noise) + unexplained / noise) / 2
    density = Density.gaussian(np.zeros(n_columns), colouring @ np.linalg.inv(unmixing), noise)
    # Without this projection, the small noise of a table of low rank would leak into the sources.
    exact = np.linalg.pinv(density.loadings[0]) if n_left_out else unmixing @ whitening
    mixing = Mixing(density, fit.parameters.families, fit.parameters.n_gaussian, exact)
    return Fit(mixing, log_likelihood / n_columns, fit.converged)


def _whitening(
    table: Table, rank: int | None, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Return a whitening matrix (M, D), its inverse (D, M), and the variance that it leaves out."""
    units = np.ones(table.n_columns)
    if rank in (None, table.n_columns) and table.n_rows > table.n_columns:
        # When nothing is to be left out, correlations keep a column in small units from being lost.
        np.sqrt(table.variance, out=units, where=table.variance > 0)
        variances, axes = np.linalg.eigh(table.covariance() / np.outer(units, units))
        variances, axes, unexplained = variances[::-1], axes[:, ::-1], 0.0
    else:
        most = rank or table.n_rows - 1
        spectrum = decompose(table, most, choose_route(table, most), rng, Controls(tol=1e-10))
        variances, axes = spectrum.parameters.variances[:most], spectrum.parameters.axes
        unexplained = float(spectrum.parameters.distortion[most])
    available = int((variances > 1e-12 * variances[0]).sum())
    if available == 0:
        raise ValueError("Every column is constant, so the table has no sources.")
    if available < (rank or 1):
        raise ValueError(
            f"The table varies in only {available} independent direction(s), so n_components "
            f"must be from 1 to {available}."
        )
    axes, stds = axes[:, :available], np.sqrt(variances[:available])
    return (axes / stds).T / units, axes * stds * units[:, None], unexplained


def gaussian_start(table: Table, rank: int, rng: np.random.Generator) -> Mixing:
    """Fit PPCA, and then separate the latent means of the rows that have the fewest gaps."""
    n_columns, floor = table.n_columns, RELATIVE_NOISE_FLOOR * table.typical_variance
    condensed, ppca_rank = table.condensed(), min(rank, n_columns - 1)
    gaussian = em.fit_ppca(condensed, spectral_start(condensed, ppca_rank, rng), Controls())
    axes, lengths, _ = np.linalg.svd(
        gaussian.parameters.loadings[0], full_matrices=rank == n_columns
    )
    ppca_noise = gaussian.parameters.noise[0, 0]
    noise = max(ppca_noise * (_FIRST_NOISE_SHARE if rank == n_columns else 1), floor)
    signal = np.pad(lengths**2, (0, rank - ppca_rank)) + ppca_noise - noise
    loadings = axes * np.sqrt(np.maximum(signal, 0.01 * noise))
    density = Density.gaussian(gaussian.parameters.means[0], loadings, noise)

    table = table.resampled()
    counts = np.isfinite(table.data).sum(axis=1)
    enough = min(max(_START_ROWS_A_SOURCE * rank, table.n_rows // 10), table.n_rows)
    rows = np.flatnonzero(counts >= max(np.sort(counts)[-enough], 1))
    latent = Table(predict.latent_means(density, table.working_rows(rows))[:, 0])
    variances, axes = np.linalg.eigh(latent.covariance())
    whitening = (axes / np.sqrt(np.maximum(variances, 1e-12))) @ axes.T
    if variances[0] <= 1e-12:
        # Some directions hold nothing but noise, and there is no rotation to prefer.
        return Mixing(density, ["peaked"] * rank, rank)
    found = separation.separate(separation.whiten(latent, whitening), rng, Controls()).parameters
    # The nearest rotation keeps PPCA's covariance, which all the rows informed.
    rotation = nearest_rotation(found.unmixing)
    return Mixing(density.with_latent_map(rotation.T), found.families, found.n_gaussian)


def fit_noisy(table: Table, start: Mixing, controls: Controls) -> Fit[Mixing]:
    """Maximise expectation propagation's estimate of the likelihood, less `WeakPrior`'s penalty.

    EM's steps would shrink with the noise, so its statistics serve only to give the gradient.
    """
    unit, prior = np.sqrt(table.typical_variance), WeakPrior.of(table, start.density.rank)
    floor = RELATIVE_NOISE_FLOOR * unit**2
    sources = Sources(start.families, sites=first_sites(start.density.rank, len(table.given_rows)))

    def unflatten(vector: Array) -> Density:
        coefficients = vector[:-1].reshape(table.n_columns, -1) * unit
        noise = floor + np.exp(vector[-1]) * unit**2
        return Density.gaussian(coefficients[:, -1], coefficients[:, :-1], noise)

    def evaluate(vector: Array) -> Slope:
        density = unflatten(vector)
        mixing, noise = density.loadings[0] / unit, density.noise[0, 0] / unit**2
        sums = _gradients(density, expected_statistics(replace(density, prior=sources), table))
        if prior.n_rows:
            sums = add_up([sums, prior.gradients(density)])
        log_likelihood, by_coefficient, by_log_noise = (part / table.n_observed for part in sums)
        free_share = np.exp(vector[-1]) / noise
        gradient = np.append(by_coefficient * unit, by_log_noise * free_share)
        spare = max(1 - density.rank * table.n_rows / table.n_observed, 0) * free_share
        noise_curvature = spare**2 / 2 + abs(gradient[-1]) + 1e-9

        def precondition(direction: Array) -> Array:
            """Multiply by A Aᵀ + σ² I, as the natural gradient of a Gaussian would."""
            part = direction[:-1].reshape(table.n_columns, -1)
            part = (mixing @ (mixing.T @ part) + noise * part) * table.n_columns
            return np.append(part, direction[-1] / noise_curvature)

        return Slope(float(log_likelihood), gradient, precondition)

    first = np.append(
        start.density.coefficients / unit, np.log(start.density.noise[0, 0] / unit**2)
    )
    fit = run_quasi_newton(evaluate, np.add, first, controls)
    return Fit(replace(start, density=unflatten(fit.parameters)), fit.history, fit.converged)


def with_unit_sources(table: Table, density: Density, families: list[str]) -> Density:
    """Rescale the columns of A so that E[s² | x], averaged over the rows, is 1."""
    statistics = expected_statistics(
        replace(density.point_estimate(), prior=Sources(families)), table
    )
    variances = statistics.latent[small.packed_diagonal(density.rank), 0] / table.n_rows
    return density.with_latent_map(np.diag(np.sqrt(variances)))


def _gradients(density: Density, statistics: Statistics) -> tuple[float, Array, float]:
    """Σ log p(x), and its gradients in (A, μ) and log σ²: those of E[log p(x | s)] (Fisher)."""
    coefficients, noise = density.coefficients[0], density.noise[0, 0]
    cross = statistics.cross[:, 0].T
    pull = cross - (small.unpack(statistics.gram[:, 0]) @ coefficients[..., None])[..., 0]
    squares = statistics.squares.sum() - np.vdot(coefficients, cross + pull)
    return statistics.log_likelihood, pull / noise, (squares / noise - statistics.counts.sum()) / 2
