"""Answers about discrete cells, from one Gaussian over their underlying values."""

from collections.abc import Iterator

import numpy as np

from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.anomaly import log_gamma_tail
from ppca_tfp.gaussian.calibration import EXACT, Calibration
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.likelihoods.coding import Coding
from ppca_tfp.likelihoods.column import Belief
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.typing import Array, Indices, Mask

_MOST_SIMULATED_ROWS, _SIMULATED_CELLS, _FEWEST_SIMULATED_ROWS = 20_000, 2**19, 500
# A gamma distribution with less skew than this is as good as normal.
_LEAST_SKEW = 0.01


def belief(
    density: Density, own: slice, latent: Posterior, calibration: Calibration = EXACT
) -> Belief:
    """Return the distribution of the values `own`, were they gaps, from that of z in C rows."""
    loadings, n_rows = density.loadings[0, own], len(latent.mean)
    mean = latent.mean @ loadings.T + density.means[0, own]
    pulls = np.tensordot(latent.covariance, loadings, (2, 1))
    covariance = np.tensordot(pulls, loadings, (1, 1))
    variance = covariance.diagonal(axis1=1, axis2=2) + density.noise[0, own]
    if density.uncertainty is not None:
        doubt, terms = density.uncertainty[0, own], np.column_stack([latent.mean, np.ones(n_rows)])
        variance += np.vecdot(terms @ doubt, terms).T
        variance += np.tensordot(latent.covariance, doubt[:, :-1, :-1], ((1, 2), (1, 2)))
    diagonal = np.arange(len(loadings))
    covariance[:, diagonal, diagonal] = variance
    if calibration.is_exact:
        return Belief(mean, covariance)
    gain = np.sqrt(calibration.variance(variance, own) / variance)
    return Belief(
        calibration.mean(mean, own), covariance * gain[:, None] * gain[..., None], gain**2
    )


def gap_beliefs(
    density: Density, coding: Coding, data: PartlyKnown, gaps: Mask, calibration: Calibration
) -> Iterator[tuple[int, Indices, Belief]]:
    """Yield a discrete column's place, some rows in which it is one of `gaps`, and their belief."""
    discrete = list(coding.discrete())
    needed = np.flatnonzero(gaps[:, [place for place, *_ in discrete]].any(axis=1))
    width = max(density.rank, *(column.width for _, column, _ in discrete), 1) ** 2
    step = max(AFFORDABLE_CELLS // 4 // max(width, density.n_columns), 1)
    for first in range(0, len(needed), step):
        rows = needed[first : first + step]
        given = calibration.winsorised(data.readings(rows).table())
        mean, covariance = (part[:, 0] for part in predict.latent_posteriors(density, given))
        for place, _, own in discrete:
            if len(chosen := np.flatnonzero(gaps[rows, place])):
                latent = Posterior(mean[chosen], covariance[chosen])
                yield place, rows[chosen], belief(density, own, latent, calibration)


def anomaly_scores(density: Density, coding: Coding, data: PartlyKnown) -> Array:
    """Return -log₁₀ of the chance that a model row lies further out than each, (N,).

    The distance is Mahalanobis's, with each discrete cell standing as its site. For exact cells it
    would be χ². Here rows drawn from the model give its first three cumulants for each cell, and a
    shifted gamma distribution with those cumulants gives the tail.
    """
    density, rng = density.point_estimate(), np.random.default_rng(0)
    n_rows = np.clip(
        _SIMULATED_CELLS // density.n_columns, _FEWEST_SIMULATED_ROWS, _MOST_SIMULATED_ROWS
    )
    blank = np.full((n_rows, len(coding.columns)), np.nan)
    drawn = coding.draw(sampling.sample(density, n_rows, rng), rng, blank)
    simulated = coding.underlying(Readings(drawn)).table()
    terms = predict.collect(density, simulated, (density.n_columns,), _DistanceTerms(density))
    is_told = ~np.isnan(terms)
    usual = np.maximum(np.nansum(terms, axis=0), 0) / np.maximum(is_told.sum(axis=0), 1)
    excess, size = np.nansum(terms - usual, axis=1), max((is_told @ usual).sum(), 1)
    second, third = np.sum(excess**2) / size, np.sum(excess**3) / size

    def of_rows(given: Conditional) -> Array:
        terms = _DistanceTerms(density)(given)
        expected = ~np.isnan(terms) @ usual
        std = np.sqrt(np.maximum(second * expected, np.finfo(float).eps))
        shape = 4 / np.maximum(third * expected / std**3, _LEAST_SKEW) ** 2
        reach = shape + np.sqrt(shape) * (np.nansum(terms, axis=1) - expected) / std
        log_chance = log_gamma_tail(shape, np.maximum(reach, 0))
        return np.where(expected > 0, np.maximum(-log_chance / np.log(10), 0), 0)

    return predict.collect(density, data, (), of_rows)


class _DistanceTerms:
    """Share a row's squared distance among its cells, (n, D), with NaN for gaps.

    With values v, precisions τ and fitted values f, it is Σ τ (v - f) (v - μ).
    """

    def __init__(self, density: Density) -> None:
        self._loadings, self._noise = density.loadings[0], density.noise[0]

    def __call__(self, given: Conditional) -> Array:
        block = given.block  # The kernel has centred it on μ.
        is_told = np.ones(block.values.shape, bool) if block.mask is None else block.mask > 0
        values, grades = block.values.copy(), block.graded(is_told.astype(np.float64))
        if given.sites is not None:
            cells = block.sites.rows, block.sites.columns
            values[cells], grades[cells] = given.sites.value[0], given.sites.precision[0]
            is_told[cells] = True
        misses = values - given.latent[:-1, 0].T @ self._loadings.T
        return np.where(is_told, grades * misses * values / self._noise, np.nan)
