"""How unusual a row is, on one scale whatever cells it is missing."""

import numpy as np
from scipy import special

from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, Kernel, log_precisions
from ppca_tfp.gaussian.predict import for_each_block
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.typing import Array


def anomaly_scores(density: Density, data: Array | Rows) -> Array:
    """Return -log₁₀ of the chance that a model row with the same gaps has a lower density, (N,).

    On n observed cells, a row from cluster k has the density h_k exp(-χ²_n / 2), where h_k is the
    peak of π_k N(μ_k, C_k). So that chance is Σ_k π_k P(χ²_n > 2 log(h_k / p(x))). This ignores
    what the other clusters add, so where clusters overlap it errs towards calling a row usual.

    Known errors lower the peak. A cell beyond a limit adds its improbability to the depth below
    the peak. A rare one reaches a depth a with the chance exp(-a), as χ²₂ / 2 does, and a sure one
    adds nothing. So n gains twice the share of the cell's variance that the limit removes.
    """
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
        log_tails = log_gamma_tail(np.maximum(n_observed, 1) / 2, depth)
        log_chance = special.logsumexp(log_weights + log_tails, axis=0)
        scores[rows] = np.where(n_observed > 0, np.maximum(-log_chance / np.log(10), 0), 0)

    for_each_block(density, data, visit)
    return scores


def log_gamma_tail(shape: Array, x: Array) -> Array:
    """Return log P(Gamma(shape) > x), by its asymptote where the chance itself would underflow."""
    shape = np.broadcast_to(shape, x.shape)
    tail, tiny = special.gammaincc(shape, x), np.finfo(np.float64).tiny
    log_tail, is_far = np.log(np.maximum(tail, tiny)), tail < tiny
    shape, x = shape[is_far], x[is_far]
    log_tail[is_far] = shape * np.log(x) - x - special.gammaln(shape) - np.log(x - shape + 1)
    return log_tail
