"""Models by name, with arguments from the command line or a config."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.data.kinds import kind_by_name
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.io import Qualifiers
from ppca_tfp.io.notation import looks_like_number
from ppca_tfp.typing import TableLike

#: The call that each use needs; any one of them will do.
USES = {"impute": ("impute",), "embed": ("transform", "predict"), "sample": ("sample",)}

_WHAT_TRANSFORM_GIVES = {"KMeans": "distance_to_", "GaussianMixture": "probability_of_"}
ARGUMENTS_THAT_ARE_MODELS = ("base", "density_model", "model")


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
        if key in ARGUMENTS_THAT_ARE_MODELS and isinstance(arguments.get(key), str):
            shared = {"scale": own["scale"]} if "scale" in own else {}
            arguments[key] = build_model(arguments[key], shared | inner, seed)
        elif inner:
            part = next(iter(inner))
            raise ValueError(
                f"{key}.{part} needs {key} set to the name of a model."
                if key in ARGUMENTS_THAT_ARE_MODELS
                else f"{key} has no parts. To set it by column, write {key}={part}=VALUE."
            )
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


def coordinates(model: Any, data: TableLike, with_scores: bool = False) -> pd.DataFrame:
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
    return pd.DataFrame(results, index=plain_table(data).index)


def checked(model: Any, data: TableLike) -> TableLike:
    """Return `data`, unless it has limits or errors that the model cannot use."""
    if isinstance(data, Measured) and not model._takes_measured:
        able = ", ".join(name for name in MODELS if model_class(name)._takes_measured)
        raise ValueError(
            f"{type(model).__name__} cannot use limits or errors. Choose from {able}; or leave out "
            "--below, --above, --censored and --errors, and add --na='<*' --na='>*' to take cells "
            "such as <0.5 for ordinary gaps."
        )
    return data


def remember(model: Any, gap_codes: Sequence[str | float], qualifiers: Qualifiers) -> None:
    """Keep with a fitted model how its table was read, so that a later file means the same."""

    def with_points(codes: Sequence[Any]) -> list[Any]:
        return [c.replace(",", ".") if looks_like_number(c) else c for c in map(str, codes)]

    model.gap_codes_ = with_points(gap_codes)
    names, saved = set(model.feature_names_in_), {}
    for option, entries in qualifiers.options.items():
        saved[option] = [
            e for e in entries if (e if option == "log" else e.rpartition("=")[0]) in names
        ]
    model.reading_options_ = saved | {
        "censored": with_points(qualifiers.options.get("censored", ()))
    }


def fit_model(model: Any, data: TableLike, classes: pd.Series | None = None) -> Any:
    """Fit to every row, or a classifier to the rows whose class is known."""
    checked(model, data)
    if type(model).__name__ == "Imputer":
        data = _as_amounts(data)
    if not model.__sklearn_tags__().target_tags.required:
        return model.fit(data)
    if classes is None:
        raise ValueError(f"{type(model).__name__} needs the column of classes: add --label NAME.")
    is_known = classes.notna().to_numpy()
    return model.fit(data[is_known], classes[is_known].to_numpy())


def _as_amounts(data: TableLike) -> TableLike:
    """Keep the Imputer from taking a chosen measurement for an ID or a code, by its name."""
    table = plain_table(data)
    named = [
        name for name, dtype in table.dtypes.items() if dtype.kind == "f" and kind_by_name(name)
    ]
    table = table.astype(dict.fromkeys(named, object)) if named else table
    return replace(data, table=table) if isinstance(data, Measured) else table


def _argument(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, bool) and not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false; got {value!r}.")
    if isinstance(value, list):
        return tuple(value)
    if isinstance(default, tuple) and isinstance(value, int):
        return (value,)
    return None if isinstance(value, str) and value.lower() == "none" else value
