"""The Imputer's way with frames: which columns it models, and how answers take their form."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.base.warning import warn
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.schema import of_columns
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.encoding import (
    EXCLUDED,
    MODELLED,
    Bounds,
    Columns,
    Encoding,
    column_kinds,
    fit_encoding,
    framed,
    passed_through,
)
from ppca_tfp.typing import Array, Seed, TableLike


class MixedModel(PredictiveModel):
    """A model of *cells* (N, D): the numeric columns, and codes for the categorical ones."""

    categorical: Columns
    exclude: Columns
    bounds: Bounds

    passed_through_: pd.DataFrame
    _encoding_: Encoding

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D), with each gap at its expected value or likeliest level."""
        filled = super().impute(X)
        self._name_gaps_left(plain_table(X))
        return filled

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times, drawing each row's gaps jointly, for `pool` to combine.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        self._require_fit()
        draws = super().sample_imputations(table := self._framed(X), n_draws, random_state)
        self._name_gaps_left(plain_table(X))
        return draws if table is X else np.array(draws, np.float64)

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        found = self._column_kinds(plain_table(X))
        encoding = fit_encoding(plain_table(X), found, self.bounds)
        self.passed_through_ = passed_through(plain_table(X), found)
        is_taken = None if found is None else np.isin(found, MODELLED)
        cells = X if is_taken is None else of_columns(framed(X), is_taken)
        source = self._read_for_fit(encoding.coded(cells) if encoding else cells)
        self._encoding_ = encoding or Encoding({}, np.full((2, source.shape[1]), np.nan))
        return self._table_of(X, source, sample_weight, is_taken)

    def _column_kinds(self, table: TableLike) -> list[str] | None:
        return column_kinds(table, self.categorical, self.exclude)

    def _checked_rows(self, X: TableLike, read: Callable[[TableLike], Any]) -> Any:
        self._require_fit()
        cells = self._schema_.numbers(self._framed(X))
        if self._encoding_.labels:
            self._check_width(cells.shape[1], int(self._schema_.is_numeric.sum()))
            cells = self._encoding_.coded(cells)
        data = self._measured_rows(cells) if isinstance(X, Measured) else read(cells)
        self._check_width(data.shape[1], int(self._schema_.is_numeric.sum()))
        return data

    def _framed(self, X: TableLike) -> TableLike:
        """Let an array stand for a frame, where columns are picked out of a table with no names."""
        is_mixed = self._encoding_.labels or not self._schema_.is_numeric.all()
        if not is_mixed or isinstance(plain_table(X), pd.DataFrame):
            return X
        if self._schema_.names is not None and not (
            self._encoding_.are_numbers and self._schema_.is_numeric.all()
        ):
            raise ValueError(
                "This model was fitted on a DataFrame with text, category or date columns, so it "
                "needs a DataFrame with the same columns."
            )
        table = framed(X)
        self._check_width(table.shape[1], self.n_features_in_)
        if self._schema_.names is not None:
            plain_table(table).columns = self._schema_.names
        return table

    def _completed(self, X: TableLike, data: Array | None, cells: Array) -> TableLike:
        is_changed = (
            np.ones(cells.shape[1], bool) if data is None else np.isnan(data[:]).sum(axis=0) > 0
        )
        table, labels = self._framed(X), self._encoding_.labels
        places, is_number = (
            np.flatnonzero(self._schema_.is_numeric),
            ~np.isin(np.arange(len(is_changed)), list(labels)),
        )
        if data is None:  # A spread is 0 where observed, in any column that can hold a number.
            is_number |= (
                [table.dtypes.iloc[place].kind in "fiub" for place in places] if labels else False
            )
        merged = self._schema_.merged(table, cells, is_changed & is_number)
        for place in np.flatnonzero(is_changed & ~is_number).tolist() if data is not None else []:
            merged.isetitem(
                places[place],
                self._encoding_.filled(place, table.iloc[:, places[place]], cells[:, place]),
            )
        return merged if table is X else merged.to_numpy(np.float64)

    def _with_levels(self, cells: Array) -> TableLike:
        if not self._encoding_.labels:
            return cells
        table = pd.DataFrame(cells, copy=False)
        for place, labels in self._encoding_.labels.items():
            table.isetitem(place, labels.column(cells[:, place]))
        return table if self._schema_.names else table.to_numpy(np.float64)

    def _name_gaps_left(self, table: TableLike) -> None:
        kinds = self.passed_through_["kind"].to_numpy()
        if isinstance(table, pd.DataFrame) and (kinds != EXCLUDED).any():
            left = table.iloc[:, ~self._schema_.is_numeric].isna().sum() * (kinds != EXCLUDED)
            listed = [
                f"{n:,} in {name!r} ({kind})"
                for (name, n), kind in zip(left.items(), kinds, strict=True)
                if n
            ]
            if listed:
                warn(
                    f"Some columns are not imputed, so their gaps pass through: "
                    f"{', '.join(listed)}. Name a column in `categorical` to impute it, or in "
                    "`exclude` to silence this warning."
                )
