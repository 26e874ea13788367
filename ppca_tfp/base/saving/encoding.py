"""Models as JSON and back. A value stands as itself, or as {kind: content}, or as {tag: fields}."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from inspect import get_annotations, signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from ppca_tfp.base.deferred import Deferred
from ppca_tfp.base.registry import SAVED_MODELS, saved_class
from ppca_tfp.base.saving.archive import Refusal
from ppca_tfp.records import RECORDS

#: Takes a model's name, arguments and state, and brings them up to date in place.
Migration = Callable[[str, dict[str, Any], dict[str, Any]], None]

_OUTPUT_SETTING = "_sklearn_output_config"


@dataclass
class Record:
    """A record as plain data, before its class is looked up."""

    tag: str
    fields: dict[str, Any]


def declared_state(cls: type) -> set[str]:
    """Return the names ending in an underscore that a class or its bases annotate."""
    names = {name for base in cls.__mro__ for name in get_annotations(base)}
    return {name for name in names if name.endswith("_") and not name.endswith("__")}


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Turn a value into JSON, moving its arrays to `arrays`."""

    def each(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(item, arrays) for name, item in mapping.items()}

    cls = type(value)
    for tag, record in RECORDS.items():
        if cls is record:
            return {tag: each({name: getattr(value, name) for name in signature(cls).parameters})}
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item, arrays) for item in value]
        case set() | range() | pd.Index():  # An argument may list columns in any of these.
            return encode(list(value), arrays)
        case tuple() if not cls.__module__.startswith("ppca_tfp."):
            return {"tuple": encode(list(value), arrays)}
        case dict():
            return {"dict": encode([list(item) for item in value.items()], arrays)}
        case np.ndarray() if value.dtype == object:
            return {"objects": encode(value.tolist(), arrays)}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.DataFrame():
            columns = {name: column.to_numpy() for name, column in value.items()}
            index = {"index": value.index.tolist(), "index_name": value.index.name}
            return {"frame": each({"columns": columns, **index})}
        case Deferred():
            return encode(value.result(), arrays)
        case FrozenEstimator():
            return {"frozen": encode(value.estimator, arrays)}
        case np.random.Generator() | np.random.RandomState():
            return None  # The fit has used it up; only an integer seed can be stated again.
    name = cls.__name__
    if name not in SAVED_MODELS or cls is not saved_class(name):
        raise TypeError(
            f"A {name} cannot be saved: model files hold only ppca_tfp's own models and records."
        )
    arguments = value.get_params(deep=False) | dict.fromkeys(value._arguments_that_are_code)
    return {"model": {"name": name, "arguments": each(arguments), "state": each(_state(value))}}


def _state(model: Any) -> dict[str, Any]:
    """Return a model's declared state, refusing to leave out anything else that it has learned."""
    saved = declared_state(type(model)) | {_OUTPUT_SETTING}
    for name in vars(model).keys() - saved:
        if name.endswith("_"):
            raise TypeError(
                f"{name} cannot be saved, since {type(model).__name__} does not declare it. "
                "Annotate it in the class, or delete it from the model."
            )
    return {name: value for name, value in vars(model).items() if name in saved}


def decode(value: Any, arrays: dict[str, np.ndarray], migrate: Migration | None) -> Any:
    """Undo `encode`. Records stay plain until the model that holds them has been migrated."""

    def one(item: Any) -> Any:
        return decode(item, arrays, migrate)

    def each(mapping: dict[str, Any]) -> dict[str, Any]:
        return {name: one(item) for name, item in dict(mapping).items()}

    match value:
        case list():
            return [one(item) for item in value]
        case {"tuple": items}:
            return tuple(one(items))
        case {"dict": items}:
            return dict(one(items))
        case {"objects": items}:
            return np.array(one(items), dtype=object)
        case {"array": number}:
            return arrays[f"{number}.npy"]
        case {"frame": parts}:
            parts = each(parts)
            index = pd.Index(parts["index"], name=parts["index_name"])
            return pd.DataFrame(parts["columns"], index)
        case {"frozen": model}:
            return FrozenEstimator(one(model))
        case {"model": parts}:
            name, arguments, state = parts["name"], each(parts["arguments"]), each(parts["state"])
            if migrate:
                migrate(name, arguments, state)
            return _model(name, arguments, state)
        case dict():
            ((tag, fields),) = value.items()
            return Record(tag, each(fields) if isinstance(fields, dict) else {})
    return value


def _model(name: str, arguments: dict[str, Any], state: dict[str, Any]) -> Any:
    _check_known("a model", [name], SAVED_MODELS)
    cls = saved_class(name)
    _check_known(f"an argument of {name}", arguments, signature(cls).parameters)
    _check_known(f"an attribute of {name}", state, declared_state(cls) | {_OUTPUT_SETTING})
    model = cls(**_built(arguments))
    vars(model).update(_built(state))
    return model


def _built(value: Any) -> Any:
    """Give every plain record within a value its class."""
    match value:
        case list() | tuple():
            return type(value)(map(_built, value))
        case dict():
            return {key: _built(item) for key, item in value.items()}
        case Record(tag, fields):
            _check_known("a record", [tag], RECORDS)
            _check_known(f"a field of {tag!r}", fields, signature(RECORDS[tag]).parameters)
            return RECORDS[tag](**_built(fields))
    return value


def _check_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise Refusal(
                f"holds {what} named {name!r}, which this ppca_tfp does not know. If a later "
                "release wrote the file, upgrade ppca_tfp to open it."
            )
