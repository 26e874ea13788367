"""The filled table, from the `Job` that serves `ppca-tfp impute`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ppca_tfp.app.commands.job import Job, Request
from ppca_tfp.app.explorer.catalogue import Catalogue
from ppca_tfp.data import frames
from ppca_tfp.data.foreign import as_series
from ppca_tfp.data.kinds import CATEGORY, DATE, ID, kind_of
from ppca_tfp.io import ReadOptions, Sheet
from ppca_tfp.io.columns import NOT_CHOSEN
from ppca_tfp.io.levels import GAP_FORMS


def filled(catalogue: Catalogue, ticked: Sequence[str]) -> pd.DataFrame:
    """Return the table, with the Imputer's fills in the ticked columns and in its categories."""
    whole, sheet = catalogue.table, catalogue.sheet or _as_sheet(catalogue)
    numbers = pd.DataFrame(frames.as_array(whole[list(ticked)]), columns=list(ticked))
    passed = {name: sheet.passed.get(name, NOT_CHOSEN) for name in whole if name not in numbers}
    # A frame marks its own gaps, so a word such as NA in one is a level.
    options = catalogue.options or ReadOptions(valid=sorted(GAP_FORMS - {""}))
    job = Job(Request(None, Path(), "Imputer", reading=options))
    job.take(replace(sheet, measurements=numbers, passed=passed))
    job.learn()
    labels, fills = job.completed(job.head, job.model.impute(job.rows))
    new = numbers.fillna(fills).loc[:, numbers.isna().any()]
    for name in (name for name in job.categories if labels.cells[name] != sheet.cells[name]):
        new[name] = as_series(labels.label(name))
    new = new.set_axis(whole.index)
    return pd.concat([whole.drop(columns=new.columns), new], axis=1)[whole.columns]


def _as_sheet(catalogue: Catalogue) -> Sheet:
    """Hold a frame as a file's table is held."""
    columns, passed = {}, {}
    for name, cells in catalogue.table.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):  # Its levels may be any objects.
            cells = cells.cat.rename_categories(lambda x: x if np.isscalar(x) else str(x))
        try:
            columns[name] = pa.array(cells, from_pandas=True)
        except pa.ArrowException:  # Its cells are of several types.
            columns[name] = pa.array(cells.astype("string"))
        if (kind := kind_of(name, cells)) in (CATEGORY, DATE, ID):
            passed[name] = kind
    return Sheet(pa.table(columns), None, pd.DataFrame(), passed, qualifiers=catalogue.qualifiers)
