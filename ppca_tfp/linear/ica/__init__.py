"""ICA: "ml" (`separation`) and "ep" (`propagation`), by `fitting`; TFP's in `posterior`."""

from ppca_tfp.linear.ica.estimator import ICA, GaussianSourcesWarning

__all__ = ["ICA", "GaussianSourcesWarning"]
