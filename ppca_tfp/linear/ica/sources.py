"""The densities that ICA gives its sources, and the choice between them.

Each is p(y) ∝ exp(-V(y)), in the units in which V is simplest:

    "peaked"        V = log cosh y            super-Gaussian: speech, spikes
    "flat"          V = y⁴ / 4                sub-Gaussian: tones, uniform noise
    "bimodal"       V = y² / 2 - log cosh y   sub-Gaussian but for a few outliers
    "right_skewed"  V = log cosh y - 0.6 y    lopsided: counts, concentrations
    "left_skewed"   V = log cosh y + 0.6 y
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import gamma

import numpy as np
from scipy.optimize import nnls

from ppca_tfp.typing import Array

# A product of this many numbers from 1 to 2 stays within single precision.
_FACTORS_A_LOGARITHM = 64
_N_GAUSSIANS = 5
# Below this kurtosis a source has no outliers that would throw the quartic density.
_FLAT_KURTOSIS = 2.6
_TILT = 0.6
# What √N times the peakedness and the lean of a standardised Gaussian sample vary by.
_GAUSSIAN_STDS = np.array([[0.35], [0.166]])
_SIGNIFICANT_LEAN = 4


@dataclass(frozen=True)
class Family:
    """One source density.

    Attributes
    ----------
    potential : V, elementwise.
    terms : takes y (m, n) to the sum of V(y), and V'(y) and V''(y), each (m, n).
    log_normaliser : log ∫ exp(-V).
    std, mean : of y. The source itself is (y - mean) / std.
    draw : takes a generator and a count to draws of y.
    gaussians : means and standard deviations of normals that can mix to a unit-variance source.
    """

    potential: Callable[[Array], Array]
    terms: Callable[[Array], tuple[float, Array, Array]]
    log_normaliser: float
    std: float
    draw: Callable[[np.random.Generator, int], Array]
    gaussians: tuple[Array, Array]
    mean: float = 0.0

    def log_density(self, sources: Array) -> Array:
        """Return log p(s) for sources of unit variance."""
        y = self.std * sources + self.mean
        return np.log(self.std) - self.log_normaliser - self.potential(y)


def _log_cosh(y: Array) -> Array:
    return np.logaddexp(y, -y) - np.log(2)


def _peaked_terms(y: Array) -> tuple[float, Array, Array]:
    """log cosh y = |y| - log(1 + |tanh y|), and one logarithm serves a product of many."""
    slope, work = np.tanh(y), np.abs(y)
    total = work.sum()
    np.abs(slope, out=work)
    work += 1
    factors = work.reshape(-1)
    whole = len(factors) - len(factors) % _FACTORS_A_LOGARITHM
    products = factors[:whole].reshape(_FACTORS_A_LOGARITHM, -1).prod(axis=0)
    total -= np.log(products).sum() + np.log(factors[whole:].prod())
    return total, slope, np.subtract(1, np.square(slope, out=work), out=work)


def _flat_terms(y: Array) -> tuple[float, Array, Array]:
    squares = np.square(y)
    slope = squares * y
    return (slope * y).sum() / 4, slope, np.multiply(squares, 3, out=squares)


def _bimodal_terms(y: Array) -> tuple[float, Array, Array]:
    total, slope, curvature = _peaked_terms(y)
    return np.square(y).sum() / 2 - total, y - slope, 1 - curvature


def _skewed(tilt: float) -> Family:
    """Half the logit of a beta variable, which is also N(tilt v, v) mixed over v."""

    def terms(y: Array) -> tuple[float, Array, Array]:
        total, slope, curvature = _peaked_terms(y)
        return total - tilt * y.sum(), slope - tilt, curvature

    def draw(rng: np.random.Generator, n: int) -> Array:
        return np.log(rng.gamma((1 + tilt) / 2, size=n) / rng.gamma((1 - tilt) / 2, size=n)) / 2

    std = np.pi / 2 / np.cos(np.pi * tilt / 2)
    mean, variances = std * np.sin(np.pi * tilt / 2), np.geomspace(0.8, 30, _N_GAUSSIANS)
    gaussians = (tilt * variances - mean) / std, np.sqrt(variances) / std
    return Family(
        lambda y: _log_cosh(y) - tilt * y, terms, np.log(2 * std), std, draw, gaussians, mean
    )


#: The density of minus a source, where that differs.
MIRRORED = {"right_skewed": "left_skewed", "left_skewed": "right_skewed"}

FAMILIES = {
    "right_skewed": _skewed(_TILT),
    "left_skewed": _skewed(-_TILT),
    "peaked": Family(
        potential=_log_cosh,
        terms=_peaked_terms,
        log_normaliser=np.log(np.pi),
        std=np.pi / 2,
        draw=lambda rng, n: np.arcsinh(rng.standard_cauchy(n)),
        gaussians=(np.zeros(_N_GAUSSIANS), np.geomspace(0.48, 2.8, _N_GAUSSIANS)),
    ),
    "flat": Family(
        potential=lambda y: np.square(np.square(y)) / 4,
        terms=_flat_terms,
        log_normaliser=np.log(gamma(0.25) / np.sqrt(2)),
        std=np.sqrt(2 * gamma(0.75) / gamma(0.25)),
        draw=lambda rng, n: rng.choice([-1, 1], n) * (4 * rng.gamma(0.25, size=n)) ** 0.25,
        gaussians=(np.linspace(-1.35, 1.35, _N_GAUSSIANS), np.full(_N_GAUSSIANS, 0.43)),
    ),
    "bimodal": Family(
        potential=lambda y: y**2 / 2 - _log_cosh(y),
        terms=_bimodal_terms,
        log_normaliser=(np.log(2 * np.pi) + 1) / 2,
        std=np.sqrt(2),
        draw=lambda rng, n: rng.choice([-1, 1], n) + rng.standard_normal(n),
        gaussians=(np.linspace(-1, 1, _N_GAUSSIANS) / 2**0.5, np.full(_N_GAUSSIANS, 0.5**0.5)),
    ),
}


def shape_sums(sources: Array) -> Array:
    """Sum what `choose_families` needs over standardised sources (M, n), giving (3, M).

    The first row is the peakedness, sech² s - s tanh s. Its mean is 0 for a Gaussian, and it has
    the sign that decides whether 1/cosh is a stable choice (Lee, Girolami and Sejnowski, 1999).
    The second is the lean, -tanh s, a skewness that outliers cannot sway. The third is s⁴.
    """
    slope, squares = np.tanh(sources), np.square(sources)
    peakedness = sources.shape[1] - np.vecdot(slope, slope) - np.vecdot(slope, sources)
    return np.array([peakedness, -slope.sum(axis=1), np.vecdot(squares, squares)], np.float64)


def choose_families(shapes: Array, n_rows: int) -> list[str]:
    """Name a density for each source, under which separating it is a maximum of the likelihood."""
    peakedness, lean = _scores(shapes, n_rows)
    sub_gaussian = np.where(shapes[2] < _FLAT_KURTOSIS, "flat", "bimodal")
    symmetric = np.where(peakedness > 0, "peaked", sub_gaussian)
    is_skewed = np.abs(lean) > np.maximum(np.abs(peakedness), _SIGNIFICANT_LEAN)
    skewed = np.where(lean > 0, "right_skewed", "left_skewed")
    return np.where(is_skewed, skewed, symmetric).tolist()


def _scores(shapes: Array, n_rows: int) -> Array:
    """Peakedness and lean (2, M), in standard errors of a Gaussian sample."""
    return shapes[:2] * np.sqrt(n_rows) / _GAUSSIAN_STDS


def count_gaussian(shapes: Array, n_rows: int) -> int:
    """Count the sources that are no further from Gaussian than a search of noise would find."""
    scores = np.abs(_scores(shapes, n_rows)).max(axis=0)
    n_doubtful = len(scores)
    # The search has more room to flatter noise, the more directions the noise has to itself.
    while n_doubtful > (fewer := int((scores < 2.5 + np.sqrt(n_doubtful)).sum())):
        n_doubtful = fewer
    return n_doubtful


def log_density(families: Sequence[str], sources: Array) -> Array:
    """Return log p(s), (N,), for independent sources (N, M) of unit variance."""
    terms = (FAMILIES[name].log_density(s) for name, s in zip(families, sources.T, strict=True))
    return sum(terms, np.zeros(len(sources)))


def sample(families: Sequence[str], n_rows: int, rng: np.random.Generator) -> Array:
    """Draw independent sources (N, M) of unit variance."""
    chosen = [FAMILIES[name] for name in families]
    return np.column_stack([(each.draw(rng, n_rows) - each.mean) / each.std for each in chosen])


@cache
def as_mixture(name: str) -> Array:
    """Return weights, means and variances (3, K) of normals that mix to nearly this density."""
    family, grid = FAMILIES[name], np.linspace(-10, 10, 401)
    means, stds = family.gaussians
    density = np.exp(family.log_density(grid))
    normals = np.exp(-(((grid[:, None] - means) / stds) ** 2) / 2) / stds
    emphasis = 1 / np.sqrt(density + 1e-9)
    weights = nnls(normals * emphasis[:, None], density * emphasis)[0]
    weights = np.maximum(weights / weights.sum(), 1e-30)
    means = means - weights @ means
    variance = weights @ (means**2 + stds**2)
    return np.array([weights, means / np.sqrt(variance), stds**2 / variance])
