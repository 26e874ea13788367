"""The limits of a table's gaps and the errors of its values, from its cells and the options."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ppca_tfp.io.choices import assignments, error_columns, matching
from ppca_tfp.io.conversion import Numbers
from ppca_tfp.io.qualifiers import Qualifiers, used_columns
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet
from ppca_tfp.typing import Array, Indices, Mask

_EXTREMES = {"min": "0%", "max": "100%"}
_PERCENTILE = re.compile(r"(100|\d\d?(\.\d+)?) ?%")
_CELLS_SORTED = 2**24


def settled(
    options: ReadOptions, names: list[str], modelled: list[str], values: Array
) -> dict[str, Any]:
    """Spell out the options column by column, with numbers in place of "min", "max" and "25%".

    `values` (N, D), which may be on disk, holds the `modelled` columns among all the `names`.
    """
    found = {"censored": list(map(str, options.censored))}
    for side in ("below", "above"):
        given = assignments(names, getattr(options, side))
        texts = np.array([given.get(name, "none") for name in modelled], object)
        limits = np.empty(len(modelled))
        for text, places in pd.Series(texts).groupby(texts).indices.items():
            limits[places] = _limits(side, text, values, places)
        pairs = zip(modelled, limits, strict=True)
        found[side] = [f"{name}={limit}" for name, limit in pairs if not np.isnan(limit)]
    errors = error_columns(names, options.errors)
    found["errors"] = [
        f"{name}={error.replace(name, '{}')}" for name, error in errors.items() if name in modelled
    ]
    logged = matching(names, options.log)
    found["log"] = [name for name in modelled if name in logged]
    return {name: entries for name, entries in found.items() if entries}


def qualified(sheet: Sheet, grid: Grid, numbers: Numbers, given: dict[str, Any]) -> Sheet:
    """Add the sheet's `Qualifiers`, under options that have been `settled`."""
    names, table = grid.cells.column_names, sheet.measurements
    options = ReadOptions(**given)
    places = pd.Index(names).get_indexer(table.columns)
    values, sides, own = table.to_numpy(), numbers.sides[places].T, numbers.limits[places].T

    def refuse(is_bad: Mask, fault: str) -> None:
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0].tolist()
            name = table.columns[column]
            raise ValueError(f"In {grid.place_of(row)}, column {name!r} {fault}.")

    # Once a code marks the cells that are out of range, the other gaps may lie anywhere.
    is_bounded = sides != 0 if options.censored else np.isnan(values)
    ends = []
    for side, sign in (("below", -1), ("above", 1)):
        by_column = assignments(names, getattr(options, side))
        shared = [float(by_column[name]) if name in by_column else np.nan for name in table]
        end = np.where((sides == sign) & ~np.isnan(own), own, np.where(is_bounded, shared, np.nan))
        advice = f"Add --{side} NAME=LIMIT, or --{side} {'min' if sign < 0 else 'max'}"
        refuse((sides == sign) & np.isnan(end), f"is {side} a limit that is not given. {advice}")
        ends.append(end)
    below, above = ends
    is_crossed = above >= below
    refuse(
        is_crossed & (sides == 0),
        "has a gap, which cannot lie both under --below and over --above. Mark the two kinds of "
        "gap with codes, as in --censored ND --censored '>ULOQ'",
    )
    below[is_crossed & (sides > 0)] = above[is_crossed & (sides < 0)] = np.nan

    errors = np.full(values.shape, np.nan)
    for name, error in error_columns(names, options.errors).items():
        errors[:, table.columns.get_loc(name)] = numbers.values[names.index(error)]
    errors[np.isnan(values)] = np.nan
    refuse(errors < 0, "has a negative error. If that is a code for an unknown one, add --na=CODE")
    refuse(
        table.columns.isin(options.log) & ((values <= 0) | (below <= 0)),
        "is not positive, so it has no logarithm. If 0 marks a gap, add --na=0",
    )
    used = [used_columns(part, table) for part in (below, above, errors)]
    qualifiers = Qualifiers(used[0], used[1], used[2], options.log, given)
    return replace(sheet, qualifiers=qualifiers, notes=(*sheet.notes, *qualifiers.notes))


def refuse_limits_as_names(grid: Grid, numbers: Numbers, options: ReadOptions) -> None:
    """Ask about a first row of limits, since columns too may be named <2, <63 and <2000."""
    has_names = grid.header is not None or options.header is not None
    if (
        grid.line_of
        and not has_names
        and (numbers.is_word[:, 0] & (numbers.sides[:, 0] != 0)).any()
    ):
        line = grid.line_of(0)
        raise ValueError(
            f"Line {line} could be column names or data, since it holds limits. Say which, with "
            f"--header {line}, or --header 0 if there are no names."
        )


def _limits(side: str, text: str, values: Array, places: Indices) -> Array | float:
    """Return what one entry means for the columns of `values` at these places."""
    if text == "none":
        return np.nan
    if percent := _PERCENTILE.fullmatch(_EXTREMES.get(text, text)):
        n_groups = min(len(values) * len(places) // _CELLS_SORTED + 1, len(places))
        groups = (pd.DataFrame(values[:, some]) for some in np.array_split(places, n_groups))
        return np.concatenate([group.quantile(float(percent[1]) / 100) for group in groups])
    # A comma before three digits may mark thousands.
    with suppress(ValueError):
        is_clear = text.lstrip("-").startswith("0") or text[-4:-3] != ","
        if is_clear and np.isfinite(number := float(text.replace(",", "."))):
            return number
    raise ValueError(
        f"--{side} takes a number such as 0.5 or 1000, a percentile such as 25%, or min, max or "
        f"none, alone or after NAMES=; got {text!r}."
    )
