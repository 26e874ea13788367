"""PCA: the estimator, and EM without noise for tables with gaps."""

from ppca_tfp.linear.pca.estimator import PCA

__all__ = ["PCA"]
