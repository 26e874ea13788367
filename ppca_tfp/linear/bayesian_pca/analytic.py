"""Where variational Bayes ends on a complete table with one noise variance.

The posterior then lies along the principal axes, and given σ² each has a closed form (Nakajima,
Sugiyama, Babacan and Tomioka, 2013). With r = √(D / N), an eigenvalue λ keeps a column of strength
g > 1, and of expected squared length g r σ², where

    λ / σ² = 1 + r² + r (g + 1 / g).

The columns and the uncertainty in μ leave D σ² of the total variance.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Fit
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.linear.bayesian_pca.ard import by_doubling, noise_edge, with_room_for_noise
from ppca_tfp.linear.closed_form import ppca_from_spectrum
from ppca_tfp.linear.spectrum import Spectrum, choose_route, exact_spectrum

_MOST_STEPS = 200


def analytic_posterior(table: Table, max_rank: int) -> Density | None:
    """Return it for sweeps to confirm; None if there are gaps, or the spectrum is too dear."""
    if not table.complete or (route := choose_route(table, max_rank)) == "power":
        return None
    spectrum = exact_spectrum(table, max_rank, route)
    return by_doubling(partial(_fixed_point, table, spectrum), table, max_rank).parameters


def _fixed_point(table: Table, spectrum: Spectrum, rank: int) -> Fit[Density]:
    """Solve for σ², from that of maximum likelihood at this rank."""
    n_rows, n_columns = table.n_rows, table.n_columns
    likeliest = ppca_from_spectrum(
        replace(spectrum, axes=spectrum.axes[:, :rank]), table.noise_floor
    )
    updated = with_room_for_noise(likeliest, table).noise[0, 0]
    ratio, edge = np.sqrt(n_columns / n_rows), 1 + noise_edge(n_rows, n_columns) / n_rows
    variances, left_over = spectrum.variances[:rank], spectrum.distortion
    for _ in range(_MOST_STEPS):
        noise, of_mean = updated, 1 / (n_rows + updated / table.typical_variance)
        half = (variances[variances > edge * noise] / noise - 1 - ratio**2) / (2 * ratio)
        strengths = half + np.sqrt(half**2 - 1)
        # Each λ exceeds its column's squared length by a multiple of σ².
        taken, free = (1 + ratio**2 + ratio / strengths).sum(), n_columns * (1 - of_mean)
        rest = left_over[len(strengths)]
        updated = rest / (free - taken) if taken < free else (rest + taken * noise) / free
        updated = max(updated, table.noise_floor)
        if abs(updated - noise) < RESOLUTION * noise:
            break
    lengths = strengths * ratio * noise
    spreads = noise / (n_rows + noise * n_columns / lengths)
    loadings = spectrum.axes[:, : len(lengths)] * np.sqrt(lengths - n_columns * spreads)
    uncertainty = np.diag(np.append(spreads, noise * of_mean))[None]
    density = Density.gaussian(np.zeros(n_columns), loadings, noise, uncertainty)
    return Fit(density, np.empty(0), converged=True)
