"""The distribution of a gap round its blended forecast: one for intervals and draws alike."""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.imputer.calibration import Calibration, calibrate
from ppca_tfp.imputer.categories import Category
from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.context.features import Features
from ppca_tfp.imputer.domains import Domain, by_column, fit_domain
from ppca_tfp.imputer.predictive import eased_within, easing_rooms
from ppca_tfp.imputer.scarcity import bounded_scores
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS, Marginals
from ppca_tfp.typing import Array, Indices, Mask

_TRIAL_DRAWS = 8
# The errors of a feature of two values have a shape that tells little of the others'.
_TWO_VALUED_VOTE = 0.01


def feature_domain(values: Array, features: Features, bounds: Array) -> Domain:
    """Return the valid values of features (N, F), within their columns' `bounds` (2, D)."""
    domain = fit_domain(values, bounds[:, features.columns], features.levels < 0)
    _, starts, sizes = np.unique(features.columns, return_index=True, return_counts=True)
    runs = zip(starts.tolist(), sizes.tolist(), strict=True)
    own = [Category(start, start + size, False) for start, size in runs if size > 1]
    return domain._replace(categories=domain.categories + own)


def margin_warp(warps: list[Warp], domain: Domain) -> Warp:
    """Choose the bent warp for each feature, unless its values are few or pile up."""
    is_straight = domain.is_piled | np.isin(np.arange(len(domain.low)), list(domain.levels))
    return Warp(*np.where(is_straight, warps[0], warps[-1]))


class Forecast(NamedTuple):
    """The centre and spread of C gaps under the warp, and their features."""

    centre: Array
    spread: Array
    features: Indices

    def chosen(self, cells: Indices | Mask) -> "Forecast":
        """Return the forecast of some of the gaps."""
        return Forecast(self.centre[cells], self.spread[cells], self.features[cells])

    def within(self, domain: Domain, warp: Warp) -> Self:
        """Bring the centres within their features' limits."""
        ends = warp.unfenced(np.array([domain.low, domain.high]))[:, self.features]
        return self._replace(centre=self.centre.clip(*ends))


