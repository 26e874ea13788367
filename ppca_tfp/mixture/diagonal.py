"""EM for spherical and diagonal Gaussian mixtures, which have no latent vector to infer."""

from dataclasses import dataclass

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import normalise
from ppca_tfp.gaussian.table import Block, Table
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.prior import FEWEST_ROWS, Prior
from ppca_tfp.typing import Array


@dataclass(frozen=True)
class Diagonal(LowRank):
    """C_k = Ψ_k. The steps are those of rank 0, at a third of the general kernel's overhead."""

    def _step(self, table: Table, density: Density, prior: Prior) -> tuple[float, Density]:
        means, precision = density.means, 1 / density.noise
        log_noise = np.log(density.noise)
        # log N(x | μ, ψ) is linear in (1, x, x²).
        per_cell = -(np.log(2 * np.pi) + log_noise + means**2 * precision) / 2
        per_value, per_square = means * precision, -precision / 2
        log_weights = np.log(density.weights)[:, None]

        def block_sums(block: Block) -> tuple[Array, ...]:
            values, mask = block.values, block.mask
            squares = np.square(values)
            log_joint = per_value @ values.T
            log_joint += per_square @ squares.T
            if mask is not None:
                log_joint += per_cell @ mask.T
            log_joint += log_weights + (per_cell.sum(axis=1, keepdims=True) if mask is None else 0)
            log_density, shares = normalise(log_joint)
            shares = block.weighted(shares)
            sizes = shares.sum(axis=1, keepdims=True)
            counts = sizes if mask is None else shares @ mask
            return block.total(log_density), sizes, counts, shares @ values, shares @ squares

        log_likelihood, sizes, counts, sums, squares = table.total(block_sums, 2 * sum(means.shape))
        penalty = prior.penalty(density.weights, log_noise.sum(axis=1), precision)
        imagined = max(prior.n_rows, FEWEST_ROWS)
        means = (sums + FEWEST_ROWS * means) / (counts + FEWEST_ROWS)
        residual = squares - means * (2 * sums - counts * means) + imagined * prior.variance
        noise = self._pooled(residual) / self._pooled(counts + imagined)
        weights = (sizes[:, 0] + imagined) / (sizes + imagined).sum()
        return float(log_likelihood - penalty), Density(weights, means, density.loadings, noise)
