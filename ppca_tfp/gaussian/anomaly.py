"""How unusual a row is, on one scale whatever cells it is missing."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, Kernel, log_precisions
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.typing import Array

# With no more spare rows than 4 a distance has no variance to match.
_FEWEST_SPARE_ROWS = 5


class Training(NamedTuple):
    """What a density was estimated from.

    counts : (D,) the observed cells of each column.
    n_noises : how many noise variances the fit learned.
    leverage : the share by which the error in any fitted offsets adds to a new row's variance,
        and takes from a fitted one's.
    is_scored : whether those very rows are the ones to score.
    """

    counts: Array
    n_noises: int
    leverage: float = 0.0
    is_scored: bool = False


def anomaly_scores(density: Density, data: Array | Rows, training: Training | None = None) -> Array:
    """Return -log₁₀ of the chance that a model row with the same gaps has a lower density, (N,).

    On n observed cells, a row from cluster k has the density h_k exp(-χ²_n / 2), where h_k is the
    peak of π_k N(μ_k, C_k). So that chance is Σ_k π_k P(χ²_n > 2 log(h_k / p(x))). This ignores
    what the other clusters add, so where clusters overlap it errs towards calling a row usual.

    Known errors lower the peak. A cell beyond a limit adds its improbability to the depth below
    the peak. A rare one reaches a depth a with the chance exp(-a), as χ²₂ / 2 does, and a sure one
    adds nothing. So n gains twice the share of the cell's variance that the limit removes.

    For rows that are not those of its `training`, χ² gives way to the wider law of
    `_log_new_row_tail`.
    """
    is_posterior = density.uncertainty is not None
    density = density.point_estimate()
    log_noise = np.log(2 * np.pi * density.noise)
    log_weights = np.log(density.weights)[:, None]
    scores, kernel = np.empty(len(data)), Kernel(density)

    def visit(rows: slice, conditional: Conditional) -> None:
        block, fitted, root = conditional.block, conditional.sites, conditional.root
        observed = np.ones(block.values.shape) if block.mask is None else block.mask
        n_observed = observed.sum(axis=1)
        if fitted is not None:
            root = kernel.condition(block._replace(sites=None)).root
            noise = density.column_noise[:, block.sites.columns]
            total = fitted.precision * fitted.cavity_variance
            removed = (total + fitted.precision * noise) / (total + noise)
            shares = conditional.responsibilities[:, block.sites.rows]
            n_observed += 2 * np.bincount(
                block.sites.rows, (removed * shares).sum(0), len(observed)
            )
        log_peaks = -(log_noise @ observed.T + small.log_determinant(root)) / 2
        log_peaks += log_precisions(block) / 2
        depth = np.maximum(log_weights + log_peaks - conditional.log_density, 0)
        n_cells = np.maximum(n_observed, 1)
        if training is None:
            log_tails = log_gamma_tail(n_cells / 2, depth)
        elif training.is_scored:
            log_tails = log_gamma_tail(n_cells / 2, depth / (1 - training.leverage))
        else:
            typical = observed @ (1 / np.maximum(training.counts, 1)) / n_cells
            n_rows = density.weights[:, None] / np.maximum(typical, 1 / training.counts.max())
            sharing = density.n_columns - density.rank if training.n_noises == 1 else 1
            distance = 2 * depth / (1 + training.leverage)
            log_tails = _log_new_row_tail(
                distance, n_cells, n_rows, density.rank, sharing, is_posterior
            )
        log_chance = special.logsumexp(log_weights + log_tails, axis=0)
        scores[rows] = np.where(n_observed > 0, np.maximum(-log_chance / np.log(10), 0), 0)

    for_each_block(density, data, visit)
    return scores


def _log_new_row_tail(
    distance: Array, n_cells: Array, n_rows: Array, rank: int, sharing: int, is_unbiased: bool
) -> Array:
    """Return log P(d² > distance) for a new row of n cells, after a fit to N rows.

    Take m = min(n, M) cells as regressors of the other r. Then 1 + d² / (N + 1) = A (1 + Q), where
    1 / A is Beta((N - m) / 2, m / 2), as in Hotelling's T². Q adds r squared errors, each over a
    residual sum of squares of N - m - 1 degrees of freedom, which `sharing` columns pool. The
    tail is that of the F distribution with the same mean and variance, which is exact if r = 0.
    If the noise `is_unbiased`, the fit has already allowed for the degrees that it lost.
    """
    m = np.minimum(n_cells, rank)
    spare = np.maximum(n_rows - m - 1, _FEWEST_SPARE_ROWS)
    n_rows, pooled = spare + m + 1, spare * max(sharing, 1)
    mean_a = m / (spare - 1)
    variance_a = 2 * mean_a * (1 + mean_a) / (spare - 3)
    each = pooled / (pooled - 2) / (n_rows if is_unbiased else spare)
    mean_q = (n_cells - m) * each
    variance_q = 2 * mean_q * each * (pooled - 1) / (pooled - 4)
    mean = mean_a + mean_q + mean_a * mean_q
    variance = variance_a * ((1 + mean_q) ** 2 + variance_q) + variance_q * (1 + mean_a) ** 2
    a = n_cells / 2
    b = 2 + (a + 1) / np.maximum(a * variance / mean**2 - 1, RESOLUTION)
    odds = distance / (n_rows + 1) / mean * a / (b - 1)
    return _log_beta_prime_tail(*np.broadcast_arrays(a, b, odds))


def _log_beta_prime_tail(a: Array, b: Array, odds: Array) -> Array:
    """Return log P(Gamma(a) / Gamma(b) > odds), by its asymptote where that would underflow."""
    tail, tiny = special.betainc(b, a, 1 / (1 + odds)), np.finfo(np.float64).tiny
    log_tail, is_far = np.log(np.maximum(tail, tiny)), tail < tiny
    a, b, odds = a[is_far], b[is_far], odds[is_far]
    log_density = a * np.log(odds) - (a + b) * np.log1p(odds) - special.betaln(a, b)
    log_tail[is_far] = log_density - np.log((b * odds - a + 1) / (1 + odds))
    return log_tail


def log_gamma_tail(shape: Array, x: Array) -> Array:
    """Return log P(Gamma(shape) > x), by its asymptote where the chance itself would underflow."""
    shape = np.broadcast_to(shape, x.shape)
    tail, tiny = special.gammaincc(shape, x), np.finfo(np.float64).tiny
    log_tail, is_far = np.log(np.maximum(tail, tiny)), tail < tiny
    shape, x = shape[is_far], x[is_far]
    log_tail[is_far] = shape * np.log(x) - x - special.gammaln(shape) - np.log(x - shape + 1)
    return log_tail
