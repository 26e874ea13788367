"""The experts together, and their forecasts for a table whose rows follow the timeline's order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.readings import Readings
from ppca_tfp.dynamic import Timeline
from ppca_tfp.dynamic.neighbours import sums_and_counts
from ppca_tfp.dynamic.spikes import spikes
from ppca_tfp.dynamic.volatility import Volatility
from ppca_tfp.imputer.answers import Answers
from ppca_tfp.imputer.context import constants
from ppca_tfp.imputer.context.experts import Expert, TimeExpert, group_starts
from ppca_tfp.imputer.context.features import Ask, Features
from ppca_tfp.imputer.context.neighbours import Pooling
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

#: The decay by which neighbours in time are first looked for.
NEAR = 0.5


class Evidence(NamedTuple):
    """What a table shows. The last two are (N, F), with NaN for gaps and gross errors."""

    rows: Readings
    line: Timeline
    values: Array
    residuals: Array

    def without(self, hidden: Mask, features: Features) -> "Evidence":
        """Hide some features (N, F)."""
        rows = self.rows.without(features.cells(hidden, self.rows.values.shape[1]))
        return Evidence(rows, self.line, *(np.where(hidden, np.nan, part) for part in self[2:]))


class Forecasts(NamedTuple):
    """Means and variances of C gaps. The first two are in their features' standard deviations.

    experts, alone : (K, 2, C) of every expert, and (2, C) of the exchangeable model.
    warped : (2, C) of each expert after the first, in its own units.
    """

    experts: Array
    alone: Array
    warped: list[Array]


@record("context_panel")
class Panel(NamedTuple):
    """The experts of F features.

    is_constant : (F,) whether each is the same throughout a group.
    unit : (F,) their standard deviations, the units of every forecast.
    warp : under which the forecasts are blended, and their errors are alike at every level.
    pooling : of the exchangeable residuals, which makes the first expert.
    residual_variance : (F,) their mean stated variance.
    experts : the others, each with the units in which it sees the features.
    tallest : (F,) the height beyond which a spike in time is an error.
    """

    features: Features
    is_constant: Mask
    unit: Array
    warp: Warp
    pooling: Pooling
    residual_variance: Array
    experts: list[tuple[Warp, Expert]]
    volatility: Volatility
    tallest: Array

    @property
    def has_times(self) -> bool:
        """Whether any forecast depends on the rows' times."""
        return any(isinstance(expert, TimeExpert) for _, expert in self.experts)

    @property
    def is_restless(self) -> Mask:
        """The features (F,) whose intervals follow their `volatility`: numbers, in time."""
        return (self.features.levels < 0) & ~self.is_constant & self.has_times

    def spikes(self, rows: Readings, line: Timeline) -> Mask:
        """Mark the features (N, F) that their neighbours in time show to be errors."""
        return spikes(self.features.readings(rows), line, self.tallest)

    def refitted(self, seen: Evidence, rng: np.random.Generator) -> "Panel":
        """Fit `experts` of the same sizes to other cells."""
        experts = [
            (warp, own.refitted(warp.forward(seen.values, keep_corroborated=False), seen.line, rng))
            for warp, own in self.experts
        ]
        return self._replace(experts=experts)

    def forecasts(self, ask: Ask, seen: Evidence, chosen: Mask) -> Forecasts:
        """Forecast the `chosen` gaps (N, F)."""
        features = np.nonzero(chosen)[1]
        alone = self.features.exchangeable(ask, seen.rows, np.asarray(chosen.any(axis=1)))
        # It counts a group's rows as separate evidence, and so is far too sure of a constant.
        alone[1][:, self.is_constant] = np.inf
        shift, share = self.pooling.predict(seen.residuals, seen.line.steps)
        # Neighbours tell only of the residual that they have, not of what this row alone lacks.
        variance = alone[1] - (1 - share) * np.minimum(alone[1], self.residual_variance)
        forecasts = [((alone[0] + shift)[chosen], variance[chosen])]
        own = []
        for warp, expert in self.experts:
            own.append(moments := expert.moments(warp.forward(seen.values), seen.line)[:, chosen])
            mean, variance = warp.of_columns(features).moments(*moments)
            forecasts.append((mean, np.where(np.isinf(moments[1]), np.inf, variance)))
        unit = self.unit[features]
        units = np.array([unit, unit**2])
        return Forecasts(np.array(forecasts) / units, alone[:, chosen] / units, own)

    def bent(self, forecasts: Array, features: Indices) -> Array:
        """Restate forecasts (..., 2, C) under the `warp`."""
        warp, unit = self.warp.of_columns(features), self.unit[features]
        mean, variance = forecasts[..., 0, :] * unit, forecasts[..., 1, :] * unit**2
        # An expert that gives an amount a negative mean has nothing to say of its logarithm.
        has_say = np.isfinite(variance) & ((mean > 0) | ~warp.is_log)
        mean, variance = warp.matched(mean, np.where(has_say, variance, 0))
        return np.stack([mean, np.where(has_say, variance, np.inf)], axis=-2)

    def borrowed_variance(self, ask: Ask, seen: Evidence) -> Array:
        """Return what each cell (N, F) inherits, under the warp, from neighbours beyond limits.

        The experts take the expected values of those for exact.
        """
        std = np.zeros(seen.rows.values.shape)
        put_beyond(std, ask, seen.rows, Answers.std)
        if not std.any():
            return np.zeros(seen.values.shape)
        variance = (std[:, self.features.columns] / self.warp.slope(seen.values)) ** 2
        decay = np.full(len(self.unit), NEAR if self.has_times else 1.0)
        sums, counts = sums_and_counts(variance, seen.line.steps, decay)
        return sums / (counts + np.finfo(float).eps)

    def scores(
        self,
        seen: Evidence,
        chosen: Mask,
        moments: list[Array],
        weights: Array,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Iterator[Array]:
        """Yield standard normal scores (C,) for the chosen gaps, which depend as the experts' do.

        `moments` and `weights` (K - 1, C) are those of `experts`.
        """
        weights = weights + np.finfo(float).eps * np.isfinite([own[1] for own in moments])
        weights /= np.linalg.norm(weights, axis=0)
        each = (
            expert.draws(warp.forward(seen.values), seen.line, n_draws, rng)
            for warp, expert in self.experts
        )
        for tables in zip(*each, strict=True):
            scores = [
                (table[chosen] - mean) / np.sqrt(variance + np.finfo(float).tiny)
                for table, (mean, variance) in zip(tables, moments, strict=True)
            ]
            yield (weights * scores).sum(axis=0)


def with_constants(rows: Readings, columns: Indices, line: Timeline) -> Readings:
    """Fill the plain gaps of these columns from their groups."""
    if not len(columns):
        return rows
    filled = constants.shared(rows.seen[:, columns], group_starts(line))
    values = rows.values.copy()
    values[:, columns] = np.where(np.isnan(values[:, columns]), filled, values[:, columns])
    return replace(rows, values=values)


def with_decided(ask: Ask, rows: Readings) -> Readings:
    """Fill the plain gaps that the table's rules decide, such as the one gap in a total."""
    if not (answers := ask(rows)).ruled.rules:
        return rows
    values = rows.values.copy()
    values[np.isnan(rows.seen)] = answers.decided()
    return replace(rows, values=np.where(np.isnan(rows.values), values, rows.values))


def trusted_values(
    ask: Ask, rows: Readings, features: Features, rng: np.random.Generator | None = None
) -> Array:
    """Return the features (N, F), less those of gross errors.

    A gap beyond a limit stands at its expected value, or with `rng` at a draw, which a fit needs
    lest such cells seem easy to predict.
    """
    cells = np.where(ask(rows).outliers, np.nan, rows.seen)
    put_beyond(cells, ask, rows, lambda own: own.draws(1, rng)[0] if rng else own.mean())
    return features.values(cells)


def put_beyond(cells: Array, ask: Ask, rows: Readings, answer: Callable[[Answers], Array]) -> None:
    """Write an answer into the `cells` (N, D) of the gaps that lie beyond limits."""
    is_beyond = np.isnan(rows.seen) & ~np.isnan(rows.values)
    if (wanted := is_beyond.any(axis=1)).any():
        own = is_beyond[wanted][np.isnan(rows.seen[wanted])]
        cells[is_beyond] = answer(ask(rows[wanted]))[own]


def in_order(line: Timeline) -> Timeline:
    """Return the timeline of rows that have been put in its order."""
    return line._replace(order=np.arange(len(line.order)))
