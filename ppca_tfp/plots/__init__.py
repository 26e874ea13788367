"""Fitted model in, Matplotlib Axes out. Each function draws on `ax`, or on a new figure."""

from ppca_tfp.plots.fitting import trace
from ppca_tfp.plots.imputation import imputed_against_true
from ppca_tfp.plots.linear import component_images, distortion, latent_scatter, spectrum

__all__ = [
    "component_images",
    "distortion",
    "imputed_against_true",
    "latent_scatter",
    "spectrum",
    "trace",
]
