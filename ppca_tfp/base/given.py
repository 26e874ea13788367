"""Reading the argument `given` of `sample`: the values at which some columns are held."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ppca_tfp.data.frames import column_places

Given: TypeAlias = Mapping[Any, Any] | pd.DataFrame | None


def given_columns(
    given: Given, n_rows: int, names: Sequence[str] | None, n_columns: int
) -> dict[int, pd.Series]:
    """Return the values (n_rows,) of each column that is held, by its position."""
    if given is None:
        return {}
    if not isinstance(given, Mapping | pd.Series | pd.DataFrame):
        raise TypeError(
            f"given maps columns to their values, as in {{'age': 40}}; got {type(given).__name__}."
        )
    found = {}
    for key, value in given.items():
        if np.shape(value) not in ((), (n_rows,)):
            raise ValueError(
                f"given[{key!r}] must be one value, or one for each of the {n_rows:,} rows; got "
                f"shape {np.shape(value)}."
            )
        values = pd.Series(value if np.ndim(value) else [value] * n_rows).reset_index(drop=True)
        for place in column_places("given", key, list(names or ()), n_columns):
            found[place % n_columns] = values
    return found


def rows_to_complete(
    columns: dict[int, pd.Series], n_rows: int, names: Sequence[str] | None, n_columns: int
) -> pd.DataFrame:
    """Return a frame that holds these columns, and gaps in the rest."""
    table = pd.DataFrame(np.full((n_rows, n_columns), np.nan), columns=names)
    for place, values in columns.items():
        table.isetitem(place, values)
    return table
