"""Where variational Bayes ends on a complete table with one noise variance.

The posterior then lies along the principal axes, and given σ² each has a closed form (Nakajima,
Sugiyama, Babacan and Tomioka, 2013). With r = √(D / N), an eigenvalue λ keeps a column of strength
g > 1, and of expected squared length g r σ², where

    λ / σ² = 1 + r² + r (g + 1 / g).

The columns and the uncertainty in μ leave D σ² of the total variance.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Fit
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.linear.bayesian_pca.ard import by_doubling, least_first_noise, noise_edge
from ppca_tfp.linear.spectrum import Spectrum, choose_route, exact_spectrum
from ppca_tfp.typing import Array

_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Solution:
    """σ², and the strengths g (M,) of the columns that live."""

    noise: float
    strengths: Array

    @property
    def rank(self) -> int:
        """M."""
        return len(self.strengths)

    def posterior(self, table: Table, mean: Array, axes: Array) -> Density:
        """Lay the columns along the first of these axes (D, ...). They share one `uncertainty`."""
        n_rows, n_columns, noise = table.n_rows, table.n_columns, self.noise
        lengths = self.strengths * np.sqrt(n_columns / n_rows) * noise
        spreads = noise / (n_rows + noise * n_columns / lengths)
        loadings = axes[:, : self.rank] * np.sqrt(lengths - n_columns * spreads)
        uncertainty = np.diag(np.append(spreads, noise * _share_of_mean(table, noise)))[None]
        return Density.gaussian(mean, loadings, noise, uncertainty)


def analytic_posterior(table: Table, max_rank: int) -> Density | None:
    """Return it for sweeps to confirm; None if there are gaps, or the spectrum is too dear."""
    if not table.complete or (route := choose_route(table, max_rank)) == "power":
        return None
    spectrum = exact_spectrum(table, max_rank, route)
    solution = solve(table, spectrum, max_rank)
    return solution.posterior(table, np.zeros(table.n_columns), spectrum.axes)


def solve(table: Table, spectrum: Spectrum, max_rank: int) -> Solution:
    """Find the solution for a complete table of this shape, from the spectrum's eigenvalues."""
    return by_doubling(partial(_fixed_point, table, spectrum), table, max_rank).parameters


def _fixed_point(table: Table, spectrum: Spectrum, rank: int) -> Fit[Solution]:
    """Solve for σ², from that of maximum likelihood at this rank."""
    n_rows, n_columns = table.n_rows, table.n_columns
    ratio, edge = np.sqrt(n_columns / n_rows), 1 + noise_edge(n_rows, n_columns) / n_rows
    variances, left_over = spectrum.variances[:rank], spectrum.distortion
    likeliest = max(left_over[rank] / max(n_columns - rank, 1), table.noise_floor)
    updated = max(likeliest, least_first_noise(table, variances - likeliest))
    for _ in range(_MOST_STEPS):
        noise = updated
        half = (variances[variances > edge * noise] / noise - 1 - ratio**2) / (2 * ratio)
        strengths = half + np.sqrt(half**2 - 1)
        # Each λ exceeds its column's squared length by a multiple of σ².
        taken = (1 + ratio**2 + ratio / strengths).sum()
        free, rest = n_columns * (1 - _share_of_mean(table, noise)), left_over[len(strengths)]
        updated = rest / (free - taken) if taken < free else (rest + taken * noise) / free
        updated = max(updated, table.noise_floor)
        if abs(updated - noise) < RESOLUTION * noise:
            break
    return Fit(Solution(noise, strengths), np.empty(0), converged=True)


def _share_of_mean(table: Table, noise: float) -> float:
    """Return the posterior variance of an entry of μ, in units of σ²."""
    return 1 / (table.n_rows + noise / table.typical_variance)
