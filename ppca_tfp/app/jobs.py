"""What the commands do. Each reads, then models, then writes, and checks all that it can first."""

import inspect
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click import echo

from ppca_tfp.app.models import (
    USES,
    Choice,
    build_model,
    can,
    coordinates,
    fit_model,
)
from ppca_tfp.app.sheet import ReadOptions, Sheet, file_kind
from ppca_tfp.app.telling import read_and_tell, tell_fit
from ppca_tfp.app.writing import check_format, write_sheet, write_table
from ppca_tfp.base.frames import listing
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.base.saving import load


def impute(
    source: Path,
    output: Path,
    choice: Choice,
    reading: ReadOptions,
    *,
    std: bool = False,
    interval: float | None = None,
    draws: int = 0,
    report: Path | None = None,
    save: Path | None = None,
) -> None:
    """Write `source` with its gaps filled, and beside it whatever else is asked for."""
    model = _model(choice, "impute")
    tags = ["std"] * std + ["low", "high"] * (interval is not None)
    tags += [f"draw{number:0{len(str(draws))}}" for number in range(1, draws + 1)]
    if tags and not hasattr(model, "impute_std"):
        raise ValueError(
            f"{type(model).__name__} has no density, so it gives no --std, --interval or --draws."
        )
    if report and type(model).__name__ != "Imputer":
        raise ValueError("Only the Imputer has a --report.")
    paths = [output, *(beside(output, tag) for tag in tags)]
    check_outputs([*paths, report, save], [source, choice.file])
    sheet = _read(source, model, choice, reading)
    check_format(output, sheet)
    if report:
        check_format(report)
    _fit(model, sheet, choice, reading)

    data = sheet.measurements
    tables = [(sheet, model.impute(data))]
    if std:
        tables.append((sheet.blanked(), model.impute_std(data)))
    if interval is not None:
        tables += [(sheet, end) for end in model.impute_interval(data, interval)]
    if draws:
        tables += [(sheet, draw) for draw in model.sample_imputations(data, draws, choice.seed)]

    for path, (form, values) in zip(paths, tables, strict=True):
        write_sheet(path, form, values)
    if report:
        write_table(report, model.report_.rename_axis("column").reset_index())
    if save:
        model.save(save)
    echo(f"Filled {np.isnan(data.to_numpy()).sum():,} gaps.")
    _say_written([*paths, report, save])


def fit(source: Path, output: Path, choice: Choice, reading: ReadOptions) -> None:
    """Fit a model to `source`, and save it."""
    if choice.file:
        raise ValueError(f"fit takes the name of a model, not a file; got {choice.model!r}.")
    model = _model(choice)
    check_outputs([output], [source])
    _fit(model, _read(source, model, choice, reading), choice, reading)
    model.save(output)
    _say_written([output])


def embed(source: Path, output: Path, choice: Choice, reading: ReadOptions, scores: bool) -> None:
    """Write each row's passed-through columns, latent coordinates and group."""
    model = _model(choice, "embed")
    if scores and not (hasattr(model, "score_samples") or hasattr(model, "predict_proba")):
        raise ValueError(f"{type(model).__name__} has no density, so it gives no --scores.")
    check_outputs([output], [source, choice.file])
    sheet = _read(source, model, choice, reading)
    check_format(output, sheet.with_results(sheet.measurements.iloc[:, :1]))
    _fit(model, sheet, choice, reading)
    results = coordinates(model, sheet.measurements, scores)
    if results.empty:
        raise ValueError("The model kept no components, so the rows have no coordinates.")
    write_sheet(output, sheet.with_results(results))
    _say_written([output])


