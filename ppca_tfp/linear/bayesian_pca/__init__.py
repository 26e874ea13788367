"""Bayesian PCA: "vb" and "em" (`evidence`) share the sweeps of `ard`; "vi" and "hmc" use TFP."""

from ppca_tfp.linear.bayesian_pca.estimator import BayesianPCA

__all__ = ["BayesianPCA"]
