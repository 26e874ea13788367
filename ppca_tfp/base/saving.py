"""The model file: a zip of NumPy arrays and one JSON document. Nothing in it is ever executed."""

import json
import math
import os
import zipfile
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import format as npy
from sklearn.frozen import FrozenEstimator

from ppca_tfp.base.deferred import Deferred
from ppca_tfp.base.files import replacing
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.gaussian.density import Density
from ppca_tfp.limits import check_size

FORMAT = "ppca_tfp model"
FORMAT_VERSION = 2

_DOCUMENT = "model.json"
_OUTPUT_SETTING = "_sklearn_output_config"
_ZIP_SIGNATURE = b"PK\x03\x04"
# A flipped bit can make a member seem encrypted, compressed, or outside the file.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    KeyError,
    TypeError,
    ValueError,
)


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
                _check_members(archive)
                document = _read_document(archive)
                if document is not None and document["version"] <= FORMAT_VERSION:
                    return _decode(document["model"], archive)
        except _DAMAGE as error:
            raise ValueError(f"{path} is truncated or damaged ({error}).") from None
    if document is None:
        raise ValueError(f"{path} is not a ppca_tfp model file.")
    raise ValueError(
        f"{path} has format version {document['version']}, which is newer than this "
        f"ppca_tfp reads ({FORMAT_VERSION}). Upgrade ppca_tfp to open it."
    )


def _check_members(archive: zipfile.ZipFile) -> None:
    """Verify every checksum before anything is parsed, as a reader that stops early would not."""
    n_bytes = sum(member.file_size for member in archive.infolist())
    check_size("Its arrays", (n_bytes // 8,), "It is too large to open.")
    if name := archive.testzip():
        raise ValueError(f"the checksum of {name} is wrong")


def _read_document(archive: zipfile.ZipFile) -> dict[str, Any] | None:
    document = json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
    return document if isinstance(document, dict) and document.get("format") == FORMAT else None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Read a member, unless its header declares another size than it has."""
    with archive.open(name) as member:
        major, _ = npy.read_magic(member)
        header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = header(member)
        declared = member.tell() + math.prod(shape) * dtype.itemsize
        if declared != archive.getinfo(name).file_size and not dtype.hasobject:
            raise ValueError(f"{name} does not hold the {shape} numbers that it declares")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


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
            return _read_array(archive, f"{number}.npy")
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
