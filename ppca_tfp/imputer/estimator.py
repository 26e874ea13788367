"""The Imputer's public face: tables in, and tables of the same form out."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from ppca_tfp.arguments import check_between, generator
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.gaussian.partial_table import PartialTable
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.imputer.columns.classifier import Classifier
from ppca_tfp.imputer.constants import Doubt
from ppca_tfp.imputer.context.answers import ContextAnswers
from ppca_tfp.imputer.context.layout import find_layout
from ppca_tfp.imputer.context.model import ContextModel
from ppca_tfp.imputer.encoding import (
    Bounds,
    Columns,
    as_frame,
    places_of,
)
from ppca_tfp.imputer.ensemble import Ensemble
from ppca_tfp.imputer.factors import Expansion, Factor
from ppca_tfp.imputer.fitting import fit_imputer
from ppca_tfp.imputer.parts import Parts
from ppca_tfp.imputer.report import column_report
from ppca_tfp.imputer.screen import Screen
from ppca_tfp.imputer.underlying import Underlying
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Indices, Seed, TableLike


class Imputer(OneToOneFeatureMixin, TransformerMixin, ContextModel):
    """Impute missing values, with prediction intervals and multiple imputations.

    It averages Bayesian factor analysis and mixtures of Gaussians, and corrects each column by a
    regression, with weights and intervals learned by cross-validation. It needs no settings. A
    frame's text, category and boolean columns are predictors, and are imputed. IDs, free text and
    dates are returned unchanged. Every method also accepts a `measured` table.

    Parameters
    ----------
    categorical : columns of numbers that are codes for categories, by label or position.
    exclude : columns to return unchanged, which are neither predictors nor imputed.
    bounds : `{column: (low, high)}`, which all results respect. A bound of None is inferred from
        the observed values.
    time : the column, or level of the index, that holds dates or numbers. "auto" takes a time index
        or the one date column. Imputations then use earlier and later rows.
    groups : the column, or level of the index, of subjects, sites or series. "auto" takes labels of
        over 12 levels, or those that tell apart rows of the same time. With None for both, a row's
        imputations do not depend on the other rows that are passed with it.
    effort : multiplies the computation that `fit` may use. It stops sooner if more does not help.

    Attributes
    ----------
    report_ : a DataFrame with a row for each modelled column. `missing` is its fraction of gaps. On
        the `hidden` (held-out) cells, `rmse` is the error in the column's units, `relative_rmse`
        that in standard deviations, and `coverage` the share inside 90% intervals. For a
        categorical column, `wrong` is the misclassification rate, and `commonest_wrong` is that of
        always guessing the most common level. `outliers` counts the cells ignored as gross errors.
        `beyond` is the share of the gaps that lie beyond a `limit`. If that is most of them, no
        error is reported.
    passed_through_ : a DataFrame with a row for each other column: its `kind`, and its `gaps`.
    time_, groups_ : the names of those in use, or None. With either, `gain` in `report_` is the
        fraction of a numeric column's held-out error that they removed.
    members_ : a DataFrame of the kinds of model in the average: how many fits, and their weight.
    n_iter_ : the number of fits in the average.
    """

    _takes_measured = _finds_floors = True

    members_: pd.DataFrame
    _doubt_: Doubt
    _expansion_: Expansion
    _ensemble_: Ensemble
    _classifiers_: dict[int, Classifier]
    _untested_: dict[int, Array]
    _screen_: Screen | None = None
    _underlying_: Underlying | None = None

    def __init__(
        self,
        *,
        categorical: Columns = None,
        exclude: Columns = None,
        bounds: Bounds = None,
        time: Any = "auto",
        groups: Any = "auto",
        effort: float = 1.0,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.categorical = categorical
        self.exclude = exclude
        self.bounds = bounds
        self.time = time
        self.groups = groups
        self.effort = effort
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps."""
        with self._refitting():
            table, frame = self._training_table(X), plain_table(X)
            rows = table.source if isinstance(table, PartialTable) else table.data
            is_frame = isinstance(frame, pd.DataFrame)
            excluded = places_of("exclude", self.exclude, frame) if is_frame else []
            is_number = ~np.isin(np.arange(table.n_columns), list(self._encoding_.labels))
            layout = find_layout(
                frame, self.time, self.groups, excluded, lambda: rows[:][:, is_number]
            )
            line = layout.line(frame) if any(layout) else None
            times = self._read_times(frame, table.n_rows)
            order, rng = line.order if line else None, generator(self.random_state, "fit")
            self._fit_cells(table, times, self._people(frame), order, rng)
            if line:
                self._fit_context(self._of_modelled(rows), layout, line)
        return self

    def _fit_cells(
        self,
        table: Table,
        times: Array,
        people: list[Indices],
        order: Indices | None,
        rng: np.random.Generator,
    ) -> None:
        """Fit to the rows one by one.

        `times` (N, T) and `people` are for synthetic rows, and `order` (N,) for finding limits.
        """
        effort = check_between("effort", self.effort, 0)
        # Constant columns tell nothing, and are left out unless there is nothing else.
        self._is_modelled_ = (table.variance > 0) | (table.variance == 0).all()
        is_coded = np.isin(np.arange(table.n_columns), list(self._encoding_.labels))
        self._constants_, doubt = (
            np.where(is_coded, table.mean.round(), table.mean),
            Doubt.of(table),
        )
        self._doubt_ = doubt._replace(chance=doubt.chance * ~is_coded)
        rows = self._of_modelled(table.source if isinstance(table, PartialTable) else table.data)
        factors = {
            self._own_place(place): Factor.of(
                rows.seen[:, self._own_place(place)], len(labels.names), labels.kind == "ordered"
            )
            for place, labels in self._encoding_.labels.items()
            if table.variance[place] > 0
        }
        bounds = self._encoding_.bounds[:, self._is_modelled_]
        with progress_bar(type(self).__name__, self.progress) as report:
            parts, findings, understood = fit_imputer(
                rows, factors, bounds, people, effort, rng, report, order
            )
        self._screen_, self._underlying_, self._ensemble_ = parts[:3]
        self._expansion_, self._classifiers_, self._rules_ = parts.expansion, parts.classifiers, []
        self._untested_ = parts.untested
        self._fit_sampler(rows, understood, times, people, rng)
        self.n_iter_ = sum(len(group.members) for group in parts.ensemble.groups)
        self.report_ = column_report(table, findings, self._is_modelled_, self._schema_.labels)
        self.members_ = pd.DataFrame(
            [(g.name, len(g.members), g.weights.mean()) for g in parts.ensemble.groups],
            columns=["model", "fits", "weight"],
        ).set_index("model")

    def impute_proba(self, X: TableLike) -> dict[Any, pd.DataFrame]:
        """Return each categorical column's probabilities, with a row for each of `X`'s.

        The frames have a column for each level. An observed cell has probability 1 at its own
        level, unless `fit` did not see that level.
        """
        data, frame = self._new_rows(X), as_frame(plain_table(X))
        answers, found = self._answers(data), {}
        for place, labels in self._encoding_.labels.items():
            codes, column = (
                data[:][:, place],
                frame.iloc[:, np.flatnonzero(self._schema_.is_numeric)[place]],
            )
            check_size("These probabilities", (len(codes), len(labels.names)), "Pass fewer rows.")
            chances = 1.0 * (
                np.nan_to_num(codes, nan=self._constants_[place])[:, None]
                == np.arange(len(labels.names))
            )
            if self._is_modelled_[place] and self._own_place(place) in self._classifiers_:
                chances[np.isnan(codes)] = answers.chances(self._own_place(place))
            chances[np.isnan(codes) & column.notna().to_numpy()] = 0
            found[column.name] = pd.DataFrame(chances, frame.index, labels.names)
        return found

    def transform(self, X: TableLike) -> TableLike:
        """Return `impute(X)`, so that the Imputer can be a step of a pipeline."""
        return self.impute(X)

    def outlier_cells(self, X: TableLike) -> TableLike:
        """Return a boolean table like `X` (N, D) that flags the cells treated as gross errors.

        They are not used for prediction, but are returned unchanged. Gaps are never flagged.
        """
        data = self._new_rows(X)
        marks = np.zeros((len(data), self.n_features_in_), bool)
        modelled = np.flatnonzero(self._schema_.is_numeric)[self._is_modelled_]
        marks[:, modelled] = self._in_context(data, self._of_modelled(data)).outliers
        return frames.like(plain_table(X), marks)

    @property
    def _parts(self) -> Parts:
        parts = self._screen_, self._underlying_, self._ensemble_
        return Parts(*parts, self._expansion_, self._classifiers_, self._untested_, self._rules_)

    def _own_place(self, place: int) -> int:
        """Return a column's place among those that vary."""
        return int(self._is_modelled_[:place].sum())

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
        return self._encoding_.within_bounds(_within_limits(tables, data))

    def _draw_gaps(
        self, data: Array | PartlyKnown, n_draws: int, rng: np.random.Generator
    ) -> Array:
        return self._filled(data, self._answers(data).draws(n_draws, rng))

    def _doubted(self, data: Array | PartlyKnown) -> tuple[Indices, ...]:
        """Return the rows and columns of the gaps in columns that may not be truly constant."""
        return np.nonzero(np.isnan(data[:]) & (self._doubt_.chance > 0))

    def _of_modelled(self, data: Array | PartlyKnown) -> Readings:
        """Return the columns that the ensemble knows."""
        if isinstance(data, PartlyKnown):
            return data.readings()[:, self._is_modelled_]
        chosen = data if self._is_modelled_.all() else data.compress(self._is_modelled_, axis=1)
        return Readings(np.ascontiguousarray(chosen))

    def _exchangeable(self, rows: Readings) -> Answers:
        return Answers(self._parts, rows)

    def _answers(self, data: Array | PartlyKnown) -> Answers | ContextAnswers:
        """Return what answers for a table, warning of any cell that it will ignore."""
        answers = self._in_context(data, rows := self._of_modelled(data))
        if (counts := answers.outliers[np.isnan(rows.seen).any(axis=1)].sum(axis=0)).any():
            names = self.report_.index[self._is_modelled_][counts > 0].tolist()
            warn(
                f"{counts.sum()} cell(s) in column {frames.listing(names)} lie so far outside the "
                f"fitted data{', or from their neighbours,' if self._layout_.time else ''} "
                "that they are taken for errors. The gaps in their rows are imputed "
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
