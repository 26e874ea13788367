"""Models by name, with arguments from the command line or a config."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.base.registry import MODELS, model_class

#: The call that each use needs; any one of them will do.
USES = {"impute": ("impute",), "embed": ("transform", "predict"), "sample": ("sample",)}

_WHAT_TRANSFORM_GIVES = {"KMeans": "distance_to_", "GaussianMixture": "probability_of_"}
_ARGUMENTS_THAT_ARE_MODELS = ("base", "density_model", "model")


def build_model(name: str, settings: Mapping[str, Any], seed: int) -> Any:
    """Make a model that standardises its columns and is seeded, unless `settings` say otherwise.

    Lists become tuples and "none" becomes None. `base = "GTM"` with `base.grid = [5, 5]` makes a
    model inside the model.
    """
    model = model_class(name)()
    known = model.get_params(deep=False)
    own = {key: value for key, value in settings.items() if "." not in key}
    check_keys(
        f"{type(model).__name__} has no argument", [k.split(".")[0] for k in settings], known
    )
    defaults = {"scale": True, "random_state": seed}
    arguments: dict[str, Any] = {key: value for key, value in defaults.items() if key in known}
    for key, value in own.items():
        arguments[key] = _argument(key, value, known[key])
    for key in {key.split(".")[0] for key in settings}:
        inner = {k.split(".", 1)[1]: v for k, v in settings.items() if k.startswith(f"{key}.")}
        if key in _ARGUMENTS_THAT_ARE_MODELS and isinstance(arguments.get(key), str):
            shared = {"scale": own["scale"]} if "scale" in own else {}
            arguments[key] = build_model(arguments[key], shared | inner, seed)
        elif inner:
            raise ValueError(f"{key}.{next(iter(inner))} needs {key} set to the name of a model.")
    return model.set_params(**arguments)


def check_keys(complaint: str, given: Any, known: Any) -> None:
    """Refuse a name that is not `known`, and suggest the nearest."""
    for key in given:
        if key not in known:
            near = get_close_matches(key, list(known), 1)
            hint = f"Did you mean {near[0]!r}? " if near else ""
            raise ValueError(f"{complaint} {key!r}. {hint}Choose from {', '.join(known)}.")


def can(model: Any, use: str) -> bool:
    """Say whether a model serves `impute`, `embed` or `sample`."""
    # The Imputer's transform is its impute, so that it fits in a pipeline.
    is_imputer = type(model).__name__ == "Imputer"
    return any(hasattr(model, call) for call in USES[use]) and not (is_imputer and use == "embed")


def coordinates(model: Any, data: pd.DataFrame, with_scores: bool = False) -> pd.DataFrame:
    """Return each row's latent coordinates and group, whichever the model has."""
    results: dict[str, Any] = {}
    if hasattr(model, "transform"):
        latent = np.asarray(model.transform(data))
        prefix = _WHAT_TRANSFORM_GIVES.get(type(model).__name__, "z")
        first = int(prefix == "z")  # Clusters are numbered from 0, as in Python.
        results |= {f"{prefix}{axis}": values for axis, values in enumerate(latent.T, first)}
    if hasattr(model, "predict"):
        is_map = MODELS[type(model).__name__].startswith("topographic") and bool(results)
        group = "predicted" if hasattr(model, "classes_") else "node" if is_map else "cluster"
        results[group] = model.predict(data)
    if with_scores and hasattr(model, "predict_proba"):
        results["probability"] = np.asarray(model.predict_proba(data)).max(axis=1)
    if with_scores and hasattr(model, "score_samples"):
        results["log_density"] = model.score_samples(data)
    return pd.DataFrame(results, index=data.index)


def fit_model(model: Any, data: pd.DataFrame, classes: pd.Series | None = None) -> Any:
    """Fit to every row, or a classifier to the rows whose class is known."""
    if not model.__sklearn_tags__().target_tags.required:
        return model.fit(data)
    if classes is None:
        raise ValueError(f"{type(model).__name__} needs the column of classes: add --label NAME.")
    is_known = classes.notna().to_numpy()
    return model.fit(data[is_known], classes[is_known].to_numpy())


def _argument(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, bool) and not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false; got {value!r}.")
    if isinstance(value, list):
        return tuple(value)
    if isinstance(default, tuple) and isinstance(value, int):
        return (value,)
    return None if isinstance(value, str) and value.lower() == "none" else value
