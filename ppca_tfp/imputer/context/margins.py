"""The distribution of a gap round its blended forecast: one for intervals and draws alike."""

from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.imputer.calibration import Calibration, calibrate
from ppca_tfp.imputer.categories import Category
from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.context.features import Features
from ppca_tfp.imputer.domains import Domain, by_column, fit_domain
from ppca_tfp.imputer.predictive import eased_within, easing_rooms
from ppca_tfp.records import record
from ppca_tfp.selection.calibration import PRIOR_CELLS
from ppca_tfp.typing import Array, Indices

_TRIAL_DRAWS = 8


def feature_domain(values: Array, features: Features, bounds: Array) -> Domain:
    """Return the valid values of features (N, F), within their columns' `bounds` (2, D)."""
    domain = fit_domain(values, bounds[:, features.columns], features.levels < 0)
    _, starts, sizes = np.unique(features.columns, return_index=True, return_counts=True)
    runs = zip(starts.tolist(), sizes.tolist(), strict=True)
    own = [Category(start, start + size, False) for start, size in runs if size > 1]
    return domain._replace(categories=domain.categories + own)


@record("context_margins")
class Margins(NamedTuple):
    """The errors' distribution by feature, the shapes of those that pile up, and valid values."""

    calibration: Calibration
    shapes: dict[int, Shape]
    domain: Domain

    @classmethod
    def of(
        cls,
        domain: Domain,
        unit: Array,
        forecast: tuple[Array, Array],
        truth: Array,
        features: Indices,
        rng: np.random.Generator,
    ) -> Self:
        """Learn from the mean and std (C,) of hidden cells, whose features have this unit (F,)."""
        (mean, std), units = forecast, unit[features]
        fitted = calibrate((truth - mean) / units, std / units, features, np.ones(len(unit)))
        errors = std * fitted.scores(rng.standard_normal((_TRIAL_DRAWS, len(mean))), features)
        shapes = {
            feature: Shape.of(
                mean[cells],
                std[cells] * fitted.scale[feature],
                errors[:, cells],
                truth[cells],
                domain.margins(feature, truth[cells]),
            )
            for feature, cells in enumerate(by_column(features, len(unit)))
            if len(cells) >= PRIOR_CELLS and domain.is_piled[feature]
        }
        return cls(fitted, shapes, domain)

    def quantile(self, mean: Array, std: Array, score: float, features: Indices) -> Array:
        """Return the value (C,) of each gap at one normal score."""
        scores = np.full(len(mean), score)
        values = self._unrounded(mean, std, scores, features)
        return self.domain.nearest(mean, values[None], scores[None], features)[0]

    def draw(
        self, table: Array, mean: Array, std: Array, scores: Array, rng: np.random.Generator
    ) -> Array:
        """Return the value (C,) of each gap of `table` (N, F) at its normal score."""
        values = self._unrounded(mean, std, scores, np.nonzero(np.isnan(table))[1])
        return self.domain.valid(table, mean, values[None], scores[None], rng)[0]

    def _unrounded(self, mean: Array, std: Array, scores: Array, features: Indices) -> Array:
        errors = std * self.calibration.scores(scores, features)
        values, spread = mean + errors, std * self.calibration.scale[features]
        for feature, shape in self.shapes.items():
            own = features == feature
            values[own] = shape.values(mean[own], spread[own], errors[own])
        floor = np.where(self.domain.is_open, self.domain.low, -np.inf)[features]
        limits = np.array([floor, np.full(len(mean), np.inf)])
        return eased_within(values, limits, easing_rooms(mean, spread, limits))
