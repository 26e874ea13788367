"""Expected sufficient statistics (the E-step), and the regression that every M-step solves."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Kernel, sum_over_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.typing import Array


class Statistics(NamedTuple):
    """Sums over rows, weighted by responsibility, with u = (z, 1). They add across blocks.

    `gram`, `cross` and `squares` weigh each cell by its precision too.

    log_likelihood : Σ log p(observed cells).
    latent : Σ E[u uᵀ] over all rows, packed (T', K).
    gram : Σ E[u uᵀ] over the rows that observe each column, packed (T', K, D). The last axis is
        1 if no row has a gap.
    cross : Σ x_d E[u], (M + 1, K, D).
    squares : Σ x_d², (K, D).
    slack : Σ (1 - t), (K, D), by which the cells outnumber the sum of their precisions t.
    """

    log_likelihood: float
    latent: Array
    gram: Array
    cross: Array
    squares: Array
    slack: Array | float = 0.0

    @property
    def cluster_sizes(self) -> Array:
        """Expected number of rows in each component, (K,)."""
        return self.latent[-1]

    @property
    def counts(self) -> Array:
        """Expected number of observed cells in each component and column, (K, D)."""
        return np.broadcast_to(self.gram[-1], self.squares.shape)

    def is_worth_compiling(self) -> bool:
        """Say whether the columns' systems are, or the rows' were, many enough for that."""
        _, n_clusters, n_systems = self.gram.shape
        most = max(n_systems, self.cluster_sizes.sum())
        return n_systems > 1 and small.is_worth_compiling(most, len(self.cross), n_clusters)

    def latent_moments(self) -> tuple[Array, Array]:
        """Return the mean (K, M) and covariance (K, M, M) of z over each component's rows."""
        moments = small.unpack(self.latent / self.cluster_sizes)
        mean = moments[:, -1, :-1]
        return mean, moments[:, :-1, :-1] - mean[:, :, None] * mean[:, None, :]


class Regression(NamedTuple):
    """Each column regressed on u = (z, 1), in each component.

    coefficients : (w, μ), (K, D, M + 1).
    residual : Σ E[(x_d - wᵀ z - μ)²] over observed cells at those coefficients, (K, D).
    """

    coefficients: Array
    residual: Array


def expected_statistics(density: Density, table: Table) -> Statistics:
    """Make one pass over a table, for a density in the table's working units."""
    if table.is_partly_known:
        from ppca_tfp.gaussian.partial_statistics import partial_statistics

        return partial_statistics(density, table)
    kernel = Kernel(density, table.n_rows)
    return table.total(partial(block_statistics, kernel), kernel.width)


def block_statistics(kernel: Kernel, block: Block) -> Statistics:
    """Return the statistics of one block."""
    squares = block.squares
    given = kernel.condition(block, squares)
    shares = block.weighted(given.responsibilities)

    if kernel.density.rank == 0:  # u is only its 1.
        means = moments = shares[None]
        latent = means.sum(axis=-1)
    elif block.mask is None and given.root.shape[-1] == 1:  # The rows share one covariance.
        means, covariance = given.latent * shares, given.covariance()[..., 0]
        latent = small.pack(means.swapaxes(0, 1) @ given.latent.transpose(1, 2, 0))
        latent[: len(covariance)] += covariance * latent[-1]
    else:
        is_plain = len(shares) == 1 and block.weights is None
        moments = given.second_moments(None if is_plain else shares)
        means = moments[small.packed_row(kernel.density.rank)]
        latent = moments @ np.ones(moments.shape[-1])
    return Statistics(
        log_likelihood=float(block.total(given.log_density)),
        latent=latent,
        gram=latent[..., None]
        if block.mask is None
        else sum_over_columns(moments, block.graded(block.mask).T),
        cross=sum_over_columns(means, block.graded(block.values).T),
        squares=shares @ squares,
    )


def imaginary_statistics(
    density: Density, n_rows: float, variance: Array, gain: Array, covariance: Array, penalty: float
) -> Statistics:
    """Return those of a prior's complete rows from each N(μ_k, diag `variance`), less its penalty.

    For such a row z has mean B (x - μ), with B = `gain` (K, M, D), and `covariance` (K, M, M).
    """
    cross = gain * variance
    moments = np.zeros((density.n_clusters, density.rank + 1, density.rank + 1))
    moments[:, :-1, :-1] = covariance + cross @ gain.swapaxes(1, 2)
    moments[:, -1, -1] = 1
    latent = n_rows * small.pack(moments)
    cross = n_rows * np.concatenate([cross.swapaxes(0, 1), density.means[None]])
    squares = n_rows * (variance + density.means**2)
    return Statistics(-penalty, latent, latent[..., None], cross, squares)


def regress_columns(statistics: Statistics) -> Regression:
    """Solve gram · (w, μ) = cross for every column and component."""
    coefficients = np.empty(statistics.cross.shape)
    residual = np.empty(statistics.squares.shape)

    def solve(columns: slice) -> None:
        gram, cross = statistics.gram[..., columns], statistics.cross[..., columns]
        _, coefficients[..., columns], explained = small.solve(gram, cross, compiled)
        residual[:, columns] = np.maximum(statistics.squares[:, columns] - explained, 0)

    compiled = statistics.is_worth_compiling()
    map_items(solve, column_slices(len(statistics.cross), *statistics.gram.shape[1:]))
    return Regression(coefficients.transpose(1, 2, 0), residual)


def column_slices(size: int, n_clusters: int, n_systems: int) -> list[slice]:
    """Cut the columns into blocks, for a system of this size each, unless they share one."""
    return row_slices(0, n_systems, n_clusters * size**2) if n_systems > 1 else [slice(None)]


def maximise(statistics: Statistics, is_isotropic: bool, noise_floor: Array | float) -> Density:
    """Make the whole M-step of maximum likelihood, with one noise a component or one a column."""
    coefficients, residual = regress_columns(statistics)
    counts, floor = statistics.counts + statistics.slack, np.asarray(noise_floor)
    if is_isotropic:
        residual, counts = residual.sum(1, keepdims=True), counts.sum(1, keepdims=True)
        floor = floor.mean(axis=-1, keepdims=True) if floor.ndim else floor
    noise = np.maximum(residual / counts, floor) * np.ones(coefficients.shape[1])
    weights = statistics.cluster_sizes / statistics.cluster_sizes.sum()
    updated = Density(weights, coefficients[..., -1], coefficients[..., :-1], noise)
    return absorb_latent_moments(updated, statistics) if updated.rank else updated


def absorb_latent_moments(density: Density, statistics: Statistics) -> Density:
    """Parameter expansion (Liu, Rubin and Wu, 1998): fit z's mean and covariance too.

    Folding them into μ and W restores z ~ N(0, I). Plain EM needs hundreds of steps to make the
    same change of scale when the noise is small.
    """
    mean, covariance = statistics.latent_moments()
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(variances, 0))[:, None, :]) @ axes.swapaxes(1, 2)
    return density.with_latent_map(root, mean)
