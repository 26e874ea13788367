"""One column given others: a line, products of its strongest predictors, and trees for the rest."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ppca_tfp.imputer.columns import growing, ridge
from ppca_tfp.imputer.columns.predictors import Rows
from ppca_tfp.imputer.columns.trees import Bins, Growth, Trees, fit_trees
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_MOST_MULTIPLIED, _ROWS_A_PRODUCT, _ROWS_A_SLOPE = 6, 10, 4
# Products are used if one is clearly needed, and then so is any other that seems to help.
_CLEAR_SCORE, _JOINING_SCORE = 3.0, 1.0
# In standard deviations. The rounding keeps any one row's value out of the model.
_MOST_REACH, _REACH_STEP = 3.5, 0.25
_GROWTH = Growth()
_SCALE_GROWTH = Growth(rate=0.25, most_rounds=40, most_depth=3, patience=4)


@record("regression")
class Regression(NamedTuple):
    """K scores, which are a number's mean or the logits of classes.

    inputs : (F,) the columns that it reads.
    pairs : (2, Q) the places among them of those whose products are terms too.
    reach : (2, F) their ranges in the rows that it learned from. The products stop growing there,
        since a parabola is a poor guide beyond its data.
    coefficients : (P, K), of 1, the inputs, their straight versions and the products.
    trees : of the inputs, fitted to what the line leaves.
    """

    inputs: Indices
    pairs: Indices
    reach: Array
    coefficients: Array
    trees: Trees

    def predict(self, rows: Rows, folds: Indices | None = None) -> Array:
        """Return the scores (n, K). With `folds` (n,), only the trees that held a row out count."""
        line = _design(rows, self.pairs, self.reach) @ self.coefficients
        return line + self.trees.predict(rows.values, folds)


@record("spread")
class Spread(NamedTuple):
    """log E|residual| = level + trees(inputs, mean, the variance that the inputs' gaps add)."""

    level: float
    trees: Trees

    def predict(self, model: Regression, rows: Rows, mean: Array) -> Array:
        """Return the mean absolute error (n,) of a model's predictions `mean` (n,)."""
        features = np.hstack([rows.values, _summaries(model, rows, mean)])
        return np.exp(self.level + self.trees.predict(features)[:, 0])


class Fitted(NamedTuple):
    """A model, its rows' bins and held-out scores (N, K), and the line's optimism (N, K)."""

    model: Regression
    bins: Bins
    held_out: Array
    optimism: Array


def fit_regression(
    rows: Rows,
    inputs: Indices,
    target: Array,
    n_classes: int,
    rng: np.random.Generator,
    most_penalty: float = np.inf,
) -> Fitted:
    """Fit to rows in random order. `n_classes` is 0 for a number, in standard deviations.

    `most_penalty` caps the shrinkage of the inputs' slopes, if there are rows enough.
    """
    is_ample = len(target) >= _ROWS_A_SLOPE * len(inputs)
    reach = _reach(rows.values)

    def fit(pairs: Indices) -> tuple[Array, Array, Array]:
        design = _design(rows, pairs, reach)
        sizes = [1, design.shape[1] - 1 - pairs.shape[1], pairs.shape[1]]
        groups = np.repeat([0, 1, 2], sizes)
        most = np.array([1e-6, min(most_penalty if is_ample else np.inf, 1e9), 1e9])[groups]
        if n_classes:
            return design, *ridge.fit_odds(design, target.astype(np.intp), n_classes, groups, most)
        return design, *ridge.fit_line(design, target, groups, most)

    design, coefficients, line = fit(pairs := np.empty((2, 0), np.intp))
    scores = design @ coefficients
    residuals = (
        np.eye(n_classes)[target.astype(np.intp)] - softmax(scores, axis=1)
        if n_classes
        else target[:, None] - scores
    )
    if (pairs := _telling_pairs(rows, reach, design, coefficients, residuals)).size:
        design, coefficients, line = fit(pairs)
    kind, bins = growing.SOFTMAX if n_classes else growing.SQUARED, Bins.of(rows.values)
    trees, held_out = fit_trees(kind, bins, target, line, _GROWTH, rng)
    model = Regression(inputs, pairs, reach, coefficients, trees)
    return Fitted(model, bins, held_out, design @ coefficients - line)


def fit_spread(
    fitted: Fitted, rows: Rows, target: Array, rng: np.random.Generator
) -> tuple[Spread, Array]:
    """Fit to the held-out errors of a number. Also return the held-out spread (N,)."""
    mean = fitted.held_out[:, 0]
    sizes = np.abs(target - mean)
    level = float(np.log(sizes.mean() + 1e-12))
    more = Bins.of(_summaries(fitted.model, rows, mean))
    bins = Bins(*map(np.concatenate, zip(fitted.bins, more, strict=True)))
    start = np.full((len(mean), 1), level)
    trees, held_out = fit_trees(growing.SCALE, bins, sizes, start, _SCALE_GROWTH, rng)
    return Spread(level, trees), np.exp(held_out[:, 0])


def _summaries(model: Regression, rows: Rows, mean: Array) -> Array:
    slopes = model.coefficients[1 : 1 + len(model.inputs), 0]
    return np.column_stack([mean, rows.variances @ slopes**2])


def _reach(values: Array) -> Array:
    steps = np.array([np.floor(values.min(0) / _REACH_STEP), np.ceil(values.max(0) / _REACH_STEP)])
    return (_REACH_STEP * steps).clip(-_MOST_REACH, _MOST_REACH)


def _design(rows: Rows, pairs: Indices, reach: Array) -> Array:
    ones = np.ones((len(rows.values), 1))
    return np.hstack([ones, rows.values, rows.straight, _products(rows, pairs, reach)])


def _products(rows: Rows, pairs: Indices, reach: Array) -> Array:
    first, second = (rows.values[:, own].clip(*reach[:, own]) for own in pairs)
    return first * second


def _telling_pairs(
    rows: Rows, reach: Array, design: Array, coefficients: Array, residuals: Array
) -> Indices:
    """Test products of the strongest inputs against a line's residuals (N, K), by their scores."""
    strength = np.square(coefficients[1 : 1 + rows.values.shape[1]]).sum(axis=1)
    size = min(_MOST_MULTIPLIED, int(np.sqrt(2 * len(design) / _ROWS_A_PRODUCT)))
    strongest = np.sort(np.argsort(-strength)[:size])
    pairs = strongest[np.array(np.triu_indices(len(strongest)))]
    products, gram = _products(rows, pairs, reach), design.T @ design + np.eye(design.shape[1])
    products -= design @ np.linalg.solve(gram, design.T @ products)
    # White's variance. The floor passes over a product that the line already holds.
    variances = (products**2).T @ residuals**2 + np.mean(residuals**2, axis=0) + 1e-300
    scores = np.abs(products.T @ residuals / np.sqrt(variances)).max(axis=1)
    return pairs[:, (scores > _JOINING_SCORE) & (scores.max(initial=0) > _CLEAR_SCORE)]
