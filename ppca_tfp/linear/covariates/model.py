"""The calls of a linear model that takes `covariates`."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ppca_tfp.arguments import generator
from ppca_tfp.base.heavy_tails import HeavyTailedModel
from ppca_tfp.base.likelihood_argument import DISCRETE
from ppca_tfp.base.warning import silenced, warn
from ppca_tfp.data import frames, sources
from ppca_tfp.data.filled_types import with_dtypes_of
from ppca_tfp.data.measured import Measured, plain_table
from ppca_tfp.data.readings import Readings
from ppca_tfp.data.rows import Rows
from ppca_tfp.data.schema import Schema, of_columns
from ppca_tfp.data.weighted import Counts, as_counts
from ppca_tfp.gaussian.anomaly import Training
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.covariates.design import Design
from ppca_tfp.linear.covariates.effects import Effects, Support, fit_effects
from ppca_tfp.linear.discrete.answers import DiscreteLinearModel
from ppca_tfp.linear.variational_model import TFP_METHODS
from ppca_tfp.selection.calibration import Marginals
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


class _Split(NamedTuple):
    """A user's table taken apart: its D modelled columns, c (N, P), and B c (N, D)."""

    rows: Readings
    adjusted: TableLike
    design: Array
    offsets: Array


class CovariateModel(HeavyTailedModel, DiscreteLinearModel):
    """x = W z + μ + B c + noise, where c is centred. With no `covariates` it changes nothing.

    `density_` and all that describes it are of x - B c, the D columns that are not covariates.
    """

    covariates: Any
    effects_: pd.DataFrame
    effects_std_: pd.DataFrame
    _design_: Design
    _effects_: Effects | None = None

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to a table (N, D), in which NaN, `pd.NA` and masked entries are gaps.

        `sample_weight` (N,) weights the rows. Integer weights count as repeated rows.
        """
        return super().fit(_framed(X) if self._covariate_keys() else X, y, sample_weight)

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        if self._effects_ or self._covariate_keys():
            raise ValueError(
                "partial_fit cannot learn the effects of covariates. Fit a sample of the rows, and "
                "stream what its remove_effects returns, less the covariates, to another model."
            )
        return super().partial_fit(X, y, sample_weight)

    def remove_effects(self, X: TableLike) -> TableLike:
        """Return `X` as it would be if every row had the mean covariates. Gaps stay gaps."""
        self._require_fit()
        if not self._effects_:
            raise ValueError("remove_effects needs a model that was fitted with covariates.")
        split = self._split(X)
        return self._beside_covariates(X, split.rows.seen - split.offsets)

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its expected value.

        A column with levels gets the most probable one.
        """
        if not self._effects_:
            return super().impute(X)
        split = self._split(X)
        return self._restored(X, split, np.asarray(self._plain().impute(split.adjusted)))

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D).

        Ordered labels count by their positions. For unordered ones it is √((1 - Σ p²) / 2).
        """
        if not self._effects_:
            return super().impute_std(X)
        return self._among_zeros(X, self._deviations(self._split(X))[1])

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): each gap's central prediction interval.

        The interval has probability `level`. Both ends equal the value where it is observed. For
        counts and ordered levels the interval includes its ends, and holds at least `level`. A
        categorical gap has none, and stays a gap.
        """
        if not self._effects_:
            return super().impute_interval(X, level)
        split = self._split(X)
        ends = np.array(self._plain().impute_interval(split.adjusted, level))
        (own, widened), centre = self._deviations(split), ends.mean(axis=0)
        low, high = centre + (ends - centre) * widened / np.where(own > 0, own, 1)
        return self._restored(X, split, low), self._restored(X, split, high)

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times, drawing each row's gaps jointly, for `pool` to combine.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        if not self._effects_:
            return super().sample_imputations(X, n_draws, random_state)
        split, plain = self._split(X), self._plain()
        draws = np.array(plain.sample_imputations(split.adjusted, n_draws, random_state))
        std = plain.impute_std(split.adjusted)
        rng = self._generator(random_state, "effects")
        for cells, errors in self._errors(split, np.asarray(std)):
            draws[:, *cells] += rng.standard_normal((n_draws, errors.shape[1])) @ errors.T
        tables = [self._restored(X, split, draw) for draw in draws]
        return tables if isinstance(plain_table(X), pd.DataFrame) else np.array(tables)

    def predict_cells(
        self, X: TableLike, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[Array, Array]:
        """Return `impute` and `impute_std` at the positions (rows[i], columns[i]) alone.

        A table from `observed` is not made dense, unless a column is discrete. An observed cell
        gives its value and 0. If any of the cells has a label, the first array holds objects.
        """
        if not self._effects_:
            return super().predict_cells(X, rows, columns)
        X = _framed(X, self._schema_.names)
        rows, columns = sources.check_cells(rows, columns, X.shape)
        distinct, places = np.unique(rows, return_inverse=True)
        some = X[distinct] if isinstance(X, Measured) else X.iloc[distinct]
        fill = pd.Series(self.impute(some).to_numpy(object)[places, columns]).infer_objects()
        return fill.to_numpy(), self.impute_std(some).to_numpy()[places, columns]

    def outlier_cells(self, X: TableLike, threshold: float = 4.0) -> TableLike:
        """Flag the outlying cells of `X` (N, D). It requires `likelihood="student_t"`.

        A flagged cell lies over `threshold` standard deviations from what the rest of its row
        predicts. The standard deviation includes the prediction error, the noise of non-outlying
        cells and any known error. At 4, about one cell in 10,000 is flagged in clean Gaussian data.
        A censored value is flagged only if its limit lies that far away.
        """
        if not self._effects_:
            return super().outlier_cells(X, threshold)
        marks = self._plain().outlier_cells(self._split(X).adjusted, threshold)
        return self._among_zeros(X, np.asarray(marks))

    def _covariate_keys(self) -> list[Any]:
        given = self.covariates
        if isinstance(given, pd.Series | pd.DataFrame) or np.ndim(given) > 1:
            raise TypeError(
                "covariates takes the labels or positions of columns of X, not their values. Add "
                "them to the table."
            )
        return [] if given is None else [given] if np.ndim(given) == 0 else list(given)

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        if not (keys := self._covariate_keys()):
            return super()._training_table(X, sample_weight)
        is_modelled = np.ones(X.shape[1], bool)
        for key in keys:
            is_modelled[frames.column_places("covariates", key, X.columns.tolist(), X.shape[1])] = (
                False
            )
        modelled, covariates = of_columns(X, is_modelled), plain_table(X).iloc[:, ~is_modelled]
        names, rows = modelled.columns.tolist(), self._continuous_rows(modelled)
        weights = as_counts(sample_weight, len(X))
        self._weighted_rows(rows.values, sample_weight)
        self._design_ = Design.of(covariates, weights)
        design = self._design_.matrix(covariates)
        terms, contrasts = self._design_.contrasts(covariates.columns.tolist())
        is_plain = np.isfinite(rows.seen).all() and not rows.is_uncertain.any()
        is_plain &= self._heavy_columns(modelled) is None
        pilot = None if is_plain else self._pilot_fits(modelled, rows, sample_weight)
        effects, mean, std, converged = fit_effects(rows, design, weights, pilot, contrasts)
        if not converged:
            warn("The effects of the covariates did not converge.", ConvergenceWarning)
        # As in restricted maximum likelihood, N residuals of P effects are worth N - P rows, and
        # their sum of squares is divided by that.
        residuals = _less(modelled, rows, design @ effects.slopes)
        adjusted = _stretched(residuals, mean, np.sqrt(effects.support.inflation))
        n_effects = np.count_nonzero(Support.of(design, weights[:, None]).roots)
        counts = weights * max(weights.sum() - n_effects, 2) / weights.sum()
        # These methods take rows one by one, and would resample them many times over.
        takes_rows = getattr(self, "method", None) in TFP_METHODS
        table = super()._training_table(adjusted, (weights if takes_rows else counts).view(Counts))
        self._memory_ = self._memory_._replace(n_seen=round(weights.sum()))
        self._marginals_ = Marginals.of(Table(_readings(residuals).seen))
        self._remember_columns(X, len(names), is_modelled)
        self._schema_, self._effects_ = self._schema_._replace(underlying=names), effects
        index, known = pd.Index(terms, name="term"), np.isfinite(std)
        self.effects_ = pd.DataFrame(contrasts @ effects.slopes, index, names).where(known)
        self.effects_std_ = pd.DataFrame(std, index, names)
        return table

    def _continuous_rows(self, modelled: TableLike) -> Readings:
        likelihoods = zip(modelled.columns, self._discrete_likelihoods(modelled), strict=False)
        if discrete := [label for label, name in likelihoods if name in DISCRETE]:
            raise ValueError(
                f"covariates need the other columns to be continuous, but "
                f"{frames.listing(discrete)} are not. Add them to the covariates, or drop them."
            )
        return _readings(modelled)

    def _pilot_fits(
        self, modelled: TableLike, rows: Readings, sample_weight: ArrayLike | None
    ) -> Callable[[Array], Density]:
        """Return a call that fits the columns less some offsets, each time from its last fit."""
        quick = {"method": "auto", "priors": None, "tol": None, "max_iter": None, "progress": False}
        seed = int(generator(self.random_state, "effects").integers(2**31))
        pilot = clone(self).set_params(covariates=None, warm_start=True, random_state=seed, **quick)

        def fit(offsets: Array) -> Density:
            with silenced():
                pilot.fit(_less(modelled, rows, offsets), None, sample_weight)
            return pilot.density_.point_estimate()

        return fit

    def _draw_given(self, table: pd.DataFrame, rng: np.random.Generator) -> Array:
        """Covariates that are not given stay at their means."""
        if not self._effects_:
            return super()._draw_given(table, rng)
        design = self._design_.matrix_at_means(table.iloc[:, ~self._schema_.is_numeric])
        modelled, offsets = self._schema_.numbers(table), design @ self._effects_.slopes
        held = _readings(modelled)
        drawn = self._plain()._draw_given(_less(modelled, held, offsets), rng) + offsets
        return np.where(np.isnan(held.seen), drawn, held.seen)

    def _training(self, data: Array | Rows) -> Training | None:
        training = super()._training(data)
        if training is None or not self._effects_:
            return training
        support = self._effects_.support
        return training._replace(leverage=float(np.mean(1 - 1 / support.inflation)))

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        return super()._same_model(n_rows) | {"covariates": None}

    def _count_parameters(self) -> int:
        count = super()._count_parameters()
        if not self._effects_:
            return count
        roots = np.broadcast_to(self._effects_.support.roots, self._effects_.slopes.T.shape)
        return count + int(np.count_nonzero(roots))

    def _checked_rows(self, X: TableLike, read: Callable[[TableLike], Any]) -> Any:
        if not self._effects_:
            return super()._checked_rows(X, read)
        return self._plain()._checked_rows(self._split(X).adjusted, read)

    def _plain(self) -> Self:
        """Return the model of x - B c."""
        if not self._effects_:
            return self
        plain, names = copy.copy(self), list(self._schema_.labels)
        plain._effects_, plain.n_features_in_ = None, len(names)
        plain._schema_ = Schema(list(map(str, names)), np.ones(len(names), bool))
        if not hasattr(self, "feature_names_in_"):
            plain._schema_ = plain._schema_._replace(names=None)
        else:
            plain.feature_names_in_ = np.array(names, object)
        return plain

    def _split(self, X: TableLike) -> _Split:
        assert self._effects_
        if len(shape := np.shape(plain_table(X))) == 2:
            self._check_width(shape[1], self.n_features_in_)
        X = _framed(X, self._schema_.names)
        modelled = self._schema_.numbers(X)
        design = self._design_.matrix(plain_table(X).iloc[:, ~self._schema_.is_numeric])
        rows, offsets = _readings(modelled), design @ self._effects_.slopes
        return _Split(rows, _less(modelled, rows, offsets), design, offsets)

    def _errors(self, split: _Split, std: Array) -> Iterator[tuple[tuple[Indices, int], Array]]:
        """Yield each column's gaps, and `Effects.errors` for their `std` (N, D).

        Gaps beyond limits are left as they are, so that they stay there.
        """
        assert self._effects_
        gaps: Mask = np.isnan(split.rows.values)
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            cells = np.flatnonzero(gaps[:, column]), column
            yield cells, self._effects_.errors(split.design[cells[0]], column, std[cells])

    def _deviations(self, split: _Split) -> tuple[Array, Array]:
        """Return each gap's standard deviation (N, D) were B known, and as it is."""
        own = np.asarray(self._plain().impute_std(split.adjusted))
        widened = own.copy()
        for cells, errors in self._errors(split, own):
            widened[cells] = np.hypot(own[cells], np.linalg.norm(errors, axis=1))
        return own, widened

    def _restored(self, X: TableLike, split: _Split, cells: Array) -> TableLike:
        """Return `X` with its gaps taken from adjusted cells (N, D)."""
        seen = split.rows.seen
        filled = self._beside_covariates(X, np.where(np.isnan(seen), cells + split.offsets, seen))
        return with_dtypes_of(plain_table(X), filled)

    def _beside_covariates(self, X: TableLike, cells: Array) -> TableLike:
        frame = plain_table(_framed(X, self._schema_.names))
        merged = self._schema_.merged(frame, cells, np.ones(cells.shape[1], bool))
        return merged if isinstance(plain_table(X), pd.DataFrame) else merged.to_numpy()

    def _among_zeros(self, X: TableLike, cells: Array) -> TableLike:
        table = np.zeros((len(cells), self.n_features_in_), cells.dtype)
        table[:, self._schema_.is_numeric] = cells
        return frames.like(plain_table(X), table)


def _framed(X: TableLike, names: list[str] | None = None) -> TableLike:
    """Return a table, which may be measured, as a frame in memory."""
    if isinstance(table := plain_table(X), pd.DataFrame):
        return X
    has_words = isinstance(table, list | np.ndarray) and np.asarray(table).dtype.kind == "O"
    frame = pd.DataFrame(table if has_words else frames.as_array(table), columns=names)
    return replace(X, table=frame) if isinstance(X, Measured) else frame


def _readings(X: TableLike) -> Readings:
    return X.readings() if isinstance(X, Measured) else Readings(frames.as_array(X))


def _less(X: TableLike, rows: Readings, offsets: Array) -> TableLike:
    """Subtract offsets (N, D) from a frame with these readings, and from any limits of its gaps."""
    frame = frames.like(plain_table(X), rows.seen - offsets)
    return _moved(X, frame, lambda limits: limits - offsets)


def _stretched(X: TableLike, centre: Array, gains: Array) -> TableLike:
    """Multiply by gains (D,) each value's, and each limit's, distance from a centre (D,)."""

    def stretch(cells: Array) -> Array:
        return centre + gains * (cells - centre)

    return _moved(X, frames.like(plain_table(X), stretch(_readings(X).seen)), stretch)


def _moved(X: TableLike, frame: TableLike, move: Callable[[Array], Array]) -> TableLike:
    """Give a frame the errors of `X`, and its limits moved. A floor moves as any limit does."""
    if not isinstance(X, Measured):
        return frame
    below, above = (None if limit is None else move(limit) for limit in (X.below, X.lower_limits))
    return Measured(frame, below, above, X.errors, floors=np.zeros(X.shape[1], bool))
