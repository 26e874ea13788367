"""What the commands do. Each reads, then models, then writes, and checks all that it can first."""

import inspect
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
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
from ppca_tfp.app.paths import beside, check_outputs
from ppca_tfp.app.sheet import WORKBOOKS, ReadOptions, Sheet, file_kind
from ppca_tfp.app.streaming import PART_CELLS, Source, open_table
from ppca_tfp.app.telling import tell_fit, tell_table
from ppca_tfp.app.writing import appending, check_format, write_table
from ppca_tfp.base.frames import listing
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.base.saving import load
from ppca_tfp.typing import Seed, TableLike


def impute(
    source: Path,
    output: Path,
    choice: Choice,
    reading: ReadOptions,
    *,
    stream: bool | None = None,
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
    # A part and all its draws are in memory together.
    table = _open(source, model, choice, reading, stream, 1 + draws // 8)
    check_format(output, table.head)
    if report:
        check_format(report)
    _fit(model, table, choice, reading)
    with ExitStack() as stack:
        writers = [stack.enter_context(appending(path)) for path in paths]
        for number, sheet in enumerate(table.parts("Filling")):
            # Parts that shared a seed would share their noise.
            seed = np.random.default_rng([choice.seed, number]) if number else choice.seed
            answers = _imputations(model, sheet, std, interval, draws, seed)
            for append, answer in zip(writers, answers, strict=True):
                append(*answer)
    if report:
        write_table(report, model.report_.rename_axis("column").reset_index())
    if save:
        model.save(save)
    echo(f"Filled {table.n_gaps:,} gaps.")
    _say_written([*paths, report, save])


def fit(
    source: Path, output: Path, choice: Choice, reading: ReadOptions, stream: bool | None
) -> None:
    """Fit a model to `source`, and save it."""
    if choice.file:
        raise ValueError(f"fit takes the name of a model, not a file; got {choice.model!r}.")
    model = _model(choice)
    check_outputs([output], [source])
    _fit(model, _open(source, model, choice, reading, stream), choice, reading)
    model.save(output)
    _say_written([output])


def embed(
    source: Path,
    output: Path,
    choice: Choice,
    reading: ReadOptions,
    stream: bool | None,
    scores: bool,
) -> None:
    """Write each row's passed-through columns, latent coordinates and group."""
    model = _model(choice, "embed")
    if scores and not (hasattr(model, "score_samples") or hasattr(model, "predict_proba")):
        raise ValueError(f"{type(model).__name__} has no density, so it gives no --scores.")
    check_outputs([output], [source, choice.file])
    table = _open(source, model, choice, reading, stream)
    check_format(output, table.head.with_results(table.head.measurements.iloc[:, :1]))
    _fit(model, table, choice, reading)
    with appending(output) as append:
        for sheet in table.parts("Embedding"):
            results = coordinates(model, _in_model_order(model, sheet).measurements, scores)
            if results.empty:
                raise ValueError("The model kept no components, so the rows have no coordinates.")
            append(sheet.with_results(results), None)
    _say_written([output])


def sample(
    source: Path | None,
    output: Path,
    choice: Choice,
    reading: ReadOptions,
    stream: bool | None,
    n_rows: int,
) -> None:
    """Write synthetic rows from a saved model, or from one fitted to the table `source`."""
    if source and zipfile.is_zipfile(source) and file_kind(source)[0] not in WORKBOOKS:
        choice, source = replace(choice, model=str(source.absolute())), None
    if bool(source) == bool(choice.file):
        raise ValueError("sample takes either a table to fit or a saved model.")
    model, style = _model(choice, "sample"), None
    check_outputs([output], [source, choice.file])
    check_format(output)
    if source:
        table = _open(source, model, choice, reading, stream)
        _fit(model, table, choice, reading)
        style = table.head.style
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
    """Name the columns that a fitted model learned from, if it knows their names."""
    names = list(getattr(model, "feature_names_in_", ()))
    # An Imputer that was fitted in Python may also have been shown text and dates.
    return model.report_.index.tolist() if names and hasattr(model, "report_") else names


def _open(
    path: Path,
    model: Any,
    choice: Choice,
    reading: ReadOptions,
    stream: bool | None,
    n_copies: int = 1,
) -> Source:
    """Open a table; for a saved model, with the columns and gap codes that it was fitted with."""
    reading = replace(reading, keep=(*reading.keep, *filter(None, [choice.label])))
    reading = replace(reading, na=(*reading.na, *getattr(model, "gap_codes_", ())))
    if names := _columns_of(model):
        reading = replace(reading, columns=names, keep=[n for n in reading.keep if n not in names])
    table = open_table(path, reading, stream, PART_CELLS // n_copies)
    tell_table(path, table)
    return table


def _fit(model: Any, table: Source, choice: Choice, reading: ReadOptions) -> None:
    if choice.file:
        return tell_fit(model, "Loaded")
    data = table.training_rows(model, choice.seed)
    if len(data) < table.n_rows:
        echo(f"Fitting to a random {len(data):,} of the {table.n_rows:,} rows.")
    is_labelled = choice.label and not table.head.is_part
    fit_model(model, data, table.head.classes(str(choice.label)) if is_labelled else None)
    # Saved with the model, so that -200 in a later file is not taken for a measurement.
    model.gap_codes_ = list(reading.na)
    tell_fit(model)


def _in_model_order(model: Any, sheet: Sheet) -> Sheet:
    names = _columns_of(model)
    if not names or names == sheet.measurements.columns.tolist():
        return sheet
    return replace(sheet, measurements=sheet.measurements[names])


def _imputations(
    model: Any, sheet: Sheet, std: bool, interval: float | None, draws: int, seed: Seed
) -> Iterator[tuple[Sheet, TableLike]]:
    """Yield what goes in each output file: a sheet, and the numbers for its gaps."""
    sheet = _in_model_order(model, sheet)
    names = sheet.measurements.columns
    data = sheet.measurements.reindex(columns=getattr(model, "feature_names_in_", names))
    yield sheet, model.impute(data)[names]
    if std:
        yield sheet.blanked(), model.impute_std(data)[names]
    if interval is not None:
        yield from ((sheet, end[names]) for end in model.impute_interval(data, interval))
    if draws:
        yield from ((sheet, draw[names]) for draw in model.sample_imputations(data, draws, seed))


def _say_written(paths: Iterable[Path | None]) -> None:
    echo(f"Wrote {listing([str(path) for path in paths if path])}.")
