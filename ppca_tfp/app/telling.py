"""What the commands print."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click import echo

from ppca_tfp.app.models import describe
from ppca_tfp.app.sheet import ReadOptions, Sheet
from ppca_tfp.app.tables import read_sheet
from ppca_tfp.base.frames import listing

_MOST_REPORT_ROWS = 40


def read_and_tell(source: Path, reading: ReadOptions) -> Sheet:
    """Read a table, and say which columns will be modelled and which passed through."""
    sheet = read_sheet(source, reading)
    data = sheet.measurements
    echo(f"Read {source}: {len(data):,} rows, {sheet.cells.num_columns:,} columns.")
    for note in sheet.notes:
        echo(f"  {note}")
    by_reason: dict[str, list[str]] = {}
    for name, reason in sheet.passed.items():
        by_reason.setdefault(reason, []).append(name)
    if data.shape[1]:
        gaps = np.isnan(data.to_numpy())
        share = f"{gaps.sum():,} gaps, {gaps.mean():.1%}"
        echo(f"  Modelled ({data.shape[1]:,} columns, {share}): {listing(data.columns.tolist())}")
    for reason, names in by_reason.items():
        echo(f"  Passed through ({reason}): {listing(names)}")
    if not data.shape[1]:
        raise ValueError(
            f"{source} has no column of measurements. Check --sep, --header and --decimal, or "
            "name the columns with --numeric."
        )
    return sheet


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
