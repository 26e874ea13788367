"""Every model by name, for the top-level API, `load`, the command line and the contract tests.

Modules are named rather than imported, so that a model costs nothing until it is used.
"""

from importlib import import_module
from typing import Any

MODELS = {
    "PCA": "linear.pca",
    "PPCA": "linear.ppca",
    "BayesianPCA": "linear.bayesian_pca",
    "FactorAnalysis": "linear.factor_analysis",
    "ICA": "linear.ica",
    "KMeans": "mixture.kmeans",
    "GaussianMixture": "mixture.gaussian",
    "MixturePPCA": "mixture.ppca",
    "DensityClassifier": "mixture.classifier",
    "GTM": "topographic.gtm",
    "PPS": "topographic.pps",
    "SphericalPPS": "topographic.pps",
    "SOM": "topographic.som",
    "NegentropyClustering": "topographic.negentropy",
    "KernelPCA": "nonlinear.kernel_pca",
    "MDS": "nonlinear.mds",
    "Isomap": "nonlinear.isomap",
    "LLE": "nonlinear.lle",
    "Autoencoder": "nonlinear.autoencoder",
    "Imputer": "imputer",
}


def model_class(name: str) -> Any:
    """Find a model by its class name, in any case and with any hyphens or underscores."""
    wanted = name.replace("-", "").replace("_", "").lower()
    for known, module in MODELS.items():
        if known.lower() == wanted:
            return getattr(import_module(f"ppca_tfp.{module}"), known)
    raise ValueError(f"There is no model named {name!r}. Choose from {', '.join(MODELS)}.")
