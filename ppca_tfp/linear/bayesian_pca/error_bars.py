"""Error bars for W and μ, by Laplace's method on the model with z integrated out.

A fit's `uncertainty` is that of regressing each column on a known z, which is what predictions
need. The parameters are far less certain than that, since N rows fix the mean and covariance of z
itself only to about 1 / √N.

The curvature is Fisher's information, with gaps taken to fall at random within each column. W is
identified only up to a rotation, so its errors are those left after turning it to face the fit.
"""

from dataclasses import replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR
from ppca_tfp.inference.em import run_em
from ppca_tfp.linear.bayesian_pca.priors import expected_squares
from ppca_tfp.linear.starts import PILOT
from ppca_tfp.typing import Array


def laplace_posterior(
    density: Density, n_rows: float, counts: Array, is_mode: bool = False
) -> tuple[Density, Array]:
    """Return the posterior as [W, μ] + ε + W η: a density with Cov ε, and Var η, (1, M, M + 1).

    W must have orthogonal columns u_i √λ_i, and `counts` (D,) are the observed cells. The sample
    covariance along u_i and u_j has variance l_i l_j (1 + δ_ij) / N, where l is λ plus the noise.
    Once rotation is taken out, w_j bears the share λ_j / (λ_i + λ_j) of that error. A covariance
    about a fitted mean and M fitted axes has N - M - 1 rows' worth of freedom.

    If W `is_mode`, the prior has shrunk W Wᵀ to N / (N + D) of the table's own covariance.
    """
    rank, inflation = density.rank, 1 + is_mode * density.n_columns / n_rows
    loadings = density.loadings[0] * np.sqrt(inflation)
    noise = _equivalent_noise(loadings, density.noise[0], counts / n_rows)
    signal = np.maximum(np.square(loadings).sum(axis=0), RELATIVE_NOISE_FLOOR * noise.min())
    axes = loadings / np.sqrt(signal)
    noise_along = (axes.T * noise) @ axes

    total = 1 + noise_along.diagonal() / signal
    share = signal / np.add.outer(signal, signal)
    coupling = np.outer(total, total) * (1 + np.eye(rank)) * share**2 / max(n_rows - rank - 1, 1)

    # Across the axes, each column is regressed on E[z], under the prior α = D / λ.
    across = np.maximum(1 - np.square(axes).sum(axis=1), RELATIVE_NOISE_FLOOR)
    noise_across = noise * (2 * across - 1) + np.vecdot(axes @ noise_along, axes)
    noise_across = np.maximum(noise_across / across, density.noise[0])
    reliability = 1 - _latent_covariance(loadings, noise).diagonal()
    precision = n_rows * reliability / noise_across[:, None] + density.n_columns / signal
    variances = np.column_stack([across[:, None] / precision, noise / n_rows])
    uncertainty = variances[None, ..., None] * np.eye(rank + 1)
    coupling = np.column_stack([coupling, np.full(rank, 1 / n_rows)])
    return replace(density, uncertainty=uncertainty), inflation * coupling[None]


def cost_of_uncertain_cells(density: Density, counts: Array) -> Array:
    """Return what errors and limits add to the variances of [W, μ], (D, M + 1).

    Laplace's method here counts each cell as exact. The fit's own regressions weigh each by what it
    tells, so the cost is their variance less that of as many exact cells, (D,) = `counts`.
    """
    assert density.uncertainty is not None
    precisions = np.append(1 / np.mean(expected_squares(density)[:, :-1], axis=0), 0)
    if_exact = 1 / ((counts / density.noise[0])[:, None] + precisions)
    return np.maximum(density.uncertainty[0].diagonal(axis1=1, axis2=2) - if_exact, 0)


def _equivalent_noise(loadings: Array, noise: Array, shares: Array) -> Array:
    """Return the noise (D,) at which a complete table would be as informative as one with gaps.

    A cell that is seen in a share p of the rows, and that the rest of its row predicts with
    variance ψ + v, tells as much as one always seen with variance (ψ + v) / p. Each v depends on
    the other columns' answers, so they are iterated, and only rise.
    """

    def step(equivalent: Array) -> tuple[float, Array]:
        known = np.vecdot(loadings @ _latent_covariance(loadings, equivalent), loadings)
        from_others = known / np.maximum(1 - known / equivalent, RELATIVE_NOISE_FLOOR)
        return np.log(equivalent).sum(), (noise + (1 - shares) * from_others) / shares

    return run_em(step, noise / shares, PILOT).parameters


def _latent_covariance(loadings: Array, noise: Array) -> Array:
    return np.asarray(np.linalg.inv(np.eye(loadings.shape[1]) + (loadings.T / noise) @ loadings))
