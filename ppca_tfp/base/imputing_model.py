"""The calls that fill gaps, bound them and draw them, for every model that answers them."""

import numpy as np
import pandas as pd

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base.given import Given, given_columns, rows_to_complete
from ppca_tfp.base.model import Model
from ppca_tfp.data import frames
from ppca_tfp.data.filled_types import with_dtypes_of
from ppca_tfp.data.measured import plain_table
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Seed, TableLike

# Rows that are completed together share one draw of any uncertain parameters.
_PARAMETER_DRAWS = 16


class ImputingModel(Model):
    """A model that can fill gaps. Its `_fill` takes and returns arrays (N, D)."""

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its expected value."""
        data = self._new_rows(X)
        return self._as_given(X, data, self._fill(data))

    def _fill(self, data: Array) -> Array:
        raise NotImplementedError

    def _as_given(self, X: TableLike, data: Array, cells: Array) -> TableLike:
        """Give `cells`, which fill the gaps of `data`, the form and the dtypes of `X`."""
        return with_dtypes_of(plain_table(X), self._completed(plain_table(X), data, cells))

    def _completed(self, X: TableLike, data: Array | None, cells: Array) -> TableLike:
        """Give `cells` the form of `X`. They equal any `data` but in its gaps."""
        return frames.like(X, cells)


class PredictiveModel(ImputingModel):
    """A model that gives each gap a whole distribution, and can draw rows of its own."""

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""
        return self._completed(plain_table(X), None, self._std(self._new_rows(X)))

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): each gap's central prediction interval.

        The interval has probability `level`. Both ends equal the value where it is observed.
        """
        tail = (1 - check_between("level", level, 0, 1)) / 2
        data = self._new_rows(X)
        low, high = self._quantiles(data, [tail, 1 - tail])
        return self._as_given(X, data, low), self._as_given(X, data, high)

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times, drawing each row's gaps jointly, for `pool` to combine.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        data = self._new_rows(X)
        n_draws = check_count("n_draws", n_draws, 1)
        check_size("These draws", (n_draws, *data.shape), "Ask for fewer draws at a time.")
        draws = self._draw_gaps(data, n_draws, self._generator(random_state, "imputations"))
        if isinstance(plain_table(X), pd.DataFrame):
            return [self._as_given(X, data, draw) for draw in draws]
        return draws

    def sample(self, n: int = 1, random_state: Seed = None, *, given: Given = None) -> TableLike:
        """Draw `n` synthetic rows of the modelled columns, (n, D).

        A model that was fitted to a frame gives a frame, with its labels, dtypes and levels.
        `given` maps some columns to a value, or to one for each row, and the rest are drawn
        conditional on them.
        """
        self._require_fit()
        n, schema = check_count("n", n, 0), self._schema_
        check_size("This sample", (n, self.n_features_in_), "Ask for fewer rows at a time.")
        rng, layout = (
            self._generator(random_state, "sample"),
            (n, schema.names, self.n_features_in_),
        )
        if (held := given_columns(given, *layout)) and n:
            table = rows_to_complete(held, *layout)
            parts = np.array_split(np.arange(n), min(n, _PARAMETER_DRAWS))
            cells = np.vstack([self._draw_given(table.iloc[rows], rng) for rows in parts])
        else:
            cells = self._draw_rows(n, rng)
        return schema.new_table(self._with_levels(cells), held)

    def _std(self, data: Array) -> Array:
        raise NotImplementedError

    def _quantiles(self, data: Array, levels: list[float]) -> Array:
        raise NotImplementedError

    def _draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _draw_given(self, table: pd.DataFrame, rng: np.random.Generator) -> Array:
        """Complete the rows of a frame, and return them as `_draw_rows` would."""
        return self._draw_gaps(self._new_rows(table), 1, rng)[0]

    def _with_levels(self, cells: Array) -> TableLike:
        """Put levels in place of their codes, in new rows (n, D)."""
        return cells

    def _generator(self, random_state: Seed, purpose: str) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state, purpose)
