"""The calls that judge a row by a fitted density, and a density by its rows."""

import numpy as np

from ppca_tfp.base.continuing import StreamingModel
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian.anomaly import Training, anomaly_scores
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.eigen import RESOLUTION
from ppca_tfp.selection import criteria
from ppca_tfp.typing import Array, TableLike


class AnomalyModel(StreamingModel):
    """A model of one Gaussian or a few separate ones, whose tails are therefore known."""

    def anomaly_score(self, X: TableLike) -> Array:
        """Return -log₁₀ of the probability of a less likely row under the model, (N,).

        About one row in 1,000 from the model scores above 3. Unlike `score_samples`, this can be
        compared between rows with different gaps.
        """
        data = self._new_source(X)
        return anomaly_scores(self.density_, data, self._training(data))

    def _training(self, data: Array | Rows) -> Training | None:
        """Describe the rows behind the parameters, unless those were given.

        A fit leans towards its own rows, which would hide its outliers if they were judged as new
        ones. The table is known again by its columns' counts and means.
        """
        if not hasattr(self, "_memory_"):
            return None
        marginals = self._marginals_
        is_same = len(data) >= marginals.counts.max() and not isinstance(data, PartlyKnown)
        if is_same:
            table = Table(data)
            is_same = np.array_equal(table.counts, marginals.counts) and bool(
                (np.square(table.mean - marginals.mean) <= RESOLUTION * marginals.variance).all()
            )
        return Training(self._memory_.counts, self._n_noise_variances(), is_scored=is_same)

    def _n_noise_variances(self) -> int:
        """How many the fit learned."""
        return self.density_.n_columns


class CountedModel(DensityModel):
    """A model whose free parameters can be counted."""

    def bic(self, X: TableLike) -> float:
        """Return the Bayesian information criterion on `X`. Lower is better."""
        scores = np.asarray(self.score_samples(X))
        return criteria.bic(scores.sum(), self._count_parameters(), len(scores))

    def _count_parameters(self) -> int:
        raise NotImplementedError
