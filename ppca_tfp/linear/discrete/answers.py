"""Turning what a linear model says of underlying values into counts, ratings and categories."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between, check_count
from ppca_tfp.base.warning import silenced
from ppca_tfp.data import frames, sources
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.gaussian import discrete, sampling
from ppca_tfp.likelihoods.column import Belief, Column
from ppca_tfp.limits import check_size
from ppca_tfp.linear.discrete.fitting import UnderlyingLinearModel
from ppca_tfp.typing import Array, Mask, Seed, TableLike


class DiscreteLinearModel(UnderlyingLinearModel):
    """A linear model whose answers about cells are in each column's own terms."""

    @property
    def level_positions_(self) -> pd.DataFrame:
        """Where each level lies on the map: `transform` of a row that shows nothing else."""
        names, columns = self._column_labels(), self._levelled_columns()
        if not (coding := self._coding_) or not columns:
            raise AttributeError("Only a model of columns with levels has level_positions_.")
        keys = [(names[d], level) for d in columns for level in coding.level_names(d)]
        places = np.concatenate([np.full(len(own.levels), d) for d, own in columns.items()])
        cells = np.full((len(keys), len(names)), np.nan)
        cells[np.arange(len(keys)), places] = np.concatenate([c.levels for c in columns.values()])
        positions = np.asarray(self.transform(coding.new_table(cells, self._schema_.names)))
        index = pd.MultiIndex.from_tuples(keys, names=["column", "level"])
        return pd.DataFrame(positions, index, self.get_feature_names_out())

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its expected value.

        A column with levels gets the most probable one.
        """
        if not self._coding_:
            return super().impute(X)
        (cells,) = self._answers(X, lambda data: [self._fill(data)], [lambda c, b: c.fill(b)])
        return self._coding_.table(cells, plain_table(X))

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D).

        Ordered labels count by their positions. For unordered ones it is √((1 - Σ p²) / 2).
        """
        if not self._coding_:
            return super().impute_std(X)
        (cells,) = self._answers(X, lambda data: [self._std(data)], [lambda c, b: c.std(b)], 0)
        return frames.like(plain_table(X), cells)

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): each gap's central prediction interval.

        The interval has probability `level`. Both ends equal the value where it is observed. For
        counts and ordered levels the interval includes its ends, and holds at least `level`. A
        categorical gap has none, and stays a gap.
        """
        if not self._coding_:
            return super().impute_interval(X, level)
        tail = (1 - check_between("level", level, 0, 1)) / 2
        ends = [lambda c, b: c.quantile(b, tail), lambda c, b: c.quantile(b, 1 - tail)]
        low, high = self._answers(X, lambda data: self._quantiles(data, [tail, 1 - tail]), ends)
        return self._coding_.table(low, plain_table(X)), self._coding_.table(high, plain_table(X))

    def impute_proba(self, X: TableLike) -> dict[Any, pd.DataFrame]:
        """Return {column: frame (N, L) of each level's probability}, for the columns with levels.

        An observed cell has probability 1 at its own level, unless `fit` did not see that level.
        """
        columns = self._levelled_columns()
        if not (coding := self._coding_) or not columns:
            raise ValueError(
                "impute_proba needs a column whose likelihood is 'bernoulli', 'ordinal' or "
                "'categorical'."
            )
        cells, data = self._cells_in_memory(X)
        found = {d: (cells[:, [d]] == own.levels).astype(np.float64) for d, own in columns.items()}
        gaps = np.isnan(cells) & np.isin(np.arange(cells.shape[1]), list(columns))
        for place, rows, belief in self._gap_beliefs(data, gaps):
            found[place][rows] = columns[place].probabilities(belief)
        table = plain_table(X)
        is_frame = isinstance(table, pd.DataFrame)
        names, index = (table.columns, table.index) if is_frame else (self._column_labels(), None)
        return {names[d]: pd.DataFrame(found[d], index, coding.level_names(d)) for d in found}

    def predict_cells(
        self, X: TableLike, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[Array, Array]:
        """Return `impute` and `impute_std` at the positions (rows[i], columns[i]) alone.

        A table from `observed` is not made dense, unless a column is discrete. An observed cell
        gives its value and 0. If any of the cells has a label, the first array holds objects.
        """
        if not (coding := self._coding_):
            return super().predict_cells(X, rows, columns)
        cells, _ = self._read(X)
        rows, columns = sources.check_cells(rows, columns, cells.shape)
        distinct, places = np.unique(rows, return_inverse=True)
        some = cells.readings(distinct)
        problem = some.seen, coding.underlying(some).table()
        (fill,) = self._filled(*problem, lambda data: [self._fill(data)], [lambda c, b: c.fill(b)])
        (std,) = self._filled(*problem, lambda data: [self._std(data)], [lambda c, b: c.std(b)], 0)
        if any(coding.labels[column] for column in np.unique(columns)):
            fill = coding.table(fill, pd.DataFrame(plain_table(X)).iloc[distinct]).to_numpy(object)
        return fill[places, columns], std[places, columns]

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times, drawing each row's gaps jointly, for `pool` to combine.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        if not (coding := self._coding_):
            return super().sample_imputations(X, n_draws, random_state)
        cells, data = self._cells_in_memory(X)
        n_draws = check_count("n_draws", n_draws, 1)
        check_size("These draws", (n_draws, *data.shape), "Ask for fewer draws at a time.")
        rng, chosen = (
            self._generator(random_state, "imputations"),
            np.isnan(cells)[:, coding.owners],
        )
        draws = sampling.sample_gaps(self._density, data, n_draws, rng, self._calibration, chosen)
        tables = [coding.table(coding.draw(y, rng, cells.copy()), plain_table(X)) for y in draws]
        return tables if isinstance(plain_table(X), pd.DataFrame) else np.array(tables)

    def inverse_transform(self, Z: TableLike) -> TableLike:
        """Return E[x | z] = W z + μ, (N, D); for a discrete column, what `impute` would give at z.

        It is a frame if any column has labels.
        """
        centres = super().inverse_transform(Z)
        if not (coding := self._coding_):
            return centres
        cells, (places, own) = np.empty((len(centres), len(coding.columns))), coding.continuous
        cells[:, places] = centres[:, own]
        for place, column, where in coding.discrete():
            noise = np.diag(self.density_.noise[0, where])
            covariance = np.broadcast_to(noise, (len(cells), *noise.shape))
            cells[:, place] = column.fill(Belief(centres[:, where], covariance))
        return coding.new_table(cells, self._schema_.names)

    def anomaly_score(self, X: TableLike) -> Array:
        """Return -log₁₀ of the probability of a less likely row under the model, (N,).

        About one row in 1,000 from the model scores above 3. Unlike `score_samples`, this can be
        compared between rows with different gaps.
        """
        if not self._coding_:
            return super().anomaly_score(X)
        return discrete.anomaly_scores(self.density_, self._coding_, self._read(X)[1])

    def distribution(self) -> Any:
        """Return the fitted density of one row as a TFP distribution."""
        self._refuse_discrete("distribution", "Use score_samples, sample or joint_distribution.")
        return super().distribution()

    def joint_distribution(self, n_rows: int) -> Any:
        """Return the fitted model of `n_rows` rows and their latent variables as a TFP joint."""
        if not self._coding_:
            return super().joint_distribution(n_rows)
        from ppca_tfp.joints.discrete import generative

        return generative(self.density_, self._coding_, check_count("n_rows", n_rows, 1))

    def _require_surrogate(self) -> None:
        if self._coding_:
            raise AttributeError(
                "surrogate_posterior_ and pinned_joint need every column to be Gaussian. Use "
                "joint_distribution."
            )
        super()._require_surrogate()

    def _posterior_draws(self, n_draws: int, rng: np.random.Generator) -> Any:
        self._refuse_discrete("to_arviz", "Write the model as a JointModel for a posterior.")
        return super()._posterior_draws(n_draws, rng)

    def _refuse_discrete(self, call: str, remedy: str) -> None:
        if self._coding_:
            raise ValueError(f"{call} needs every column to be Gaussian. {remedy}")

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        rows = super()._draw_rows(n_rows, rng)
        if not self._coding_:
            return rows
        return self._coding_.draw(rows, rng, np.full((n_rows, self.n_features_in_), np.nan))

    def _draw_given(self, table: pd.DataFrame, rng: np.random.Generator) -> Array:
        if not (coding := self._coding_):
            return super()._draw_given(table, rng)
        with silenced():
            cells, data = self._cells_in_memory(table)
        for place, column, _ in coding.discrete():
            if (is_new := column.unseen(cells[:, place])).any():
                raise ValueError(
                    f"given holds {table.iloc[is_new, place].tolist()[0]!r} for column "
                    f"{table.columns[place]!r}, whose levels are "
                    f"{frames.listing(coding.level_names(place))}."
                )
        chosen = np.isnan(cells)[:, coding.owners]
        (underlying,) = sampling.sample_gaps(self._density, data, 1, rng, chosen=chosen)
        return coding.draw(underlying, rng, cells.copy())

    def _with_levels(self, cells: Array) -> TableLike:
        return self._coding_.new_table(cells, self._schema_.names) if self._coding_ else cells

    def _cells_in_memory(self, X: TableLike) -> tuple[Array, PartlyKnown]:
        if frames.is_dask(plain_table(X)):
            raise TypeError("This needs the table in memory. Pass some of its rows, computed.")
        cells, data = self._read(X)
        return cells[:], data

    def _answers(self, X: TableLike, *questions: Any) -> Array:
        return self._filled(*self._cells_in_memory(X), *questions)

    def _filled(
        self,
        cells: Array,
        data: PartlyKnown,
        of_continuous: Callable[[Any], Any],
        of_discrete: Sequence[Callable[[Column, Belief], Array]],
        observed: float | None = None,
    ) -> Array:
        """Return a copy of `cells` for each question, with its answers in the gaps: (Q, N, D).

        `observed` takes the place of every other cell, if it is given.
        """
        assert self._coding_
        gaps, (places, own) = np.isnan(cells), self._coding_.continuous
        tables = np.tile(cells, (len(of_discrete), 1, 1))
        if observed is not None:
            tables[:] = observed
        if len(rows := np.flatnonzero(gaps[:, places].any(axis=1))):
            answers = np.asarray(of_continuous(data.readings(rows).table()))
            tables[:, rows[:, None], places] = answers[..., own]
        for place, rows, belief in self._gap_beliefs(data, gaps):
            column = self._coding_.columns[place]
            assert column
            tables[:, rows, place] = [answer(column, belief) for answer in of_discrete]
        return tables

    def _gap_beliefs(self, data: PartlyKnown, gaps: Mask) -> Any:
        assert self._coding_
        return discrete.gap_beliefs(self._density, self._coding_, data, gaps, self._calibration)
