"""Answers of a fitted density for rows (N, D) in its own units, with NaN in the gaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.data.rows import Block, Rows, as_rows, centred_block, zero_gaps
from ppca_tfp.gaussian.calibration import EXACT, Calibration
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, Kernel
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import by_blocks, map_items, row_slices
from ppca_tfp.typing import Array, Indices, Mask


class Posterior(NamedTuple):
    """Mean (N, M) and covariance (N, M, M) of each row's latent variables."""

    mean: Array
    covariance: Array


def for_each_block(
    density: Density,
    data: Array | Rows,
    visit: Callable[[slice, Conditional], None],
    width: int = 0,
    needs_products: bool = True,
) -> None:
    """Call `visit(rows, conditional)` on blocks that cover `data`, from several threads.

    `width` is how many numbers `visit` holds for a row, if that is more than the kernel does.
    Unless it `needs_products` of z, rows without gaps hold far fewer, and go in longer blocks.
    """
    centre = density.mean
    kernel = Kernel(density.shifted(-centre))
    source = as_rows(data)
    held = kernel.width
    if not needs_products and isinstance(data, np.ndarray) and not np.isnan(data.max(initial=0)):
        held = density.n_clusters * (density.rank + 1)
    slices = source.slices(max(width, held))
    map_items(lambda rows: visit(rows, kernel.condition(source.block(rows, centre))), slices)


def collect(
    density: Density,
    data: Array | Rows,
    shape: tuple[int, ...],
    answer: Callable[[Conditional], Array],
) -> Array:
    """Stack `answer(conditional)`, of shape (n, *shape), over all the rows."""
    answers = np.empty((len(data), *shape))

    def visit(rows: slice, conditional: Conditional) -> None:
        answers[rows] = answer(conditional)

    for_each_block(density, data, visit, needs_products=False)
    return answers


def log_density(density: Density, data: Array | Rows) -> Array:
    """Return log p(observed cells), (N,), at the mean of any uncertain coefficients."""
    return collect(density.point_estimate(), data, (), lambda given: given.log_density)


def responsibilities(density: Density, data: Array | Rows) -> Array:
    """Return p(k | observed cells), (N, K)."""
    return collect(density, data, (density.n_clusters,), lambda given: given.responsibilities.T)


def most_responsible(density: Density, data: Array | Rows) -> Indices:
    """Return argmax_k p(k | observed cells), (N,), without holding all N x K of them."""
    labels = collect(density, data, (), lambda given: given.responsibilities.argmax(axis=0))
    return labels.astype(np.intp)


def latent_means(density: Density, data: Array | Rows) -> Array:
    """Return E[z | observed cells, k], (N, K, M)."""
    shape = (density.n_clusters, density.rank)
    return collect(density, data, shape, lambda given: given.latent[:-1].T)


def latent_posteriors(density: Density, data: Array | Rows) -> Posterior:
    """Return the mean (N, K, M) and covariance (N, K, M, M) of z under each component."""
    mean = np.empty((len(data), density.n_clusters, density.rank))
    covariance = np.empty((*mean.shape, density.rank))

    def visit(rows: slice, conditional: Conditional) -> None:
        mean[rows] = conditional.latent[:-1].T
        covariance[rows] = small.unpack(conditional.covariance()).swapaxes(0, 1)

    for_each_block(density, data, visit)
    return Posterior(mean, covariance)


def impute(density: Density, data: Array, calibration: Calibration = EXACT) -> Array:
    """Return `data` with each gap filled by E[x_d | observed cells]."""
    predictive = Predictive(density)
    filled = np.empty(data.shape)

    def visit(rows: slice, conditional: Conditional) -> None:
        fill_gaps(data[rows], calibration.mean(predictive.mean(conditional)), out=filled[rows])

    for_each_block(density, calibration.winsorised(as_rows(data)), visit)
    return filled


def expected_projection(density: Density, data: Array | Rows, directions: Array) -> Array:
    """Return E[(x - E x)ᵀ V | observed cells], (N, M'), for directions V (D, M')."""
    centre, predictive = density.mean, Predictive(density)
    kernel = Kernel(density.shifted(-centre))

    def project(rows: slice) -> Array:
        values, mask, *_ = centred_block(data[rows], centre)
        if mask is not None:
            for part in row_slices(0, len(values), kernel.width):
                given = kernel.condition(Block(values[part], mask[part]))
                values[part] += (1 - mask[part]) * predictive.offset(given)
        return values @ directions

    return by_blocks(project, len(data), density.n_columns, directions.shape[1])


