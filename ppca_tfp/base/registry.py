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
    "DynamicPPCA": "dynamic.estimator",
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

#: A model that needs the user's code, which the command line and the explorer cannot be given.
PROGRAM_MODELS = {"JointModel": "tfp.estimator"}
SAVED_MODELS = MODELS | PROGRAM_MODELS


def saved_class(name: str) -> Any:
    """Return the class that a model file names."""
    return getattr(import_module(f"ppca_tfp.{SAVED_MODELS[name]}"), name)


def model_name(typed: str) -> str | None:
    """Return the name of the model that is meant, in any case and with hyphens or underscores."""
    wanted = typed.replace("-", "").replace("_", "").lower()
    return next((name for name in MODELS if name.lower() == wanted), None)


def model_class(name: str) -> Any:
    """Find a model by any spelling that `model_name` takes."""
    if known := model_name(name):
        return saved_class(known)
    raise ValueError(f"There is no model named {name!r}. Choose from {', '.join(MODELS)}.")
