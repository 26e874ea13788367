"""An empirical Bayes prior, which lets dozens of clusters be fitted to hundreds of rows.

It pulls a cluster toward what the clusters share, and so moves with them from step to step.
EM under it has no fixed objective to climb. Rows should be roughly standardised.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from ppca_tfp.gaussian.full_moments import Gaussians, diagonals
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.mixture.prior import FEWEST_ROWS
from ppca_tfp.typing import Array

# Clusters that share this much of the covariance between them follow a trend beyond their rows.
_BETWEEN_SHARE = 0.1
# A row ignores the clusters that it gives under exp(-8) of the largest responsibility.
_CUTOFF = 8.0
_SMALLEST_VARIANCE = 1e-8


class Shrinkage(NamedTuple):
    """C_k = (S_k + ν B_k T B_k) / (n_k + ν) + ρ B_k² V D / (n_k + D), for full covariances.

    S_k is the cluster's scatter, T is mostly the pooled covariance within clusters, and the
    diagonal B_k stretches T to the cluster's own spread in each column. The diagonal V holds T's
    variance of each column given all the others. Without it, a cluster with fewer rows than
    columns would only repeat the values that its gaps started with.

    shape_rows, spread_rows, ridge : ν; what B = I is worth in rows; and ρ.
    """

    shape_rows: float = 0.0
    spread_rows: float = 1.0
    ridge: float = 0.0

    def penalty(self, gaussians: Gaussians) -> float:
        """Return 0, which leaves the log-likelihood as the measure of progress."""
        return 0.0

    def maximise(self, products: Array, means: Array | None = None) -> Gaussians:
        """Make the M-step from `Moments.products`. An empty cluster rests at the origin."""
        sizes, sums = products[:, 0, :1], products[:, 1:, 0]
        means = sums / (sizes + FEWEST_ROWS)
        matrices = products[:, 1:, 1:] - sums[:, :, None] * means[:, None]
        offsets = means - sums.sum(axis=0) / sizes.sum()
        shared = (
            matrices.sum(axis=0) + _BETWEEN_SHARE * (sizes * offsets).T @ offsets
        ) / sizes.sum()
        shared += _SMALLEST_VARIANCE * np.eye(len(shared))
        ratios = diagonals(matrices).clip(0) / shared.diagonal()
        stretch = np.sqrt((ratios + self.spread_rows) / (sizes + self.spread_rows))
        matrices += self.shape_rows * shared * stretch[:, :, None] * stretch[:, None]
        matrices /= sizes[..., None] + self.shape_rows
        diagonals(matrices)[:] += _SMALLEST_VARIANCE
        if self.ridge:
            inverse = dtrtri(np.linalg.cholesky(shared), lower=True)[0]
            unexplained = 1 / np.square(inverse).sum(axis=0)
            diagonals(matrices)[:] += (
                self.ridge * stretch**2 * unexplained / (1 + sizes / len(shared))
            )
        # Jeffreys' prior gives each cluster half a row.
        weights = (sizes[:, 0] + 0.5) / (sizes + 0.5).sum()
        return Gaussians(
            weights, means, small.pack(np.asarray(np.linalg.cholesky(matrices))), _CUTOFF
        )
