"""Each cell of a heavy-tailed density's rows, set against what the rest of its row predicts."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian.cells import Cells, ColumnTables
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.likelihoods import student_t
from ppca_tfp.likelihoods.student_t import LARGEST_RESIDUAL
from ppca_tfp.typing import Array, Mask

# A cavity is a difference of precisions, and below this share of them it is rounding.
_RESOLUTION = 1e-12


class Cavities(NamedTuple):
    """Each cell left out of its row, (K, n, D), in units of the noise's scale.

    squares : of its distance from the prediction.
    variance : of that distance, but for the cell's own noise.
    """

    squares: Array
    variance: Array


def outlier_cells(density: Density, data: Array | Rows, threshold: float) -> Mask:
    """Mark the cells (N, D) that lie over `threshold` standard deviations from their prediction.

    That is made in the row's likeliest component, with Gaussian noise of variance ψ. A cell between
    limits is judged at the nearer one.
    """
    assert density.tails is not None
    tables, marks, is_heavy = ColumnTables(density), np.empty(data.shape, bool), density.tails > 0

    def visit(rows: slice, given: Conditional) -> None:
        (squares, variance), labels = cavities(tables, given), given.responsibilities.argmax(axis=0)
        is_far = (squares > threshold**2 * (variance + 1))[labels, np.arange(len(labels))]
        is_far &= given.block.mask > 0
        if given.sites is not None:
            sites = given.block.sites
            own = labels[sites.rows], np.arange(len(sites.rows))
            mean = given.sites.cavity_mean[own] + sites.origin[sites.columns]
            spread = given.sites.cavity_variance[own] + density.column_noise[own[0], sites.columns]
            misses = np.square(mean - mean.clip(sites.first, sites.second))
            is_far[sites.rows, sites.columns] = misses > threshold**2 * spread
        marks[rows] = is_far & is_heavy

    for_each_block(density, data, visit)
    return marks


def log_density(density: Density, data: Array | Rows) -> Array:
    """Return log p(observed cells), (N,), at the mean of any uncertain coefficients.

    The kernel's bound is short by about 0.1 nats for each latent dimension. So, as in expectation
    propagation's evidence, each cell's Gaussian stand-in is exchanged for its true likelihood,
    both averaged over the cell's cavity.
    """
    assert density.tails is not None
    tails, is_heavy = float(density.tails.max()), density.tails > 0
    density = density.point_estimate()
    tables, scores = ColumnTables(density), np.empty(len(data))

    def visit(rows: slice, given: Conditional) -> None:
        block, shares = given.block, given.responsibilities
        # A component that the bound puts so far behind cannot catch up.
        counted = (shares > _RESOLUTION)[..., None] & is_heavy & (block.mask > 0)
        squares, variance = (part[counted] for part in cavities(tables, given))
        trust, gains = block.trust[counted], np.zeros(counted.shape)
        total = variance + 1 / trust
        stand_in = -(np.log(2 * np.pi * total) + squares / total) / 2
        gains[counted] = student_t.tilt(squares, variance, tails).log_mass - stand_in
        rise = (gains.sum(axis=2) - block.bound) * (shares > _RESOLUTION)
        scores[rows] = given.log_density + logsumexp(rise, axis=0, b=shares)

    for_each_block(density, data, visit, student_t.NODES * density.n_columns)
    return scores


def cavities(tables: ColumnTables, given: Conditional) -> Cavities:
    """Return those of a block that `for_each_block` has conditioned.

    With the leverage h = t Var[wᵀ z] / ψ, leaving a cell out stretches its residual, and that
    variance, by 1 / (1 - h).
    """
    block, noise = given.block, tables.density.column_noise[:, None]
    cells, shape = Cells(tables, given, np.arange(block.values.size)), block.trust.shape
    means, variances = cells.components()
    scatter = cells.scatter().reshape(shape) / noise
    spread = np.maximum(variances.reshape(shape) / noise - scatter, 0)
    stretch = 1 / np.maximum(1 - block.precision * spread, _RESOLUTION)
    misses = (block.values + tables.centre - means.reshape(shape)) * stretch
    errors = 0 if block.errors is None else block.errors / noise
    misses = (misses / np.sqrt(noise)).clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)
    return Cavities(np.square(misses), spread * stretch + (scatter - 1) + errors)
