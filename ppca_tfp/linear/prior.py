"""The weak prior of PCA, PPCA, factor analysis and ICA on a table with gaps.

Where cells are scarce the likelihood is greatest for a model that passes through them all, with
no noise, and which extrapolates wildly. So the fit also sees a few imaginary rows, whose columns
are independent. To each column's regression on the others, they are a ridge.
"""

from math import log
from operator import add
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import Statistics, imaginary_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.small_systems import packed_diagonal, unpack
from ppca_tfp.typing import Array

_STRENGTH = 3
# The most that an imaginary row may be expected to miss by, squared, along each axis of pure noise.
_LARGEST_MISFIT = 10


class _Rows(NamedTuple):
    """The imaginary rows, as one density sees them.

    penalty : in nats.
    variance : β V, (D,).
    gain : B (M, D), with E[z | x] = B (x - μ).
    covariance : of z given x, (M, M).
    """

    penalty: float
    variance: Array
    gain: Array
    covariance: Array


class WeakPrior(NamedTuple):
    """a = `n_rows` imaginary rows from N(μ, β V), where V = diag(`variance`).

    With T = tr(C⁻¹ V) and D = `n_varying` columns that vary, EM maximises the log-likelihood less

        a [β T - L log β - D + log |C| - log |V|] / 2,    β = min(1, L / T),    L = D + 9 (D - M).

    At β = 1 that is a KL(N(0, V) ‖ N(0, C)). Beyond, it grows only as log T, so that ample cells
    can still show that a table has no noise. β is the value that makes the penalty least.
    `log_determinant` is log |V|.
    """

    n_rows: float
    variance: Array
    n_varying: int
    log_determinant: float

    @classmethod
    def of(cls, table: Table, rank: int) -> Self:
        """Take a = 3 p² mean(1 / n_d - 1 / N), for columns of p = M + 2 parameters and n_d cells.

        That is a row for each parameter, weighed by the parameters a cell and by the share of
        cells that are missing. It is 0 for a complete table, and falls as 1 / N.
        """
        scarcity = float(np.mean(1 / np.maximum(table.information, 1) - 1 / table.n_rows))
        n_rows, varies = (
            table.prior_share * _STRENGTH * (rank + 2) ** 2 * scarcity,
            table.variance > 0,
        )
        # A constant column's part of log |V| is arbitrary, but must follow the table's units.
        own = np.where(varies, table.variance, table.typical_variance)
        return cls(n_rows, table.variance, int(varies.sum()), float(np.log(own).sum()))

    def penalty(self, density: Density) -> float:
        """Return what the objective subtracts from the log-likelihood, in nats."""
        return self._rows(density).penalty if self.n_rows else 0.0

    def add_to_statistics(self, statistics: Statistics, density: Density) -> Statistics:
        """Add the rows to an E-step over z, and take the penalty from its log-likelihood."""
        if not self.n_rows:
            return statistics
        return Statistics(*map(add, statistics, self._statistics(density)))

    def gradients(self, density: Density) -> tuple[float, Array, float]:
        """Return minus the penalty, and its gradients in [W, μ], (D, M + 1), and in log σ²."""
        own, coefficients = self._statistics(density), density.coefficients[0]
        cross, noise = own.cross[:, 0].T, density.noise[0, 0]
        pull = cross - coefficients @ unpack(own.latent[:, 0])
        squares = own.squares.sum() - np.vdot(coefficients, cross + pull)
        return own.log_likelihood, pull / noise, (squares / noise - own.counts.sum()) / 2

    def add_to_covariance(
        self, covariance: Array, n_rows: int, density: Density
    ) -> tuple[float, Array]:
        """Return the penalty, and the covariance (D, D) of `n_rows` real rows and these."""
        rows, share = self._rows(density), self.n_rows / (n_rows + self.n_rows)
        return rows.penalty, (1 - share) * covariance + np.diag(share * rows.variance)

    def _statistics(self, density: Density) -> Statistics:
        penalty, variance, gain, covariance = self._rows(density)
        return imaginary_statistics(density, self.n_rows, variance, gain[None], covariance, penalty)

    def _rows(self, density: Density) -> _Rows:
        # Singular values keep the weak axes' digits, which Wᵀ Ψ⁻¹ W loses if units are unlike.
        noise, std = density.noise[0], np.sqrt(density.noise.T)
        axes, lengths, turn = np.linalg.svd(density.loadings[0] / std, full_matrices=False)
        unexplained, ratios = 1 / (1 + lengths**2), self.variance / noise
        misfit = float(ratios @ np.maximum(1 - axes**2 @ (1 - unexplained), 0))
        limit = self.n_varying + (_LARGEST_MISFIT - 1) * max(len(noise) - density.rank, 1)
        share = limit / misfit if misfit > limit else 1.0
        log_ratio = np.log(noise).sum() - np.log(unexplained).sum() - self.log_determinant
        deviance = share * misfit - limit * log(share) - self.n_varying + log_ratio
        covariance = turn.T * unexplained
        gain = (covariance * lengths) @ (axes / std).T
        return _Rows(self.n_rows * deviance / 2, share * self.variance, gain, covariance @ turn)


class Ridge(NamedTuple):
    """The penalty Σ λ_d C_dd / 2 on the variances of the log rates, with λ (D,) = `precisions`.

    The likelihood of a column with a few counts can grow without limit with its loadings. And the
    expected count grows as exp(C_dd / 2), which the imaginary rows' log |C| is too weak to hold.
    """

    precisions: Array
    n_rows: int

    def penalty(self, density: Density) -> float:
        """Return what the objective subtracts from the log-likelihood, in nats."""
        return float(self.precisions @ density.variance) / 2

    def add_to_statistics(self, statistics: Statistics, density: Density) -> Statistics:
        """Add λ ψ to the regressions' diagonals, and leave ψ a slope of -λ / 2."""
        gram, weights = statistics.gram.copy(), self.precisions * density.noise
        gram[packed_diagonal(density.rank)] += weights
        return statistics._replace(
            log_likelihood=statistics.log_likelihood - self.penalty(density),
            gram=gram,
            squares=statistics.squares - weights * density.variance,
        )

    def shrunk(self, density: Density) -> Density:
        """Finish a parameter expansion: z's variance v has v + h v² = 1 where Wᵀ Λ W / N is h."""
        loadings = density.loadings[0]
        pulls, axes = np.linalg.eigh((loadings.T * self.precisions) @ loadings / self.n_rows)
        return density.with_latent_map((axes * np.sqrt(2 / (1 + np.sqrt(1 + 4 * pulls)))) @ axes.T)
