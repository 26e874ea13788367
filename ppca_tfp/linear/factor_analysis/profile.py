"""Factor analysis of a complete, standardised table by its profile likelihood (Jöreskog, 1967).

For given ψ the best W comes from the eigenvectors of Ψ^-½ S Ψ^-½, so only log ψ is searched for.
Unlike EM, this does not slow down as a noise variance nears zero.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.quasi_newton import Slope, run_quasi_newton
from ppca_tfp.inference.restarts import first_of_best
from ppca_tfp.linalg.eigen import leading_eigenpairs
from ppca_tfp.typing import Array

#: How far a fit is taken that only starts another, or is compared with one.
SIDE_FIT = Controls(max_iter=30, tol=1e-5)
_LONGEST_LOG_STEP = 3.0
_RANDOM_STARTS = 6
# A column with less of its variance as noise may have captured a factor for itself.
_SUSPECT_UNIQUENESS = 0.005
# An axis that is left out is a rival if it has this share of the weakest factor's eigenvalue.
_RIVAL_SHARE = 0.3
_MANY_COLUMNS = 48
# Below this noise variance, a difference of sums of squares keeps too few digits.
_SMALL_NOISE = 1e-4
HEYWOOD_FLOOR = 1e-6
_REFIT = Controls(max_iter=5, tol=1e-9)
_LEAST_EXCESS = 1e-3


class _Split(NamedTuple):
    """Y Ψ^-½ divided between m principal axes and the rest.

    strengths : (m,) the eigenvalues θ, in decreasing order.
    projections : (m, D) the axes, each of length √θ.
    unexplained : (D,) the sum of squares left in each column.
    """

    strengths: Array
    projections: Array
    unexplained: Array


@dataclass(frozen=True, eq=False)
class _Profile:
    """The likelihood as a function of t (D,), where ψ = floor + exp(t) and Yᵀ Y = S."""

    rows: Array
    variance: Array
    floor: Array | float
    rank: int

    def noise(self, log_excess: Array) -> Array:
        """Return ψ."""
        return self.floor + np.exp(log_excess)

    def split(self, noise: Array, rank: int) -> _Split:
        """Take up to `rank` axes whose variance exceeds that of the noise, which is 1."""
        whitened = self.rows * noise**-0.5
        projector = leading_eigenpairs(whitened @ whitened.T, rank).vectors.T.copy()
        projections = projector @ whitened
        strengths = np.vecdot(projections, projections)
        kept = strengths > 1
        strengths, projections = strengths[kept], projections[kept]
        if noise.min() > _SMALL_NOISE:
            return _Split(strengths, projections, self.variance / noise - (projections**2).sum(0))
        whitened -= projector[kept].T @ projections
        return _Split(strengths, projections, np.einsum("nd,nd->d", whitened, whitened))

    def density(self, log_excess: Array) -> Density:
        """Return the centred Gaussian with this ψ and the best W for it."""
        noise, loadings = self.noise(log_excess), np.zeros((len(log_excess), self.rank))
        strengths, projections, _ = self.split(noise, self.rank)
        loadings[:, : len(strengths)] = projections.T * np.sqrt(np.outer(noise, 1 - 1 / strengths))
        return Density.gaussian(np.zeros(len(noise)), loadings, noise)

    def slope(self, log_excess: Array) -> Slope:
        """Return the log-likelihood per cell, and its slope.

        -2 log p = Σ_d (log 2πψ_d + unexplained_d) + Σ_m (log θ_m + 1). With h_d the share of
        column d's direction that lies outside the axes, its derivative in log ψ_d is
        h_d - unexplained_d, and its second derivative about h_d².
        """
        noise, per_cell = self.noise(log_excess), 0.5 / len(log_excess)
        strengths, projections, unexplained = self.split(noise, self.rank)
        deviance = (np.log(2 * np.pi * noise) + unexplained).sum() + (np.log(strengths) + 1).sum()
        outside, free = 1 - (1 / strengths) @ projections**2, 1 - self.floor / noise
        slope = (unexplained - outside) * free
        # As ψ nears zero the likelihood levels off like -ψ, whose curvature in t is its slope.
        curvature = per_cell * ((outside * free) ** 2 + np.abs(slope) / 2 + 1e-12)
        return Slope(-per_cell * deviance, per_cell * slope, lambda gradient: gradient / curvature)


def fit_profile(
    table: Table, rank: int, controls: Controls, is_thorough: bool = True
) -> Fit[Density]:
    """Climb from ψ = ½, and if thorough from further starts where that maximum may be a local one.

    With gaps the result is only a start for EM. If column d is observed in a share p_d of the
    rows, filling with the mean and dividing by p_d leaves the covariances unbiased, and the excess
    in the variances goes to ψ.
    """
    if table.n_rows <= table.n_columns:
        rows = table.block().values / np.sqrt(table.n_rows)
    else:
        rows = _root(table.covariance()) * (table.variance > 0)
    share = table.attenuation
    # A stand-in's variances are not quite the table's, and with too little the ascent has no top.
    variance = np.vecdot(rows.T, rows.T) / share if table.is_partly_known else table.variance
    profile = _Profile(rows / share, variance / share, table.noise_floor, rank)
    trial = replace(controls, tol=max(controls.tol, SIDE_FIT.tol))
    varies, at_floor = table.variance > 0, 2 * np.log(profile.floor)
    rough = _ascend(profile, np.where(varies, np.log(0.5), at_floor), trial)
    fit = _finish(profile, rough, controls)
    if not (is_thorough and _may_be_local(profile, fit.parameters.noise[0], table.n_rows)):
        return fit
    # The same starts every time, so that the answer needs no seed.
    starts = np.random.default_rng(0).uniform(-4, 0, (_RANDOM_STARTS, table.n_columns))
    rivals = [_ascend(profile, np.where(varies, start, at_floor), trial) for start in starts]
    best = first_of_best([rough, *rivals], trial.tol)
    return fit if best is rough else first_of_best([fit, _finish(profile, best, controls)], 0)


def _finish(profile: _Profile, rough: Fit[Array], controls: Controls) -> Fit[Density]:
    steps_left = controls.max_iter - len(rough.history) + 1
    # A variance that is still above this floor has nothing worth gaining below it, where the log
    # densities of rows would lose digits.
    noise = profile.noise(rough.parameters)
    is_raised = noise > 2 * HEYWOOD_FLOOR
    profile = replace(profile, floor=np.where(is_raised, HEYWOOD_FLOOR, profile.floor))
    start = np.log(noise - profile.floor, out=rough.parameters.copy(), where=is_raised)
    fit = _ascend(profile, start, replace(controls, max_iter=steps_left))
    density = profile.density(fit.parameters)
    return Fit(density, np.append(rough.history[:-1], fit.history), fit.converged)


def refit(floor: Array, covariance: Array, density: Density) -> Density:
    """Raise the likelihood of a covariance (D, D), by a few steps from the density's ψ."""
    profile = _Profile(_root(covariance), covariance.diagonal(), floor, density.rank)
    start = np.log(np.maximum(density.noise[0] - floor, _LEAST_EXCESS * floor))
    return profile.density(_ascend(profile, start, _REFIT).parameters)


def _ascend(profile: _Profile, start: Array, controls: Controls) -> Fit[Array]:
    return run_quasi_newton(profile.slope, np.add, start, controls, _LONGEST_LOG_STEP)


def _may_be_local(profile: _Profile, noise: Array, n_rows: int) -> bool:
    """Look for the two signs of a maximum that has rivals.

    A factor may have been spent on one column (a Heywood case). Or there may be more factors than
    were asked for, of which the wrong ones were kept; with many columns that is seldom so.
    """
    if (noise < _SUSPECT_UNIQUENESS * profile.variance).any():
        return True
    if len(noise) > min(n_rows, _MANY_COLUMNS):
        return False
    strengths = profile.split(noise, profile.rank + 1).strengths
    largest_by_chance = (1 + np.sqrt(len(noise) / n_rows)) ** 2
    return len(strengths) > profile.rank and bool(
        strengths[-1] > max(_RIVAL_SHARE * strengths[-2], largest_by_chance)
    )


def _root(covariance: Array) -> Array:
    """Return Y (D, D) with Yᵀ Y = S."""
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(np.maximum(variances, 0))).T
