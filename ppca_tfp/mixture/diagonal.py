"""EM for spherical and diagonal Gaussian mixtures, which have no latent vector to infer."""

from dataclasses import dataclass

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.prior import FEWEST_ROWS, Prior


@dataclass(frozen=True)
class Diagonal(LowRank):
    """C_k = Ψ_k. The M-step is that of rank 0, with no systems to solve."""

    def step(self, table: Table, density: Density, prior: Prior) -> tuple[float, Density]:
        """Return the penalised log-likelihood of `density`, and a better density."""
        statistics, means = expected_statistics(density, table), density.means
        sizes, counts = statistics.cluster_sizes, statistics.counts
        sums, squares = statistics.cross[0], statistics.squares
        penalty = prior.penalty(
            density.weights, np.log(density.noise).sum(axis=1), 1 / density.noise
        )
        imagined = max(prior.n_rows, FEWEST_ROWS)
        means = (sums + FEWEST_ROWS * means) / (counts + FEWEST_ROWS)
        residual = squares - means * (2 * sums - counts * means) + imagined * prior.variance
        noise = self._pooled(residual) / self._pooled(counts + statistics.slack + imagined)
        weights = (sizes + imagined) / (sizes + imagined).sum()
        return statistics.log_likelihood - penalty, Density(weights, means, density.loadings, noise)
