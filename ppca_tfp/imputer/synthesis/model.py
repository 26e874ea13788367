"""The Imputer's `sample`: from the fitted frame to cells and times, and from drawn ones back."""

import numpy as np
import pandas as pd

from ppca_tfp.arguments import check_count
from ppca_tfp.base.given import Given, given_columns, rows_to_complete
from ppca_tfp.base.warning import warn
from ppca_tfp.data import frames, kinds
from ppca_tfp.data.readings import Readings
from ppca_tfp.imputer.columns.corrections import MOST_ROWS
from ppca_tfp.imputer.encoding import EXCLUDED
from ppca_tfp.imputer.fitting import sampled_rows
from ppca_tfp.imputer.mixed_model import MixedModel
from ppca_tfp.imputer.parts import Parts
from ppca_tfp.imputer.rare_values import blurred, people_of
from ppca_tfp.imputer.rule_search import find_rules
from ppca_tfp.imputer.rules import Order, Rule, Total, firm
from ppca_tfp.imputer.synthesis.dates import DateForm
from ppca_tfp.imputer.synthesis.sampler import Sampler, completed, fit_sampler
from ppca_tfp.limits import check_size
from ppca_tfp.typing import Array, Indices, Mask, Seed, TableLike


class SynthesisingModel(MixedModel):
    """A model that draws whole tables. `_dates_` holds the form of each column of times."""

    report_: pd.DataFrame
    _is_modelled_: Mask
    _constants_: Array
    _rules_: list[Rule]
    _dates_: dict[int, DateForm]
    _fixed_times_: Array
    _sampler_: Sampler | None

    def sample(
        self, n: int = 1, random_state: Seed = None, *, given: Given = None, gaps: bool = False
    ) -> TableLike:
        """Draw `n` synthetic rows with the table's distributions, relations and constraints.

        A model that was fitted to a frame gives a frame with its columns, dtypes and levels. IDs,
        free text and excluded columns are left empty. `given` maps some columns to a value, or to
        one for each row, and the rest are drawn conditional on them. With `gaps`, the rest have
        gaps in the pattern of the table's own.
        """
        self._require_fit()
        n, schema, rng = (
            check_count("n", n, 0),
            self._schema_,
            self._generator(random_state, "sample"),
        )
        check_size("This sample", (n, self.n_features_in_), "Ask for fewer rows at a time.")
        held = given_columns(given, n, schema.names, self.n_features_in_)
        known = np.append(self._constants_, self._fixed_times_)
        is_drawn = np.append(self._is_modelled_, np.isnan(self._fixed_times_))
        rows = self._held_rows(held, n, len(known))
        is_free = np.isnan(rows) if gaps else None
        drawn = rows if is_drawn.all() else rows[:, is_drawn]
        if self._sampler_ is None and gaps:
            raise ValueError("This model's file does not hold the pattern of gaps. Fit it again.")
        sampler = self._sampler_ or Sampler.without_chain(drawn.shape[1])
        if n:
            sampler.rows(self._parts, drawn, rng)
        if drawn is not rows:
            rows[:, is_drawn] = drawn
            np.copyto(rows, known, where=np.isnan(rows))
        if is_free is not None:
            is_free[:, is_drawn] &= sampler.gaps(drawn, rng)
            is_free[:, ~is_drawn] &= rng.random((n, (~is_drawn).sum())) < self._constant_gaps(
                is_drawn
            )
            rows[is_free] = np.nan
        return self._new_table(rows, held)

    @property
    def _parts(self) -> Parts:
        raise NotImplementedError

    def _constant_gaps(self, is_drawn: Mask) -> Array:
        shares = self.report_["missing"].to_numpy()
        return np.append(shares, np.zeros(len(self._dates_)))[~is_drawn]

    def _read_times(self, table: TableLike, n_rows: int) -> Array:
        """Remember a frame's columns of dates, and return those that vary as seconds (N, T)."""
        places = np.flatnonzero(~self._schema_.is_numeric)[
            self.passed_through_["kind"] == kinds.DATE
        ]
        forms = {place: DateForm.of(table.iloc[:, place]) for place in places.tolist()}
        self._dates_ = {
            place: form
            for place, form in forms.items()
            if form and table.iloc[:, place].notna().any()
        }
        times = np.empty((len(self._dates_), n_rows))
        for own, (place, form) in zip(times, self._dates_.items(), strict=True):
            own[:] = form.seconds(table.iloc[:, place])
        first, last = (ends.reduce(times, axis=1) for ends in (np.fmin, np.fmax))
        self._fixed_times_ = np.where(first == last, first, np.nan)
        return times[first < last].T

    def _people(self, table: TableLike) -> list[Indices]:
        """Return whose each row is, by each column or index that may say so."""
        if not isinstance(table, pd.DataFrame):
            return []
        is_id = self.passed_through_["kind"].isin([kinds.ID, EXCLUDED]).to_numpy()
        ids = table.iloc[:, np.flatnonzero(~self._schema_.is_numeric)[is_id]]
        is_labelled = not isinstance(table.index, pd.RangeIndex | pd.DatetimeIndex)
        return people_of(ids) + (people_of(table.index.to_frame()) if is_labelled else [])

    def _fit_sampler(
        self,
        rows: Readings,
        understood: Array,
        times: Array,
        people: list[Indices],
        rng: np.random.Generator,
    ) -> None:
        """Find the rules and fit the chain, to the table (N, D) as the fit understood it."""
        parts, n_rows, exact_times = self._parts, len(times), times
        times = blurred(times, people, rng)
        times = np.pad(times, [(0, len(understood) - n_rows), (0, 0)], constant_values=np.nan)
        table = np.hstack([understood, times]) if times.size else understood
        chosen = rng.permutation(sampled_rows(table, rng, MOST_ROWS))
        rules = find_rules(table, chosen, parts.expansion, rng)
        if people:
            # Blurring spoils totals and orders, which, unlike the other rules, hold nobody's value.
            exact = np.where(np.isnan(table[:n_rows]), np.nan, np.hstack([rows.seen, exact_times]))
            found = find_rules(exact, chosen[chosen < n_rows], parts.expansion, rng)
            rules = [rule for rule in found if isinstance(rule, Total | Order)] + [
                rule for rule in rules if not isinstance(rule, Total | Order)
            ]
        self._rules_ = [rule for rule in firm(rules) if rule.columns.max() < understood.shape[1]]
        real = rng.permutation(n_rows)[:MOST_ROWS]
        gaps = np.isnan(np.hstack([rows[real].seen, times[real]]))
        learned = completed(self._parts, table[chosen], chosen < n_rows, rng)
        self._sampler_ = fit_sampler(self._parts, learned, rules, (table[real], gaps), rng)

    def _held_rows(self, held: dict[int, pd.Series], n_rows: int, width: int) -> Array:
        """Return rows of cells and times that hold what is given, and gaps."""
        rows, schema = np.full((n_rows, width), np.nan), self._schema_
        if not held or not n_rows:
            return rows
        table = rows_to_complete(held, n_rows, schema.names, self.n_features_in_)
        cells = self._checked_rows(table, frames.as_array)
        rows[:, : cells.shape[1]], places = cells, np.flatnonzero(schema.is_numeric).tolist()
        for place, values in held.items():
            name = schema.names[place] if schema.names else place
            if place in self._dates_:
                rows[:, len(places) + list(self._dates_).index(place)] = self._dates_[
                    place
                ].seconds(values)
            elif (
                place in places
                and (is_new := values.notna() & np.isnan(cells[:, places.index(place)])).any()
            ):
                raise ValueError(
                    f"given[{name!r}] holds {values[is_new].tolist()[0]!r}, which is not one of "
                    "that column's levels."
                )
        return rows

    def _new_table(self, rows: Array, held: dict[int, pd.Series]) -> TableLike:
        schema, n_cells = self._schema_, len(self._constants_)
        table = schema.new_table(self._with_levels(rows[:, :n_cells]), held)
        if schema.is_numeric.all() or (schema.names and schema.types is None):
            return table
        if schema.types is None:
            whole = np.full((len(rows), self.n_features_in_), np.nan)
            whole[:, schema.is_numeric] = table
            return whole
        is_date = (self.passed_through_["kind"] == kinds.DATE).to_numpy()
        if lost := sorted({*np.flatnonzero(~schema.is_numeric)[is_date]} - {*self._dates_, *held}):
            warn(
                f"Column {frames.listing([schema.types.labels[place] for place in lost])} is left "
                "empty, as its dates' layout is not known. Convert it with pandas.to_datetime."
            )
        times = dict(zip(self._dates_, rows[:, n_cells:].T, strict=True))
        for place in np.flatnonzero(~schema.is_numeric).tolist():
            if place in times:
                column = schema.types.cast(place, self._dates_[place].column(times[place]))
            else:
                column = held[place] if place in held else schema.types.empty(place, len(rows))
            table.insert(place, schema.types.labels[place], column, allow_duplicates=True)
        return table
