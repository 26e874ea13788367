"""`impute`, `fit`, `embed` and `sample`. Each checks all that it can before it fits."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from click import echo

from ppca_tfp.app.commands.job import Job, Request
from ppca_tfp.app.commands.models import coordinates
from ppca_tfp.app.commands.outputs import beside, check_outputs
from ppca_tfp.app.commands.printing import print_written
from ppca_tfp.data.frames import listing
from ppca_tfp.io import Qualifiers, Sheet, unique_names, write_table
from ppca_tfp.io.formats import WORKBOOKS, file_kind
from ppca_tfp.io.writing import appending, check_format
from ppca_tfp.typing import Seed, TableLike


def impute(
    request: Request,
    std: bool,
    interval: float | None,
    draws: int,
    report: Path | None,
    save: Path | None,
) -> None:
    """Write the table with its gaps filled, and beside it whatever else is asked for."""
    job = Job(request, "impute")
    model, name = job.model, type(job.model).__name__
    tags = ["std"] * std + ["low", "high"] * (interval is not None)
    tags += [f"draw{number:0{len(str(draws))}}" for number in range(1, draws + 1)]
    if tags and not hasattr(model, "impute_std"):
        raise ValueError(f"{name} has no density, so it gives no --std, --interval or --draws.")
    if report and name != "Imputer":
        raise ValueError("Only the Imputer has a --report.")
    paths = [request.output, *(beside(request.output, tag) for tag in tags)]
    check_outputs([*paths, report, save], job.inputs)
    if report:
        check_format(report)
    job.read(n_copies=1 + draws // 8)  # A part and all its draws are in memory together.
    check_format(request.output, job.head)
    job.fit()
    with ExitStack() as files:
        writers = [files.enter_context(appending(path)) for path in paths]
        for number, sheet in enumerate(job.parts("Filling")):
            # Parts that shared a seed would share their noise.
            seed = np.random.default_rng([request.seed, number]) if number else request.seed
            answers = _imputations(job, sheet, std, interval, draws, seed)
            for append, answer in zip(writers, answers, strict=True):
                append(*answer)
    if report:
        write_table(report, model.report_.rename_axis("column").reset_index())
    if save:
        model.save(save)
    echo(f"Filled {job.n_gaps:,} gaps.")
    print_written(*paths, report, save)


def fit(request: Request) -> None:
    """Fit a model to the table, and save it."""
    if request.model_file:
        raise ValueError(f"fit takes the name of a model, not a file; got {request.model!r}.")
    job = Job(request)
    check_outputs([request.output], job.inputs)
    job.read()
    job.fit()
    job.model.save(request.output)
    print_written(request.output)


def embed(request: Request, scores: bool) -> None:
    """Write each row's passed-through columns, latent coordinates and group."""
    job = Job(request, "embed")
    if scores and not (hasattr(job.model, "score_samples") or hasattr(job.model, "predict_proba")):
        raise ValueError(f"{type(job.model).__name__} has no density, so it gives no --scores.")
    check_outputs([request.output], job.inputs)
    job.read()
    check_format(request.output, job.head.with_results(job.head.measurements.iloc[:, :1]))
    job.fit()
    with appending(request.output) as append:
        for sheet in job.parts("Embedding"):
            results = coordinates(job.model, job.modelled(sheet), scores)
            if results.empty:
                raise ValueError("The model kept no components, so the rows have no coordinates.")
            append(sheet.with_results(results), None)
    print_written(request.output)


def sample(request: Request, n_rows: int) -> None:
    """Write synthetic rows from a saved model, or from one fitted to the table."""
    source = request.source
    if source and zipfile.is_zipfile(source) and file_kind(source)[0] not in WORKBOOKS:
        request = replace(request, model=str(source.absolute()), source=None)
    if bool(request.source) == bool(request.model_file):
        raise ValueError("sample takes either a table to fit or a saved model.")
    job = Job(request, "sample")
    check_outputs([request.output], job.inputs)
    check_format(request.output)
    if request.source:
        job.read()
        job.fit()
    rows = np.asarray(job.model.sample(n_rows, request.seed))
    frame = pd.DataFrame(rows, columns=job.fitted_columns or unique_names([""] * rows.shape[1]))
    frame = Qualifiers(log=getattr(job.model, "reading_options_", {}).get("log", ())).restored(
        frame
    )
    write_table(request.output, frame, job.head.style if request.source else None)
    print_written(request.output)


def _imputations(
    job: Job, sheet: Sheet, std: bool, interval: float | None, draws: int, seed: Seed
) -> Iterator[tuple[Sheet, TableLike]]:
    """Yield what goes in each output file: a sheet, and the numbers for its gaps."""
    model, names, data = job.model, sheet.measurements.columns, job.modelled(sheet)

    def restored(answer: pd.DataFrame) -> tuple[Sheet, pd.DataFrame]:
        return sheet, sheet.qualifiers.restored(answer[names])

    yield (filled := restored(model.impute(data)))
    _warn_of_negative_amounts(*filled)
    if std:  # Observed cells have a deviation too.
        blank = replace(sheet, measurements=sheet.measurements * np.nan, qualifiers=Qualifiers())
        yield blank, model.impute_std(data)[names]
    if interval is not None:
        yield from map(restored, model.impute_interval(data, interval))
    if draws:
        yield from map(restored, model.sample_imputations(data, draws, seed))


def _warn_of_negative_amounts(sheet: Sheet, filled: pd.DataFrame) -> None:
    """A Gaussian wide enough for a skewed column's large values puts its small ones below 0."""
    if (below := sheet.qualifiers.below) is None:
        return
    is_amount = (sheet.measurements[below.columns].min() >= 0) & (below.min() > 0)
    is_negative = (filled[below.columns].where(below.notna()) < 0).any()
    if names := below.columns[is_amount & is_negative].tolist():
        warnings.warn(
            f"Some fills are negative in {listing(names)}, where no observed value is. For "
            "amounts, add --log NAMES (--log '*' for every column), or --above 0.",
            stacklevel=1,
        )
