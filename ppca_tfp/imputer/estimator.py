"""The Imputer's public face: tables in, and tables of the same form out."""

from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base.model import Model
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer import passthrough
from ppca_tfp.imputer.constants import Doubt
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.fitting import fit_ensemble
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


class Imputer(OneToOneFeatureMixin, TransformerMixin, Model):
    """Fill the gaps of a table, with error bars and multiple imputations. It needs no settings.

    It averages Bayesian factor analysis and mixtures of Gaussians, with weights and error bars
    learned on cells that it hides from itself. A frame's text, category and date columns pass
    through every call untouched.

    Parameters
    ----------
    effort : multiplies the most work that `fit` may do. It stops sooner if more does not help.

    Attributes
    ----------
    report_ : a DataFrame with a row for each numeric column. `missing` is its share of gaps.
        On the `hidden` cells, `rmse` is the error in the column's units, `relative_rmse` that in
        standard deviations, and `coverage` the share inside 90% intervals. `outliers` counts the
        cells ignored as gross errors.
    members_ : a DataFrame of the kinds of model in the average: how many fits, and their weight.
    n_iter_ : the number of fits in the average.
    """

    report_: pd.DataFrame
    members_: pd.DataFrame
    _is_numeric_: Mask
    _is_modelled_: Mask
    _constants_: Array
    _doubt_: Doubt
    _ensemble_: Ensemble

    def __init__(
        self, *, effort: float = 1.0, random_state: Seed = None, progress: bool | None = None
    ) -> None:
        self.effort = effort
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps."""
        with self._refitting():
            numbers = X
            if isinstance(X, pd.DataFrame):
                numbers = X.iloc[:, (is_numeric := passthrough.numeric_columns(X))]
                if X.shape[1] and not is_numeric.any():
                    raise ValueError(
                        f"No column holds numbers: {frames.listing(X.columns.tolist())} are text, "
                        "categories or dates. Convert the measurements with pandas.to_numeric."
                    )
            table = self._training_table(numbers)
            self._fit(table, generator(self.random_state, "fit"))
            self._is_numeric_ = np.ones(table.n_columns, bool) if numbers is X else is_numeric
            if numbers is not X:
                self.report_.index = pd.Index(self._columns_, name="column")
                self._remember_columns(X, X.shape[1])
        return self

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        effort = check_between("effort", self.effort, 0)
        # Constant columns tell nothing, and are left out unless there is nothing else.
        self._is_modelled_ = (table.variance > 0) | (table.variance == 0).all()
        self._constants_, self._doubt_ = table.mean, Doubt.of(table)
        with progress_bar(type(self).__name__, self.progress) as report:
            ensemble, findings = fit_ensemble(
                table.data[:, self._is_modelled_], effort, rng, report
            )
        self._ensemble_ = ensemble
        self.n_iter_ = sum(len(group.members) for group in ensemble.groups)
        index = pd.RangeIndex(table.n_columns, name="column")
        self.report_ = pd.DataFrame(findings, index[self._is_modelled_]).reindex(index)
        counted = ["hidden", "outliers"]
        self.report_[counted] = self.report_[counted].fillna(0).astype(int)
        if lone := np.flatnonzero(table.counts == 1).tolist():
            names = [(self._columns_ or range(table.n_columns))[column] for column in lone]
            warn(
                f"Column {frames.listing(names)} is observed only once. Its gaps take that value, "
                "and its error bars are a guess."
            )
        self.report_.insert(0, "missing", 1 - table.counts / table.n_rows)
        self.members_ = pd.DataFrame(
            [(g.name, len(g.members), g.weights.mean()) for g in ensemble.groups],
            columns=["model", "fits", "weight"],
        ).set_index("model")

    def transform(self, X: TableLike) -> TableLike:
        """Return `impute(X)`, so that the Imputer can be a step of a pipeline."""
        return self.impute(X)

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its expected value."""
        data = self._numbers(X)
        return self._filled(X, data, self._ensemble_.mean(self._modelled(data)))

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""
        data = self._numbers(X)
        std = np.zeros(data.shape)
        std[np.isnan(data) & self._is_modelled_] = self._ensemble_.std(self._modelled(data))
        cells = self._doubted(data)
        std[cells] = self._doubt_.std(cells[1])
        return passthrough.merged(X, self._is_numeric_, std, np.ones(data.shape[1], bool))

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): the central interval holding `level` of each gap.

        Both ends equal the cell where it is observed.
        """
        tail = (1 - check_between("level", level, 0, 1)) / 2
        data = self._numbers(X)
        levels, columns = [tail, 1 - tail], self._doubted(data)[1]
        ends = self._ensemble_.quantiles(self._modelled(data), levels)
        low, high = (
            self._filled(X, data, end, self._doubt_.quantile(level, columns))
            for end, level in zip(ends, levels, strict=True)
        )
        return low, high

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times with valid values, for `pool` to combine the analyses.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        data = self._numbers(X)
        shape = check_count("n_draws", n_draws, 1), *data.shape
        check_size("These draws", shape, "Ask for fewer draws at a time.")
        rng = generator(self.random_state if random_state is None else random_state, "imputations")
        draws = self._ensemble_.draw_gaps(self._modelled(data), n_draws, rng)
        tables = [self._filled(X, data, draw) for draw in draws]
        return tables if isinstance(X, pd.DataFrame) else np.array(tables)

    def sample(self, n: int = 1, random_state: Seed = None) -> Array:
        """Draw `n` synthetic rows of valid values, for the numeric columns that `report_` lists."""
        self._require_fit()
        shape = check_count("n", n, 0), len(self._constants_)
        check_size("This sample", shape, "Ask for fewer rows at a time.")
        rng = generator(self.random_state if random_state is None else random_state, "sample")
        rows = np.full(shape, self._constants_)
        rows[:, self._is_modelled_] = self._ensemble_.draw_rows(n, rng)
        return rows

    def _doubted(self, data: Array) -> tuple[Indices, ...]:
        """Return the rows and columns of the gaps in columns that may not be truly constant."""
        return np.nonzero(np.isnan(data) & (self._doubt_.chance > 0))

    def _numbers(self, X: TableLike) -> Array:
        """Validate new rows, and return their numeric columns."""
        self._require_fit()
        if self._is_numeric_.all():
            return self._new_rows(X)
        if not isinstance(X, pd.DataFrame):
            raise ValueError(
                "This Imputer was fitted on a DataFrame with text, category or date columns, so "
                "it needs a DataFrame with the same columns."
            )
        frames.check_same_columns(self._columns_ or [], frames.column_names(X) or [])
        return frames.as_array(X.iloc[:, self._is_numeric_])

    def _modelled(self, data: Array) -> Array:
        """Return the columns that the ensemble knows, warning of any cell that it will ignore."""
        modelled = data.compress(self._is_modelled_, axis=1)
        if (counts := self._ensemble_.ignored(modelled).sum(axis=0)).any():
            names = self.report_.index[self._is_modelled_][counts > 0].tolist()
            warn(
                f"{counts.sum()} cell(s) in column {frames.listing(names)} lie so far outside the "
                "fitted data that they are taken for errors. The gaps in their rows are imputed "
                "without them, and have wider intervals."
            )
        return modelled

    def _filled(
        self, X: TableLike, data: Array, values: Array, differences: Array | None = None
    ) -> TableLike:
        """Put values (C,) in the gaps of the modelled columns, and constants in the other gaps.

        `differences` are added to the constants in the doubted gaps.
        """
        gaps = np.isnan(data)
        cells = np.where(gaps, self._constants_, data)
        cells[gaps & self._is_modelled_] = values
        if differences is not None:
            cells[self._doubted(data)] += differences
        return passthrough.merged(X, self._is_numeric_, cells, gaps.sum(axis=0) > 0)
