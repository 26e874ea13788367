"""Bayesian principal component analysis (Bishop, 1998 and 1999), which finds its own dimension."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import polygamma

from ppca_tfp.arguments import check_choice
from ppca_tfp.base.report import Tables
from ppca_tfp.base.warning import warn
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.statistics import maximise
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.stepwise import Memory, blended_statistics
from ppca_tfp.limits import check_size
from ppca_tfp.linear.bayesian_pca.error_bars import cost_of_uncertain_cells, laplace_posterior
from ppca_tfp.linear.bayesian_pca.evidence import fit_evidence
from ppca_tfp.linear.bayesian_pca.priors import expected_squares
from ppca_tfp.linear.bayesian_pca.stream import supported_posterior, with_spare_columns
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.linear.columns import DistinctColumns
from ppca_tfp.linear.covariates.model import CovariateModel
from ppca_tfp.linear.dimension import MOST_COMPONENTS
from ppca_tfp.linear.model import check_rank, largest_rank
from ppca_tfp.linear.starts import PILOT
from ppca_tfp.linear.variational_model import (
    TFP_METHODS,
    LinearPosterior,
)
from ppca_tfp.typing import Array, Factor, Likelihood, Seed, TableLike


class BayesianPCA(CovariateModel):
    """PPCA with a prior w_m ~ N(0, I / α_m) on each column of W, which can switch it off.

    Predictions include the uncertainty in W and μ.

    Parameters
    ----------
    max_components : the maximum number of components, from 1 to min(N, D) - 1. The default is that
        upper limit, but at most 64.
    method : "vb" (conjugate variational Bayes; "auto" means this), "em" (the evidence
        approximation), "vi" (`tfp.vi`) or "hmc" (`tfp.mcmc`, for small tables).
    priors : for "vi" and "hmc", TFP distributions to use in place of the default priors of
        "precision", "mean" and "noise_variance", in the data's units.
    likelihood : "student_t" uses heavy-tailed noise, which downweights outlying cells; see
        `outlier_cells` and `degrees_of_freedom_`. "poisson", "bernoulli", "ordinal" and
        "categorical" model discrete columns through continuous underlying values, which the
        attributes then describe; see `underlying_columns_`. A mapping sets it per column. By
        default a frame's text and categories are "categorical", or "ordinal" if ordered. Booleans
        beside a discrete column are "bernoulli", and all else is "gaussian".
    covariates : the labels or positions of columns to condition on, such as batch or age. Their
        linear effects are fitted with the model: see `effects_`, `effects_std_`, `remove_effects`.
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps. By default 1,000; 10,000 for "vi"; 2,000 draws a chain
        for "hmc".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell. By
        default 1e-4, or 1e-8 for "vb" and "em" without gaps. For "hmc", how far R-hat may exceed 1:
        0.02.
    warm_start : let "vb" or "em" continue from the current fit, without adding components.

    Attributes
    ----------
    n_components_ : the number of components that the data support, which may be 0.
    precisions_ : α, (M,), in standardised units under `scale=True`.
    loadings_std_, mean_std_ : posterior standard deviations, (D, M) and (D,): of the draws for
        "hmc", and otherwise by Laplace's method with z integrated out.
    history_ : the method's objective per observed cell, by step; the ELBO for "vb" and "vi".
    method_ : the method that ran last; "em" once `partial_fit` has added a batch.
    diagnostics_ : for "hmc", a table of the posterior mean, std, R-hat and effective sample size
        of σ², the covariance's leading eigenvalues and diagonal, μ and the aligned loadings. They
        are those of the centred columns, standardised under `scale=True`.
    n_divergences_ : for "hmc", the draws whose paths diverged. Any at all make `converged_` false.
    draws_ : for "hmc", "loadings", "mean" and "noise_variance" by draw and chain, in the data's
        units. These loadings have all `max_components` columns, in no fixed rotation.
    """

    _sampled_std_: Array
    _unpruned_density_: Density
    _has_uncertain_cells_: bool = False

    def __init__(
        self,
        max_components: int | None = None,
        *,
        method: str = "auto",
        priors: Mapping[str, Any] | None = None,
        likelihood: Likelihood = "auto",
        covariates: Any = None,
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.max_components = max_components
        self.method = method
        self.priors = priors
        self.likelihood = likelihood
        self.covariates = covariates
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    @property
    def precisions_(self) -> Array:
        """α = D / E|w_m|², (M,)."""
        return 1 / np.mean(expected_squares(self.density_)[:, :-1] / self.scale_[:, None] ** 2, 0)

    @property
    def loadings_std_(self) -> Array:
        """The posterior standard deviation of each entry of W, (D, M)."""
        return self._coefficient_std()[:, :-1]

    @property
    def mean_std_(self) -> Array:
        """The posterior standard deviation of each entry of μ, (D,)."""
        return self._coefficient_std()[:, -1]

    def _tables(self, X: TableLike | None) -> Tables:
        tables = super()._tables(X)
        tables["variance"]["precision"] = self.precisions_
        errors = self.loadings_std_ / np.sqrt(self.density_.variance)[:, None]
        return tables | {"loadings_std": self._by_column(errors, self._component_names)}

    def _latent_rows(self, Z: TableLike, n_components: int) -> Array:
        """Accept the rows without columns that `transform` gives if every column is off."""
        if n_components == 0 and np.shape(Z)[1:] == (0,):
            return np.empty(np.shape(Z))
        return super()._latent_rows(Z, n_components)

    def _coefficient_std(self) -> Array:
        """From the draws after "hmc", and otherwise by Laplace's method, (D, M + 1)."""
        if hasattr(self, "_sampled_std_"):
            return self._sampled_std_
        if self._prior_names_:  # Laplace's method here knows only the default priors.
            factors = self.surrogate_posterior_.model
            return np.column_stack([factors[name].stddev() for name in ("loadings", "mean")])
        density, coupling = self._laplace_posterior()
        assert density.uncertainty is not None
        own = density.uncertainty[0].diagonal(axis1=1, axis2=2)
        return np.sqrt(own + self.loadings_**2 @ coupling[0])

    def _laplace_posterior(self) -> tuple[Density, Array]:
        memory, fitted = self._memory_, self.density_.scaled(1 / self.scale_)
        is_mode = self.method_ == "em" and not hasattr(self, "_unpruned_density_")
        density, coupling = laplace_posterior(fitted, memory.n_rows, memory.counts, is_mode)
        assert density.uncertainty is not None
        assert fitted.uncertainty is not None
        if self._has_uncertain_cells_:
            cost = cost_of_uncertain_cells(fitted, memory.counts)
            density.uncertainty[0] += cost[..., None] * np.eye(density.rank + 1)
        # A constant column was left out of the fit, and given next to no uncertainty.
        is_constant = fitted.uncertainty[0, :, -1, -1] < 2 * RELATIVE_NOISE_FLOOR * fitted.noise[0]
        density.uncertainty[0, is_constant] = fitted.uncertainty[0, is_constant]
        return density.scaled(self.scale_), coupling

    def _coefficient_posterior(self) -> tuple[Density, tuple[Array, Array] | None]:
        if self.method_ == "vi":
            return super()._coefficient_posterior()
        density, coupling = self._laplace_posterior()
        return density, (coupling, np.eye(density.rank)[None])

    def _other_factors(self) -> dict[str, Factor]:
        from ppca_tfp.joints import bayesian_pca, fitted

        loadings = fitted.surrogate(*self._coefficient_posterior(), {}).model["loadings"]
        squares = (loadings.mean() ** 2 + loadings.variance()) / self.scale_[:, None] ** 2
        return {"precision": ("LogNormal", bayesian_pca.precision_factor(squares))} | self._factors_

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca

        if np.ndim(noise := self.noise_variance_):
            # A copy of a column has its noise, in other units, even without `scale=True`.
            units = replace(units, scale=self.scale_[0] * np.sqrt(noise / np.ravel(noise)[0]))
        return collapsed_bayesian_pca(n_rows, len(self.mean_), self.n_components_, mask, units)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("method", self.method, ("auto", "em", "vb", "vi", "hmc"))
        self.method_ = "vb" if self.method == "auto" else self.method
        self._has_uncertain_cells_ = table.is_partly_known
        self._check_priors("precision", "mean", "noise_variance")
        columns = DistinctColumns(table)
        if "mean" in self._prior_names_ and columns.table is not table:
            raise ValueError(
                "BayesianPCA leaves out columns that are constant or copy another, so a prior on "
                "the mean would not reach them. Remove them from the table."
            )
        rank = min(self._max_rank(table), largest_rank(columns.table))
        exact = 1000, 1e-8 if table.complete else 1e-4
        stopping = {method: self._default_stopping(method, table) for method in TFP_METHODS}
        with self._controls(*stopping.get(self.method_, exact)) as controls:
            solve = self._fit_hmc if self.method_ == "hmc" else self._fit_approximately
            fit = solve(columns, rank, rng, controls)
        self._record(fit, -columns.table.log_scale)
        if self.max_components is not None:
            return
        self._warn_of_totals()
        if self.n_components_ == rank < largest_rank(columns.table):
            warn(f"All {rank} components were kept, so there may be more. Raise max_components.")

    def _max_rank(self, table: Table) -> int:
        if self.max_components is None:
            rank = min(largest_rank(table), MOST_COMPONENTS)
        else:
            rank = check_rank("max_components", self.max_components, table, others="None")
        if self._earlier is not None and self._earlier.rank > rank:
            raise ValueError(
                f"warm_start needs room for the {self._earlier.rank} components of the present "
                f"fit, but max_components and this table allow {rank}."
            )
        shape = table.n_columns, rank + 1, rank + 1
        check_size("The uncertainty in W", shape, "Lower max_components.")
        return rank

    def _fit_approximately(
        self, columns: DistinctColumns, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        table = columns.table
        earlier = None if self.method_ == "vi" else self._warm_density(columns.whole)
        start = earlier and columns.restrict(earlier)
        if self.method_ == "em":
            mode = fit_evidence(table, rank, rng, controls, start)
            self._adopt(columns.restore(mode.parameters), columns.whole)
            return mode
        vb = fit_vb(table, rank, rng, PILOT if self.method_ == "vi" else controls, start=start)
        # The log-normal that matches q(1 / σ²), a gamma distribution of shape n / 2.
        log_noise_std = np.full((1, 1), np.sqrt(polygamma(1, table.n_observed / 2)))
        fit = vb.with_parameters(LinearPosterior(vb.parameters, log_noise_std))
        if self.method_ == "vi":
            from ppca_tfp.linear.vi import fit_bayesian_pca

            std = np.sqrt(expected_squares(vb.parameters)[:, :-1].mean(axis=0))
            fit = fit_bayesian_pca(table, vb.parameters, std, rng, controls, self.priors)
        posterior = replace(fit.parameters, density=columns.restore(fit.parameters.density))
        self._adopt_surrogate(posterior, columns.whole)
        return fit

    def _fit_hmc(
        self, columns: DistinctColumns, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        from ppca_tfp.linear.bayesian_pca.hmc import fit_hmc

        fit = fit_hmc(columns.table, columns.kept, rank, rng, controls, self.priors)
        draws, table = fit.parameters.draws, columns.whole
        rotation = self._adopt(columns.restore(fit.parameters.density), table)
        spread = columns.restore(fit.parameters.spread).with_latent_map(rotation)
        assert spread.uncertainty is not None
        variances = spread.uncertainty[0].diagonal(axis1=1, axis2=2)
        self._sampled_std_ = np.sqrt(variances) * table.scale[:, None]
        wide = {name: columns.widen(draws[name], axis=2) for name in ("loadings", "mean")}
        self._keep_draws(replace(fit.parameters, draws=draws | wide), table)
        return fit

    def _streamed_density(self) -> Density:
        carried = getattr(self, "_unpruned_density_", self.density_.point_estimate())
        most = min(self.max_components or MOST_COMPONENTS, self.n_features_in_ - 1)
        rng = self._generator(None, f"spare columns beyond {carried.rank}")
        return with_spare_columns(carried, self.n_components_, most, rng)

    def _step(self, density: Density, memory: Memory, batch: Table) -> float:
        statistics = blended_statistics(density, memory, batch)
        updated = maximise(statistics, True, batch.noise_floor)
        self.method_ = "em"
        self._unpruned_density_ = updated.scaled(batch.scale).shifted(batch.mean)
        self._adopt(
            supported_posterior(updated, memory.after(batch), batch.typical_variance), batch
        )
        self.__dict__.pop("_sampled_std_", None)
        return statistics.log_likelihood
