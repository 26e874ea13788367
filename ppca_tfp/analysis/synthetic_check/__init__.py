"""How like a real table a synthetic one is, and how much of it that gives away."""

from ppca_tfp.analysis.synthetic_check.report import SyntheticReport, check_synthetic

__all__ = ["SyntheticReport", "check_synthetic"]
