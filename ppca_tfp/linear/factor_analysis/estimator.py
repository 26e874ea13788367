"""Factor analysis: a few common factors, and a noise variance for each column."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ppca_tfp.arguments import check_between, check_choice, check_count, is_auto
from ppca_tfp.base.deferred import Deferred
from ppca_tfp.base.posterior_model import Draws
from ppca_tfp.base.progress import progress_bar
from ppca_tfp.base.report import Tables
from ppca_tfp.data.readings import PartlyKnown
from ppca_tfp.data.weighted import checked_weights
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.predict import Posterior
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_size
from ppca_tfp.linear.covariates.model import CovariateModel
from ppca_tfp.linear.factor_analysis import fit_indices, fitting
from ppca_tfp.linear.factor_analysis.degeneracy import warn_if_degenerate
from ppca_tfp.linear.factor_analysis.intervals import bootstrap_loadings
from ppca_tfp.linear.factor_analysis.profile import fit_profile
from ppca_tfp.linear.factor_analysis.rotation import oblimin, promax, varimax
from ppca_tfp.linear.model import axis_signs
from ppca_tfp.linear.starts import PILOT, on_principal_axes
from ppca_tfp.linear.variational_model import TFP_METHODS, StreamingLinearModel
from ppca_tfp.typing import Array, Likelihood, Seed, TableLike


class FactorAnalysis(CovariateModel):
    """x = W z + μ + ε, with z ~ N(0, I) and ε ~ N(0, diag ψ).

    The columns are always standardised inside, so nothing depends on their units.

    Parameters
    ----------
    n_components : M, from 1 to min(N, D) - 1, or "auto" to choose up to 64 by BIC.
    method : "profile" (quasi-Newton over ψ; no gaps), "em", "vi", "hmc" (for small tables), or
        "auto" for the quicker of the first two.
    rotation : None for the principal axes of the standardised loadings, "varimax", or "promax"
        or "oblimin", which let the factors correlate. The density is the same for all.
    priors : for "vi" and "hmc", TFP distributions to use in place of the default priors of
        "loadings", "mean" and "noise_variance", in the data's units.
    likelihood : "student_t" uses heavy-tailed noise, which downweights outlying cells; see
        `outlier_cells` and `degrees_of_freedom_`. "poisson", "bernoulli", "ordinal" and
        "categorical" model discrete columns through continuous underlying values, which the
        attributes then describe; see `underlying_columns_`. A mapping sets it per column. By
        default a frame's text and categories are "categorical", or "ordinal" if ordered. Booleans
        beside a discrete column are "bernoulli", and all else is "gaussian".
    covariates : the labels or positions of columns to condition on, such as batch or age. Their
        linear effects are fitted with the model: see `effects_`, `effects_std_`, `remove_effects`.
    scale : has no effect. The maximum likelihood fit does not depend on the units, so the columns
        are always standardised.
    max_iter : the maximum number of steps; by default 1,000, or 10,000 for "vi"; 2,000 draws a
        chain for "hmc".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell. By
        default 1e-9 for "profile", 1e-6 for "em" (1e-8 without gaps) and 1e-4 for "vi". For "hmc",
        how far R-hat may exceed 1: 0.02.
    warm_start : continue from the current fit by "em", which "auto" then selects.

    Attributes
    ----------
    loadings_ : W, (D, M), in the data's units; for correlated factors, the pattern matrix.
    components_ : Wᵀ, as in scikit-learn's factor analysis.
    noise_variance_ : ψ, (D,), in the data's units.
    standardised_loadings_ : W with each row divided by the model's deviation of its column.
    communalities_ : (D,) the share of each column's variance that the factors explain.
    factor_correlation_ : Φ, (M, M); the identity, except after promax or oblimin.
    explained_variance_ : (M,) the standardised variance that each factor explains, in decreasing
        order. It adds up to the sum of the communalities.
    explained_variance_ratio_ : (M,) the same, divided by D.
    history_ : the log-likelihood ("vi": a noisy estimate of the ELBO) per observed cell, by step.
        With gaps, "em" subtracts the penalty of a weak prior.
    method_ : the method that ran last; "em" once `partial_fit` has added a batch.
    draws_, diagnostics_, n_divergences_ : for "hmc", as in `BayesianPCA`.
    """

    standardised_loadings_: np.ndarray
    communalities_: Array
    factor_correlation_: Array
    _to_factors_: np.ndarray
    _fit_indices_: Deferred[fit_indices.Indices] | fit_indices.Indices = fit_indices.NEEDS_ROWS

    _component_prefix, _has_principal_axes = "F", False

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        method: str = "auto",
        rotation: str | None = None,
        priors: Mapping[str, Any] | None = None,
        likelihood: Likelihood = "auto",
        covariates: Any = None,
        scale: bool = True,
        max_iter: int | None = None,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.rotation = rotation
        self.priors = priors
        self.likelihood = likelihood
        self.covariates = covariates
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def from_parameters(
        cls, mean: ArrayLike, loadings: ArrayLike, noise_variance: ArrayLike
    ) -> Self:
        """Build a fitted model from μ (D,), W (D, M) and ψ (D,), kept exactly as given."""
        model = cls()._set_parameters(mean, loadings, noise_variance)
        model._describe_factors(np.eye(model.n_components_))
        return model.set_params(n_components=model.n_components_)

    @property
    def loadings_(self) -> Array:
        """W, (D, M)."""
        return self.components_.T

    @property
    def noise_variance_(self) -> Array:
        """ψ, (D,)."""
        return self.density_.noise[0]

    @property
    def fit_indices_(self) -> pd.Series:
        """The test against an unrestricted covariance, and the indices that follow from it.

        They are "chi2", "df", "p_value", "rmsea", "tli", "cfi", "srmr" and "bic" (χ² - df log N),
        and are worked out when first read or saved. `summary` adds RMSEA's 90% interval.
        """
        self._require_fit()
        if isinstance(found := self._find_indices(None), str):
            raise AttributeError(found)
        return pd.Series(found).drop(["rmsea_low", "rmsea_high"])

    def loading_intervals(
        self,
        X: TableLike,
        level: float = 0.95,
        *,
        n_resamples: int = 200,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> pd.DataFrame:
        """Return each standardised "loading", its "std_error", and its interval's "low" and "high".

        The index is (column, factor). `X` and `sample_weight` are those given to `fit`. The errors
        come from `n_resamples` bootstrap fits, each rotated afresh, and assume independent rows.
        """
        n_rows = len(self._new_source(X))
        n_resamples = check_count("n_resamples", n_resamples, 2)
        reach = stdtrit(n_resamples - 1, (1 + check_between("level", level, 0, 1)) / 2)
        if self._prior_names_:
            raise ValueError("A fit with priors has its intervals in its posterior. Use to_arviz.")
        if not hasattr(self, "method_"):
            raise ValueError("loading_intervals needs a model fitted to data.")
        weights = checked_weights(sample_weight, n_rows)
        weights = np.ones(n_rows) if weights is None else weights
        rng = self._generator(random_state, "bootstrap")
        with progress_bar("loading_intervals", self.progress) as report:
            draws = bootstrap_loadings(self, X, weights, n_resamples, rng, report)
        loading, error = self.standardised_loadings_.ravel(), draws.std(axis=0, ddof=1).ravel()
        index = pd.MultiIndex.from_product(
            [list(self._schema_.labels), self._component_names], names=["column", "factor"]
        )
        ends = {"low": loading - reach * error, "high": loading + reach * error}
        return pd.DataFrame({"loading": loading, "std_error": error} | ends, index)

    def transform(self, X: TableLike) -> Array:
        """Return the factor scores E[z | observed cells], (N, M)."""
        data = self._new_source(X)
        return (self._to_factors_ @ predict.latent_means(self.density_, data)[:, 0].T).T

    def posterior(self, X: TableLike) -> Posterior:
        """Return the mean (N, M) and covariance (N, M, M) of each row's factors."""
        mean, covariance = super().posterior(X)
        to_factors = self._to_factors_
        return Posterior(mean @ to_factors.T, to_factors @ covariance @ to_factors.T)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        if not table.standardised:
            table = table.standardise()
            self._units_ = table.scale * (table.variance > 0)
        check_choice("method", self.method, ("auto", "profile", "em", *TFP_METHODS))
        check_choice("rotation", self.rotation, (None, "varimax", "promax", "oblimin"))
        preferred = "em" if self._earlier else fitting.default_method(table)
        self.method_ = preferred if self.method == "auto" else self.method
        self._check_priors("loadings", "mean", "noise_variance")
        if self._keeps_axes and self.rotation is not None:
            raise ValueError("A prior on the loadings sets their rotation. Pass rotation=None.")
        if self.method_ == "profile":
            if not table.complete:
                raise ValueError("method='profile' needs a table without gaps. Use 'em' or 'vi'.")
            check_size("method='profile'", (min(table.data.shape),) * 2, "Use method='em'.")
        with self._controls(*self._default_stopping(self.method_, table)) as controls:
            choose = partial(fitting.choose_n_factors, table, rng, Controls(report=controls.report))
            rank = self._settle_rank(self.n_components, table, choose)
            fit = self._solve(table, rank, rng, controls)
        self._record(fit, -table.log_scale)
        warn_if_degenerate(self.density_.scaled(1 / table.scale), table, self._schema_.labels)
        self._fit_indices_ = fit_indices.deferred_indices(table, self.density_, self._n_terms())

    def _n_terms(self) -> int:
        return len(self._effects_.slopes) if self._effects_ else 0

    def _find_indices(self, X: TableLike | None) -> fit_indices.Indices:
        """Return those of the fit, or of `X` if the fit kept none."""
        if self.density_.tails is not None or self._coding_:
            return fit_indices.NOT_GAUSSIAN
        if self._prior_names_:
            return "Fit indices test the maximum-likelihood model, which has no priors."
        held = self._fit_indices_
        if X is None or held != fit_indices.NEEDS_ROWS:
            return held.result() if isinstance(held, Deferred) else held
        if isinstance(rows := self._new_source(X), PartlyKnown):
            return fit_indices.NOT_GAUSSIAN
        return fit_indices.fit_indices(Table(rows, True), self.density_, self._n_terms())

    def _standardised_loadings(self) -> Array:
        return self.standardised_loadings_

    def _tables(self, X: TableLike | None) -> Tables:
        tables, names = super()._tables(X), self._component_names
        if not np.allclose(correlation := self.factor_correlation_, np.eye(len(names))):
            tables["factor_correlation"] = pd.DataFrame(correlation, names, names)
            tables["structure"] = tables["loadings"] @ tables["factor_correlation"]
        found = self._find_indices(X)
        return tables | {"fit_indices": found if isinstance(found, str) else pd.Series(found)}

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self._fit_indices_ = fit_indices.NEEDS_ROWS
        super()._adopt_step(density, batch)

    def _solve(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        earlier = self._warm_density(table)
        if self.method_ in TFP_METHODS:
            start = on_principal_axes(fitting.fit_em(table, rank, rng, PILOT).parameters)
            return self._fit_joint(table, start, "diagonal", rng, controls)
        if self.method_ == "profile":
            fit = fit_profile(table, rank, controls)
        elif earlier:
            fit = fitting.continue_em(table, earlier.point_estimate(), controls)
        else:
            fit = fitting.fit_em(table, rank, rng, controls)
        if is_auto(self.n_components) and not earlier:
            fit = fitting.restrained_if_unsupported(fit, table, rng, controls)
        self._adopt(fit.parameters, table)
        return fit

    @staticmethod
    def _default_stopping(method: str, table: Table) -> tuple[int, float]:
        if method in TFP_METHODS:
            return StreamingLinearModel._default_stopping(method, table)
        return 1000, 1e-9 if method == "profile" else 1e-8 if table.complete else 1e-6

    def _is_standardised(self) -> bool:
        return True

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        from ppca_tfp.joints.factor_analysis import collapsed_factor_analysis

        if units.shares is not None:
            shear = np.linalg.inv(self._to_factors_)
            units = replace(units, shares=shear.T @ units.shares @ shear)
        shape = n_rows, len(self.mean_), self.n_components_
        return collapsed_factor_analysis(*shape, mask, units, self._to_factors_)

    def _coefficient_posterior(self) -> tuple[Density, tuple[Array, Array] | None]:
        """State W as the pattern, which differs from the density's if the factors correlate."""
        density, coupling = super()._coefficient_posterior()
        shear = np.linalg.inv(self._to_factors_)
        return density.with_latent_map(shear), coupling and (coupling[0], coupling[1] @ shear)

    def _parameter_values(self, n_draws: int, rng: np.random.Generator) -> dict[str, Array]:
        values = super()._parameter_values(n_draws, rng)
        if self.method_ == "hmc":
            return values
        return values | {"loadings": values["loadings"] @ self._to_factors_}

    def _posterior_draws(self, n_draws: int, rng: np.random.Generator) -> Draws:
        """W is aligned for uncorrelated factors, and only then stated as the pattern."""
        draws = super()._posterior_draws(n_draws, rng)
        pattern = draws.values["loadings"] @ np.linalg.inv(self._to_factors_)
        return draws._replace(values=draws.values | {"loadings": pattern})

    def _has_isotropic_noise(self) -> bool:
        return False

    def _n_noise_variances(self) -> int:
        return self.density_.n_columns

    def _adopt(self, density: Density, table: Table) -> Array:
        """Rotate, order and sign the factors. `density_` keeps uncorrelated ones."""
        loadings = density.loadings[0]
        turn = np.linalg.svd(loadings, full_matrices=False)[2].T
        if self.rotation is not None:
            turn = turn @ varimax(loadings @ turn)
        shear, variance = np.eye(density.rank), _column_variances(density)
        if self.rotation == "promax":
            shear = promax(loadings @ turn)
        elif self.rotation == "oblimin":
            shear = oblimin(loadings @ turn / np.sqrt(variance)[:, None])
        pattern = loadings @ turn @ shear
        order = np.argsort(-_explained(pattern / np.sqrt(variance)[:, None], shear), kind="stable")
        arrangement = (np.eye(density.rank) * axis_signs(pattern))[:, order]
        turn = np.eye(density.rank) if self._keeps_axes else turn @ arrangement
        self.scale_ = table.scale
        self.density_ = density.with_latent_map(turn).scaled(table.scale).shifted(table.mean)
        self._describe_factors(arrangement.T @ shear @ arrangement)
        return turn

    def _describe_factors(self, shear: Array) -> None:
        """State the density's loadings W as the pattern W T, for T (M, M)."""
        pattern, variance = self.density_.loadings[0] @ shear, _column_variances(self.density_)
        self._to_factors_ = np.linalg.inv(shear)
        self.components_ = np.ascontiguousarray(pattern.T)
        self.standardised_loadings_ = pattern / np.sqrt(variance)[:, None]
        self.communalities_ = 1 - self.noise_variance_ / variance
        self.factor_correlation_ = self._to_factors_ @ self._to_factors_.T
        self.explained_variance_ = _explained(self.standardised_loadings_, shear)
        self.explained_variance_ratio_ = self.explained_variance_ / len(variance)


def _column_variances(density: Density) -> Array:
    return np.square(density.loadings[0]).sum(axis=1) + density.noise[0]


def _explained(pattern: Array, shear: Array) -> Array:
    """The diagonal of Φ Wᵀ W, (M,), which shares out the common variance among the factors."""
    return np.einsum("ij,ji->i", np.linalg.inv(shear.T @ shear), pattern.T @ pattern)
