"""The probabilities of a column's levels: a regression's logits, pooled with the latent models'.

log p(class) = log share + a · (the latent models' evidence) + b · (the regression's) + constant
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_softmax, ndtri, softmax

from ppca_tfp.imputer.columns.levels import LevelMeans
from ppca_tfp.imputer.columns.predictors import Predictors, Rows
from ppca_tfp.imputer.columns.regression import Fitted, Regression, fit_regression
from ppca_tfp.imputer.factors import Factor
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices

# Of a choice's noise, the most that doubt about the coefficients may account for.
_MOST_SHARED = 0.5


@record("classifier")
class Classifier(NamedTuple):
    """A column's levels, the regression of their classes, and the means of those that share one.

    weights : (a, b).
    n_rows : that it learned from.
    """

    factor: Factor
    model: Regression
    level_means: LevelMeans | None
    weights: Array
    n_rows: int

    def evidence(self, predictors: Predictors, warped: Array) -> Array:
        """Return the regression's log p(class | row) / p(class), (n, K), for rows (n, E)."""
        rows = predictors.rows(warped, self.model.inputs)
        return self.averaged(predictors, rows, self.model.predict(rows))

    def averaged(self, predictors: Predictors, rows: Rows, logits: Array) -> Array:
        """Turn logits (n, K) at the gaps' means into evidence that averages over the gaps.

        Logits of variance v are flattened by √(1 + π v / 8) (MacKay, 1992).
        """
        flattening = np.sqrt(self._inflation(predictors, rows.variances))
        return log_softmax(logits / flattening, axis=1) - np.log(
            self.factor.class_shares.clip(1e-12)
        )

    def _inflation(self, predictors: Predictors, variances: Array) -> Array:
        """Return 1 + π v / 8, (n, 1), for inputs with these variances (n, F)."""
        n_inputs, is_bent = len(self.model.inputs), predictors.is_bent[self.model.inputs]
        slopes = self.model.coefficients[1 : 1 + n_inputs].copy()
        slopes[is_bent] += self.model.coefficients[1 + n_inputs :][: is_bent.sum()]
        # With two classes, v is the variance of the log odds.
        return 1 + np.pi / 8 * variances @ (4 * slopes.var(axis=1, keepdims=True))

    def updated(self, predictors: Predictors, shown: Array, latent: Array, drawn: Array) -> Array:
        """Return all the evidence (S n, K) on rows (n, E) whose other gaps were `drawn` (S n, E).

        The weights and the `latent` evidence (n, K) suit the rows as they were shown, and the
        regression adds what the draws tell. If that has the variance v in the logits, the rows'
        first evidence says little, and keeps only the share 1 / (1 + π v / 8).
        """
        inputs, n_draws = self.model.inputs, len(drawn) // len(shown)
        first, last = predictors.rows(shown, inputs), predictors.rows(drawn, inputs)
        before, now = (
            self.averaged(predictors, rows, self.model.predict(rows)) for rows in (first, last)
        )
        removed = (np.tile(first.variances, (n_draws, 1)) - last.variances).clip(0)
        pooled = self.weights.sum() * now + self.weights[0] * np.tile(latent - before, (n_draws, 1))
        return now + (pooled - now) / self._inflation(predictors, removed)

    def chances(self, evidence: Array, warped: Array) -> Array:
        """Return the probability (n, L) of each level, given all the evidence (n, K) on classes."""
        factor = self.factor
        of_class = softmax(np.log(factor.class_shares.clip(1e-300)) + evidence, axis=1)
        chances = np.zeros((len(warped), len(factor.shares)))
        own = self.level_means and self.level_means.evidence(warped[:, self.model.inputs])
        for k in range(of_class.shape[1]):
            levels = np.flatnonzero((factor.classes == k) & (factor.shares > 0))
            if own is not None and len(levels) > 1:
                within = softmax(np.log(factor.shares[levels]) + own[:, levels], axis=1)
                chances[:, levels] = of_class[:, [k]] * within
            else:
                chances[:, levels] = of_class[:, [k]]
        return chances

    def shocks(
        self, predictors: Predictors, warped: Array, tables: Indices, effects: Array, noise: Array
    ) -> Array:
        """Return standard normal shocks (n, K) for the rows' choices, from independent `noise`.

        The rows of one of the `tables` (n,) share its `effects` (S, F + 1, K), which stand for an
        error in the coefficients. A row of leverage h takes π h / 2 of its variance from them,
        which moves its probabilities as far as that error would, and leaves their mean as it is.
        """
        marginal = predictors.marginal(self.model.inputs)
        centred = np.nan_to_num(warped[:, self.model.inputs] - marginal.means)
        white = solve_triangular(marginal.roots[0], centred.T, lower=True).T
        white = np.insert(white, 0, 1, axis=1)
        squares = np.square(white).sum(axis=1, keepdims=True)
        shared = np.empty(noise.shape)
        for table in np.unique(tables):
            shared[tables == table] = white[tables == table] @ effects[table]
        share = np.minimum(np.pi / 2 * squares / self.n_rows, _MOST_SHARED)
        return np.sqrt(1 - share) * noise + np.sqrt(share / squares) * shared

    def drawn(self, chances: Array, shocks: Array, rng: np.random.Generator) -> Indices:
        """Pick a level (n,) by its chances (n, L): each class in turn by its shock, then within."""
        classes = self.factor.classes
        of_class = chances @ np.eye(shocks.shape[1])[classes]
        remaining = of_class[:, ::-1].cumsum(axis=1)[:, ::-1]
        is_taken = shocks < ndtri((of_class / remaining.clip(1e-300)).clip(0, 1))
        within = (chances * (classes == is_taken.argmax(axis=1)[:, None])).cumsum(axis=1)
        return (within > rng.random((len(within), 1)) * within[:, -1:]).argmax(axis=1)


def fit_classifier(
    factor: Factor,
    codes: Array,
    warped: Array,
    predictors: Predictors,
    inputs: Indices,
    rng: np.random.Generator,
    most_penalty: float = np.inf,
) -> tuple[Classifier, Fitted]:
    """Fit to the codes (n,) of rows (n, E) in random order. It trusts its own regression alone."""
    levels, n_classes = codes.astype(np.intp), len(factor.class_shares)
    given = predictors.rows(warped, inputs)
    fitted = fit_regression(
        given, inputs, factor.classes[levels].astype(np.float64), n_classes, rng, most_penalty
    )
    means = None
    if factor.has_shared_classes:
        means = LevelMeans.of(warped[:, inputs], levels, len(factor.shares))
    return Classifier(factor, fitted.model, means, np.array([0.0, 1.0]), len(codes)), fitted
