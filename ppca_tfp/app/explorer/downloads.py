"""The files that the explorer hands out."""

import re
import tempfile
import warnings
from pathlib import Path

import pandas as pd

from ppca_tfp.app.commands.models import remember
from ppca_tfp.app.explorer.filling import filled
from ppca_tfp.app.explorer.session import Download, Session
from ppca_tfp.io import unique_names, write_table

KINDS = ("selection", "coordinates", "filled table", "model")
FORMATS = ("csv", "xlsx", "parquet")

# What a spreadsheet would run on opening a CSV file. A signed number or a bare sign is harmless.
_FORMULA = re.compile(r"\s*(=|(?![-+][\d.,]*([eE][-+]?\d+)?\s*\Z|[-+]+\Z)[-+@])")


def is_ready(session: Session, kind: str) -> bool:
    """Say whether the session has this kind of file to give."""
    if kind == "selection":
        return len(session.selected) > 0
    return bool(session.ticked) if kind == "filled table" else session.map is not None


def make_file(session: Session, kind: str) -> Download:
    """Return one of the `KINDS` of file."""
    extension = session.extension
    name = "model.ppca" if kind == "model" else f"{kind.split()[0]}.{extension}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        if kind == "model":
            fitted, catalogue = session.require_map(), session.catalogue
            remember(fitted.model, catalogue.gap_codes, catalogue.qualifiers)
            valid = catalogue.options.valid if catalogue.options else ()
            fitted.model.reading_options_["valid"] = list(map(str, valid))
            fitted.model.save(path)
        else:
            table = _table(session, kind)
            table = _without_formulas(table) if extension == "csv" else table
            write_table(path, table, session.catalogue.style)
        return Download(name, path.read_bytes())


def _table(session: Session, kind: str) -> pd.DataFrame:
    """Return the table with its row labels as columns, and whatever is not a number as text."""
    make = {"selection": session.selection, "coordinates": session.coordinates}
    table = make[kind]() if kind in make else filled(session.catalogue, session.ticked)
    index = session.table.index
    rows = session.selected if kind == "selection" else slice(None)
    table = session.catalogue.qualifiers.spelled_out(table, rows, session.catalogue.style.decimal)
    is_only_a_count = isinstance(index, pd.RangeIndex) and index.name is None and index.step == 1
    if kind in make or not is_only_a_count:
        levels = ["row" if name is None else str(name) for name in index.names]
        levels = unique_names([*table.columns, *levels])[table.shape[1] :]
        table = table.reset_index(names=levels)
    texts = _text_columns(table)
    table[texts] = table[texts].astype("string")
    return table


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name, dtype in table.dtypes.items() if dtype.kind not in "fiubM"]


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that looks like a formula: CSV has no other way to say text."""
    count = 0

    def as_text(text: str) -> str:
        nonlocal count
        is_formula = bool(_FORMULA.match(text))
        count += is_formula
        return "'" * is_formula + text

    table = table.copy()
    for name in _text_columns(table):
        table[name] = table[name].map(as_text, na_action="ignore")
    table.columns = [as_text(name) for name in table.columns]
    if count:
        warnings.warn(
            f"An apostrophe was put before {count:,} cell(s) that a spreadsheet would run as "
            "formulas. Choose xlsx or parquet to keep them exactly as they are.",
            stacklevel=1,
        )
    return table