def sample(
    source: Path | None, output: Path, choice: Choice, reading: ReadOptions, n_rows: int
) -> None:
    """Write synthetic rows from a saved model, or from one fitted to the table `source`."""
    if source and zipfile.is_zipfile(source) and file_kind(source)[0] not in (".xlsx", ".xlsm"):
        source, choice = None, replace(choice, model=str(source.absolute()))
    if bool(source) == bool(choice.file):
        raise ValueError("sample takes either a table to fit or a saved model.")
    model, style = _model(choice, "sample"), None
    check_outputs([output], [source, choice.file])
    check_format(output)
    if source:
        sheet = _read(source, model, choice, reading)
        _fit(model, sheet, choice, reading)
        style = sheet.style
    rows = np.asarray(model.sample(n_rows, choice.seed))
    names = _columns_of(model) or [f"column_{j}" for j in range(1, rows.shape[1] + 1)]
    write_table(output, pd.DataFrame(rows, columns=names), style)
    _say_written([output])


def list_models(name: str | None) -> None:
    """Print what each model can be used for, or one model's arguments."""
    if name is None:
        for known in MODELS:
            uses = [use for use in USES if can(model_class(known)(), use)]
            echo(f"{known:<22}{', '.join(uses)}")
        return
    model = build_model(name, {}, 0)
    defaults = ", ".join(f"{key}={value}" for key, value in model.get_params(deep=False).items())
    echo(f"{type(model).__name__}: {inspect.getdoc(model)}\n\nDefaults here: {defaults}")


def beside(path: Path, tag: str) -> Path:
    """Put a tag before the extension: filled.csv.gz becomes filled.low.csv.gz."""
    kind, compression = file_kind(path)
    stem = path.name[: len(path.name) - len(kind) - len(path.suffix) * bool(compression)]
    return path.with_name(f"{stem}.{tag}{path.name[len(stem) :]}")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse to write over an input, twice to one file, or into a folder that does not exist."""
    sources, taken = [path for path in inputs if path], set()
    for path in filter(None, outputs):
        real = path.expanduser().resolve()
        if real.exists() and any(real.samefile(source) for source in sources):
            raise ValueError(f"{path} is an input, and would be lost. Write to another file.")
        if real in taken:
            raise ValueError(f"{path} is named for two outputs.")
        if not real.parent.is_dir():
            raise ValueError(f"Cannot write {path}: the folder {real.parent} does not exist.")
        taken.add(real)


def _model(choice: Choice, use: str | None = None) -> Any:
    if choice.file is None:
        model = build_model(choice.model, choice.settings, choice.seed)
    elif choice.settings:
        raise ValueError(f"{listing([*choice.settings])} cannot be set on a saved model.")
    else:
        model = load(choice.file)
    if use and not can(model, use):
        raise ValueError(f"{type(model).__name__} cannot {use}; see `ppca-tfp models`.")
    return model


def _columns_of(model: Any) -> list[str]:
    return list(getattr(model, "feature_names_in_", ()))


def _read(source: Path, model: Any, choice: Choice, reading: ReadOptions) -> Sheet:
    """Read a table; for a saved model, take the columns and gap codes that it was fitted with."""
    if choice.label:
        reading = replace(reading, keep=(*reading.keep, choice.label))
    if choice.file is None:
        return read_and_tell(source, reading)
    names = _columns_of(model)
    reading = replace(reading, na=(*reading.na, *getattr(model, "gap_codes_", ())))
    if not names:
        return read_and_tell(source, reading)
    sheet = read_and_tell(source, replace(reading, columns=names, numeric=()))
    if absent := sorted(set(names) - set(sheet.measurements.columns)):
        raise ValueError(f"The saved model needs {listing(absent)}, which cannot be kept aside.")
    return replace(sheet, measurements=sheet.measurements[names])


def _fit(model: Any, sheet: Sheet, choice: Choice, reading: ReadOptions) -> None:
    if choice.file:
        return tell_fit(model, "Loaded")
    fit_model(model, sheet.measurements, sheet.classes(choice.label) if choice.label else None)
    # Saved with the model, so that -200 in a later file is not taken for a measurement.
    model.gap_codes_ = list(reading.na)
    tell_fit(model)


def _say_written(paths: Iterable[Path | None]) -> None:
    echo(f"Wrote {listing([str(path) for path in paths if path])}.")