@record("context_margins")
class Margins(NamedTuple):
    """The errors' distribution under a warp, the features' shapes, and valid values."""

    calibration: Calibration
    shapes: dict[int, Shape]
    domain: Domain
    warp: Warp

    @classmethod
    def of(
        cls,
        domain: Domain,
        warp: Warp,
        forecast: Forecast,
        truth: Array,
        n_outages: Indices,
        rng: np.random.Generator,
    ) -> Self:
        """Learn from the forecast of hidden cells, their values (C,), and their outages (F,)."""
        (centre, spread, features), size = forecast, len(domain.low)
        errors = warp.of_columns(features).unfenced(truth) - centre
        # An expert may be all but sure of a rare level's absence. One miss must not set all tails.
        standard = Marginals(
            np.bincount(features).astype(float)[features], 0 * errors, np.ones(len(errors))
        )
        errors = spread * bounded_scores(standard, errors / spread)
        fitted = calibrate(
            errors, spread, features, np.where(domain.is_two_valued, _TWO_VALUED_VOTE, 1)
        )
        # An outage's cells err together, so their scale is known only as from so many errors.
        doubt = np.sqrt(1 + 2 / np.maximum(n_outages - 1, 2))
        fitted = fitted._replace(scale=fitted.scale * doubt, quantiles=fitted.quantiles * doubt)
        margins, shapes = cls(fitted, {}, domain, warp), {}
        scores = rng.standard_normal((_TRIAL_DRAWS, len(truth)))
        for feature, cells in enumerate(by_column(features, size)):
            if len(cells) < PRIOR_CELLS or domain.is_two_valued[feature]:
                continue
            # A few long outages show their own stretches' shape, not the feature's.
            if 2 * n_outages[feature] < len(cells) and not domain.is_piled[feature]:
                continue
            own, seen = forecast.chosen(cells), truth[cells]
            mean, std, misses = margins._in_shape_units(feature, own, scores[:, cells])
            widths = domain.margins(feature, seen)
            if not domain.is_piled[feature]:
                bend = warp.of_columns(own.features)
                seen, widths = bend.unfenced(seen), widths / bend.slope(seen)
            shapes[feature] = Shape.of(mean, std, misses, seen, widths)
        return margins._replace(shapes=shapes)

    def moments(self, forecast: Forecast) -> tuple[Array, Array]:
        """Return the mean and standard deviation (C,) of each gap."""
        mean, std = self._moments(forecast)
        return self.domain.clip(self._eased(mean.copy(), forecast), forecast.features), std

    def quantile(self, forecast: Forecast, score: float) -> Array:
        """Return the value (C,) of each gap at one normal score."""
        scores, mean = np.full(len(forecast.centre), score), self.moments(forecast)[0]
        values = self._unrounded(forecast, scores)
        return self.domain.nearest(mean, values[None], scores[None], forecast.features)[0]

    def draw(
        self, table: Array, mean: Array, forecast: Forecast, scores: Array, rng: np.random.Generator
    ) -> Array:
        """Return the value (C,) of each gap of `table` (N, F) at its normal score."""
        values = self._unrounded(forecast, scores)
        return self.domain.valid(table, mean, values[None], scores[None], rng)[0]

    def _warp(self, forecast: Forecast) -> Warp:
        """Return each gap's, with ends that leave it the data's range on both sides."""
        warp = self.warp.of_columns(forecast.features)
        middle, room = warp.inverse(forecast.centre), (warp.most - warp.least) / 3
        least, most = np.minimum(warp.least, middle - room), np.maximum(warp.most, middle + room)
        return warp._replace(least=least, most=most)

    def _moments(self, forecast: Forecast) -> tuple[Array, Array]:
        spread = forecast.spread * self.calibration.scale[forecast.features]
        warp = self._warp(forecast)
        mean, variance = warp.moments(forecast.centre, spread**2)
        return mean, np.where(np.isinf(warp.most), warp.unit * spread, np.sqrt(variance))

    def _errors(self, forecast: Forecast, scores: Array) -> Array:
        return forecast.spread * self.calibration.scores(scores, forecast.features)

    def _unshaped(self, forecast: Forecast, scores: Array) -> Array:
        return self._warp(forecast).inverse(forecast.centre + self._errors(forecast, scores))

    def _in_shape_units(
        self, feature: int, forecast: Forecast, scores: Array
    ) -> tuple[Array, Array, Array]:
        """Return the means, spreads and errors of one feature's gaps, under the warp.

        A piled feature keeps the data's units, since its pile must come back exactly.
        """
        if not self.domain.is_piled[feature]:
            return forecast.centre, forecast.spread, self._errors(forecast, scores)
        mean, std = self._moments(forecast)
        return mean, std, self._unshaped(forecast, scores) - mean

    def _unrounded(self, forecast: Forecast, scores: Array) -> Array:
        values = self._eased(self._unshaped(forecast, scores), forecast)
        for feature, shape in self.shapes.items():
            cells = forecast.features == feature
            own = forecast.chosen(cells)
            mean, std, errors = self._in_shape_units(feature, own, scores[cells])
            shaped = shape.values(mean, std, errors)
            if self.domain.is_piled[feature]:
                values[cells] = self._eased(shaped, own)
            else:
                warp = self._warp(own)
                limits = warp.unfenced(self._limits(own))
                values[cells] = warp.inverse(eased_within(shaped, *shape.easing(mean, std, limits)))
        return values

    def _limits(self, forecast: Forecast) -> Array:
        """Return the warp's ends (2, C), or an open floor if that is nearer."""
        warp, domain = self._warp(forecast), self.domain
        floor = np.where(domain.is_open, domain.low, -np.inf)[forecast.features]
        return np.array([np.maximum(floor, warp.least), warp.most])

    def _eased(self, values: Array, forecast: Forecast) -> Array:
        """Keep values (C,) within their limits, in place."""
        warp, limits = self._warp(forecast), self._limits(forecast)
        rooms = easing_rooms(*self._moments(forecast), limits)
        # In a skewed feature's own units, the room would take in most of its small values.
        is_bent = np.isfinite(warp.most)
        own, floor = warp.of_columns(is_bent), limits[0, is_bent]
        room = easing_rooms(forecast.centre[is_bent], forecast.spread[is_bent], own.unfenced(floor))
        rooms[0, is_bent] = own.inverse(own.unfenced(floor) + room) - floor
        return eased_within(values, limits, rooms)
