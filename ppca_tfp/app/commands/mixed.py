"""Categories, codes and bounds, between a table's file and the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.data.measured import Measured, measured, plain_table
from ppca_tfp.io import Sheet
from ppca_tfp.io.choices import assignments
from ppca_tfp.typing import Array, TableLike


def joined(table: TableLike, categories: pd.DataFrame, names: list[str]) -> TableLike:
    """Return measurements and categories as the columns `names`; any others are placeholders."""
    numbers = plain_table(table)
    if numbers.columns.tolist() == names:
        return table
    whole = pd.concat([numbers, categories], axis=1).reindex(columns=names, fill_value=0.0)
    if not isinstance(table, Measured):
        return whole
    parts = (table.below, table.above, table.errors)
    named = (None if p is None else pd.DataFrame(p, columns=numbers.columns) for p in parts)
    return measured(whole, *named)


def saved_levels(model: Any) -> dict[str, list[Any]]:
    """Return the levels of each column that a fitted model takes as categorical."""
    if not hasattr(model, "feature_names_in_"):
        return {}
    if hasattr(model, "_encoding_"):
        return {model.report_.index[at]: own.names for at, own in model._encoding_.labels.items()}
    labels = coding.labels if (coding := getattr(model, "_coding_", None)) else ()
    return {n: own.names for n, own in zip(model.feature_names_in_, labels, strict=False) if own}


def spelled_codes(codes: Mapping[str, Array]) -> list[str]:
    """Write each column's codes as a model keeps its reading options: "race=0,1,2"."""
    return [f"{name}={','.join(f'{code:.0f}' for code in own)}" for name, own in codes.items()]


def saved_codes(entries: Sequence[str]) -> dict[str, Array]:
    """Undo `spelled_codes`."""
    pairs = (entry.rpartition("=") for entry in entries)
    return {name: np.array(codes.split(","), float) for name, _, codes in pairs}


def bounds_of(entries: Sequence[str], sheet: Sheet) -> dict[str, tuple[float | None, float | None]]:
    """Read --bounds NAMES=LOW:HIGH, for the measurements on the scale that is modelled."""
    found = {}
    for name, text in assignments(sheet.measurements.columns.tolist(), entries).items():
        try:
            low, high = (float(end) if end.strip() else None for end in text.split(":"))
        except ValueError:
            raise ValueError(
                f"--bounds takes NAMES=LOW:HIGH, and either end may be left out; got {text!r}."
            ) from None
        if name in sheet.qualifiers.log:  # A logarithm keeps its values above 0 unaided.
            low, high = (float(np.log(end)) if end and end > 0 else None for end in (low, high))
        found[name] = low, high
    return found
