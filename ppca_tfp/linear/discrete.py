"""Linear models of counts, ratings and categories: y = W z + μ + noise underlies each cell."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between, check_count, is_auto
from ppca_tfp.base import coded_table
from ppca_tfp.base.likelihood_argument import DISCRETE, column_likelihoods
from ppca_tfp.base.warning import silenced
from ppca_tfp.data import frames, sources
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.weighted import WeightedRows
from ppca_tfp.gaussian import discrete, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.marginals import partial_table
from ppca_tfp.inference.stepwise import Memory
from ppca_tfp.likelihoods.coding import Coding
from ppca_tfp.likelihoods.column import Belief, Column, Levelled
from ppca_tfp.likelihoods.ordinal import Ordinal
from ppca_tfp.likelihoods.poisson import RIDGE, Poisson
from ppca_tfp.limits import check_size
from ppca_tfp.linear.variational_model import StreamingLinearModel
from ppca_tfp.typing import Array, Likelihood, Mask, Seed, TableLike


class DiscreteLinearModel(StreamingLinearModel):
    """A linear model that takes `likelihood`. With no discrete column it changes nothing.

    With one, `density_` and all that describes it are of the D' underlying values, which
    `underlying_columns_` names. The answers about cells are in each column's own terms.
    """

    likelihood: Likelihood
    method: str
    _coding_: Coding | None = None

    @property
    def underlying_columns_(self) -> list[Any]:
        """What each row of `loadings_` describes: a column, or a contrast between its levels."""
        self._require_fit()
        return list(self._schema_.labels)

    @property
    def thresholds_(self) -> dict[Any, Array]:
        """Where each ordinal column's underlying value passes from one level to the next."""
        names, columns = self._column_labels(), self._levelled_columns()
        return {names[d]: own.thresholds for d, own in columns.items() if isinstance(own, Ordinal)}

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

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        is_new = not self.__sklearn_is_fitted__()
        if self._coding_ or (is_new and self._discrete_likelihoods(X)):
            raise ValueError(
                "partial_fit cannot use discrete columns. For a table that is too large for "
                "memory, give fit a memory map or a Dask collection."
            )
        return super().partial_fit(X, y, sample_weight)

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

    def _discrete_likelihoods(self, X: TableLike) -> list[str]:
        """Return every column's likelihood if any is discrete, and otherwise none."""
        if is_auto(self.likelihood) and not isinstance(plain_table(X), pd.DataFrame):
            return []
        names = column_likelihoods(self.likelihood, X)
        return names if set(names) & set(DISCRETE) else []

    def _training_table(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Table:
        if not (likelihoods := self._discrete_likelihoods(X)):
            return super()._training_table(X, sample_weight)
        self._check_discrete_fit(likelihoods)
        labels = coded_table.find_labels(X, likelihoods)
        cells = coded_table.read_cells(X, labels)
        rows = self._weighted_rows(cells, sample_weight)
        weights = rows.weights if isinstance(rows, WeightedRows) else None
        self._remember_columns(X, len(likelihoods))
        names = self._schema_.labels
        self._coding_ = coding = coded_table.learn_coding(
            cells, likelihoods, labels, weights, names
        )
        self._schema_ = self._schema_._replace(underlying=coding.underlying_names(names))
        source, margin = coded_table.underlying_rows(X, cells, coding), coding.margin
        if np.count_nonzero(margin.varies) < 2:
            raise ValueError("This model needs at least 2 columns that vary.")
        table = partial_table(source, weights, self._schema_.labels, margin[:2])
        self._check_columns(table.counts + ~margin.varies)
        # Log rates have like units already. Nothing else does.
        is_like = set(likelihoods) == {"poisson"} and not self._is_standardised()
        return table if is_like else table.standardise()

    def _check_discrete_fit(self, likelihoods: list[str]) -> None:
        if self.method not in ("auto", "em", "vb"):
            raise ValueError(
                f"method={self.method!r} cannot fit discrete columns. Use method='auto'."
            )
        if self._earlier is not None:
            raise ValueError("warm_start cannot carry on a fit to discrete columns.")
        if "student_t" in likelihoods:
            raise ValueError("'student_t' cannot share a model with discrete columns.")

    def _learn(self, table: Any, rng: np.random.Generator) -> None:
        """Fit the underlying values that vary, and give those that show only a sign variance 1."""
        if not self._coding_:
            return super()._learn(table, rng)
        margin, schema = self._coding_.margin, self._schema_
        fitted = np.flatnonzero(margin.varies)
        self._schema_ = schema._replace(underlying=[schema.labels[d] for d in fitted.tolist()])
        varying = table if margin.varies.all() else table.of_columns(fitted)
        is_count = np.array([isinstance(c, Poisson) for c in self._coding_.columns])
        if (is_count := is_count[self._coding_.owners[fitted]]).any():
            # Imaginary rows are exact, and would outweigh the little that small counts tell of ψ.
            shares = np.where(is_count, varying.information / varying.counts, 1)
            varying.prior_share = float(np.mean(shares**2))
            varying.ridge = is_count * RIDGE * varying.scale**2
        self._fit(varying, rng)
        self._schema_ = schema
        density = _with_constants(self.density_, margin.varies, margin.mean, margin.variance)
        density = density.scaled(np.where(margin.is_scale_free, density.variance**-0.5, 1))
        # From here on, the fit's own margins stand in for the rough ones that it started from.
        is_discrete = np.isfinite(margin.mean)
        table.mean = np.where(is_discrete, density.mean, table.mean)
        table.variance = np.where(is_discrete, density.variance / table.scale**2, table.variance)
        self._adopt(density.shifted(-table.mean).scaled(1 / table.scale), table)
        # Error bars count a cell for what it tells.
        self._memory_ = Memory(table.n_rows, table.n_rows, np.maximum(table.information, 1))

    def _same_model(self, n_rows: int) -> dict[str, Any]:
        same = super()._same_model(n_rows)
        if self._coding_:  # It is tested on the underlying values.
            same |= {"likelihood": "auto", "scale": bool((self.scale_ != 1).any())}
        return same

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        if not self._coding_:
            return super()._draw_underlying(rows, rng)
        # Forks off a cell's path too, or each would be missing just where it is unusual.
        owners = self._coding_.owners
        chosen = rows.is_uncertain[:, owners.searchsorted(owners)]
        return sampling.sample_gaps(self._density, rows.table(), 1, rng, chosen=chosen)[0]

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

    def _count_parameters(self) -> int:
        """Thresholds take the place of a column's mean, and fix its scale."""
        count = super()._count_parameters()
        if not (columns := self._levelled_columns().values()):
            return count
        n_probits = sum(column.width for column in columns)
        count += sum(len(c.levels) - 2 for c in columns if isinstance(c, Ordinal))
        n_noises = self._n_noise_variances()
        is_every = n_probits == self.density_.n_columns
        return count - (n_noises if is_every else n_probits if n_noises > 1 else 0)

    def _checked_rows(self, X: TableLike, read: Callable[[TableLike], Any]) -> Any:
        return self._read(X)[1] if self._coding_ else super()._checked_rows(X, read)

    def _read(self, X: TableLike) -> tuple[PartlyKnown, PartlyKnown]:
        """Validate rows, and return their cells (N, D) and what those say, (N, D')."""
        assert self._coding_
        if len(shape := np.shape(plain_table(X))) == 2:
            self._check_width(shape[1], self.n_features_in_)
        cells = coded_table.read_cells(self._schema_.numbers(X), self._coding_.labels)
        return cells, coded_table.underlying_rows(X, cells, self._coding_)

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

    def _column_labels(self) -> Sequence[Any]:
        self._require_fit()
        return self._schema_.names or range(self.n_features_in_)

    def _levelled_columns(self) -> dict[int, Levelled]:
        self._require_fit()
        columns = self._coding_.columns if self._coding_ else []
        return {d: column for d, column in enumerate(columns) if isinstance(column, Levelled)}


def _with_constants(density: Density, is_fitted: Mask, mean: Array, variance: Array) -> Density:
    """Add the values that were not fitted, as independent ones with these moments (D',)."""
    if is_fitted.all():
        return density
    mean, noise, size = mean.copy(), variance.copy(), density.rank + 1
    loadings, uncertainty = np.zeros((len(mean), density.rank)), None
    mean[is_fitted], noise[is_fitted] = density.means[0], density.noise[0]
    loadings[is_fitted] = density.loadings[0]
    if density.uncertainty is not None:
        uncertainty = RELATIVE_NOISE_FLOOR * noise[:, None, None] * np.eye(size)
        uncertainty[is_fitted] = density.uncertainty[0]
    return Density.gaussian(mean, loadings, noise, uncertainty)
