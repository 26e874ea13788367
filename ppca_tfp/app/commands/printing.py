"""What the commands print."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from click import echo

from ppca_tfp.app.commands.models import USES, build_model, can
from ppca_tfp.base.registry import MODELS, model_class
from ppca_tfp.data.frames import listing
from ppca_tfp.io import Sheet
from ppca_tfp.io.streaming import Stream

_MOST_REPORT_ROWS, _MOST_COUNTS = 40, 8


def print_table(
    path: Path,
    sheet: Sheet,
    stream: Stream | None = None,
    categories: Sequence[str] = (),
    dates: Sequence[str] = (),
) -> None:
    """Say which columns will be modelled and which passed through. Stop if none is modelled."""
    names, n_gaps = sheet.measurements.columns.tolist(), (stream or sheet).n_gaps
    n_rows = len(stream.values if stream else sheet.cells)
    echo(f"Read {path}: {n_rows:,} rows, {sheet.cells.num_columns:,} columns.")
    for note in sheet.notes:
        echo(f"  {note}")
    if names:
        gaps = f"{n_gaps:,} gaps, {n_gaps / n_rows / len(names):.1%}"
        echo(f"  Modelled ({len(names):,} columns, {gaps}): {listing(names)}")
    for kind, own in (("categories", categories), ("dates", dates)):
        if own:
            echo(f"  Modelled as {kind} ({len(own):,} columns): {listing(own)}")
    passed = {name: why for name, why in sheet.passed.items() if name not in (*categories, *dates)}
    for reason in dict.fromkeys(passed.values()):
        echo(f"  Passed through ({reason}): {listing([n for n in passed if passed[n] == reason])}")
    if not (names or categories):
        raise ValueError(
            f"{path} has no column of measurements. Check --sep, --header and --decimal, or "
            "name the columns with --numeric."
        )


def print_fit(model: Any, verb: str = "Fitted") -> None:
    """Print what a model settled on, and the Imputer's test of itself."""
    facts = [
        f"{count} {noun}{'s' * (count != 1)}"
        for noun in ("component", "cluster")
        if isinstance(count := getattr(model, f"n_{noun}s_", None), int | np.integer)
    ]
    if method := getattr(model, "method_", None):
        facts.append(f"method {method}")
    facts += [
        f"{role} from {name!r}"
        for role in ("time", "groups")
        if (name := getattr(model, f"{role}_", None))
    ]
    if getattr(model, "scale", False):
        facts.append("standardised columns")
    echo(f"{verb} {type(model).__name__}" + (f" ({', '.join(facts)})." if facts else "."))
    if isinstance(report := getattr(model, "report_", None), pd.DataFrame):
        echo("On observed cells that it hid from itself:")
        echo(tabulated(report.dropna(axis=1, how="all"), _MOST_REPORT_ROWS))
        if n_untested := ((report["hidden"] == 0) & (report["beyond"] > 0)).sum():
            echo(
                f"The fills of {n_untested:,} column(s) are untested: no observed cell can stand "
                "for a gap beyond a limit."
            )
        if len(report) > _MOST_REPORT_ROWS:
            echo(f"`impute --report FILE` writes all {len(report):,} columns.")


def print_counts(title: str, counts: Mapping[str, int], advice: str = "") -> None:
    """Print the columns that have any of something, as in "Left: 3 gaps in 'a'"."""
    shown = [f"{count:,} gap(s) in {name!r}" for name, count in counts.items() if count]
    if shown:
        rest = len(shown) - _MOST_COUNTS
        more = f" and more in {rest:,} other column(s)" if rest > 0 else ""
        echo(f"{title}: {', '.join(shown[:_MOST_COUNTS])}{more}. {advice}".rstrip())


def print_written(*paths: Path | None) -> None:
    """Name the files that a command wrote."""
    echo(f"Wrote {listing([str(path) for path in paths if path])}.")


def print_models(name: str | None) -> None:
    """Print what each model can be used for, or one model's arguments."""
    if name is None:
        for known in MODELS:
            uses = [use for use in USES if can(model_class(known)(), use)]
            echo(f"{known:<22}{', '.join(uses)}")
        return
    model = build_model(name, {}, 0)
    defaults = ", ".join(f"{key}={value}" for key, value in model.get_params(deep=False).items())
    echo(f"{type(model).__name__}: {inspect.getdoc(model)}\n\nDefaults here: {defaults}")


def tabulated(table: pd.DataFrame, most_rows: int | None = None) -> str:
    """Lay out a table of results for the terminal."""
    shown = table.rename_axis(None)
    return shown.to_string(float_format="{:.4g}".format, na_rep="", max_rows=most_rows)
