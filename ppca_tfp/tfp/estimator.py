"""An estimator for a TFP program of one's own."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.posterior_model import Draws, PosteriorModel, thinned
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_sampled_cells
from ppca_tfp.tfp.posterior import KEPT_DRAWS, Encoder, Response, SharedPosterior, typical_cells
from ppca_tfp.typing import Array, Seed, TableLike

if TYPE_CHECKING:
    from ppca_tfp.tfp.compiled import Compiled
    from ppca_tfp.tfp.predictive import Predictive


class JointModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PosteriorModel):
    """Fit a TFP program to a table with gaps, and predict with the program's own likelihood.

    Parameters
    ----------
    joint : takes `(n_rows, n_columns)` to a `JointDistributionCoroutineAutoBatched`, whose "x" is
        the table in its own units. A variable with an axis of `n_rows` belongs to the rows, and the
        others are shared. Given the shared ones, rows must be independent and identically
        distributed.
    method : "vi", or "hmc" to go on from there by `tfp.mcmc`, for up to 20,000 cells.
    surrogate : a trainable TFP joint over the shared variables, or a function that builds one from
        a dict of their starting values. By default, independent normals in unconstrained space.
    max_iter : the maximum number of steps; by default 10,000, or 2,000 draws a chain for "hmc".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell; by
        default 1e-4. For "hmc", how far R-hat may exceed 1: 0.02.

    Attributes
    ----------
    shapes_ : each latent variable's shape, with None for an axis of rows.
    draws_ : posterior draws of each shared variable, by draw and chain; 400 of them after "vi".
        Where the joint leaves a rotation free, HMC's draws are rotated to match the variational
        fit.
    history_ : the ELBO per observed cell, by step; for "hmc", the log density.
    """

    _arguments_that_are_code = ("joint", "surrogate")

    shapes_: dict[str, tuple[int | None, ...]]
    _shared_: SharedPosterior
    _chains_: Array | None
    _encoder_: Encoder
    _response_: Response
    _block_rows_: int
    _compiled: "Compiled | None" = None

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

    @property
    def draws_(self) -> dict[str, Array]:
        """Posterior draws of the shared variables, each (draws, chains, ...)."""
        self._require_fit()
        chains = self._chains_
        if chains is None:
            chains = self._predictive.draw_shared(KEPT_DRAWS, np.random.default_rng(0))[:, None]
        return self._program().shared_draws(chains)

    @property
    def _n_features_out(self) -> int:
        return sum(prod(filter(None, shape)) for shape in self.shapes_.values() if None in shape)

    def transform(self, X: TableLike) -> Array:
        """Return the posterior means of each row's own variables, side by side, (N, width)."""
        data = self._new_rows(X)
        if not self._n_features_out:
            raise ValueError(
                "No variable of this joint belongs to rows, so they have no coordinates."
            )
        return self._predictive.latent_means(data, self._n_features_out)

    def score_samples(self, X: TableLike) -> Array:
        """Return the log density of each row's observed cells, (N,); 0 for an empty row."""
        data = self._new_rows(X)
        return self._predictive.log_densities(data)

    def score(self, X: TableLike, y: object = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        from ppca_tfp.inference.minibatch import batch_rows
        from ppca_tfp.tfp import fitting, sampler
        from ppca_tfp.tfp.compiled import Compiled

        check_choice("method", self.method, ("vi", "hmc"))
        if self.method == "hmc":
            check_sampled_cells(table.data.shape, table.n_rows)
        self._compiled = compiled = Compiled(self.joint, typical_cells(table.data))
        problem = compiled, table.data, self._schema_.labels, self.surrogate, rng
        fit: Fit[Any]
        with self._controls(*(10_000, 1e-4) if self.method == "vi" else (2000, 0.02)) as controls:
            usual = Controls(10_000, 1e-4, controls.report)
            fit = fitting.fit_variational(*problem, controls if self.method == "vi" else usual)
            self._shared_, _, self._encoder_, self._response_ = fit.parameters
            self._chains_ = None
            if self.method == "hmc":
                fit = sampler.sample_posterior(compiled, table.data, fit.parameters, rng, controls)
                self._chains_ = fit.parameters.draws
        self.shapes_, self._block_rows_ = compiled.program.shapes, batch_rows(table.n_rows)
        self._record(fit)

    def _new_rows(self, X: TableLike) -> Array:
        from ppca_tfp.tfp.checks import check_support

        data = super()._new_rows(X)
        local = self._encoder_.matrix[-1]
        check_support(self._program(), self._shared_.mean, local, data, self._schema_.labels)
        return data

    def _program(self) -> "Compiled":
        """Compile the joint if this model was loaded. It must be the one that was fitted."""
        from ppca_tfp.tfp.compiled import Compiled

        if self._compiled is None or self._compiled.program.joint is not self.joint:
            compiled = Compiled(self.joint, self._encoder_.centre)
            if compiled.program.shapes != self.shapes_ or list(compiled.program.shapes) != list(
                self.shapes_
            ):
                raise ValueError(
                    f"This model was fitted with the variables {self.shapes_}, but its joint now "
                    f"has {compiled.program.shapes}. Give the same joint, or fit again."
                )
            self._compiled = compiled
        return self._compiled

    @property
    def _predictive(self) -> "Predictive":
        from ppca_tfp.tfp.predictive import Predictive

        return Predictive(
            self._program(),
            self._shared_,
            self._response_,
            self._chains_,
            self._encoder_,
            self._block_rows_,
        )

    def _posterior_draws(self, n_draws: int, rng: np.random.Generator) -> Draws:
        from ppca_tfp.inference.tensorflow import new_seed

        if self._chains_ is None:
            shared = self._predictive.draw_shared(n_draws, rng)[None]
        else:
            shared = self._chains_[thinned(len(self._chains_), n_draws)].swapaxes(0, 1)
        compiled, scorers = self._program(), dict[int, Callable[[Array], Array]]()

        def log_densities(place: Any, data: Array) -> Array:
            # The scorer holds its table, so no other can come to have that identity.
            if id(data) not in scorers:
                scorers[id(data)] = self._predictive.scorer(data)
            return scorers[id(data)](shared[place])

        return Draws(
            compiled.shared_draws(shared),
            compiled.program.axis_names,
            log_densities,
            lambda place, n, rng: compiled.new_rows(shared[place], n, new_seed(rng)).numpy(),
            most_scored=KEPT_DRAWS if compiled.program.n_local else None,
        )

    def _restore_code(self, joint: Any) -> None:
        if joint is None:
            raise ValueError(
                "A model file holds no code. Pass this model's joint: load(path, joint=...)."
            )
        self.joint = joint
        self._program()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_compiled"
        }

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
