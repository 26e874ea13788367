"""The calls that every model with a fitted density answers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between, check_count, generator
from ppca_tfp.base.imputing_model import ImputingModel
from ppca_tfp.data import frames, sources
from ppca_tfp.data.rows import as_rows
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.calibration import Calibration
from ppca_tfp.gaussian.cells import cell_moments
from ppca_tfp.gaussian.density import Density
from ppca_tfp.limits import check_size
from ppca_tfp.selection.calibration import Marginals, by_leverage
from ppca_tfp.typing import Array, Mask, Seed, TableLike

# Past K D M² of this, a row with gaps is so slow that saving a model must not wait for hundreds.
_MOST_TESTED_PRODUCTS = 2**25


class DensityModel(ImputingModel):
    """A model whose `_fit` leaves a `Density` in `density_`, in the data's own units."""

    density_: Density

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_source(X)
        return predict.log_density(self.density_, data)

    def score(self, X: TableLike, y: object = None) -> float:
        """Return the mean of `score_samples`."""
        return float(np.asarray(self.score_samples(X)).mean())

    def impute(self, X: TableLike) -> TableLike:
        """Return a copy of `X` (N, D) with each gap filled by its calibrated posterior mean."""
        data = self._new_rows(X)
        return frames.like(X, predict.impute(self.density_, data, self._calibration))

    def impute_std(self, X: TableLike) -> TableLike:
        """Return the predictive standard deviation of each gap, and 0 where observed, (N, D)."""
        data = self._new_rows(X)
        return frames.like(X, predict.impute_std(self.density_, data, self._calibration))

    def impute_interval(self, X: TableLike, level: float = 0.9) -> tuple[TableLike, TableLike]:
        """Return `(low, high)`, each (N, D): the central interval holding `level` of each gap.

        Both ends equal the cell where it is observed.
        """
        tail = (1 - check_between("level", level, 0, 1)) / 2
        data = self._new_rows(X)
        levels = [tail, 1 - tail]
        low, high = predict.impute_quantiles(self.density_, data, levels, self._calibration)
        return frames.like(X, low), frames.like(X, high)

    def predict_cells(
        self, X: TableLike, rows: ArrayLike, columns: ArrayLike
    ) -> tuple[Array, Array]:
        """Return `impute` and `impute_std` at the positions (rows[i], columns[i]) alone.

        A table from `observed` is not made dense. An observed cell gives its value and 0.
        """
        data = self._new_source(X)
        rows, columns = sources.check_cells(rows, columns, data.shape)
        calibration = self._calibration
        mean, variance = cell_moments(self.density_, calibration.winsorised(data), rows, columns)
        mean, variance = calibration.mean(mean, columns), calibration.variance(variance, columns)
        known = as_rows(data).lookup(rows, columns)
        is_gap = np.isnan(known)
        return np.where(is_gap, mean, known), np.sqrt(variance) * is_gap

    def sample_imputations(
        self, X: TableLike, n_draws: int = 5, random_state: Seed = None
    ) -> Array | list[pd.DataFrame]:
        """Complete `X` several times, drawing each row's gaps jointly.

        Returns an array (n_draws, N, D), or a list of DataFrames if `X` is one.
        """
        data = self._new_rows(X)
        n_draws = check_count("n_draws", n_draws, 1)
        check_size("These draws", (n_draws, *data.shape), "Ask for fewer draws at a time.")
        rng = self._generator(random_state, "imputations")
        draws = sampling.sample_gaps(self.density_, data, n_draws, rng, self._calibration)
        return [frames.like(X, draw) for draw in draws] if isinstance(X, pd.DataFrame) else draws

    def sample(self, n: int = 1, random_state: Seed = None) -> Array:
        """Draw `n` independent synthetic rows, (n, D)."""
        self._require_fit()
        n = check_count("n", n, 0)
        check_size("This sample", (n, self.n_features_in_), "Ask for fewer rows at a time.")
        return sampling.sample(self.density_, n, self._generator(random_state, "sample"))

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

    def _gap_moments(self, data: Array, chosen: Mask) -> tuple[Array, Array]:
        return predict.gap_moments(self.density_, data, chosen)

    def _n_coefficients(self) -> int:
        return self.density_.n_clusters * (self.density_.rank + 1)

    def _is_too_slow_to_test(self) -> bool:
        return self.density_.loadings.size * self.density_.rank > _MOST_TESTED_PRODUCTS

    def _untested(self, marginals: Marginals) -> Calibration:
        return by_leverage(marginals, self._n_coefficients(), self.density_.variance)

    def _generator(self, random_state: Seed, purpose: str) -> np.random.Generator:
        return generator(self.random_state if random_state is None else random_state, purpose)
