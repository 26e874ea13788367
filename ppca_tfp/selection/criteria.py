"""The Bayesian information criterion (Schwarz, 1978), and the parameters that it charges for."""

from math import log


def bic(log_likelihood: float, n_parameters: int, n_rows: int) -> float:
    """Return BIC = p log N - 2 log L. Lower is better."""
    return float(n_parameters * log(n_rows) - 2 * log_likelihood)


def low_rank_parameters(n_columns: int, rank: int, is_isotropic: bool) -> int:
    """Count those of W Wᵀ + Ψ: the entries of W (D, M) less its rotations, and the noise."""
    return n_columns * rank - rank * (rank - 1) // 2 + (1 if is_isotropic else n_columns)
