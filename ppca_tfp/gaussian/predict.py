"""Answers of a fitted density for rows (N, D) in its own units, with NaN in the gaps.

The rows may be `PartlyKnown`.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.rows import Block, Rows, as_rows, centred_block
from ppca_tfp.gaussian import affine
from ppca_tfp.gaussian.calibration import EXACT, Calibration
from ppca_tfp.gaussian.cells import Cells, ColumnTables, ScatteredCells
from ppca_tfp.gaussian.complete_scores import first_largest, from_log_joint
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, Kernel, normalise
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import by_blocks, map_items, row_slices
from ppca_tfp.typing import Array, Indices, Mask

if TYPE_CHECKING:
    from ppca_tfp.gaussian.bounded import BoundedGaps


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
    kernel = Kernel(density.shifted(-centre), len(data))
    source = as_rows(data)
    held = kernel.partial_width if isinstance(data, PartlyKnown) else kernel.width
    if (
        density.prior is None
        and density.tails is None
        and not needs_products
        and isinstance(data, np.ndarray)
        and not np.isnan(data.max(initial=0))
    ):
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
    if (found := from_log_joint(density, data, (), lambda logs: normalise(logs)[0])) is not None:
        return found
    return collect(density.point_estimate(), data, (), lambda given: given.log_density)


def responsibilities(density: Density, data: Array | Rows) -> Array:
    """Return p(k | observed cells), (N, K)."""
    shape = (density.n_clusters,)
    found = from_log_joint(density, data, shape, lambda logs: normalise(logs)[1].T)
    if found is not None:
        return found
    return collect(density, data, shape, lambda given: given.responsibilities.T)


def most_responsible(density: Density, data: Array | Rows) -> Indices:
    """Return argmax_k p(k | observed cells), (N,), without holding all N x K of them."""
    if (labels := from_log_joint(density, data, (), first_largest)) is None:
        labels = collect(density, data, (), lambda given: given.responsibilities.argmax(axis=0))
    return labels.astype(np.intp)


def latent_means(density: Density, data: Array | Rows) -> Array:
    """Return E[z | observed cells, k], (N, K, M)."""
    shape = (density.n_clusters, density.rank)
    is_gaussian = density.n_clusters == 1 and density.prior is None and density.tails is None
    if is_gaussian and density.rank and affine.may_be_complete(data):
        centre = density.mean
        gain, shift = Kernel(density.shifted(-centre)).complete_gain()
        if not np.isnan(
            (found := affine.project(data, centre, density.variance, gain, shift))[:, 0]
        ).any():
            return found[:, None]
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


def expected_projection(density: Density, data: Array | Rows, directions: Array) -> Array:
    """Return E[(x - E x)ᵀ V | observed cells], (N, M'), for directions V (D, M')."""
    if affine.may_be_complete(data):
        found = affine.project(data, density.mean, density.variance, directions)
        if not np.isnan(found[:, 0]).any():
            return found
    tables = ColumnTables(density)
    kernel = Kernel(density.shifted(-tables.centre), len(data))

    def project(rows: slice) -> Array:
        values, mask, *_ = centred_block(data[rows], tables.centre)
        if mask is not None:
            for part in row_slices(0, len(values), kernel.width):
                given = kernel.condition(Block(values[part], mask[part]))
                gaps = Cells(tables, given, np.flatnonzero(mask[part] == 0))
                values[part].reshape(-1)[gaps.places] = gaps.offset
        return values @ directions

    return by_blocks(project, len(data), density.n_columns, directions.shape[1])


def for_each_gap(
    density: Density,
    data: Array | PartlyKnown,
    calibration: Calibration,
    visit: Callable[[int, Indices, Cells], None],
    chosen: Mask | None = None,
    width: int = 0,
) -> None:
    """Call `visit(key, places, cells)` on blocks of the gaps, or of the `chosen` (N, D) cells.

    `key` differs from block to block, and `places` are positions in the flattened table. Rows with
    no such cell are left out of the work, if that saves more than moving the others costs.
    """
    tables, (n_rows, n_columns) = ColumnTables(density), data.shape
    kernel = Kernel(density.shifted(-tables.centre), len(data))
    held = kernel.partial_width if isinstance(data, PartlyKnown) else kernel.width
    width = max(width, held, n_columns)
    parts, is_gathered = row_slices(0, n_rows, width), False
    if len(parts) > 1 and isinstance(data, np.ndarray):
        is_needed = np.isnan(data @ np.ones(n_columns)) if chosen is None else chosen.any(axis=1)
        needed = np.flatnonzero(is_needed)
        if is_gathered := 2 * (n_rows - len(needed)) * width > len(needed) * n_columns:
            parts = row_slices(0, len(needed), width)

    def of_part(part: slice) -> None:
        rows = needed[part] if is_gathered else part
        cells = data[rows]
        if isinstance(data, PartlyKnown):
            block = calibration.winsorised(data).block(part, tables.centre)
        else:
            block = centred_block(calibration.winsorised(cells), tables.centre)
        given = kernel.condition(block)
        gaps = Cells(
            tables, given, np.flatnonzero(np.isnan(cells) if chosen is None else chosen[rows])
        )
        if is_gathered:
            visit(part.start, needed[part][gaps.rows] * n_columns + gaps.columns, gaps)
        elif len(gaps.places):
            visit(part.start, gaps.places + part.start * n_columns, gaps)

    map_items(of_part, parts)


def fill_gaps(
    density: Density,
    data: Array | PartlyKnown,
    calibration: Calibration,
    tables: Array,
    answer: Callable[[int, Cells], Iterable[Array]],
    width: int = 0,
    chosen: Mask | None = None,
) -> Array:
    """Put each `answer(key, gaps)`, (C,), in the gaps or `chosen` cells of `tables` (L, N, D)."""

    def visit(key: int, places: Indices, gaps: Cells) -> None:
        for table, values in zip(tables, answer(key, gaps), strict=True):
            table.reshape(-1)[places] = values

    for_each_gap(density, data, calibration, visit, chosen, width)
    return tables


def bounded_gaps(gaps: Cells, calibration: Calibration) -> "BoundedGaps | None":
    """Return those of the gaps that lie between limits, if there are any."""
    if gaps.given.sites is None:
        return None
    from ppca_tfp.gaussian.bounded import BoundedGaps  # Only they need Numba.

    bounded = BoundedGaps(gaps, calibration)
    return bounded if len(bounded.chosen) else None


def copies(data: Array | PartlyKnown, count: int) -> Array:
    """Return (count, N, D), copied by several threads."""
    tables = np.empty((count, *data.shape))
    map_items(lambda rows: np.copyto(tables[:, rows], data[rows]), row_slices(0, *data.shape))
    return tables


def impute(density: Density, data: Array | PartlyKnown, calibration: Calibration = EXACT) -> Array:
    """Return `data` with each gap filled by E[x_d | observed cells]."""

    def means(key: int, gaps: Cells) -> list[Array]:
        mean = calibration.mean(gaps.mean, gaps.columns)
        if bounded := bounded_gaps(gaps, calibration):
            mean[bounded.chosen] = bounded.moments()[0]
        return [mean]

    return fill_gaps(density, data, calibration, copies(data, 1), means)[0]


def impute_std(
    density: Density, data: Array | PartlyKnown, calibration: Calibration = EXACT
) -> Array:
    """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""

    def stds(key: int, gaps: Cells) -> list[Array]:
        variance = calibration.variance(gaps.variance, gaps.columns)
        if bounded := bounded_gaps(gaps, calibration):
            variance[bounded.chosen] = bounded.moments()[1]
        return [np.sqrt(variance)]

    return fill_gaps(density, data, calibration, np.zeros((1, *data.shape)), stds)[0]


