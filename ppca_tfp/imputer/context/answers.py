"""The answers for a table whose rows have times or groups."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ppca_tfp.caching import cached_property
from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import Timeline
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.imputer.context import constants
from ppca_tfp.imputer.context.experts import group_starts
from ppca_tfp.imputer.context.features import Ask
from ppca_tfp.imputer.context.fitting import Context, Layer
from ppca_tfp.imputer.context.margins import Forecast
from ppca_tfp.imputer.context.panel import (
    Evidence,
    in_order,
    trusted_values,
    with_constants,
    with_decided,
)
from ppca_tfp.typing import Array, Indices, Mask

# A linear model can rule a level out, so this much of each chance is the exchangeable one.
_KEPT_CHANCE = 0.05


class _Blended(NamedTuple):
    """The layer's forecast for the C gaps that it answers for, which are `chosen` (N, F)."""

    seen: Evidence
    chosen: Mask
    rows: Indices
    features: Indices
    mean: Array
    std: Array
    forecast: Forecast
    weights: Array
    moments: list[Array]


class ContextAnswers:
    """Each call answers as `Answers`' does, for the C cells that show no value, by rows.

    A group's constants and what the rules decide come first, then the layer's columns, and the
    exchangeable model answers for the rest. Inside, rows follow the timeline's order.
    """

    def __init__(self, context: Context, ask: Ask, rows: Readings, line: Timeline) -> None:
        self._context, self._ask, self._order = context, ask, line
        self._asked, self._line = np.isnan(rows.seen), in_order(line)
        self._rows = with_decided(
            ask, with_constants(rows[line.order], context.constant, self._line)
        )
        self._gaps = np.isnan(self._rows.seen)

    @property
    def outliers(self) -> Mask:
        """The cells (N, D) that are taken for gross errors."""
        marks = self._alone.outliers
        if self._context.layer:
            marks = marks | self._layer.panel.features.cells(self._spikes, marks.shape[1])
        return self._order.restored(marks) & ~self._asked

    def mean(self) -> Array:
        """Return the expected value of each gap, or its likeliest level, (C,)."""
        table = self._table(self._alone.mean())
        if own := self._blended:
            self._put_numbers(table, own.mean)
            self._keep_to_rules(table)
        for column in self._context.categorical.tolist():
            if (gaps := self._gaps[:, column]).any():
                table[gaps, column] = self._chances(column)[gaps].argmax(axis=1)
        return self._answer(table)

    def std(self) -> Array:
        """Return the standard deviation of each gap, (C,)."""
        table = np.zeros(self._gaps.shape)
        table[self._gaps] = self._alone.std()
        if own := self._blended:
            self._put_numbers(table, own.std)
        return self._answer(table)

    def quantiles(self, levels: list[float]) -> Array:
        """Return quantiles of each gap, (L, C)."""
        tables = [self._table(values) for values in self._alone.quantiles(levels)]
        if own := self._blended:
            for table, score in zip(tables, ndtri(levels), strict=True):
                values = self._layer.margins.quantile(own.forecast, score)
                self._put_numbers(table, values)
                self._keep_to_rules(table)
        return np.array([self._answer(table) for table in tables])

    def chances(self, column: int) -> Array:
        """Return the probability (n, L) of each level, for the gaps of a categorical column."""
        return self._order.restored(self._chances(column))[self._asked[:, column]]

    def draws(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw the layer's gaps jointly over the rows, and the others given those: (n_draws, C)."""
        if not (own := self._blended):
            tables = map(self._table, self._alone.draws(n_draws, rng))
            return np.array([self._answer(table) for table in tables])
        panel, margins, draws = self._layer.panel, self._layer.margins, []
        given = np.where(own.chosen, np.nan, np.nan_to_num(own.seen.values))
        each = panel.scores(own.seen, own.chosen, own.moments, own.weights[1:], n_draws, rng)
        for scores in each:
            table = self._rows.values.copy()
            values = margins.draw(given, own.mean, own.forecast, scores, rng)
            self._put_numbers(table, values)
            self._put_levels(table, values)
            self._settle(table)
            rows = replace(self._rows, values=self._one_for_each_group(table))
            table, rest = rows.seen, np.isnan(rows.seen)
            if (wanted := rest.any(axis=1)).any():
                table[rest] = self._ask(rows[wanted]).draws(1, rng)[0]
            draws.append(self._answer(table))
        return np.array(draws)

    @cached_property
    def _alone(self) -> Answers:
        return self._ask(self._rows)

    @cached_property
    def _spikes(self) -> Mask:
        return self._layer.panel.spikes(self._rows, self._line)

    @property
    def _layer(self) -> Layer:
        assert self._context.layer
        return self._context.layer

    @cached_property
    def _blended(self) -> _Blended | None:
        if not self._context.layer:
            return None
        panel, blend, margins, is_used = self._layer
        # A gap beyond a limit has a value here, and so is left to the exchangeable model.
        chosen = np.isnan(self._rows.values[:, panel.features.columns]) & is_used
        if not chosen.any():
            return None
        values = trusted_values(self._ask, self._rows, panel.features)
        values[self._spikes] = np.nan
        is_pooled = chosen.any(axis=0) & np.isfinite(panel.pooling.prior_count) & ~panel.is_constant
        residuals, _ = panel.features.residuals(
            self._ask, self._rows, np.where(is_pooled, values, np.nan), with_variance=False
        )
        seen = Evidence(self._rows, self._line, values, residuals)
        (rows, features), (forecasts, _, moments) = (
            np.nonzero(chosen),
            panel.forecasts(self._ask, seen, chosen),
        )
        centre, spread, weights = blend(panel.bent(forecasts, features), features)
        factors = panel.volatility.factors(panel.warp.unfenced(values), self._line.steps)[chosen]
        spread *= np.where(panel.is_restless[features], factors, 1)
        spread = np.sqrt(spread**2 + panel.borrowed_variance(self._ask, seen)[chosen])
        forecast = Forecast(centre, spread, features).within(margins.domain, panel.warp)
        free, std = margins.moments(forecast)
        given = np.where(chosen, np.nan, np.nan_to_num(values))
        mean = margins.domain.expected(given, free, features)
        if (ruled := self._alone.ruled).linear:
            is_number = panel.features.levels[features] < 0
            cells = rows[is_number], panel.features.columns[features[is_number]]
            table, variances = np.full(self._gaps.shape, np.nan), np.zeros(self._gaps.shape)
            table[cells], variances[cells] = mean[is_number], std[is_number] ** 2
            mean[is_number] = self._table(ruled.balanced(table[self._gaps], variances))[cells]
            warp = panel.warp.of_columns(features)
            shift = warp.unfenced(margins.domain.clip(mean, features)) - warp.unfenced(free)
            forecast = forecast._replace(centre=forecast.centre + shift)
        return _Blended(seen, chosen, rows, features, mean, std, forecast, weights, moments)

    def _chances(self, column: int) -> Array:
        """Return a categorical column's chances in every row, (N, L)."""
        own = self._alone.chances(column)
        chances = 1.0 * (self._rows.values[:, [column]] == np.arange(own.shape[1]))
        chances[self._gaps[:, column]] = own
        if blended := self._blended:
            columns, levels, references = self._layer.panel.features.chosen(blended.features)
            cells = columns == column
            rows, moved = blended.rows[cells], chances.copy()
            moved[rows] = 0
            moved[rows, levels[cells]] = blended.mean[cells]
            moved[rows, references[cells]] = (1 - moved[rows].sum(axis=1)).clip(0)
            chances += (1 - _KEPT_CHANCE) * (moved - chances)
            gaps = self._gaps[:, column]
            # The exchangeable model gives no chance to a level that the rules forbid.
            allowed = chances[gaps] * (own > 0)
            chances[gaps] = allowed / allowed.sum(axis=1, keepdims=True)
        if column in self._context.constant:
            unknown = self._unknown[:, self._context.constant == column][:, 0]
            chances[unknown] = constants.group_means(chances, group_starts(self._line))[unknown]
        return chances

    @cached_property
    def _unknown(self) -> Mask:
        """Whether (N, J) each row's group never shows each of the constant columns."""
        gaps = np.isnan(self._rows.values[:, self._context.constant])
        return constants.group_means(1.0 * gaps, group_starts(self._line)) == 1

    def _put_numbers(self, table: Array, values: Array) -> None:
        own = self._blended
        assert own
        columns, levels, _ = self._layer.panel.features.chosen(own.features)
        table[own.rows[levels < 0], columns[levels < 0]] = values[levels < 0]

    def _put_levels(self, table: Array, indicators: Array) -> None:
        own = self._blended
        assert own
        columns, levels, references = self._layer.panel.features.chosen(own.features)
        table[own.rows[levels >= 0], columns[levels >= 0]] = references[levels >= 0]
        is_set = (levels >= 0) & (indicators == 1)
        table[own.rows[is_set], columns[is_set]] = levels[is_set]

    def _keep_to_rules(self, table: Array) -> None:
        if (ruled := self._alone.ruled).rules:
            table[self._gaps] = ruled.kept(table[self._gaps])

    def _settle(self, table: Array) -> None:
        """Make the layer's draws obey the rules. Where they cannot, empty them again."""
        if (ruled := self._alone.ruled).rules:
            is_drawn = np.isnan(self._rows.values)
            draw = ruled.settled(np.where(is_drawn, table, np.nan)[self._gaps], is_final=True)
            table[is_drawn] = draw[is_drawn[self._gaps]]
            is_ruled = np.isin(range(table.shape[1]), np.hstack([r.columns for r in ruled.rules]))
            table[is_drawn & is_ruled & ruled.are_broken(draw)[:, None]] = np.nan

    def _table(self, values: Array) -> Array:
        table = self._rows.values.copy()
        table[self._gaps] = values
        return table

    def _one_for_each_group(self, table: Array) -> Array:
        """Give a group that never shows a constant the value of its first row, in place."""
        columns, starts = self._context.constant, group_starts(self._line)
        firsts = constants.spread(table[starts][:, columns], starts, len(table))
        table[:, columns] = np.where(self._unknown, firsts, table[:, columns])
        return table

    def _answer(self, table: Array) -> Array:
        return self._order.restored(self._one_for_each_group(table))[self._asked]
