"""What the commands print."""

from pathlib import Path
from typing import Any

import pandas as pd
from click import echo

from ppca_tfp.app.models import describe
from ppca_tfp.app.streaming import Source
from ppca_tfp.base.frames import listing

_MOST_REPORT_ROWS = 40


def tell_table(path: Path, source: Source) -> None:
    """Say which columns will be modelled and which passed through."""
    sheet, n_rows = source.head, source.n_rows
    names = sheet.measurements.columns.tolist()
    echo(f"Read {path}: {n_rows:,} rows, {sheet.cells.num_columns:,} columns.")
    for note in sheet.notes:
        echo(f"  {note}")
    if names:
        gaps = f"{source.n_gaps:,} gaps, {source.n_gaps / n_rows / len(names):.1%}"
        echo(f"  Modelled ({len(names):,} columns, {gaps}): {listing(names)}")
    for reason in dict.fromkeys(sheet.passed.values()):
        passed = [name for name, why in sheet.passed.items() if why == reason]
        echo(f"  Passed through ({reason}): {listing(passed)}")
    if not names:
        raise ValueError(
            f"{path} has no column of measurements. Check --sep, --header and --decimal, or "
            "name the columns with --numeric."
        )


def tell_fit(model: Any, verb: str = "Fitted") -> None:
    """Print what a model settled on, and the Imputer's test of itself."""
    echo(f"{verb} {describe(model)}.")
    if isinstance(report := getattr(model, "report_", None), pd.DataFrame):
        echo("On observed cells that it hid from itself:")
        echo(tabulated(report, _MOST_REPORT_ROWS))
        if len(report) > _MOST_REPORT_ROWS:
            echo(f"`impute --report FILE` writes all {len(report):,} columns.")


def tabulated(table: pd.DataFrame, most_rows: int | None = None) -> str:
    """Lay out a table of results for the terminal."""
    shown = table.rename_axis(None)
    return shown.to_string(float_format="{:.4g}".format, na_rep="", max_rows=most_rows)
