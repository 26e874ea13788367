"""Columns of categories: found among a sheet's labels, and filled in their own spellings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppca_tfp.data import kinds
from ppca_tfp.data.foreign import as_series
from ppca_tfp.io.columns import TICKS, WORDS
from ppca_tfp.io.notation import Notation
from ppca_tfp.io.sheet import GAP_WORDS, Sheet
from ppca_tfp.io.strings import is_text, with_column

#: The level of a box that was not ticked.
BLANK = ""
#: In the usual cases, but not as "Na", which is sodium.
GAP_FORMS = {form for word in GAP_WORDS for form in (word, word.lower(), word.upper())}


def valid_words(sheet: Sheet, given: Sequence[str | float]) -> tuple[str | float, ...]:
    """Add NA, as for North America, if the measurements show that the file leaves gaps empty."""
    n_empty = sum(sheet.cells[name].null_count for name in sheet.measurements)
    return (*given, "NA") if n_empty and n_empty == sheet.n_gaps else tuple(given)


def without_gap_words(sheet: Sheet, valid: Sequence[str | float]) -> Sheet:
    """Empty the cells such as NA in the columns of words, or a model would take them for levels."""
    cells, names = sheet.cells, [n for n, why in sheet.passed.items() if why in (WORDS, TICKS)]
    for name in (name for name in names if is_text(sheet.cells[name].type)):
        is_gap = pc.is_in(column := cells[name], pa.array(GAP_FORMS - set(valid)))
        if pc.any(is_gap).as_py():
            cells = with_column(cells, name, pc.if_else(is_gap, None, column))
    return replace(sheet, cells=cells)


@dataclass(frozen=True)
class Levels:
    """How to read a sheet's categories.

    valid : words such as NA that are levels here, and not gaps.
    known : a fitted model's levels by column, to which the cells are matched.
    """

    valid: Collection[str | float] = ()
    known: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def judged(self, sheet: Sheet) -> dict[str, str]:
        """Return `sheet.passed` with its labels named by `kinds`: category, ID, free text, ..."""
        passed = dict(sheet.passed)
        for name, reason in sheet.passed.items():
            is_open = reason == WORDS or (reason == kinds.ID and kinds.kind_by_name(name))
            if is_open and not pa.types.is_nested(sheet.cells[name].type):
                # A long column of IDs shows itself in its first rows, and is slow to go through.
                start = sheet.cells.select([name]).slice(0, 2 * kinds.MOST_LEVELS)
                has_many = start[name].to_pandas().nunique() > kinds.MOST_LEVELS
                cells = self.column(replace(sheet, cells=start) if has_many else sheet, name)
                kind = kinds.kind_of_labels(name, cells.dropna()) if cells.count() else kinds.EMPTY
                if cells.nunique() == 1 and reason == WORDS and sheet.cells[name].null_count:
                    kind = TICKS
                passed[name] = kind
        return passed

    def column(self, sheet: Sheet, name: str) -> pd.Series:
        """Return a column's levels (N,) without padding, and NaN in its gaps."""
        cells, notation = sheet.cells[name], Notation(sheet.style.decimal, na=sheet.gap_codes)
        column = as_series(pc.utf8_trim_whitespace(cells) if is_text(cells.type) else cells)
        if not (isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "M"):
            places, distinct = pd.factorize(column)
            levels = self._levels(name, distinct.tolist(), notation)
            column = pd.Series(np.array([*levels, np.nan], object)[places])
        return column.fillna(BLANK) if BLANK in self.known.get(name, ()) else column

    def filled(self, sheet: Sheet, answer: pd.DataFrame, names: Sequence[str]) -> Sheet:
        """Fill the gaps of these columns from `answer`, as their other rows spell each level."""
        cells = sheet.cells
        for name in names:
            given, column = self.column(sheet, name), cells[name].combine_chunks()
            if not (is_gap := given.isna().to_numpy()).any():
                continue
            which, wanted = pd.factorize(answer[name].to_numpy(object)[is_gap])
            firsts = given.dropna().drop_duplicates()
            rows = dict(zip(firsts, firsts.index, strict=True))
            spelled = [column[rows[level]].as_py() if level in rows else level for level in wanted]
            cells = with_column(cells, name, _with(column, is_gap, spelled, which))
        return replace(sheet, cells=cells)

    def _levels(self, name: str, cells: list[Any], notation: Notation) -> list[Any]:
        """Return the level that each distinct cell stands for, or NaN for a gap."""
        gaps, declared = GAP_FORMS - set(self.valid), {str(code).lower() for code in notation.na}
        known = {_key(level): level for level in self.known.get(name, ())}
        levels = []
        for cell in cells:
            key = _key(cell)
            is_gap = cell in gaps or str(cell).lower() in declared or key in notation.gap_codes
            if not is_gap and not isinstance(key, str):  # 1 and 1.0 are one level.
                known.setdefault(key, cell)
            levels.append(np.nan if is_gap else known.get(key, cell))
        return levels


def _key(level: Any) -> str | float | tuple[bool]:
    """Return what a level has in common in every format: 1 is "1.0", and True is "TRUE"."""
    text = str(level)
    if text.lower() in ("true", "false"):
        return (text.lower() == "true",)
    is_short_number = re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]0+)?|-?\d+[.,]\d*[1-9]", text)
    return float(text.replace(",", ".")) if is_short_number else text


def _with(column: pa.Array, is_gap: np.ndarray, levels: list[Any], which: np.ndarray) -> pa.Array:
    """Put `levels[which]` in the gaps of a column, keeping its type."""
    if pa.types.is_dictionary(column.type):
        series = column.to_pandas()
        series = series.cat.add_categories([x for x in levels if x not in series.cat.categories])
        series[is_gap] = np.array(levels, object)[which]
        return pa.array(series)
    new = pa.array(list(map(str, levels)) if is_text(column.type) else levels)
    column = column.cast(new.type) if column.null_count == len(column) else column
    return pc.replace_with_mask(column, is_gap, new.cast(column.type).take(which))
