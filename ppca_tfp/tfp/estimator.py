"""An estimator for a TFP program of one's own."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.imputing_model import PredictiveModel
from ppca_tfp.gaussian.table import Table
from ppca_tfp.tfp.posterior import Encoder, SharedPosterior
from ppca_tfp.typing import Array, Seed, TableLike

if TYPE_CHECKING:
    from ppca_tfp.tfp.compiled import Compiled
    from ppca_tfp.tfp.predictive import Predictive


class JointModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PredictiveModel):
    """Fit a TFP program to a table with gaps, and answer from the program's own likelihood."""

    _shared_: SharedPosterior
    _sampled_: SharedPosterior | None
    _encoder_: Encoder
    _block_rows_: int

    def __init__(
        self,
        joint: Any,
        method: str = "vi",
        *,
        surrogate: Any = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.joint = joint
        self.method = method
        self.surrogate = surrogate
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    def transform(self, X: TableLike) -> Array:
        """Return the posterior means of each row's own variables, side by side, (N, width)."""
        data = self._new_rows(X)
        return self._predictive.latent_means(data)

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_rows(X)
        return self._predictive.log_densities(data, self._shared_.mean)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        from ppca_tfp.tfp import fitting
        from ppca_tfp.tfp.compiled import Compiled
        from ppca_tfp.tfp.program import Program

        check_choice("method", self.method, ("vi", "hmc"))
        typical = np.nanquantile(table.data, 0.5, axis=0, method="lower")
        self._compiled = Compiled(Program(self.joint, table.n_columns), typical)
        with self._controls(10_000, 1e-4) as controls:
            fit = fitting.fit_variational(
                self._compiled, table.data, self._schema_.labels, self.surrogate, rng, controls
            )
        self._shared_, _, self._encoder_ = fit.parameters
        self._sampled_, self._block_rows_ = None, fitting.batch_rows(table.n_rows)
        self._record(fit)

    @property
    def _predictive(self) -> "Predictive":
        from ppca_tfp.tfp.predictive import Predictive

        return Predictive(
            self._compiled, self._shared_, self._sampled_, self._encoder_, self._block_rows_
        )

    def _fill(self, data: Array) -> Array:
        return np.where(np.isnan(data), self._predictive.moments(data)[0], data)

    def _std(self, data: Array) -> Array:
        return np.where(np.isnan(data), np.sqrt(self._predictive.moments(data)[1]), 0)

    def _quantiles(self, data: Array, levels: list[float]) -> Array:
        return self._predictive.interval(data, levels[0])

    def _draw_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        return self._predictive.draw_gaps(data, n_draws, rng)

    def _draw_rows(self, n_rows: int, rng: np.random.Generator) -> Array:
        return self._predictive.draw_rows(n_rows, rng)
