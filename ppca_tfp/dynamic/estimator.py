"""PPCA for rows that follow one another in time."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_between, check_count, generator, is_auto
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames
from ppca_tfp.data.kinds import NUMBER
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.schema import kinds_of_columns, of_columns
from ppca_tfp.dynamic import factors
from ppca_tfp.dynamic.fitting import CONTROLS, fit_series
from ppca_tfp.dynamic.forecast import Ends, moments_ahead, series_ends, times_ahead
from ppca_tfp.dynamic.layout import Place, check_distinct, find_place, find_time
from ppca_tfp.dynamic.model import SeriesModel, with_seen
from ppca_tfp.dynamic.spikes import spikes, tallest_real
from ppca_tfp.dynamic.times import Clock, Timeline, period_of, plain_times, read_times, timeline
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Mask, Seed, TableLike

# The last states of more series than fit in so many numbers are not kept.
_MOST_KEPT_NUMBERS = 2**22


class _Dated(NamedTuple):
    """A user's rows, with their times and groups."""

    rows: Readings
    line: Timeline
    times: pd.Index
    groups: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.values.shape


class DynamicPPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PredictiveModel):
    """PPCA whose z follows a linear dynamical system: z_t = a + A z_(t-1) + noise.

    A row is x_t = μ + season(t) + W z_t + u_t + b + white noise, where u is each column's own
    autoregression and b is the offset of the row's series. Each row is predicted from all the rows
    of its series that are passed with it, including later ones. Text and categories are returned
    unchanged.

    Parameters
    ----------
    n_components : M, from 1 to 2 D, since z can also store lagged values. "auto" chooses it by
        cross-validation, holding out stretches that imitate the table's gaps.
    time : the name of the column, or level of the index, that holds dates or numbers. "auto" takes
        a time index or the one date column. Failing those, and for None, rows are evenly spaced.
    groups : the name of the column, or level of the index, that identifies each series.
    periods : those of the seasonal mean, each in steps or as a duration such as "7D". "auto" finds
        them, and None leaves the season out.

    Attributes
    ----------
    step_ : the time from one step to the next: a number, a Timedelta or a DateOffset of months.
    periods_ : (P,) in steps.
    loadings_, transition_ : W (D, M) in the data's units and A (M, M), for a z of unit covariance.
    persistence_ : (D,) the correlation of each column's u from one step to the next.
    noise_variance_ : (D,) of the white noise, in the data's units.
    series_ : all the parameters, as `ppca_tfp.dynamic` holds them.
    """

    _takes_measured = True
    _answers_row_by_row = False

    series_: SeriesModel
    _time_: Place | None
    _period_: str | None
    _groups_: Place | None
    _ends_: Ends | None
    _tallest_: Array

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        time: Any = "auto",
        groups: Any = None,
        periods: Any = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.time = time
        self.groups = groups
        self.periods = periods
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit to a table (N, D) whose rows may come in any order, if they have times."""
        with self._refitting():
            table = plain_table(X)
            self._time_ = find_time(table, self.time)
            self._period_ = period_of(self._time_.read(table, "times")) if self._time_ else None
            self._groups_ = find_place(table, "groups", self.groups)
            check_distinct(self._time_, self._groups_)
            is_modelled = self._modelled_columns(table)
            source = self._read_for_fit(X if is_modelled is None else of_columns(X, is_modelled))
            self._weighted_rows(source, None)
            self._remember_columns(X, source.shape[1], is_modelled)
            data = self._dated(table, source, None)
            self._check_columns((~np.isnan(data.rows.values)).sum(axis=0))
            if 2 * (data.line.steps == 0).sum() > len(data.rows):
                warn(
                    "Most rows repeat a time, so they are treated as replicates of one state. "
                    "If they belong to different series, pass the column of series as groups=."
                )
            size, periods = self._size(data.shape[1]), self._periods(data.line.clock)
            rng = generator(self.random_state, "fit")
            self._tallest_ = tallest_real(data.rows, data.line)
            data = self._trusted(data)
            with self._controls(CONTROLS.max_iter, CONTROLS.tol) as controls:
                fit = fit_series(data.rows, data.line, rng, size, periods, controls)
            self.series_ = model = fit.parameters
            self._record(fit)
            n_numbers = (data.line.series[-1] + 1) * sum(s.transition.size for s in model.systems)
            self._ends_ = series_ends(model, *data) if n_numbers < _MOST_KEPT_NUMBERS else None
        return self

    def transform(self, X: TableLike) -> Array:
        """Return E[z | every row of the series], (N, M)."""
        data = self._trusted(self._new_rows(X))
        return factors.latent_means(self.series_, data.rows, data.line)

    def score_samples(self, X: TableLike) -> Array:
        """Return each row's log density given the earlier rows of its series, (N,)."""
        data = self._new_rows(X)
        return self.series_.log_densities(data.rows, data.line)

    def score(self, X: TableLike, y: object = None) -> float:
        """Return the log density of the table, divided by its number of rows."""
        return float(self.score_samples(X).mean())

    def outlier_cells(self, X: TableLike) -> TableLike:
        """Return a boolean table like `X` (N, D) that flags the cells treated as gross errors.

        Fitting, imputation and forecasting ignore them, but `score_samples` includes them.
        """
        data = self._new_rows(X)
        marks = np.zeros((len(data.rows), self.n_features_in_), bool)
        marks[:, self._schema_.is_numeric] = spikes(data.rows, data.line, self._tallest_)
        return frames.like(plain_table(X), marks)

    def forecast(
        self, n_steps: int, X: TableLike = None, level: float = 0.9
    ) -> tuple[TableLike, TableLike, TableLike]:
        """Return `(mean, low, high)` for the `n_steps` rows that follow each series.

        The series are those of `X`, or by default those that were fitted. The interval holds
        `level`. A frame's answers have the times and groups where it had them.
        """
        self._require_fit()
        model, n_steps = self.series_, check_count("n_steps", n_steps, 1)
        tail = (1 - check_between("level", level, 0, 1)) / 2
        ends = self._ends_ if X is None else series_ends(model, *self._trusted(self._new_rows(X)))
        if ends is None:
            raise ValueError("The model has too many series to keep their ends. Pass them as X.")
        shape = len(ends.positions) * n_steps, self.n_features_in_
        check_size("This forecast", shape, "Ask for fewer steps, or pass fewer series.")
        mean, stated = moments_ahead(model, ends, n_steps)
        reach = np.sqrt(stated) * model.tails.errors(ndtri(1 - tail))
        middle, low, high = (
            self._ahead(each, ends, n_steps) for each in (mean, mean - reach, mean + reach)
        )
        return middle, low, high

    @property
    def n_components_(self) -> int:
        """M. A wide table has a z for each block of columns, and this counts them all."""
        return sum(system.n_components for system in self.series_.systems)

    @property
    def step_(self) -> Any:
        """The time from one step to the next."""
        kind, _, unit = self.series_.clock
        if kind == "months":
            return pd.DateOffset(months=round(unit))
        return unit if kind == "numbers" else pd.Timedelta(seconds=unit)

    @property
    def periods_(self) -> Array:
        """The periods of the seasonal mean, in steps."""
        return self.series_.units.season.periods

    @property
    def loadings_(self) -> Array:
        """W, (D, M)."""
        return factors.describe(self.series_).loadings

    @property
    def transition_(self) -> Array:
        """A, (M, M)."""
        return factors.describe(self.series_).transition

    @property
    def persistence_(self) -> Array:
        """ρ, (D,)."""
        return factors.describe(self.series_).persistence

    @property
    def noise_variance_(self) -> Array:
        """ψ, (D,)."""
        return factors.describe(self.series_).noise

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _modelled_columns(self, table: TableLike) -> Mask | None:
        if not isinstance(table, pd.DataFrame):
            return None
        is_flag = [dtype.kind == "b" for dtype in table.dtypes]
        is_modelled = (np.array(kinds_of_columns(table), str) == NUMBER) | np.array(is_flag, bool)
        for place in self._time_, self._groups_:
            if place and not place.is_index:
                is_modelled[place.position] = False
        if len(is_modelled) and not is_modelled.any():
            raise ValueError("The table has no column of numbers besides its times and groups.")
        return is_modelled

    def _size(self, n_columns: int) -> int | None:
        if is_auto(self.n_components):
            return None
        return check_count("n_components", self.n_components, 1, 2 * n_columns, 'or "auto"')

    def _periods(self, clock: Clock) -> Sequence[float] | None:
        if is_auto(self.periods):
            return None
        given = [] if self.periods is None else np.array(self.periods, object, ndmin=1).tolist()
        return [
            check_between("A period, in steps,", clock.steps(p), 2, include_low=True) for p in given
        ]

    def _dated(self, table: TableLike, source: Any, clock: Clock | None) -> _Dated:
        rows = source.readings() if isinstance(source, PartlyKnown) else Readings(source)
        groups = self._groups_.read(table, "groups") if self._groups_ else None
        if self._time_:
            times = read_times(self._time_.read(table, "times"))
        else:
            times = plain_times(groups, len(rows))
        return _Dated(rows, timeline(times, groups, clock), times, groups)

    def _new_rows(self, X: TableLike) -> Any:
        source = super()._new_rows(X)
        return self._dated(plain_table(X), source, self.series_.clock)

    def _trusted(self, data: _Dated) -> _Dated:
        """Return the rows with gaps in place of their gross errors, and warn of any."""
        if not (marks := spikes(data.rows, data.line, self._tallest_)).any():
            return data
        names = [self._schema_.labels[d] for d in np.flatnonzero(marks.any(axis=0)).tolist()]
        warn(
            f"{marks.sum()} cell(s) in column {frames.listing(names)} lie so far from their "
            "neighbours in time that they are taken for errors, and ignored. `outlier_cells` "
            "marks them."
        )
        return data._replace(rows=data.rows.without(marks))

    def _fill(self, data: Any) -> Array:
        return with_seen(data.rows, self.series_.fill(self._trusted(data).rows, data.line))

    def _std(self, data: Any) -> Array:
        variance = self.series_.moments(self._trusted(data).rows, data.line)[1]
        return np.sqrt(variance) * np.isnan(data.rows.seen)

    def _quantiles(self, data: Any, levels: list[float]) -> Array:
        found = self.series_.quantiles(self._trusted(data).rows, data.line, levels)
        return with_seen(data.rows, found)

    def _draw_gaps(self, data: Any, n_draws: int, rng: np.random.Generator) -> Array:
        draws = self.series_.draws(self._trusted(data).rows, data.line, n_draws, rng)
        return with_seen(data.rows, draws)

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw one new series, a row a step."""
        line = timeline(None, n_rows=n_rows)
        empty = np.full((n_rows, len(self.series_.units.scale)), np.nan)
        return self.series_.draws(empty, line, 1, rng)[0]

    def _draw_given(self, table: pd.DataFrame, rng: np.random.Generator) -> Array:
        raise ValueError(
            "DynamicPPCA draws whole series. To hold some columns, pass a table with gaps in the "
            "others to sample_imputations."
        )

    def _completed(self, X: TableLike, data: Any, cells: Array) -> TableLike:
        has_gaps = (
            np.ones(cells.shape[1], bool) if data is None else np.isnan(data.rows.seen).any(0)
        )
        return self._schema_.merged(X, cells, has_gaps)

    def _ahead(self, cells: Array, ends: Ends, n_steps: int) -> TableLike:
        """Give forecast rows the layout of the fitted table."""
        if self._schema_.names is None:
            return cells
        frame, levels = pd.DataFrame(cells, columns=self._schema_.labels), list[pd.Index]()
        times = times_ahead(self.series_.clock, ends, n_steps)
        times = times.to_period(self._period_) if self._period_ else times
        labels = None if ends.labels is None else pd.Index(ends.labels).repeat(n_steps)
        keys: list[tuple[Place, Any]] = [
            (place, key) for place, key in ((self._time_, times), (self._groups_, labels)) if place
        ]
        for place, values in sorted(keys, key=lambda key: key[0].position, reverse=True):
            if place.is_index:
                levels.insert(0, values.rename(place.name))
            else:
                frame.insert(0, place.name, values)
        return frame.set_index(levels) if levels else frame
