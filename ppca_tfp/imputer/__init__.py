"""The Imputer: an average of this library's models, weighted and calibrated on hidden cells."""

from ppca_tfp.imputer.estimator import Imputer

__all__ = ["Imputer"]
