"""Maximum-likelihood PPCA from the spectrum of the covariance (Tipping and Bishop, 1999)."""

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.linear.spectrum import Spectrum, matrix_spectrum
from ppca_tfp.typing import Array


def ppca_from_spectrum(
    spectrum: Spectrum, noise_floor: float, noise_variance: float | None = None
) -> Density:
    """Return the density with W = U (Λ - σ² I)^½, for the spectrum's M axes U.

    Unless it is given, σ² is the mean of the other D - M eigenvalues, zeros included. For M = D
    it is the last eigenvalue, which gives the same covariance as no noise, better conditioned.
    """
    n_columns, rank = spectrum.axes.shape
    if noise_variance is None:
        kept = min(rank, n_columns - 1)
        noise_variance = max(float(spectrum.distortion[kept]) / (n_columns - kept), noise_floor)
    signal = np.maximum(spectrum.variances[:rank] - noise_variance, 0)
    mean = np.full(n_columns, spectrum.centre)
    return Density.gaussian(mean, spectrum.axes * np.sqrt(signal), noise_variance)


def ppca_from_covariance(
    covariance: Array, rank: int, noise_floor: float, noise_variance: float | None = None
) -> Density:
    """Return the same for a covariance (D, D)."""
    return ppca_from_spectrum(matrix_spectrum(covariance, rank), noise_floor, noise_variance)


def log_likelihood_per_cell(spectrum: Spectrum, noise_variance: float) -> float:
    """Return -(D log 2π + log |C| + tr C⁻¹S) / 2D, for the C = W Wᵀ + σ² I built above."""
    n_columns, rank = spectrum.axes.shape
    variances = spectrum.variances[:rank]
    modelled = np.maximum(variances, noise_variance)
    log_determinant = np.log(modelled).sum() + (n_columns - rank) * np.log(noise_variance)
    trace = (variances / modelled).sum() + spectrum.distortion[rank] / noise_variance
    return float(-(np.log(2 * np.pi) + (log_determinant + trace) / n_columns) / 2)
