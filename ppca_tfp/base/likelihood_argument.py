"""Reading the argument `likelihood`: which one each column of a table has."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from ppca_tfp.arguments import check_choice, is_auto
from ppca_tfp.data.frames import column_places
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.schema import holds_words
from ppca_tfp.typing import Likelihood, TableLike

CONTINUOUS = "gaussian", "student_t"
DISCRETE = "poisson", "bernoulli", "ordinal", "categorical"


def column_likelihoods(
    likelihood: Likelihood, X: TableLike, allowed: Collection[str] = CONTINUOUS + DISCRETE
) -> list[str]:
    """Name the likelihood of each of the D columns of `X`, among those that a model has.

    A mapping's keys are labels or else positions, and the columns that it omits are "auto". That
    is "gaussian", but "categorical" for a frame's text and categories, or "ordinal" if ordered.
    One continuous likelihood, given for all columns, also leaves those as "auto" would. Beside a
    discrete column, "auto" is "bernoulli" for booleans.
    """
    table = plain_table(X)
    shape = getattr(table, "shape", None) or np.asarray(table).shape
    n_columns = shape[1] if len(shape) == 2 else 0
    names = ["gaussian"] * n_columns
    if isinstance(table, pd.DataFrame) and "categorical" in allowed:
        is_text = [dtype.kind in "OU" for dtype in table.dtypes.tolist()]
        for place in np.flatnonzero(is_text).tolist():
            names[place] = _by_type(table.iloc[:, place])
    if not isinstance(likelihood, Mapping):
        check_choice("likelihood", likelihood, ["auto", *allowed])
        if likelihood in DISCRETE:
            return [likelihood] * n_columns
        if not is_auto(likelihood):
            return [likelihood if name == "gaussian" else name for name in names]
        likelihood = {}
    labels, given = list(getattr(table, "columns", ())), dict[int, str]()
    for key, name in likelihood.items():
        check_choice(f"The likelihood of column {key!r}", name, ["auto", *allowed])
        places = column_places("likelihood", key, labels, n_columns)
        given |= {} if is_auto(name) else dict.fromkeys(places, name)
    names = [given.get(place, name) for place, name in enumerate(names)]
    if isinstance(table, pd.DataFrame) and set(names) & set(DISCRETE):
        for place, name in enumerate(names):
            if name == "gaussian" and place not in given and _is_boolean(table.iloc[:, place]):
                names[place] = "bernoulli"
    return names


def _is_boolean(column: pd.Series) -> bool:
    """With gaps, pandas holds booleans as objects."""
    return pd.api.types.infer_dtype(column) == "boolean" and column.notna().any()


def _by_type(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "ordinal" if column.dtype.ordered else "categorical"
    return "categorical" if holds_words(column) else "gaussian"
