"""A regression for each column, blended with the latent models as far as hidden cells show a gain.

Gaussians blur steps, products and exceptions, which trees find.
"""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.columns.predictors import Predictors
from ppca_tfp.imputer.columns.regression import Regression, Spread, fit_regression, fit_spread
from ppca_tfp.imputer.columns.trees import N_FOLDS, folds_of
from ppca_tfp.imputer.domains import by_column
from ppca_tfp.imputer.folds import HiddenCells
from ppca_tfp.imputer.members import Moments
from ppca_tfp.imputer.scores import NEGLIGIBLE_SHARE, Forecast
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices, Mask

#: A regression learns from at most this many rows, and needs this many.
MOST_ROWS, FEWEST_ROWS = 6000, 50
# The prior of the table's typical weight, and the spread of the columns' weights about that.
_PRIOR_WEIGHT, _PRIOR_SPREAD, _COLUMN_SPREAD = 0.3, 0.2, 0.2
# A correction fades out over this many standard deviations below a floor.
_FADE = 0.1
_SMALLEST_WEIGHT, _VAGUEST, _CLEAR_SCORE = 0.05, 3.0, 2.0


@record("correction")
class Correction(NamedTuple):
    """A column's regression in straight units, whose variance is `factor` · spread²."""

    model: Regression
    spread: Spread
    factor: float
    weight: float


def corrected(
    predictors: Predictors,
    corrections: dict[int, Correction],
    data: Array,
    mean: Array,
    variance: Array,
    floors: Array,
) -> Moments:
    """Blend each column's correction into the moments (C,) of the gaps in `data` (N, D).

    A line that suits a skewed column's large cells can pass far below its floor (D,) for the small
    ones, and has no say there.
    """
    rows, columns = np.nonzero(np.isnan(data))
    mean, variance, warped = mean.copy(), variance.copy(), predictors.warped(data)
    own_cells, straight = by_column(columns, data.shape[1]), predictors.straight
    # An empty row would get the prediction at the average row, which is not the average prediction.
    is_informed = np.asarray(np.isfinite(warped).any(axis=1))[rows]
    for column, own in corrections.items():
        if len(cells := own_cells[column][is_informed[own_cells[column]]]):
            given = predictors.rows(warped[rows[cells]], own.model.inputs)
            predicted = own.model.predict(given)[:, 0]
            spread = own.spread.predict(own.model, given, predicted) * straight.unit[column]
            predicted = straight.of_columns(np.array([column])).inverse(predicted)
            weight = own.weight * _relevance(variance[cells], own.factor * spread**2)
            depth = (floors[column] - predicted) / np.sqrt(variance[cells] + spread**2)
            weight *= 1 - (depth / _FADE).clip(0, 1)
            mean[cells] += weight * (predicted - mean[cells])
            variance[cells] += weight * (own.factor * spread**2 - variance[cells])
    return mean, variance


class Lesson(NamedTuple):
    """The rows that a column's model learns from, in random order, and its hidden cells.

    rows : (n,) in the table.
    places : (c,) the place of each hidden cell's row among `rows`.
    masked : (c, D) those rows, warped, as the latent models saw them.
    """

    rows: Indices
    places: Indices
    masked: Array

    @classmethod
    def of(
        cls, warped: Array, is_seen: Mask, own: Mask, masks: list[Mask], rng: np.random.Generator
    ) -> "Lesson":
        """Take the rows (N,) that show a column, and those (J, N) where each mask hides it."""
        folds, hidden = np.nonzero(own)
        # The rows of hidden cells are always among those taken.
        keys = np.where(is_seen, rng.random(len(warped)), np.inf)
        keys[hidden] = -1
        size = max(min(is_seen.sum(), MOST_ROWS), len(np.unique(hidden)))
        rows = np.argsort(keys, kind="stable")[:size]
        # Cells that were hidden together share a fold of trees, or a block would give itself away.
        keys = rng.uniform(0, N_FOLDS, len(warped))
        keys[hidden] = folds % N_FOLDS + rng.uniform(0.4, 0.5, len(hidden))
        rows = rows[np.argsort(keys[rows])]
        places = np.empty(len(warped), np.intp)
        places[rows] = np.arange(size)
        masked = warped[hidden]
        for fold, mask in enumerate(masks):
            masked[folds == fold] = np.where(
                mask[hidden[folds == fold]], np.nan, masked[folds == fold]
            )
        return cls(rows, places[hidden], masked)

    @property
    def folds(self) -> Indices:
        """The fold of trees (c,) that did not see each hidden cell."""
        return folds_of(len(self.rows))[self.places]


