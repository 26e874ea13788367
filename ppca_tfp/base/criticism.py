"""The calls that judge a row by a fitted density, and a density by its rows."""

import numpy as np

from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.gaussian.anomaly import anomaly_scores
from ppca_tfp.selection import criteria
from ppca_tfp.typing import Array, TableLike


class AnomalyModel(DensityModel):
    """A model of one Gaussian or a few separate ones, whose tails are therefore known."""

    def anomaly_score(self, X: TableLike) -> Array:
        """Return -log₁₀ of the probability of a less likely row under the model, (N,).

        About one row in 1,000 from the model scores above 3. Unlike `score_samples`, this can be
        compared between rows with different gaps.
        """
        data = self._new_source(X)
        return anomaly_scores(self.density_, data)


class CountedModel(DensityModel):
    """A model whose free parameters can be counted."""

    def bic(self, X: TableLike) -> float:
        """Return the Bayesian information criterion on `X`. Lower is better."""
        scores = np.asarray(self.score_samples(X))
        return criteria.bic(scores.sum(), self._count_parameters(), len(scores))

    def _count_parameters(self) -> int:
        raise NotImplementedError
