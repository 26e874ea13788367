"""The calls that every model with a fitted density answers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_count
from ppca_tfp.base.calibrated_model import CalibratedModel
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.data import sources
from ppca_tfp.data.readings import PartlyKnown, Readings
from ppca_tfp.data.rows import as_rows
from ppca_tfp.data.weighted import checked_weights
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.density import Density
from ppca_tfp.selection.calibration import Marginals, by_leverage
from ppca_tfp.typing import Array, Mask, TableLike

# Past K D M² of this, a row with gaps is so slow that saving a model must not wait for hundreds.
_MOST_TESTED_PRODUCTS = 2**25


class DensityModel(CalibratedModel, PredictiveModel):
    """A model whose `_fit` leaves a `Density` in `density_`, in the data's own units."""

    density_: Density

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_source(X)
        return predict.log_density(self.density_, data)

    def score(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of `score_samples`, weighted by any `sample_weight` (N,)."""
        scores = np.asarray(self.score_samples(X))
        return float(np.average(scores, weights=checked_weights(sample_weight, len(scores))))

    def predict_cells(
        self, X: TableLike, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[Array, Array]:
        """Return `impute` and `impute_std` at the positions (rows[i], columns[i]) alone.

        A table from `observed` is not made dense. An observed cell gives its value and 0.
        """
        data = self._new_source(X)
        rows, columns = sources.check_cells(rows, columns, data.shape)
        if isinstance(data, PartlyKnown):
            distinct, places = np.unique(rows, return_inverse=True)
            some: Any = data.readings(distinct).table()
            return self._fill(some)[places, columns], self._std(some)[places, columns]
        calibration = self._calibration
        mean, variance = predict.cell_moments(
            self._density, calibration.winsorised(data), rows, columns
        )
        mean, variance = calibration.mean(mean, columns), calibration.variance(variance, columns)
        known = as_rows(data).lookup(rows, columns)
        is_gap = np.isnan(known)
        return np.where(is_gap, mean, known), np.sqrt(variance) * is_gap

    def distribution(self) -> Any:
        """Return the fitted density of one row as a TFP distribution."""
        from ppca_tfp.joints import fitted

        self._require_fit()
        return fitted.marginal(self.density_)

    def joint_distribution(self, n_rows: int) -> Any:
        """Return the fitted model of `n_rows` rows and their latent variables as a TFP joint."""
        from ppca_tfp.joints import fitted

        self._require_fit()
        return fitted.generative(self.density_, check_count("n_rows", n_rows, 1))

    @property
    def _density(self) -> Density:
        """What gaps and new rows are drawn from: `density_`, with any better prior on z."""
        return self.density_

    def _fill(self, data: Array) -> Array:
        return predict.impute(self._density, data, self._calibration)

    def _std(self, data: Array) -> Array:
        return predict.impute_std(self._density, data, self._calibration)

    def _quantiles(self, data: Array, levels: list[float]) -> Array:
        return predict.impute_quantiles(self._density, data, levels, self._calibration)

    def _draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        return sampling.sample_gaps(self._density, data, n_draws, rng, self._calibration)

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        return sampling.sample(self._density, n_rows, rng)

    def _draw_given(self, table: pd.DataFrame, rng: np.random.Generator) -> Array:
        return sampling.sample_gaps(self._density, self._new_rows(table), 1, rng)[0]

    def _draw_underlying(self, rows: Readings, rng: np.random.Generator) -> Array:
        return sampling.sample_underlying(self._density, rows, rng)

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, Array]:
        return predict.gap_moments(self._density, data, chosen)

    def _n_coefficients(self) -> int:
        return self.density_.n_clusters * (self.density_.rank + 1)

    def _is_too_slow_to_test(self) -> bool:
        return self.density_.loadings.size * self.density_.rank > _MOST_TESTED_PRODUCTS

    def _untested(self, marginals: Marginals) -> Calibration:
        return by_leverage(marginals, self._n_coefficients(), self.density_.variance)
