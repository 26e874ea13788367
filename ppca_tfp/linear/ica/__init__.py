"""ICA: "ml" (`separation`) and "ep" (`propagation`), both run by `fitting`, and "vi"."""

from ppca_tfp.linear.ica.estimator import ICA, GaussianSourcesWarning

__all__ = ["ICA", "GaussianSourcesWarning"]
