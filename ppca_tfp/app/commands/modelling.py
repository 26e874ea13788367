"""`impute`, `fit`, `embed` and `sample`. Each checks all that it can before it fits."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from click import echo

from ppca_tfp.app.commands.job import MOST_SAMPLE_ROWS, Job, Request
from ppca_tfp.app.commands.models import coordinates
from ppca_tfp.app.commands.outputs import beside, check_outputs
from ppca_tfp.app.commands.printing import print_written
from ppca_tfp.app.commands.tally import Tally
from ppca_tfp.data.codes import at_codes
from ppca_tfp.data.frames import listing
from ppca_tfp.data.measured import plain_table
from ppca_tfp.io import Qualifiers, Sheet, unique_names, write_sheet, write_table
from ppca_tfp.io.columns import TICKS
from ppca_tfp.io.formats import WORKBOOKS, file_kind
from ppca_tfp.io.levels import BLANK
from ppca_tfp.io.sheet import arrow_table
from ppca_tfp.io.writing import appending, check_format
from ppca_tfp.typing import Seed, TableLike

_FEWEST_ROWS_CHECKED = 20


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
    tally = Tally(job)
    with ExitStack() as files:
        writers = [files.enter_context(appending(path)) for path in paths]
        for number, sheet in enumerate(job.parts("Filling")):
            # Parts that shared a seed would share their noise.
            seed = np.random.default_rng([request.seed, number]) if number else request.seed
            answers = _imputations(job, sheet, std, interval, draws, seed)
            for append, answer in zip(writers, answers, strict=True):
                append(*answer)
            tally.add(sheet)
    if report:
        write_table(report, model.report_.rename_axis("column").reset_index())
    if save:
        model.save(save)
    tally.print()
    print_written(*paths, report, save)


def fit(request: Request, summary: Path | None) -> None:
    """Fit a model to the table, and save it, with a file for each table of its `summary`."""
    if request.model_file:
        raise ValueError(f"fit takes the name of a model, not a file; got {request.model!r}.")
    job = Job(request)
    check_outputs([request.output], job.inputs)
    if summary:
        if not hasattr(job.model, "summary"):
            name = type(job.model).__name__
            raise ValueError(f"{name} has no --summary. The linear and clustering models do.")
        check_outputs([request.output, beside(summary, "overview")], job.inputs)
        check_format(summary)
    job.read()
    job.fit()
    job.model.save(request.output)
    print_written(request.output)
    if summary:
        _write_summary(job, summary)


def _write_summary(job: Job, path: Path) -> None:
    """Print the summary, and write each table with its row labels as the first columns."""
    summary = job.model.summary(job.rows)
    paths = [beside(path, name) for name in summary]
    check_outputs([job.request.output, *paths], job.inputs)
    echo(f"\n{summary}\n")
    for own, table in zip(paths, summary.values(), strict=True):
        if isinstance(table, pd.Series):  # One row, so that each fact keeps its type.
            write_table(own, table.to_frame().T.infer_objects())
        else:
            names = [name or "name" for name in table.index.names]
            labelled = table.reset_index(names=names, allow_duplicates=True)
            write_table(own, labelled.set_axis(unique_names([*map(str, labelled)]), axis=1))
    print_written(*paths)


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
            results.index = sheet.measurements.index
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
        job.read(to_imitate=True)
        job.fit()
    drawn = rows = job.model.sample(n_rows, request.seed)
    if not isinstance(rows, pd.DataFrame):
        rows = pd.DataFrame(rows, columns=unique_names([""] * rows.shape[1]))
    rows = rows.dropna(axis=1, how="all").infer_objects()  # IDs and free text come back empty.
    log = getattr(job.model, "reading_options_", {}).get("log", ())
    rows = rows.assign(**{name: np.exp(rows[name]) for name in log})
    rows = at_codes(rows, rows.notna(), job.codes)
    write_sheet(request.output, _spelled_like(rows, job) if request.source else Sheet.of(rows))
    if request.source:
        _print_likeness(job, rows.assign(**{name: drawn[name] for name in log}))
    print_written(request.output)


def _spelled_like(rows: pd.DataFrame, job: Job) -> Sheet:
    """Give synthetic rows the header, types, style and declarations of the table they imitate."""
    table, rows = job.head, rows.copy()
    for name in rows:
        if table.passed.get(name) == TICKS:
            rows[name] = rows[name].mask(rows[name] == BLANK).infer_objects()
        elif (layout := job.dates.get(name)) and not pa.types.is_time(table.cells[name].type):
            rows[name] = rows[name].dt.strftime(layout)
    cells = arrow_table(rows)
    for at, name in enumerate(rows):
        kind = table.cells[name].type
        if pa.types.is_primitive(kind):  # Numbers, booleans, dates and times.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Such as a fraction.
                cells = cells.set_column(at, name, cells[at].cast(kind))
    written = dict(zip(table.cells.column_names, table.header or (), strict=False))
    header = [written[name] for name in rows] if written else None
    variables = {name: replace(own, gaps={}) for name, own in table.variables.items()}
    return Sheet(cells, header, rows.iloc[:, :0], style=table.style, variables=variables)


def _print_likeness(job: Job, rows: pd.DataFrame) -> None:
    """Check the rows against the real ones, both on the scale that was modelled."""
    from ppca_tfp.analysis.synthetic_check import check_synthetic  # It is slow to import.

    if left_out := [name for name in job.head.cells.column_names if name not in rows]:
        echo(f"Left out, since they are not modelled: {listing(left_out)}")
    real = plain_table(job.rows)
    if not isinstance(real, pd.DataFrame):  # It is on disk.
        real = pd.DataFrame(real[:: max(len(real) // MOST_SAMPLE_ROWS, 1)], columns=rows.columns)
    real = real[rows.columns].infer_objects()
    if min(len(real), len(rows)) >= _FEWEST_ROWS_CHECKED:
        echo(
            f"Against the real rows:\n{check_synthetic(real, rows, random_state=job.request.seed)}"
        )


def _imputations(
    job: Job, sheet: Sheet, std: bool, interval: float | None, draws: int, seed: Seed
) -> Iterator[tuple[Sheet, TableLike]]:
    """Yield what goes in each output file: a sheet, and the numbers for its gaps."""
    model, table, data = job.model, sheet.measurements, job.modelled(sheet)
    yield (filled := job.completed(sheet, model.impute(data)))
    _warn_of_negative_amounts(*filled)
    if std:  # Observed cells have a deviation too.
        blank = replace(sheet, measurements=table * np.nan, qualifiers=Qualifiers())
        yield blank, model.impute_std(data)[table.columns]
    if interval is not None:
        ends = model.impute_interval(data, interval)
        yield from ((sheet, job.numbers(sheet, end)) for end in ends)
    if draws:
        yield from (job.completed(sheet, x) for x in model.sample_imputations(data, draws, seed))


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
