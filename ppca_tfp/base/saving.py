"""The model file: a zip of NumPy arrays and one JSON document. Nothing in it is ever executed."""

import json
import os
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from ppca_tfp.base.deferred import Deferred
from ppca_tfp.base.files import replacing
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.gaussian.density import Density

FORMAT = "ppca_tfp model"
FORMAT_VERSION = 2

_DOCUMENT = "model.json"
_OUTPUT_SETTING = "_sklearn_output_config"
_ZIP_SIGNATURE = b"PK\x03\x04"


def fitted_state(model: Any) -> dict[str, Any]:
    """Return what `fit` learned: the attributes whose names end in an underscore."""
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model's arguments and fitted state to `path`, atomically."""
    arrays: list[np.ndarray] = []
    document = {"format": FORMAT, "version": FORMAT_VERSION, "model": _encode(model, arrays)}
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model written by its `save` method."""
    with Path(path).expanduser().open("rb") as file:
        opening = file.read(len(_ZIP_SIGNATURE))
        if not opening:
            raise ValueError(f"{path} is empty: it is truncated, or not a ppca_tfp model file.")
        if not _ZIP_SIGNATURE.startswith(opening):
            raise ValueError(f"{path} is not a ppca_tfp model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                return _decode(_read_document(archive, path)["model"], archive)
        except (zipfile.BadZipFile, json.JSONDecodeError, EOFError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is truncated or damaged ({error}).") from None


def _read_document(archive: zipfile.ZipFile, path: object) -> dict[str, Any]:
    document = json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a ppca_tfp model file.")
    if document["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {document['version']}, which is newer than this "
            f"ppca_tfp reads ({FORMAT_VERSION}). Upgrade ppca_tfp to open it."
        )
    return document


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Turn a value into JSON, as itself or as {kind: content}, moving arrays to `arrays`."""

    def each(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: _encode(item, arrays) for name, item in mapping.items()}

    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": _encode(list(value), arrays)}
        case dict():
            return {"dict": _encode([list(item) for item in value.items()], arrays)}
        case np.ndarray() if value.dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.DataFrame():
            columns = {name: column.to_numpy() for name, column in value.items()}
            index = {"index": value.index.tolist(), "index_name": value.index.name}
            return {"frame": each({"columns": columns, **index})}
        case Density():
            return {"density": each({f.name: getattr(value, f.name) for f in fields(value)})}
        case Deferred():
            return _encode(value.result(), arrays)
        case FrozenEstimator():
            return {"frozen": _encode(value.estimator, arrays)}
        case np.random.Generator() | np.random.RandomState():
            return None  # The fit has used it up; only an integer seed can be stated again.
    name = type(value).__name__
    if name not in MODELS or type(value) is not model_class(name):
        raise TypeError(f"A {name} cannot be saved: model files hold only ppca_tfp's own models.")
    arguments, state = each(value.get_params(deep=False)), each(fitted_state(value))
    if _OUTPUT_SETTING in vars(value):
        state |= each({_OUTPUT_SETTING: vars(value)[_OUTPUT_SETTING]})
    return {"model": {"name": name, "arguments": arguments, "state": state}}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    def each(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: _decode(item, archive) for name, item in mapping.items()}

    match value:
        case list():
            return [_decode(item, archive) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": items}:
            return dict(_decode(items, archive))
        case {"objects": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"array": number}:
            with archive.open(f"{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"frame": parts}:
            parts = each(parts)
            return pd.DataFrame(
                parts["columns"], pd.Index(parts["index"], name=parts["index_name"])
            )
        case {"density": parts}:
            return Density(**each(parts))
        case {"frozen": model}:
            return FrozenEstimator(_decode(model, archive))
        case {"model": parts}:
            model = model_class(parts["name"])(**each(parts["arguments"]))
            vars(model).update(each(parts["state"]))
            return model
    return value
