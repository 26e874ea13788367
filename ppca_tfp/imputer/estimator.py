"""The Imputer's public face: tables in, and tables of the same form out."""

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from ppca_tfp.arguments import check_between
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.answers import Answers, Parts
from ppca_tfp.imputer.constants import Doubt
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.fitting import fit_imputer
from ppca_tfp.imputer.screen import Screen
from ppca_tfp.imputer.underlying import Underlying
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


class Imputer(OneToOneFeatureMixin, TransformerMixin, PredictiveModel):
    """Fill the gaps of a table, with error bars and multiple imputations. It needs no settings.

    It averages Bayesian factor analysis and mixtures of Gaussians, with weights and error bars
    learned on cells that it hides from itself. A frame's text, category and date columns pass
    through every call untouched. Every call also takes a table that is `measured`.

    Parameters
    ----------
    effort : multiplies the most work that `fit` may do. It stops sooner if more does not help.

    Attributes
    ----------
    report_ : a DataFrame with a row for each numeric column. `missing` is its share of gaps.
        On the `hidden` cells, `rmse` is the error in the column's units, `relative_rmse` that in
        standard deviations, and `coverage` the share inside 90% intervals. `outliers` counts the
        cells ignored as gross errors. `beyond` is the share of the gaps that lie beyond a `limit`.
        If that is most of them, no hidden cell is like them, and no error is reported.
    members_ : a DataFrame of the kinds of model in the average: how many fits, and their weight.
    n_iter_ : the number of fits in the average.
    """

    _carries_other_columns = _takes_measured = True

    report_: pd.DataFrame
    members_: pd.DataFrame
    _is_modelled_: Mask
    _constants_: Array
    _doubt_: Doubt
    _ensemble_: Ensemble
    _screen_: Screen | None = None
    _underlying_: Underlying | None = None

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
        rows = self._of_modelled(table.source if isinstance(table, PartialTable) else table.data)
        with progress_bar(type(self).__name__, self.progress) as report:
            parts, findings = fit_imputer(rows, effort, rng, report)
        self._screen_, self._underlying_, self._ensemble_ = parts
        self.n_iter_ = sum(len(group.members) for group in parts.ensemble.groups)
        index = pd.RangeIndex(table.n_columns, name="column")
        self.report_ = pd.DataFrame(findings, index[self._is_modelled_]).reindex(index)
        counted = ["hidden", "outliers"]
        self.report_[counted] = self.report_[counted].fillna(0).astype(int)
        self.report_["beyond"] = self.report_["beyond"].fillna(0)
        self.report_.index = pd.Index(self._schema_.labels, name="column")
        if lone := np.flatnonzero((table.counts == 1) & (self.report_["beyond"] == 0)).tolist():
            names = self.report_.index[lone].tolist()
            warn(
                f"Column {frames.listing(names)} is observed only once. Its gaps take that value, "
                "and its error bars are a guess."
            )
        self.report_.insert(0, "missing", 1 - table.seen_counts / table.n_rows)
        self.members_ = pd.DataFrame(
            [(g.name, len(g.members), g.weights.mean()) for g in parts.ensemble.groups],
            columns=["model", "fits", "weight"],
        ).set_index("model")

    def transform(self, X: TableLike) -> TableLike:
        """Return `impute(X)`, so that the Imputer can be a step of a pipeline."""
        return self.impute(X)

    def outlier_cells(self, X: TableLike) -> TableLike:
        """Mark the cells of `X` (N, D) that are taken for gross errors, in a table of its form.

        No answer leans on them, though they are returned as they are. Gaps are never marked.
        """
        data = self._new_rows(X)
        marks = np.zeros((len(data), self.n_features_in_), bool)
        modelled = np.flatnonzero(self._schema_.is_numeric)[self._is_modelled_]
        marks[:, modelled] = Answers(self._parts, self._of_modelled(data)).outliers
        return frames.like(plain_table(X), marks)

    @property
    def _parts(self) -> Parts:
        return Parts(self._screen_, self._underlying_, self._ensemble_)

    def _fill(self, data: Array | PartlyKnown) -> Array:
        return self._filled(data, self._answers(data).mean())

    def _std(self, data: Array | PartlyKnown) -> Array:
        std, cells = np.zeros(data.shape), self._doubted(data)
        std[np.isnan(data[:]) & self._is_modelled_] = self._answers(data).std()
        std[cells] = self._doubt_.std(cells[1])
        return std

    def _quantiles(self, data: Array | PartlyKnown, levels: list[float]) -> Array:
        tables = self._filled(data, self._answers(data).quantiles(levels))
        cells = self._doubted(data)
        for table, level in zip(tables, levels, strict=True):
            table[cells] += self._doubt_.quantile(level, cells[1])
        return _within_limits(tables, data)

    def _draw_gaps(
        self, data: Array | PartlyKnown, n_draws: int, rng: np.random.Generator
    ) -> Array:
        return self._filled(data, self._answers(data).draws(n_draws, rng))

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        drawn = self._ensemble_.draw_rows(n_rows, rng)
        if self._is_modelled_.all():
            return drawn
        rows = np.tile(self._constants_, (n_rows, 1))
        rows[:, self._is_modelled_] = drawn
        return rows

    def _completed(self, X: TableLike, data: Array | None, cells: Array) -> TableLike:
        is_changed = (
            np.ones(cells.shape[1], bool) if data is None else np.isnan(data[:]).sum(axis=0) > 0
        )
        return self._schema_.merged(X, cells, is_changed)

    def _doubted(self, data: Array | PartlyKnown) -> tuple[Indices, ...]:
        """Return the rows and columns of the gaps in columns that may not be truly constant."""
        return np.nonzero(np.isnan(data[:]) & (self._doubt_.chance > 0))

    def _of_modelled(self, data: Array | PartlyKnown) -> Readings:
        """Return the columns that the ensemble knows."""
        if isinstance(data, PartlyKnown):
            return data.readings()[:, self._is_modelled_]
        chosen = data if self._is_modelled_.all() else data.compress(self._is_modelled_, axis=1)
        return Readings(np.ascontiguousarray(chosen))

    def _answers(self, data: Array | PartlyKnown) -> Answers:
        """Return what answers for a table, warning of any cell that it will ignore."""
        answers = Answers(self._parts, rows := self._of_modelled(data))
        if (counts := answers.outliers[np.isnan(rows.seen).any(axis=1)].sum(axis=0)).any():
            names = self.report_.index[self._is_modelled_][counts > 0].tolist()
            warn(
                f"{counts.sum()} cell(s) in column {frames.listing(names)} lie so far outside the "
                "fitted data that they are taken for errors. The gaps in their rows are imputed "
                "without them, and have wider intervals. `outlier_cells` marks them."
            )
        return answers

    def _filled(self, data: Array | PartlyKnown, values: Array) -> Array:
        """Put values (..., C) in the modelled columns' gaps, and constants in the other gaps."""
        gaps, tables = np.isnan(seen := data[:]), np.empty((*values.shape[:-1], *data.shape))
        tables[:] = np.where(gaps, self._constants_, seen)
        tables[..., gaps & self._is_modelled_] = values
        return _within_limits(tables, data)


def _within_limits(tables: Array, data: Array | PartlyKnown) -> Array:
    """Make even the constant columns of tables (..., N, D) keep to their gaps' limits."""
    if isinstance(data, PartlyKnown) and (rows := data.readings()).kinds is not None:
        np.clip(tables, rows.first, rows.second, out=tables, where=rows.kinds > 0)
    return tables
