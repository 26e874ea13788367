"""How one column is drawn, given the columns before it as warped numbers (n, E)."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.columns.classifier import Classifier, fit_classifier
from ppca_tfp.imputer.columns.levels import LevelMeans
from ppca_tfp.imputer.columns.predictors import Predictors, Rows
from ppca_tfp.imputer.columns.regression import Regression, Spread, fit_regression, fit_spread
from ppca_tfp.imputer.columns.shape import Shape
from ppca_tfp.imputer.domains import rounded
from ppca_tfp.imputer.factors import Factor
from ppca_tfp.imputer.warps import Warp
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

# Slopes are hardly shrunk, so that a regression on the synthetic rows finds the real ones.
_MOST_PENALTY = 1.0
_MOST_QUANTILES, _SHAPE_DRAWS, _ROUNDS, _ROWS_A_MOMENT = 100, 12_000, 3, 4
# With more levels than this, their means alone tell them apart.
_MOST_REGRESSED = 25
_PILE_SHARE, _PILE_RATIO = 0.05, 1.5


@record("level_step")
class LevelStep(NamedTuple):
    """A category, or a number with a few values. `cells` (L,) stands for each level."""

    classifier: Classifier
    cells: Array

    @classmethod
    def of(
        cls,
        factor: Factor,
        cells: Array,
        values: Array,
        warped: Array,
        predictors: Predictors,
        inputs: Indices,
        rng: np.random.Generator,
    ) -> "LevelStep":
        """Fit to the values (n,) of rows in random order."""
        codes = cells.searchsorted(values).astype(np.float64)
        if factor.has_shared_classes and np.count_nonzero(factor.shares) > _MOST_REGRESSED:
            factor = factor._replace(classes=np.zeros_like(factor.classes))
        own, _ = fit_classifier(factor, codes, warped, predictors, inputs, rng, _MOST_PENALTY)
        if own.level_means and len(inputs):
            filled, levels = predictors.rows(warped, inputs).values, codes.astype(np.intp)
            own = own._replace(level_means=LevelMeans.imagined(filled, levels, len(cells), rng))
        return cls(own, cells)

    def drawn(
        self,
        predictors: Predictors,
        warped: Array,
        is_allowed: Mask | bool,
        rng: np.random.Generator,
    ) -> Array:
        """Draw a cell (n,) for each row, among the levels allowed (n, L) if any is."""
        own = self.classifier
        chances = own.chances(own.evidence(predictors, warped), warped)
        sums = (chances * (is_allowed + 1e-12)).cumsum(axis=1)
        return self.cells[(sums > rng.random((len(sums), 1)) * sums[:, -1:]).argmax(axis=1)]


@record("number_step")
class NumberStep(NamedTuple):
    """x = shape(warp⁻¹(mean + spread · residual)), rounded, and within the column's range.

    piles : first picks one of the values that many rows share, or infinity for any other.
    residuals : (Q,) their smoothed quantiles, at evenly spaced levels.
    limits : (3,) the step that values are rounded to, and the ends of the range.
    """

    piles: LevelStep | None
    warp: Warp
    model: Regression
    spread: Spread
    residuals: Array
    shape: Shape | None
    limits: Array

    @classmethod
    def of(
        cls,
        place: int,
        size: float,
        values: Array,
        warped: Array,
        predictors: Predictors,
        inputs: Indices,
        rng: np.random.Generator,
    ) -> "NumberStep":
        """Fit to the values (n,) of rows in random order, for a number with this place and step."""
        limits, piles = smoothed_range(values, size), None
        if len(common := _common_values(values)):
            codes = np.where(np.isin(values, common), values, np.inf)
            cells = np.append(common, np.inf)
            factor = Factor.of_values(codes, cells)
            piles = LevelStep.of(factor, cells, codes, warped, predictors, inputs, rng)
            values, warped = values[np.isinf(codes)], warped[np.isinf(codes)]
        given = predictors.rows(warped, inputs)
        warp = _best_warp(predictors, place, given, values)
        target = warp.unfenced(values)
        fitted = fit_regression(given, inputs, target, 0, rng, _MOST_PENALTY)
        spread, sizes = fit_spread(fitted, given, target, rng)
        residuals = _smoothed(np.sort((target - fitted.held_out[:, 0]) / sizes))
        step = cls(piles, warp, fitted.model, spread, residuals, None, limits)
        if len(values) < 2 * FEWEST_ROWS_BEHIND:
            return step
        return step._matched(given, _raw_terms(predictors, given, inputs), values, rng)

    def drawn(self, predictors: Predictors, warped: Array, rng: np.random.Generator) -> Array:
        """Draw a cell (n,) for each row."""
        cells = np.full(len(warped), np.inf)
        if self.piles:
            cells = self.piles.drawn(predictors, warped, True, rng)
        given = predictors.rows(warped[rows := np.isinf(cells)], self.model.inputs)
        values = self.values(*self._centre_and_noise(given, rng.random(len(given.values))))
        cells[rows] = rounded(values[:, None], *self.limits[:, None])[:, 0]
        return cells

    def _matched(
        self, given: Rows, raw: "_Terms", values: Array, rng: np.random.Generator
    ) -> "NumberStep":
        """Give the draws for these rows the values' distribution, and their covariances."""
        n_draws, step, best = max(_SHAPE_DRAWS // len(values), 4), self, (np.inf, self)
        levels = (np.arange(n_draws)[:, None] + rng.random((n_draws, len(values)))) / n_draws
        for left in reversed(
            range(_ROUNDS if len(values) >= _ROWS_A_MOMENT * len(raw.places) else 1)
        ):
            mean, noise = step._centre_and_noise(given, levels)
            centre, errors = step._unshaped(mean, noise)
            step = step._replace(
                shape=Shape.of(centre, None, errors, values, np.zeros((2, len(values))))
            )
            misses = raw.design.T @ (values - step.values(mean, noise).mean(axis=0))
            if misses @ misses >= best[0]:
                break
            best = misses @ misses, step
            if left:
                coefficients = step.model.coefficients.copy()
                coefficients[raw.places, 0] += _moment_step(step, mean, noise, misses, raw.design)
                step = step._replace(model=step.model._replace(coefficients=coefficients))
        return best[1]

    def values(self, mean: Array, noise: Array) -> Array:
        """Return the values (..., n) for warped means (n,) and noise (..., n), before rounding."""
        centre, errors = self._unshaped(mean, noise)
        values = self.shape.values(centre, None, errors) if self.shape else centre + errors
        return values.clip(*self.limits[1:])

    def _centre_and_noise(self, given: Rows, levels: Array) -> tuple[Array, Array]:
        mean = self.model.predict(given)[:, 0]
        residuals = np.interp(levels, np.linspace(0, 1, len(self.residuals)), self.residuals)
        return mean, self.spread.predict(self.model, given, mean) * residuals

    def _unshaped(self, mean: Array, noise: Array) -> tuple[Array, Array]:
        centre = self.warp.predicted(mean)
        return centre, self.warp.predicted(mean + noise) - centre


class _Terms(NamedTuple):
    """The terms (n, P) of a line that are 1 and the inputs as they are, and their places."""

    design: Array
    places: Indices


def _raw_terms(predictors: Predictors, given: Rows, inputs: Indices) -> _Terms:
    is_raw = np.concatenate(
        [[True], ~predictors.is_bent[inputs], np.ones(given.straight.shape[1], bool)]
    )
    return _Terms(
        np.hstack([np.ones((len(given.values), 1)), given.values, given.straight])[:, is_raw],
        np.flatnonzero(is_raw),
    )


def _moment_step(
    step: NumberStep, mean: Array, noise: Array, misses: Array, design: Array
) -> Array:
    """Return Newton's step (P,) toward draws that have the values' covariance with each term.

    Warps, trees and the shape all bend a relation. This puts back the one that a regression sees.
    """
    nudge = np.abs(noise).mean(axis=0) / 2 + 1e-12
    below, above = (step.values(mean + side * nudge, noise).mean(axis=0) for side in (-1, 1))
    slopes = (above - below) / (2 * nudge)
    if slopes.mean() <= 1e-9 * np.ptp(step.limits[1:]):  # Every row sits firmly on one value.
        return np.zeros(len(misses))
    slopes += 0.1 * slopes.mean()
    curvature = design.T * slopes @ design + slopes.mean() * np.eye(design.shape[1])
    change = np.linalg.solve(curvature, misses)
    # A few extreme rows should not bend the relation for all the rest.
    return change / max(np.std(design @ change / nudge), 1)


def _common_values(values: Array) -> Array:
    """Return the values that hold a pile of the cells, as long as enough others remain."""
    distinct, counts = np.unique(values, return_counts=True)
    is_common = counts >= max(_PILE_SHARE * len(values), 2 * FEWEST_ROWS_BEHIND)
    # On a smooth scale, such as of counts, the commonest values are no piles.
    is_common &= counts >= _PILE_RATIO * np.maximum(
        np.append(counts[1:], 0), np.append(0, counts[:-1])
    )
    is_enough = counts[~is_common].sum() >= 2 * FEWEST_ROWS_BEHIND and (~is_common).sum() > 1
    return distinct[is_common & is_enough]


def _best_warp(predictors: Predictors, place: int, given: Rows, values: Array) -> Warp:
    """Return the warp, straight or bent, under which a line gives the values more likelihood."""
    warps = [warp.of_columns(np.array([place])) for warp in (predictors.straight, predictors.bent)]
    if not predictors.is_bent[place]:
        return warps[0]
    design = np.hstack([np.ones((len(values), 1)), given.values, given.straight])
    targets = np.column_stack([warp.unfenced(values) for warp in warps])
    slopes = np.linalg.solve(design.T @ design + 1e-6 * np.eye(design.shape[1]), design.T @ targets)
    sizes = np.abs(targets - design @ slopes).mean(axis=0) + 1e-12
    return warps[np.argmin(np.log(sizes) + [np.log(warp.slope(values)).mean() for warp in warps])]


def _smoothed(ordered: Array) -> Array:
    """Return quantiles (Q + 1,) from the means of Q even parts, with the ends carried outward."""
    size = int(np.clip(len(ordered) // FEWEST_ROWS_BEHIND, 2, _MOST_QUANTILES))
    means = np.array(
        [part.mean() for part in np.array_split(np.resize(ordered, max(len(ordered), 2)), size)]
    )
    middles = (means[1:] + means[:-1]) / 2
    return np.concatenate([[2 * means[0] - middles[0]], middles, [2 * means[-1] - middles[-1]]])


def smoothed_range(values: Array, step: float) -> Array:
    """Return the step and the ends, rounded inward on the scale of the few cells nearest each."""
    ends, ordered = [], np.sort(values)
    for sign, outer in (1, ordered[:FEWEST_ROWS_BEHIND]), (-1, -ordered[::-1][:FEWEST_ROWS_BEHIND]):
        grain = 2.0 ** np.floor(np.log2(np.ptp(outer) / 4)) if np.ptp(outer) else 0
        ends.append(sign * (grain * (np.floor(outer[0] / grain) + 1) if grain > step else outer[0]))
    return np.array([step, *ends])
