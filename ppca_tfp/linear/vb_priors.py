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

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.typing import Array

_ISOTROPIC_SHAPE, _DIAGONAL_SHAPE = 1e-3, 1.0
# Otherwise two identical columns would drag every column's prior to zero noise.
_SMALLEST_TYPICAL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Priors:
    """What the priors need to know of a table.

    Attributes
    ----------
    spread : s, (D,).
    counts : the observed cells in each column, (D,).
    is_diagonal : whether each column has its own noise variance.
    """

    spread: Array
    counts: Array
    is_diagonal: bool

    @classmethod
    def of(cls, table: Table, noise: str) -> Self:
        """Build the priors for "isotropic" or "diagonal" noise."""
        is_diagonal = {"isotropic": False, "diagonal": True}[noise]
        has_own = is_diagonal & (table.variance > 0)
        spread = np.where(has_own, table.variance, table.typical_variance)
        return cls(spread, table.counts, is_diagonal)

    def second_moments(self, density: Density) -> Array:
        """Return Σ_d E[(w_d, μ_d) (w_d, μ_d)ᵀ] / s_d, (M + 1, M + 1)."""
        coefficients = density.coefficients[0]
        moments = (coefficients.T / self.spread) @ coefficients
        if density.uncertainty is not None:
            moments += np.tensordot(1 / self.spread, density.uncertainty[0], 1)
        return moments

    def precisions(self, density: Density) -> Array:
        """Return the prior precisions of (w_d, μ_d), (D, M + 1), with the best α."""
        variances = self.second_moments(density).diagonal()[:-1] / density.n_columns
        alpha = 1 / np.maximum(variances, RELATIVE_NOISE_FLOOR)
        return np.append(alpha, 1) / self.spread[:, None]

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
        precisions = self.precisions(density)
        trace = (precisions[0] * self.spread[0]) @ self.second_moments(density).diagonal()
        of_coefficients = (trace - precisions.size - np.log(precisions).sum() - log_determinant) / 2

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