def impute_std(density: Density, data: Array, calibration: Calibration = EXACT) -> Array:
    """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""
    predictive = Predictive(density)
    std = np.empty(data.shape)

    def visit(rows: slice, conditional: Conditional) -> None:
        np.sqrt(calibration.variance(predictive.variance(conditional)), out=std[rows])
        zero_gaps(std[rows], np.isnan(data[rows]))

    for_each_block(density, calibration.winsorised(as_rows(data)), visit)
    return std


def gap_moments(density: Density, data: Array, chosen: Mask) -> tuple[Array, Array]:
    """Return the predictive mean and variance of the `chosen` (N, D) gaps, in row-major order."""
    predictive = Predictive(density)
    starts = np.append(0, np.cumsum(chosen.sum(axis=1)))
    mean, variance = np.empty((2, starts[-1]))

    def visit(rows: slice, conditional: Conditional) -> None:
        cells, wanted = slice(starts[rows.start], starts[rows.stop]), np.flatnonzero(chosen[rows])
        mean[cells] = predictive.mean(conditional).take(wanted)
        variance[cells] = predictive.variance(conditional).take(wanted)

    for_each_block(density, data, visit)
    return mean, variance


def impute_quantiles(
    density: Density, data: Array, levels: list[float], calibration: Calibration = EXACT
) -> list[Array]:
    """Return a copy of `data` for each level, with each gap at that quantile of its predictive."""
    predictive = Predictive(density)
    tables = [np.empty(data.shape) for _ in levels]

    def visit_gaussian(rows: slice, conditional: Conditional) -> None:
        mean = calibration.mean(predictive.mean(conditional))
        std = np.sqrt(calibration.variance(predictive.variance(conditional)))
        for level, table in zip(levels, tables, strict=True):
            fill_gaps(data[rows], mean + ndtri(level) * std, out=table[rows])

    def visit_mixture(rows: slice, conditional: Conditional) -> None:
        from ppca_tfp.gaussian.quantiles import fill_quantiles  # One Gaussian need not load Numba.

        means, variances = predictive.components(conditional)
        if not calibration.is_exact:
            shift, gain, blur = predictive.transport(conditional, calibration)
            means *= gain
            means += shift
            variances = variances * gain**2 + blur
        mixtures = conditional.responsibilities, means, variances
        for level, table in zip(levels, tables, strict=True):
            table[rows] = data[rows]
            fill_quantiles(*mixtures, np.isnan(data[rows]), level, out=table[rows])

    visit = visit_gaussian if density.n_clusters == 1 else visit_mixture
    for_each_block(density, calibration.winsorised(as_rows(data)), visit, width=density.means.size)
    return tables


def fill_gaps(data: Array, guesses: Array, out: Array) -> None:
    """Write `data` to `out`, bit for bit, but take `guesses` (which is overwritten) in the gaps."""
    bits = guesses.view(np.int64)
    bits -= data.view(np.int64)
    bits *= np.isnan(data)
    np.add(data.view(np.int64), bits, out=out.view(np.int64))


class Predictive:
    """The distribution of each cell, were it a gap, given a row's observed cells.

    Under one component, with u = (z, 1) and Σ_d the uncertainty in the coefficients, the mean is
    w_dᵀ E[z] + μ_d and the variance is ψ_d + w_dᵀ Cov[z] w_d + tr(Σ_d E[u uᵀ]).
    """

    def __init__(self, density: Density) -> None:
        self._density = density
        self._centre = density.mean
        centred = density.shifted(-self._centre)
        self._coefficients = centred.stacked_coefficients
        self._noise = density.column_noise
        self._tables: tuple[Array, Array | None] | None = None

    def mean(self, conditional: Conditional) -> Array:
        """Return the predictive means, (n, D)."""
        mean = self.offset(conditional)
        mean += self._centre
        return mean

    def offset(self, conditional: Conditional) -> Array:
        """Return the predictive means less the density's own, (n, D)."""
        return contract(conditional.weighted(conditional.latent), self._coefficients)

    def variance(self, conditional: Conditional) -> Array:
        """Return the predictive variances, (n, D): within components, plus between them."""
        variance = self._within(conditional)
        if self._density.n_clusters > 1:
            variance += self._between(conditional)
        return variance

    def _within(self, conditional: Conditional) -> Array:
        products, uncertainty = self._variance_tables()
        covariance = self._density.sign * conditional.weighted(conditional.covariance())
        variance = contract(conditional.responsibilities[None], self._noise[None])
        variance += contract(covariance, products[: len(covariance)])
        if uncertainty is not None:
            variance += contract(conditional.weighted(conditional.second_moments()), uncertainty)
        # With a negative low-rank term, the formula can fall below zero for an observed cell.
        return np.maximum(variance, 0, out=variance)

    def _between(self, conditional: Conditional) -> Array:
        outer = conditional.weighted(small.packed_outer(conditional.latent))
        squares = contract(outer, self._variance_tables()[0])
        return np.maximum(squares - self.offset(conditional) ** 2, 0)

    def components(self, conditional: Conditional) -> tuple[Array, Array]:
        """Return the predictive means and variances under each component, (K, n, D)."""
        products, uncertainty = self._variance_tables()
        covariance = self._density.sign * conditional.covariance()
        means = _each_component(conditional.latent, self._coefficients)
        means += self._centre
        variances = _each_component(covariance, products[: len(covariance)])
        variances += self._noise[:, None]
        if uncertainty is not None:
            variances = variances + _each_component(conditional.second_moments(), uncertainty)
        return means, np.broadcast_to(variances, means.shape)

    def transport(self, conditional: Conditional, calibration: Calibration) -> tuple[Array, ...]:
        """Return `Calibration.transport` for every cell, each (n, D)."""
        mean, within = self.mean(conditional), self._within(conditional)
        if self._density.n_clusters == 1:
            return calibration.transport(mean, within, None)
        return calibration.transport(mean, within + self._between(conditional), within)

    def _variance_tables(self) -> tuple[Array, Array | None]:
        """(w, μ) (w, μ)ᵀ and Σ, packed (T', K, D) and weighted so that contracting is a trace."""
        if self._tables is None:
            weights = small.trace_weights(self._density.rank + 1)[:, None, None]
            uncertainty = self._density.uncertainty
            self._tables = (
                small.packed_outer(self._coefficients) * weights,
                None if uncertainty is None else small.pack(uncertainty) * weights,
            )
        return self._tables


def contract(per_row: Array, per_column: Array) -> Array:
    """Sum the products of (J, K, n) and (J, K, D) over J and K, giving (n, D)."""
    return np.tensordot(per_row, per_column, axes=([0, 1], [0, 1]))


def _each_component(per_row: Array, per_column: Array) -> Array:
    """Sum the products of (J, K, n) and (J, K, D) over J, giving (K, n, D)."""
    return per_row.transpose(1, 2, 0) @ per_column.swapaxes(0, 1)
