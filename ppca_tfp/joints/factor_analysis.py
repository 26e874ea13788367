"""Factor analysis, with weak priors for standardised columns.

W_dm ~ N(0, 1),  μ_d ~ N(0, 1),  log ψ_d ~ N(0, 3²),
z_n ~ N(0, I),   x_n ~ N(W z_n + μ, diag ψ).
"""

from typing import Any

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints import ppca
from ppca_tfp.joints.masked import MaskedLowRankNormal, masked_normal


def factor_analysis(n_rows: int, n_columns: int, rank: int, mask: Any = None) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> ppca.Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank)
        factors = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        common = tf.matmul(factors, loadings, transpose_b=True)
        yield masked_normal(common + mean, tf.sqrt(noise), mask, name="x")

    return model


def collapsed_factor_analysis(n_rows: int, n_columns: int, rank: int, mask: Any = None) -> Any:
    """The same joint with z integrated out: x_n ~ N(μ, W Wᵀ + diag ψ)."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> ppca.Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank)
        yield MaskedLowRankNormal(mean, loadings, noise, n_rows, mask, name="x")

    return model


def _parameters(n_columns: int, rank: int) -> ppca.Program:
    """Draw "loadings" (D, M) and "mean" (D,) as PPCA does, and "noise_variance" (D,)."""
    loadings, mean, _ = yield from ppca.parameters(n_columns, rank, noise_variance=1)
    noise = yield tfd.LogNormal(tf.zeros(n_columns, tf.float64), 3, name="noise_variance")
    return loadings, mean, noise
