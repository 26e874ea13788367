"""Probabilistic PCA. Its closed form and EM serve other models too, so they are one level up."""

from ppca_tfp.linear.ppca.estimator import PPCA

__all__ = ["PPCA"]
