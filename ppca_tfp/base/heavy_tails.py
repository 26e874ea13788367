"""The answers that change under `likelihood="student_t"`, and the one that it adds."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between
from ppca_tfp.base.calibrated_model import CalibratedModel
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.trimming import TrimmingModel, dense
from ppca_tfp.data import frames
from ppca_tfp.data.measured import plain_table
from ppca_tfp.data.readings import Readings
from ppca_tfp.data.rows import Rows
from ppca_tfp.gaussian import outliers, sampling
from ppca_tfp.gaussian.anomaly import anomaly_scores
from ppca_tfp.likelihoods.student_t import USUAL_TAILS
from ppca_tfp.typing import Array, TableLike


class HeavyTailedModel(TrimmingModel, AnomalyModel):
    """A model whose noise may be Student's t, so that it discounts single cells."""

    @property
    def degrees_of_freedom_(self) -> float:
        """ν, from 1 to 100, which the "student_t" columns share. Infinite if there are none."""
        self._require_fit()
        return np.inf if self._tails_ is None else self._tails_.degrees

    def outlier_cells(self, X: TableLike, threshold: float = 4.0) -> TableLike:
        """Flag the outlying cells of `X` (N, D). It requires `likelihood="student_t"`.

        A flagged cell lies over `threshold` standard deviations from what the rest of its row
        predicts. The standard deviation includes the prediction error, the noise of non-outlying
        cells and any known error. At 4, about one cell in 10,000 is flagged in clean Gaussian data.
        A censored value is flagged only if its limit lies that far away.
        """
        threshold = check_between("threshold", threshold, 0)
        data = self._new_source(X)
        if (tails := self.density_.tails) is None:
            raise ValueError(
                f"This {type(self).__name__} has Gaussian noise, so it trusts every cell, and "
                "outliers may have distorted its fit. Fit it with likelihood='student_t'."
            )
        # Under lighter tails, a bad cell would pull its row's good ones away from their prediction.
        judge = replace(self.density_, tails=np.where(tails > 0, USUAL_TAILS, 0.0))
        marks: Any = outliers.outlier_cells(judge, data, threshold)
        return frames.like(plain_table(X), marks)

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        if self._tails_ is None:
            return super().score_samples(X)
        return outliers.log_density(self._of_all_cells().density_, self._new_source(X))

    def anomaly_score(self, X: TableLike) -> Array:
        """Return -log₁₀ of the probability of a less likely row under the model, (N,).

        About one row in 1,000 from the model scores above 3. Unlike `score_samples`, this can be
        compared between rows with different gaps. Under "student_t" the reference distribution has
        Gaussian noise, so a single outlier gives its row a high score.
        """
        if self._tails_ is None:
            return super().anomaly_score(X)
        data = self._new_source(X)
        return anomaly_scores(replace(self.density_, tails=None), data, self._training(data))

    def distribution(self) -> Any:
        """Return the fitted density of one row as a TFP distribution. It needs Gaussian noise."""
        self._refuse_tails("distribution", "Call joint_distribution, which keeps z.")
        return super().distribution()

    def joint_distribution(self, n_rows: int) -> Any:
        """Return the fitted model of `n_rows` rows and their latent variables as a TFP joint."""
        return super(HeavyTailedModel, self._of_all_cells()).joint_distribution(n_rows)

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        if self._tails_ is not None or self._heavy_columns(X) is not None:
            raise ValueError(
                "partial_fit needs Gaussian noise. For likelihood='student_t' on a table that is "
                "too large for memory, give fit a memory map or a Dask collection."
            )
        return super().partial_fit(X, y, sample_weight)

    def _require_gaussian_noise(self, call: str) -> None:
        self._refuse_tails(call, "Give JointModel a program from joints.student_t.")

    def _refuse_tails(self, call: str, advice: str) -> None:
        if self._tails_ is not None:
            raise ValueError(
                f"{call} needs Gaussian noise, but this {type(self).__name__} was fitted with "
                f"likelihood='student_t'. {advice}"
            )

    def _of_all_cells(self) -> Self:
        """Return a model whose `density_` has the t noise of all cells, gross ones included."""
        if self._tails_ is None:
            return self
        twin = copy.copy(self)
        twin.density_ = self._tails_.of(self.density_)
        return twin

    def _new_source(self, X: TableLike) -> Array | Rows:
        source = super()._new_source(X)
        return source if self._tails_ is None else dense(source)

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        return super(HeavyTailedModel, self._of_all_cells())._draw_rows(n_rows, rng)

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        """The rows to test on have no gross cell, so Gaussian noise serves here and in `_refit`."""
        if self._tails_ is None:
            return super()._draw_underlying(rows, rng)
        return sampling.sample_underlying(replace(self.density_, tails=None), rows, rng)

    def _refit(self, rows: Array, labels: np.ndarray | None, weights: Array) -> CalibratedModel:
        twin = copy.copy(self)
        twin.likelihood = self.likelihood if self._tails_ is None else "gaussian"
        return super(HeavyTailedModel, twin)._refit(rows, labels, weights)