def impute_quantiles(
    density: Density,
    data: Array | PartlyKnown,
    levels: list[float],
    calibration: Calibration = EXACT,
) -> Array:
    """Return a copy of `data` for each level, with each gap at that quantile of its predictive."""

    def of_gaussians(key: int, gaps: Cells) -> Iterable[Array]:
        mean = calibration.mean(gaps.mean, gaps.columns)
        std = np.sqrt(calibration.variance(gaps.variance, gaps.columns))
        return (mean + ndtri(level) * std for level in levels)

    def of_mixtures(key: int, gaps: Cells) -> Iterable[Array]:
        from ppca_tfp.gaussian.quantiles import quantiles  # One Gaussian need not load Numba.

        means, variances = gaps.components()
        if not calibration.is_exact:
            shift, gain, blur = gaps.transport(calibration)
            means, variances = shift + gain * means, variances * gain**2 + blur
        weights = gaps.given.responsibilities
        return (quantiles(weights, gaps.rows, means, variances, level) for level in levels)

    def answer(key: int, gaps: Cells) -> Iterable[Array]:
        unbounded = (of_gaussians if density.n_clusters == 1 else of_mixtures)(key, gaps)
        bounded = bounded_gaps(gaps, calibration)
        for level, values in zip(levels, unbounded, strict=True):
            if bounded:
                values[bounded.chosen] = bounded.quantile(level)
            yield values

    tables = copies(data, len(levels))
    return fill_gaps(density, data, calibration, tables, answer, density.means.size)


def gap_moments(density: Density, data: Array | PartlyKnown, chosen: Mask) -> tuple[Array, Array]:
    """Return the predictive mean and variance of the `chosen` (N, D) gaps, in row-major order."""
    every = np.flatnonzero(chosen)
    mean, variance = np.empty((2, len(every)))

    def visit(key: int, places: Indices, cells: Cells) -> None:
        part = slice(first := every.searchsorted(places[0]), first + len(places))
        mean[part], variance[part] = cells.mean, cells.variance
        if bounded := bounded_gaps(cells, EXACT):
            mean[part][bounded.chosen], variance[part][bounded.chosen] = bounded.moments()

    for_each_gap(density, data, EXACT, visit, chosen)
    return mean, variance


def cell_moments(
    density: Density, data: Array | Rows, rows: Indices, columns: Indices
) -> tuple[Array, Array]:
    """Return the predictive mean and variance of each cell (rows[i], columns[i]), as a gap."""
    order, tables = np.argsort(rows, kind="stable"), ColumnTables(density)
    rows, columns = rows[order].astype(np.intp), columns[order].astype(np.intp)
    mean, variance = np.empty((2, len(rows)))
    width = density.n_clusters * (density.rank + 1) ** 2

    def visit(block: slice, conditional: Conditional) -> None:
        first, last = np.searchsorted(rows, [block.start, block.stop])
        for part in row_slices(first, last, width):
            low, high = rows[part][[0, -1]]
            given = conditional.of_rows(slice(low - block.start, high + 1 - block.start))
            places = (rows[part] - low) * density.n_columns + columns[part]
            cells = ScatteredCells(tables, given, places)
            mean[order[part]], variance[order[part]] = cells.mean, cells.variance

    for_each_block(density, data, visit)
    return mean, variance
