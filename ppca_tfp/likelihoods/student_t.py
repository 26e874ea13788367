"""Student's t noise, cell by cell, as a Gaussian whose precision is scaled by a hidden *trust*.

    noise | u ~ N(0, ψ / u),    u ~ Gamma(ν / 2, rate ν / 2).

Under the variational posterior q(z) Π q(u) (Luttinen, Ilin and Karhunen, 2012), a cell whose
noise has the expected square e ψ, its *misfit*, is a Gaussian one with

    ū = E[u] = (1 + κ) / (1 + κ e).

Here κ = 1 / ν is a column's `tails`, which is 0 if its noise is Gaussian. All others share one κ.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import digamma, gammaln

from ppca_tfp.typing import Array

#: The κ for work that must not depend on a fit: ν = 4, the customary choice.
USUAL_TAILS = 1 / 4
#: The range of ν. At its top, answers are as good as Gaussian ones and still discount gross cells.
FEWEST_DEGREES, MOST_DEGREES = 1.0, 100.0

#: A cell that is further out counts as this far, so that its square is still a number.
LARGEST_RESIDUAL = 1e150

#: How many numbers `tilt` holds for a cell.
NODES = 32

_CLIMBS = 6


def bound(departures: Array, n_cells: Array | int, tails: float) -> Array:
    """Return what the evidence lower bound adds to the Gaussian log density at some trusts ū.

    That is Σ [E log u - log ū] / 2 - KL(q(u) ‖ p(u)) over `n_cells`, whose `departures` are
    Σ (log ū - ū + 1).
    """
    half = 0.5 / tails
    shape = half + 0.5
    at_one = gammaln(shape) - gammaln(half) + half * np.log(half) - shape * np.log(shape) + 0.5
    return half * departures + at_one * n_cells


class Tilt(NamedTuple):
    """log Z = log ∫ N(r | 0, v + 1 / u) p(u) du, and its slopes in κ and in log ψ, each (C,)."""

    log_mass: Array
    in_tails: Array
    in_noise: Array


def tilt(squares: Array, others: Array, tails: float) -> Tilt:
    """Average the noise's density over a Gaussian: r² = `squares` and v = `others`, in units of ψ.

    The trapezium rule in log u converges geometrically. Its nodes span the integrand's peak.
    """
    half = 0.5 / tails

    def log_integrand(log_trust: Array) -> Array:
        trust = np.exp(log_trust)
        stretch = 1 + trust * others
        exponent = (half + 0.5) * log_trust - half * trust
        return exponent - (np.log(stretch) + trust * squares / stretch) / 2

    # There may be two peaks, which blame the noise and the Gaussian. EM climbs to each.
    places = np.log([blamed_trust(squares, others, tails), _climb(1.0, squares, others, tails)])
    heights, width = log_integrand(places), (half + 0.5) ** -0.5
    offsets, step = np.linspace(-5 * width - 8 * width**2, 5 * width, NODES, retstep=True)
    nodes = np.where(heights[0] > heights[1], places[0], places[1]) + offsets[:, None]
    top = (logs := log_integrand(nodes)).max(axis=0)
    weights, trust = np.exp(logs - top), np.exp(nodes)
    weights /= (mass := weights.sum(axis=0))
    share = 1 / (1 + trust * others)
    in_half = np.log(half) + 1 - digamma(half) + (weights * (nodes - trust)).sum(axis=0)
    return Tilt(
        top + np.log(mass * step / np.sqrt(2 * np.pi)) + half * np.log(half) - gammaln(half),
        -in_half * half / tails,
        (weights * share * (share * trust * squares - 1)).sum(axis=0) / 2,
    )


def blamed_trust(squares: Array, others: Array, tails: Array | float) -> Array:
    """Return ū for such cells, from a start that blames each one's noise for its whole residual."""
    return _climb((1 + tails) / (1 + tails * squares), squares, others, tails)


def _climb(trust: Any, squares: Array, others: Array, tails: Array | float) -> Array:
    for _ in range(_CLIMBS):
        share = 1 / (1 + trust * others)
        trust = (1 + tails) / (1 + tails * share * (share * squares + others))
    return trust


def likeliest_tails(squares: Array, others: Array, counts: Array) -> tuple[float, float]:
    """Return the κ, and the factor for ψ, that maximise Σ counts log Z. The arrays are (C,).

    The variational bound would not do: it is tighter for lighter tails, and so takes a ν of 4 for
    7. Where the cells cannot tell, an exponential prior on κ chooses the lightest.
    """
    shares, penalty = counts / counts.sum(), 1 / (USUAL_TAILS * counts.sum())

    def loss(point: Array) -> tuple[float, Array]:
        tails, log_factor = point
        found = tilt(squares / np.exp(log_factor), others / np.exp(log_factor), tails)
        log_mass, in_tails, in_noise = np.array(found) @ shares
        slopes = np.array([penalty - in_tails, -in_noise])
        return penalty * tails + log_factor / 2 - log_mass, slopes

    limits = [(1 / MOST_DEGREES, 1 / FEWEST_DEGREES), (-3, 1)]
    tails, log_factor = optimize.minimize(loss, [USUAL_TAILS, 0], jac=True, bounds=limits).x
    return float(tails), float(np.exp(log_factor))


def draw_trust(tails: Array, n_rows: int, rng: np.random.Generator) -> Array:
    """Draw u from its prior, (n_rows, D)."""
    half = 0.5 / np.where(tails > 0, tails, 1)
    return np.where(tails > 0, rng.gamma(half, 1 / half, (n_rows, len(tails))), 1)