def fit_corrections(
    data: Array,
    predictors: Predictors,
    columns: Indices,
    hidden: HiddenCells,
    forecast: Forecast,
    rng: np.random.Generator,
) -> tuple[dict[int, Correction], Forecast]:
    """Fit to the chosen columns of a table (N, D). Also return the blend's forecast."""
    warped, straight = predictors.warped(data), predictors.straight
    is_gross = np.isnan(predictors.bent.forward(data, keep_corroborated=False))
    targets = np.where(is_gross, np.nan, straight.unfenced(data).clip(straight.low, straight.high))
    columns = columns[np.isfinite(targets[:, columns]).sum(axis=0) >= FEWEST_ROWS]
    mean, variance = forecast.mean.copy(), forecast.std**2

    def fit(job: tuple[int, np.random.Generator]) -> Correction:
        column, rng = job
        cells, own = hidden.columns == column, np.array([mask[:, column] for mask in hidden.masks])
        lesson = Lesson.of(warped, np.isfinite(targets[:, column]), own, hidden.masks, rng)
        inputs = predictors.chosen(np.delete(np.arange(data.shape[1]), column), np.array([column]))
        given, target = predictors.rows(warped[lesson.rows], inputs), targets[lesson.rows, column]
        fitted = fit_regression(given, inputs, target, 0, rng)
        spread, sizes = fit_spread(fitted, given, target, rng)
        factor = np.square(target - fitted.held_out[:, 0]).sum() / (sizes @ sizes)
        given = predictors.rows(lesson.masked, inputs)
        tried = (fitted.model.predict(given, lesson.folds) - fitted.optimism[lesson.places])[:, 0]
        mean[cells] = straight.of_columns(np.array([column])).inverse(tried)
        variance[cells] = factor * spread.predict(fitted.model, given, tried) ** 2
        return Correction(fitted.model, spread, float(factor), 0.0)

    fits = map_items(fit, list(zip(columns.tolist(), rng.spawn(len(columns)), strict=True)))
    relevance = _relevance(forecast.std**2, variance)
    steps = relevance * (hidden.errors(mean) - hidden.errors(forecast.mean))
    weights = np.zeros(data.shape[1])
    weights[columns] = _weights(steps, forecast.errors, hidden.columns, columns)
    weights[weights < _SMALLEST_WEIGHT] = 0
    # Where the latent models are right, a correction only adds noise, and flattens relations.
    weights *= steps @ forecast.errors > _CLEAR_SCORE * np.linalg.norm(steps * forecast.errors)
    left = forecast.errors - weights[hidden.columns] * steps
    # On a long table even a clear gain can be too small to pay for applying it.
    weights *= left @ left < (1 - NEGLIGIBLE_SHARE) * (forecast.errors @ forecast.errors)
    own = weights[hidden.columns] * relevance
    kept = {
        column: fitted._replace(weight=float(weights[column]))
        for column, fitted in zip(columns.tolist(), fits, strict=True)
        if weights[column]
    }
    return kept, Forecast(
        forecast.mean + own * (mean - forecast.mean),
        forecast.errors - weights[hidden.columns] * steps,
        np.sqrt((1 - own) * forecast.std**2 + own * variance),
    )


def _relevance(latent: Array, own: Array) -> Array:
    """Fade a correction out where the latent models' variance is far less, as for an exact sum."""
    return np.minimum(_VAGUEST * latent / own, 1)


def _weights(steps: Array, errors: Array, cell_columns: Indices, columns: Indices) -> Array:
    """Regress each column's errors on the steps (C,) to its correction, with partial pooling."""

    def sums(values: Array) -> Array:
        return np.bincount(cell_columns, values, columns.max(initial=0) + 1)[columns].astype(float)

    squares = sums(steps**2) + 1e-30
    own = sums(steps * errors) / squares
    # White's variance, since the largest steps come with the largest errors.
    doubt = sums((steps * (errors - steps * _PRIOR_WEIGHT)) ** 2) / squares**2
    doubt = np.where(squares > 1e-29, doubt, 1e30)
    votes = 1 / (doubt + _COLUMN_SPREAD**2)
    typical = (votes @ own + _PRIOR_WEIGHT / _PRIOR_SPREAD**2) / (votes.sum() + _PRIOR_SPREAD**-2)
    return (typical + (own - typical) * votes * _COLUMN_SPREAD**2).clip(0, 1)
