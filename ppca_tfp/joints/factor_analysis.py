"""Factor analysis, with weak priors for standardised columns.

W_dm ~ N(0, 1 / M),  μ_d ~ N(0, 1),  √ψ_d ~ HalfNormal(1),
z_n ~ N(0, I),       x_n ~ N(W z_n + μ, diag ψ).
"""

from typing import Any

from ppca_tfp.inference.tensorflow import tf, tfd
from ppca_tfp.joints import ppca
from ppca_tfp.joints.masked import MaskedLowRankNormal, masked_normal
from ppca_tfp.joints.units import UNIT_SCALE, Units
from ppca_tfp.typing import Array


def factor_analysis(
    n_rows: int, n_columns: int, rank: int, mask: Any = None, units: Units = UNIT_SCALE
) -> Any:
    """The joint of the parameters, "latent" (N, M) and "x" (N, D), observed where `mask` is."""

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> ppca.Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank, units)
        factors = yield tfd.Normal(tf.zeros([n_rows, rank], tf.float64), 1, name="latent")
        common = tf.matmul(factors, loadings, transpose_b=True)
        yield masked_normal(common + mean, tf.sqrt(noise), mask, name="x")

    return model


def collapsed_factor_analysis(
    n_rows: int,
    n_columns: int,
    rank: int,
    mask: Any = None,
    units: Units = UNIT_SCALE,
    to_factors: Array | None = None,
) -> Any:
    """The same joint with z integrated out: x_n ~ N(μ, W Wᵀ + diag ψ).

    If the factors are T z for T = `to_factors` (M, M), "loadings" is their pattern, W T⁻¹.
    """

    @tfd.JointDistributionCoroutineAutoBatched
    def model() -> ppca.Program:
        loadings, mean, noise = yield from _parameters(n_columns, rank, units)
        loadings = loadings if to_factors is None else loadings @ to_factors
        yield MaskedLowRankNormal(mean, loadings, noise, n_rows, mask, name="x")

    return model


def _parameters(n_columns: int, rank: int, units: Units) -> ppca.Program:
    """Draw "loadings" (D, M) and "mean" (D,) as PPCA does, and "noise_variance" (D,)."""
    loadings, mean, _ = yield from ppca.parameters(n_columns, rank, 1, units)
    noise = yield units.column_noise_prior([n_columns])
    return loadings, mean, noise
