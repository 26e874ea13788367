"""Small instances of every registered model, and the data that the contract is tested on."""

from functools import cache

import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.base.registry import MODELS

_MAP = {"grid": (5, 4), "basis": (3, 3)}
SMALL = {
    "BayesianPCA": {},
    "KMeans": {"n_clusters": 2},
    "GaussianMixture": {"n_clusters": 2},
    "MixturePPCA": {"n_clusters": 2, "n_components": 1},
    "DensityClassifier": {},
    "GTM": _MAP,
    "PPS": _MAP,
    "SphericalPPS": {"n_nodes": 30, "n_basis": 8},
    "SOM": {"grid": (5, 4)},
    "NegentropyClustering": {},
    "Imputer": {},
    "Autoencoder": {
        "n_components": 2,
        "hidden_layer_sizes": (16,),
        "learning_rate": 0.02,
        "tol": 0.1,
    },
}
# These answer about a row from the rows around it too.
IN_TIME = ["DynamicPPCA"]
ANSWERS = ("transform", "predict", "predict_proba", "score_samples", "impute", "impute_std")


def make(name, **arguments):
    model = getattr(pt, name)(**SMALL.get(name, {"n_components": 2}) | arguments)
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def fit(name, X, **arguments):
    """Fit a small model. The classifier gets alternating labels."""
    labels = np.arange(len(X)) % 2 if name == "DensityClassifier" else None
    return make(name, **arguments).fit(X, labels)


def models(*methods, taking=None, without=()):
    """Parametrise a test over the models that have these methods, and take this argument."""

    def applies(name):
        model = make(name)
        has_argument = taking is None or taking in model.get_params()
        return has_argument and all(hasattr(model, method) for method in methods)

    names = [name for name in MODELS if name not in without and applies(name)]
    return pytest.mark.parametrize("name", names)


def complete_table(n_rows=120):
    """Two overlapping groups near a plane in five columns."""
    data = pt.make_low_rank(n_rows, 5, 2, noise_variance=0.1, random_state=3).data
    return data + 4 * (np.arange(n_rows) % 2)[:, None]


def table_with_gaps():
    return pt.hide_at_random(complete_table(), 0.15, random_state=0)


@cache
def fitted(name):
    return fit(name, table_with_gaps())


def answers(model, X):
    """Return every deterministic answer that the model gives for X, by method."""
    found = {call: getattr(model, call)(X) for call in ANSWERS if hasattr(model, call)}
    assert found
    return {call: np.asarray(answer, float) for call, answer in found.items()}


def assert_same_answers(got, wanted, tolerance=0.0):
    assert got.keys() == wanted.keys()
    for call in wanted:
        spread = np.nanmax(np.abs(wanted[call]))
        np.testing.assert_allclose(got[call], wanted[call], 0, tolerance * spread, err_msg=call)


def assert_finite(model, X):
    for call, answer in answers(model, X).items():
        assert np.isfinite(answer).all(), call
