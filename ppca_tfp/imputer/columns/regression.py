"""One column given others: a line, products of its strongest predictors, and trees for the rest."""

from typing import NamedTuple

import numpy as np

from ppca_tfp.imputer.columns import growing, ridge
from ppca_tfp.imputer.columns.predictors import Rows
from ppca_tfp.imputer.columns.trees import Bins, Growth, Trees, fit_trees
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

_MOST_MULTIPLIED, _ROWS_A_PRODUCT, _ROWS_A_SLOPE = 6, 10, 4
# Products go on from here as straight lines would.
_PRODUCT_REACH = 3.5
_GROWTH = Growth()
_SCALE_GROWTH = Growth(rate=0.25, most_rounds=40, most_depth=3, patience=4)


@record("regression")
class Regression(NamedTuple):
    """K scores, which are a number's mean or the logits of classes.

    inputs : (F,) the columns that it reads.
    multiplied : the places among them of those whose products are terms too.
    coefficients : (P, K), of 1, the inputs, their straight versions and the products.
    trees : of the inputs and the line's prediction.
    """

    inputs: Indices
    multiplied: Indices
    coefficients: Array
    trees: Trees

    def predict(self, rows: Rows, folds: Indices | None = None) -> Array:
        """Return the scores (n, K). With `folds` (n,), only the trees that held a row out count."""
        return _design(rows, self.multiplied) @ self.coefficients + self.trees.predict(
            rows.values, folds
        )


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
    multiplied = _strongest(rows.values, target, n_classes)
    design, n_inputs = _design(rows, multiplied), len(inputs)
    most_penalty = most_penalty if len(target) >= _ROWS_A_SLOPE * n_inputs else np.inf
    sizes = [1, n_inputs + rows.straight.shape[1], len(multiplied) * (len(multiplied) + 1) // 2]
    groups, most = np.repeat([0, 1, 2], sizes), np.repeat([1e-6, most_penalty, 1e9], sizes)
    most = np.minimum(most, 1e9)
    if n_classes:
        coefficients, line = ridge.fit_odds(design, target.astype(np.intp), n_classes, groups, most)
    else:
        coefficients, line = ridge.fit_line(design, target, groups, most)
    kind, bins = growing.SOFTMAX if n_classes else growing.SQUARED, Bins.of(rows.values)
    trees, held_out = fit_trees(kind, bins, target, line, _GROWTH, rng)
    model = Regression(inputs, multiplied, coefficients, trees)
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


def _design(rows: Rows, multiplied: Indices) -> Array:
    first, second = np.triu_indices(len(multiplied))
    factors = rows.values[:, multiplied].clip(-_PRODUCT_REACH, _PRODUCT_REACH)
    products = factors[:, first] * factors[:, second]
    return np.hstack([np.ones((len(factors), 1)), rows.values, rows.straight, products])


def _strongest(values: Array, target: Array, n_classes: int) -> Indices:
    """Return the places of the predictors with the largest slopes, as many as the rows allow."""
    size = min(_MOST_MULTIPLIED, int(np.sqrt(2 * len(values) / _ROWS_A_PRODUCT)))
    wanted = np.eye(n_classes)[target.astype(np.intp)] if n_classes else target[:, None]
    gram = values.T @ values + len(values) / 10 * np.eye(values.shape[1])
    slopes = np.linalg.solve(gram, values.T @ (wanted - wanted.mean(axis=0)))
    return np.sort(np.argsort(-np.square(slopes).sum(axis=1))[:size])
