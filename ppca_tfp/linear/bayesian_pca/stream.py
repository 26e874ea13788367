"""Relevance determination for a stream of batches.

A column of W that a prior has switched off never returns, however much data follows. So stepwise
EM carries a density with spare columns, and the model is read off from it after each batch.
"""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.linalg.eigen import SPARE_DIRECTIONS
from ppca_tfp.linear.bayesian_pca.ard import noise_edge


def with_spare_columns(
    density: Density, n_live: int, max_rank: int, rng: np.random.Generator
) -> Density:
    """Add random columns, each about as strong as the noise, until a few are to spare."""
    n_new = max(min(n_live + SPARE_DIRECTIONS, max_rank) - density.rank, 0)
    std = np.sqrt(density.noise / density.n_columns)[..., None]
    spare = std * rng.standard_normal((density.n_columns, n_new))
    return replace(density, loadings=np.dstack([density.loadings, spare]))


def supported_posterior(density: Density, memory: Memory, spread: float) -> Density:
    """Turn a maximum-likelihood density into a posterior on the columns that stand out.

    The test is that of `ard.stands_out`, for eigenvalues that no prior has shrunk. The posterior
    is the variational M-step on the statistics that the density implies; μ has variance `spread`.
    """
    n_columns = density.n_columns
    axes, lengths, _ = np.linalg.svd(density.loadings[0], full_matrices=False)
    signal, rank = lengths**2, density.rank
    edge = noise_edge(memory.n_rows, n_columns)

    def noise_beyond(rank: int) -> float:
        return density.noise[0, 0] + signal[rank:].sum() / (n_columns - rank)

    while rank > 0:
        noise = noise_beyond(rank)
        if (signal[rank - 1] + density.noise[0, 0] - noise) / noise * memory.counts.mean() > edge:
            break
        rank -= 1
    noise = noise_beyond(rank)
    kept = signal[:rank] + density.noise[0, 0] - noise
    from_data = memory.counts[:, None] / noise
    variances = 1 / (from_data + np.append(n_columns / kept, 1 / spread))
    loadings = axes[:, :rank] * np.sqrt(kept) * from_data * variances[:, :-1]
    uncertainty = variances[..., None] * np.eye(rank + 1)
    return Density.gaussian(density.means[0], loadings, noise, uncertainty)
