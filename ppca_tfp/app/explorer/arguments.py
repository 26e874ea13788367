"""The models and their arguments, in the form's plain words."""

import re
from inspect import signature

from ppca_tfp.base.registry import MODELS, model_class

# One needs labels, one needs times, and negentropy clustering is the step that follows a fit.
_LEFT_OUT = "DensityClassifier", "DynamicPPCA", "NegentropyClustering"
MODEL_NAMES = [name for name in MODELS if name not in _LEFT_OUT]

_MEANINGS = {
    "PCA": "principal components",
    "PPCA": "components, with noise",
    "BayesianPCA": "finds the dimension",
    "FactorAnalysis": "noise by column",
    "ICA": "independent sources",
    "KMeans": "round clusters",
    "GaussianMixture": "oval clusters",
    "MixturePPCA": "flat clusters",
    "GTM": "a curved sheet",
    "PPS": "a principal surface",
    "SphericalPPS": "a globe",
    "SOM": "a self-organising map",
    "KernelPCA": "curved components",
    "MDS": "keeps distances",
    "Isomap": "keeps paths",
    "LLE": "keeps neighbours",
    "Autoencoder": "a neural network",
    "Imputer": "fills gaps",
}

#: What a first fit may need. Every other argument is folded away.
COMMON = {
    "n_components": "Dimensions",
    "max_components": "Most dimensions",
    "n_clusters": "Clusters",
    "grid": "Grid, as 20,30",
    "n_nodes": "Nodes",
    "n_neighbors": "Neighbours",
    "topology": "Lattice",
    "rotation": "Rotation",
    "covariance_type": "Covariance",
    "kernel": "Kernel",
    "hidden_layer_sizes": "Layer sizes",
    "effort": "Effort",
}
_RARE = {
    "alpha": "Noise orientation",
    "basis": "Grid of basis",
    "coef0": "Kernel offset",
    "degree": "Kernel degree",
    "gamma": "Kernel sharpness",
    "init": "Start",
    "max_iter": "Most steps",
    "n_basis": "Basis functions",
    "n_epochs": "Passes",
    "n_init": "Starts",
    "n_landmarks": "Landmarks",
    "random_state": "Random seed",
    "reg": "Regularisation",
    "tol": "Tolerance",
    "validation_fraction": "Share held out",
    "width": "Basis width",
}

#: Arguments that are picked from a list. A blank keeps the default.
CHOICES = {
    "topology": ("rectangular", "hexagonal"),
    "rotation": ("", "varimax", "promax", "oblimin"),
    "covariance_type": ("full", "diagonal", "spherical"),
    "kernel": ("rbf", "linear", "poly", "sigmoid", "cosine"),
    "noise": ("isotropic", "diagonal"),
    "whiten": ("False", "True"),
}

# Models and distributions cannot be typed, and every fit here is of a new model.
_NOT_IN_FORM = ("scale", "progress", "density_model", "priors", "warm_start")
_STARTING_VALUES = {"n_components": 2, "random_state": 0}


def model_label(name: str) -> str:
    """Return a model's name, with a few words on what it finds."""
    return f"{name}: {_MEANINGS[name]}" if name in _MEANINGS else name


def label(argument: str) -> str:
    """Return what the form calls an argument."""
    return (COMMON | _RARE).get(argument, argument.replace("_", " ").capitalize())


def starting_arguments(name: str) -> dict[str, str]:
    """Return the arguments of a model that its form shows, each with the text that it starts as."""
    parameters = signature(model_class(name)).parameters
    values = {key: _STARTING_VALUES.get(key, given.default) for key, given in parameters.items()}
    return {
        key: "" if value is None else str(value)
        for key, value in values.items()
        if key not in _NOT_IN_FORM
    }


def with_labels(message: str, name: str) -> str:
    """Add the form's label where a model's message first names an argument that it renames."""
    for argument in starting_arguments(name):
        if argument not in label(argument).lower():
            message = re.sub(
                rf"\b{argument}\b(?!=)", rf"\g<0> ({label(argument)})", message, count=1
            )
    return message
