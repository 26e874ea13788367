"""Factor analysis: "profile", "em" and the number of factors (`fitting`), "vi", and rotations."""

from ppca_tfp.linear.factor_analysis.estimator import FactorAnalysis

__all__ = ["FactorAnalysis"]
