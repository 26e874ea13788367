"""The priors of Bayesian PCA and factor analysis, with their hyperparameters at their optimum.

    w_dm ~ N(0, s_d / α_m),    μ_d ~ N(0, s_d),    1 / ψ_d ~ Gamma(a, rate a β s_d).

With isotropic noise, s_d is the table's typical variance and one ψ has a nearly flat prior. With
diagonal noise, s_d is the column's own variance, and the prior is worth two cells that leave
unexplained the share β that is typical of the other columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from ppca_tfp.gaussian.bayesian_regression import ColumnPosterior, regress_with_prior
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.typing import Array

_ISOTROPIC_SHAPE, _DIAGONAL_SHAPE = 1e-3, 1.0
# Otherwise two identical columns would drag every column's prior to zero noise.
_SMALLEST_TYPICAL_SHARE = 0.01
#: The prior's density grows without limit as a column shrinks. A dead one counts at this 1 / α.
DEAD_VARIANCE = RELATIVE_NOISE_FLOOR**2


@dataclass(frozen=True, eq=False)
class Priors:
    """What the priors need to know of a table.

    Attributes
    ----------
    spread : s, (D,).
    counts : the observed cells in each column, (D,).
    is_diagonal : whether each column has its own noise variance.
    is_shared : whether every column's (w_d, μ_d) has the same posterior covariance.
    """

    spread: Array
    counts: Array
    is_diagonal: bool
    is_shared: bool

    @classmethod
    def of(cls, table: Table, noise: str) -> Self:
        """Build the priors for "isotropic" or "diagonal" noise."""
        is_diagonal = {"isotropic": False, "diagonal": True}[noise]
        has_own = is_diagonal & (table.variance > 0)
        spread = np.where(has_own, table.variance, table.typical_variance)
        return cls(spread, table.counts, is_diagonal, table.complete and not is_diagonal)

    def second_moments(self, density: Density) -> Array:
        """Return Σ_d E[(w_d, μ_d) (w_d, μ_d)ᵀ] / s_d, (M + 1, M + 1)."""
        coefficients = density.coefficients[0]
        moments = (coefficients.T / self.spread) @ coefficients
        if density.uncertainty is not None:
            moments += np.einsum("d,dij->ij", 1 / self.spread, density.uncertainty[0])
        return moments

    def precisions(self, density: Density) -> Array:
        """Return the prior precisions of (w_d, μ_d), (D, M + 1), with the best α."""
        alpha = 1 / np.maximum(self.variances(density)[:-1], DEAD_VARIANCE)
        return np.append(alpha, 1) / self.spread[:, None]

    def variances(self, density: Density) -> Array:
        """Return the mean over d of E[(w_d, μ_d)²] / s_d, (M + 1,). The first M are 1 / α."""
        return (1 / self.spread) @ expected_squares(density) / density.n_columns

    def regress(self, density: Density, statistics: Statistics) -> ColumnPosterior:
        """Return the posterior of each (w_d, μ_d), given an E-step and the density's α and ψ."""
        columns = slice(1 if self.is_shared else None)
        precisions = self.precisions(density)[columns]
        return regress_with_prior(statistics, density.noise[:, columns], precisions)

    def bounded_noise(self, log_share: Array) -> Array:
        """Return ψ (D,) from any log(ψ / s), within the range that arithmetic can resolve."""
        limit = -np.log(RELATIVE_NOISE_FLOOR)
        return self.spread * np.exp(np.clip(log_share, -limit, limit))

    def updated_noise(self, residual: Array, noise: Array) -> Array:
        """Return 1 / E[1 / ψ], from the expected residual sums of squares and the last ψ (D,)."""
        shape, rate, counts = self._noise_prior(noise)
        residual = residual if self.is_diagonal else residual.sum()
        updated = (rate + residual / 2) / (shape + counts / 2)
        return np.maximum(updated, RELATIVE_NOISE_FLOOR * self.spread)

    def divergence(self, density: Density, log_determinant: float) -> float:
        """Return what the ELBO subtracts from the kernel's log-likelihood.

        That is KL(q ‖ prior) of W, μ and the noise, and the gap between log E[1 / ψ], which the
        kernel uses, and E[log 1 / ψ]. `log_determinant` is Σ_d log |Cov(w_d, μ_d)|.
        """
        variances = self.variances(density)
        per_column = np.log(variances[:-1]).sum() + variances[-1] - 1
        log_spread = len(variances) * np.log(self.spread).sum()
        of_coefficients = (density.n_columns * per_column + log_spread - log_determinant) / 2

        shape, rate, counts = self._noise_prior(density.noise[0])
        ratio = rate / (density.noise[0] if self.is_diagonal else density.noise[0, 0])
        fitted = shape + counts / 2
        constant = gammaln(shape) - gammaln(fitted) + fitted * (np.log(fitted) - 1)
        return float(of_coefficients + np.sum(ratio - shape * np.log(ratio) + constant))

    def _noise_prior(self, noise: Array) -> tuple[float, Array, Array]:
        """The gamma prior's shape and rate, and the cells that inform each noise variance."""
        if not self.is_diagonal:
            rate = _ISOTROPIC_SHAPE * RELATIVE_NOISE_FLOOR * self.spread[0]
            return _ISOTROPIC_SHAPE, rate, self.counts.sum()
        share = max(1 / np.mean(self.spread / noise), _SMALLEST_TYPICAL_SHARE)
        return _DIAGONAL_SHAPE, _DIAGONAL_SHAPE * share * self.spread, self.counts


def expected_squares(density: Density) -> Array:
    """Return E[(w_d, μ_d)²], entry by entry, (D, M + 1)."""
    squares = np.square(density.coefficients[0])
    if density.uncertainty is not None:
        squares += density.uncertainty[0].diagonal(axis1=1, axis2=2)
    return squares
