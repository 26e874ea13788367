"""The options that commands share. Nothing here imports more than click, so that help is quick."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ppca_tfp.app.start_up import defer_imports

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
SEED = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Fixes every random choice; 0 by default.",
)


def _many(name: str, metavar: str, text: str, **rest: Any) -> Decorator:
    return click.option(name, multiple=True, metavar=metavar, help=text, **rest)


_READING = {
    "columns": _many("--columns", "NAMES", "Model only these columns: a,b or 'gene*'."),
    "keep": _many("--keep", "NAMES", "Pass these columns through."),
    "numeric": _many("--numeric", "NAMES", "These are amounts, not IDs, dates or codes."),
    "na": _many("--na", "CODE", "Another code for a gap, such as -200. Repeat for more."),
    "valid": _many("--valid", "CODE", "This is a real value, although it looks like a gap."),
    "below": _many("--below", "[NAMES=]LIMIT", "Gaps lie below this: 0.5, min or 25%."),
    "above": _many("--above", "[NAMES=]LIMIT", "Gaps lie above this: 100, max or 75%."),
    "censored": _many("--censored", "CODE", "Only the gaps with this code, such as ND, do so."),
    "errors": _many("--errors", "PATTERN", "The columns of standard errors: '{}_err' or u=du."),
    "log": _many("--log", "NAMES", "Model the logarithms of these columns; '*' for all."),
    "sep": click.option("--sep", metavar="CHAR", help="The separator, or 'tab' or 'space'."),
    "decimal": click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="Of text in and out, such as cp1252.  [default: utf-8]"
    ),
    "header": click.option(
        "--header", type=click.IntRange(0), metavar="LINE", help="Where the names are; 0 for none."
    ),
    "skip": _many("--skip", "LINE", "Leave out this line. Repeat for more.", type=int),
    "sheet": click.option("--sheet", metavar="NAME", help="The worksheet to read."),
    "date_format": click.option("--date-format", metavar="LAYOUT", help="Such as '%d/%m/%Y'."),
}


def reading_options(command: Command) -> Command:
    """Add the options for reading a table, and pass them on as one argument, `reading`."""

    @wraps(command)
    def bundled(**arguments: Any) -> None:
        defer_imports()
        from ppca_tfp.io import ReadOptions

        reading = ReadOptions(**{name: arguments.pop(name) for name in _READING})
        command(reading=reading, **arguments)

    return _decorated(bundled, list(_READING.values()))


def request_options(default_model: str, output_help: str) -> Decorator:
    """Add the options of a command that models a table. They and `source` make a `Request`."""
    options: list[Decorator] = [
        click.option("-o", "--output", required=True, type=OUTPUT_FILE, help=output_help),
        click.option(
            "-m",
            "--model",
            default=default_model,
            show_default=True,
            metavar="NAME|FILE",
            help="A model to fit (see `ppca-tfp models`), or a saved one to use as it is.",
        ),
        click.option("-k", "--n-components", metavar="M", help="Short for --set n_components=M."),
        click.option(
            "-s",
            "--set",
            multiple=True,
            metavar="NAME=VALUE",
            help="An argument of the model, such as method=vi or grid=10,12. Repeat for more.",
        ),
        click.option(
            "--scale/--no-scale", default=None, help="Standardise the columns.  [default: scale]"
        ),
        click.option("--label", metavar="NAME", help="The column of classes, for a classifier."),
        _many("--categorical", "NAMES", "These columns hold codes for categories."),
        _many("--bounds", "NAMES=LOW:HIGH", "Keep fills within these: age=0:110 or 'mass=0:'."),
        click.option(
            "--time", metavar="NAMES", help="The rows' times, or 'none'.  [default: the date]"
        ),
        click.option(
            "--groups", metavar="NAME", help="The subjects or sites, or 'none'.  [default: found]"
        ),
        SEED,
        click.option(
            "--stream/--no-stream",
            default=None,
            help="Read text or Parquet in parts, in bounded memory.  [default: if it is large]",
        ),
        reading_options,
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def bundled(n_components: str | None, scale: bool | None, **arguments: Any) -> None:
            from ppca_tfp.app.commands.job import Request

            arguments["settings"] = settings = dict(map(_setting, arguments.pop("set")))
            if n_components is not None:
                settings["n_components"] = parse_value(n_components)
            if scale is not None:
                settings["scale"] = scale
            shared = {field.name: arguments.pop(field.name) for field in fields(Request)}
            command(request=Request(**shared), **arguments)

        return _decorated(bundled, options)

    return decorate


def _decorated(command: Command, options: list[Decorator]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _setting(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise ValueError(f"--set takes NAME=VALUE, such as method=em; got {text!r}.")
    return name.strip().replace("-", "_"), parse_value(value.strip())


def parse_value(text: str) -> Any:
    """Read a number, true or false, a list of them, a mapping a=1,b=2, or else a word."""
    if "=" in text:
        pairs = re.findall(r"([^,=][^=]*)=([^,]*)", text)
        return {name.strip(): parse_value(value.strip()) for name, value in pairs} or text
    if "," in text or text.startswith(("[", "(")):
        return [parse_value(item.strip()) for item in text.strip("[]()").split(",") if item.strip()]
    try:
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return float(text) if text[:1] == "." and text[1:].isdigit() else text
