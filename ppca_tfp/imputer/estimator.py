"""The Imputer's public face: tables in, and tables of the same form out."""

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from ppca_tfp.arguments import check_between
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.constants import Doubt
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.fitting import fit_ensemble
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


class Imputer(OneToOneFeatureMixin, TransformerMixin, PredictiveModel):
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

    _carries_other_columns = True

    report_: pd.DataFrame
    members_: pd.DataFrame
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

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        effort = check_between("effort", self.effort, 0)
        # Constant columns tell nothing, and are left out unless there is nothing else.
        self._is_modelled_ = (table.variance > 0) | (table.variance == 0).all()
        self._constants_, self._doubt_ = table.mean, Doubt.of(table)
        data = table.data if self._is_modelled_.all() else table.data[:, self._is_modelled_]
        with progress_bar(type(self).__name__, self.progress) as report:
            ensemble, findings = fit_ensemble(data, effort, rng, report)
        self._ensemble_ = ensemble
        self.n_iter_ = sum(len(group.members) for group in ensemble.groups)
        index = pd.RangeIndex(table.n_columns, name="column")
        self.report_ = pd.DataFrame(findings, index[self._is_modelled_]).reindex(index)
        counted = ["hidden", "outliers"]
        self.report_[counted] = self.report_[counted].fillna(0).astype(int)
        self.report_.index = pd.Index(self._schema_.labels, name="column")
        if lone := np.flatnonzero(table.counts == 1).tolist():
            names = self.report_.index[lone].tolist()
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

    def _fill(self, data: Array) -> Array:
        return self._filled(data, self._ensemble_.mean(self._modelled(data)))

    def _std(self, data: Array) -> Array:
        std, cells = np.zeros(data.shape), self._doubted(data)
        std[np.isnan(data) & self._is_modelled_] = self._ensemble_.std(self._modelled(data))
        std[cells] = self._doubt_.std(cells[1])
        return std

    def _quantiles(self, data: Array, levels: list[float]) -> Array:
        tables = self._filled(data, self._ensemble_.quantiles(self._modelled(data), levels))
        cells = self._doubted(data)
        for table, level in zip(tables, levels, strict=True):
            table[cells] += self._doubt_.quantile(level, cells[1])
        return tables

    def _draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        return self._filled(data, self._ensemble_.draw_gaps(self._modelled(data), n_draws, rng))

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        drawn = self._ensemble_.draw_rows(n_rows, rng)
        if self._is_modelled_.all():
            return drawn
        rows = np.tile(self._constants_, (n_rows, 1))
        rows[:, self._is_modelled_] = drawn
        return rows

    def _completed(self, X: TableLike, data: Array | None, cells: Array) -> TableLike:
        is_changed = (
            np.ones(cells.shape[1], bool) if data is None else np.isnan(data).sum(axis=0) > 0
        )
        return self._schema_.merged(X, cells, is_changed)

    def _doubted(self, data: Array) -> tuple[Indices, ...]:
        """Return the rows and columns of the gaps in columns that may not be truly constant."""
        return np.nonzero(np.isnan(data) & (self._doubt_.chance > 0))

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

    def _filled(self, data: Array, values: Array) -> Array:
        """Put values (..., C) in the modelled columns' gaps, and constants in the other gaps."""
        gaps, tables = np.isnan(data), np.empty((*values.shape[:-1], *data.shape))
        tables[:] = np.where(gaps, self._constants_, data)
        tables[..., gaps & self._is_modelled_] = values
        return tables
