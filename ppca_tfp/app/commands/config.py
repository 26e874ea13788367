"""Experiments in TOML: data, gaps to put in it, models and plots. Every key is checked first."""

import inspect
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ppca_tfp import plots
from ppca_tfp.analysis import synthetic
from ppca_tfp.app.commands import datasets
from ppca_tfp.app.commands.models import ARGUMENTS_THAT_ARE_MODELS, build_model, check_keys
from ppca_tfp.arguments import check_count
from ppca_tfp.io import ReadOptions

GAP_PATTERNS: dict[str, Callable[..., Any]] = {
    "random": synthetic.hide_at_random,
    "blocks": synthetic.hide_blocks,
    "below_limit": synthetic.hide_below_limit,
}
#: The arguments of plots that the experiment itself supplies.
SUPPLIED = ("model", "models", "X", "truth", "labels", "ax")

_SOURCES = ("file", "packaged", "synthetic")


@dataclass(frozen=True)
class Plot:
    """A function of `ppca_tfp.plots`, the names of the models to draw, and its own arguments."""

    draw: Callable[..., Any]
    models: list[str]
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Config:
    """An experiment that is ready to run. `inputs` are the files that it must not overwrite.

    `tells_limits` is whether the models are told that the hidden cells lie below the others.
    """

    load: Callable[[], datasets.Dataset]
    hide: Callable[[Any], Any] | None
    models: dict[str, Any]
    plots: dict[str, Plot]
    inputs: list[Path]
    tells_limits: bool = False


def read_config(path: Path, table: Path | None = None) -> Config:
    """Read and check a config. `table` replaces its data."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
        check_keys("There is no key", document, ("seed", "data", "gaps", "models", "plots"))
        seed = check_count("seed", document.get("seed", 0), 0)
        data = _section(document, "data")
        if table is not None:
            data = (data if "file" in data else {}) | {"file": str(table.absolute())}
        inputs = [path]
        if "file" in data:
            data["file"] = path.parent / Path(str(data["file"])).expanduser()
            inputs.append(data["file"])
        models = _models(_section(document, "models"), seed)
        gaps = _section(document, "gaps")
        is_told = gaps.pop("told", False) if gaps.get("pattern") == "below_limit" else False
        if not isinstance(is_told, bool):
            raise ValueError(f"told must be true or false; got {is_told!r}.")
        return Config(
            _loader(data, seed),
            _hider(gaps, seed) if "gaps" in document else None,
            models,
            _plots(_section(document, "plots"), models),
            inputs,
            is_told,
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _section(parent: dict[str, Any], name: str) -> dict[str, Any]:
    section = parent.get(name, {})
    if not isinstance(section, dict):
        raise ValueError(f"{name} must be a section, in square brackets; got {section!r}.")
    return dict(section)


def _checked(
    where: str, function: Callable[..., Any], given: dict[str, Any], supplied: tuple[str, ...]
) -> dict[str, Any]:
    """Return `given` if it is a valid set of arguments for `function`, beside those supplied."""
    known = {n: p for n, p in inspect.signature(function).parameters.items() if n not in supplied}
    check_keys(f"[{where}] has no key", given, known)
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in given:
            raise ValueError(f"[{where}] needs the key {name!r}.")
    return {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}


def _loader(data: dict[str, Any], seed: int) -> Callable[[], datasets.Dataset]:
    if sum(key in data for key in _SOURCES) != 1:
        raise ValueError(f"[data] needs exactly one of the keys {', '.join(_SOURCES)}.")
    if "file" in data:
        path, label = data.pop("file"), data.pop("label", None)
        return partial(
            datasets.from_file, path, label, ReadOptions(**_checked("data", ReadOptions, data, ()))
        )
    if "packaged" in data:
        check_keys("[data] has no key", data, ["packaged"])
        check_keys("There is no packaged table", [str(data["packaged"])], datasets.PACKAGED)
        return partial(datasets.packaged, data["packaged"])
    kind = str(data.pop("synthetic"))
    check_keys("There is no synthetic table", [kind], datasets.SYNTHETIC)
    make = datasets.SYNTHETIC[kind]
    return partial(make, seed, **_checked("data", make, data, ("seed",)))


def _hider(gaps: dict[str, Any], seed: int) -> Callable[[Any], Any]:
    pattern = str(gaps.pop("pattern", "random"))
    check_keys("[gaps] has no pattern", [pattern], GAP_PATTERNS)
    hide = GAP_PATTERNS[pattern]
    seeding = {"random_state": seed} if pattern != "below_limit" else {}
    return partial(hide, **_checked("gaps", hide, gaps, ("X", "random_state")), **seeding)


def _models(section: dict[str, Any], seed: int) -> dict[str, Any]:
    if not section:
        raise ValueError('There is no model. Add a section such as [models.a] with model = "PPCA".')
    models = {}
    for name in section:
        settings = _section(section, name)
        if not re.fullmatch(r"[\w-]+", name) or not isinstance(settings.get("model"), str):
            raise ValueError(
                f'[models.{name}] needs a key such as model = "PPCA", and a name made of letters, '
                "digits, - and _."
            )
        models[name] = build_model(settings.pop("model"), _dotted(settings), seed)
    return models


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn base = {model = "GTM", grid = [5, 5]} into the settings base and base.grid."""
    flat = {}
    for key, value in settings.items():
        if not (isinstance(value, dict) and key in ARGUMENTS_THAT_ARE_MODELS):
            flat[key] = value
            continue
        for name, inner in _dotted(value).items():
            flat[key if name == "model" else f"{key}.{name}"] = inner
    return flat


def _plots(section: dict[str, Any], models: dict[str, Any]) -> dict[str, Plot]:
    check_keys("There is no plot", section, plots.__all__)
    chosen = {}
    for name in section:
        arguments, draw = _section(section, name), getattr(plots, name)
        names = arguments.pop("of", list(models))
        names = list(map(str, names if isinstance(names, list) else [names]))
        check_keys(f"[plots.{name}] names no model:", names, models)
        chosen[name] = Plot(draw, names, _checked(f"plots.{name}", draw, arguments, SUPPLIED))
    return chosen
