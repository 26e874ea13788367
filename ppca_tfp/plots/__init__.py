"""Fitted model in, Matplotlib Axes out. Each function draws on `ax`, or on a new figure."""

from ppca_tfp.plots.biplots import biplot, contributions, correlation_circle
from ppca_tfp.plots.dimension import hinton, selection
from ppca_tfp.plots.factors import factor_loadings, signals
from ppca_tfp.plots.fitting import trace
from ppca_tfp.plots.imputation import (
    gap_pattern,
    imputed_against_true,
    imputed_beside_observed,
    imputer_report,
)
from ppca_tfp.plots.linear import component_images, distortion, spectrum
from ppca_tfp.plots.maps import (
    component_plane,
    hits,
    magnification,
    mean_map,
    mode_map,
    responsibilities,
    sphere,
    u_matrix,
)
from ppca_tfp.plots.merging import cluster_counts, dendrogram
from ppca_tfp.plots.mixtures import bic_curve, cluster_scatter
from ppca_tfp.plots.projections import latent_scatter, projection, scatter_matrix
from ppca_tfp.plots.series import series
from ppca_tfp.plots.synthetic import synthetic_report

__all__ = [
    "bic_curve",
    "biplot",
    "cluster_counts",
    "cluster_scatter",
    "component_images",
    "component_plane",
    "contributions",
    "correlation_circle",
    "dendrogram",
    "distortion",
    "factor_loadings",
    "gap_pattern",
    "hinton",
    "hits",
    "imputed_against_true",
    "imputed_beside_observed",
    "imputer_report",
    "latent_scatter",
    "magnification",
    "mean_map",
    "mode_map",
    "projection",
    "responsibilities",
    "scatter_matrix",
    "selection",
    "series",
    "signals",
    "spectrum",
    "sphere",
    "synthetic_report",
    "trace",
    "u_matrix",
]
