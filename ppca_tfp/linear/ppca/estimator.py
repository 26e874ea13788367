"""Probabilistic principal component analysis (Tipping and Bishop, 1999)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_between, check_choice, is_auto
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear import em
from ppca_tfp.linear.closed_form import log_likelihood_per_cell, ppca_from_spectrum
from ppca_tfp.linear.covariates.model import CovariateModel
from ppca_tfp.linear.dimension import choose_rank
from ppca_tfp.linear.model import signed
from ppca_tfp.linear.spectrum import choose_route, decompose
from ppca_tfp.linear.starts import PILOT, on_principal_axes, random_start
from ppca_tfp.linear.variational_model import TFP_METHODS
from ppca_tfp.typing import Array, Likelihood, Seed


class PPCA(CovariateModel):
    """x = W z + μ + ε, with z ~ N(0, I) and ε ~ N(0, σ² I).

    Parameters
    ----------
    n_components : M, from 1 to min(N, D) - 1. "auto" chooses up to 64, by Minka's evidence for a
        complete table with N > D and by cross-validation otherwise.
    method : "closed_form" (no gaps), "em", "vi", "hmc" (for small tables), or "auto" for the first
        of these that applies.
    noise_variance : σ² if it is known; in standardised units under `scale=True`.
    surrogate : for "vi". "collapsed" integrates z out and takes minibatches; "mean_field" is the
        textbook surrogate, over W and every row's z.
    init : "spectral" starts "em" from the principal axes, and "vi" from the default fit. "random"
        starts either method from random loadings.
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
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps; by default 1,000 for "em" and 10,000 for "vi"; 2,000
        draws a chain for "hmc".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell. By
        default 1e-5 for "em" (1e-10 without gaps, where steps are cheap) and 1e-4 for "vi". For
        "hmc", how far R-hat may exceed 1: 0.02.
    warm_start : let "em" continue from the current fit.

    Attributes
    ----------
    history_ : the log-likelihood ("vi": a noisy estimate of the ELBO) per observed cell, by step.
        With gaps, "em" subtracts the penalty of a weak prior.
    method_ : the method that ran last; "em" once `partial_fit` has added a batch.
    draws_, diagnostics_, n_divergences_ : for "hmc", as in `BayesianPCA`.
    """

    # Every eigenvalue that the closed form came by, for the scree plot.
    _spectrum_: Array | None = None

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        method: str = "auto",
        noise_variance: float | None = None,
        surrogate: str = "collapsed",
        init: str = "spectral",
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
        self.n_components = n_components
        self.method = method
        self.noise_variance = noise_variance
        self.surrogate = surrogate
        self.init = init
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
    def from_parameters(cls, mean: ArrayLike, loadings: ArrayLike, noise_variance: float) -> Self:
        """Build a fitted model from μ (D,), W (D, M) and σ², which are kept exactly as given."""
        check_between("noise_variance", noise_variance, 0)
        model = cls()._set_parameters(mean, loadings, noise_variance)
        return model.set_params(n_components=model.n_components_)

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        self.method_ = self._check_arguments(table)
        self._check_priors("loadings", "mean", *["noise_variance"] * self._n_noise_variances())
        with self._controls(*self._default_stopping(self.method_, table)) as controls:
            choose = partial(choose_rank, table, rng, Controls(report=controls.report))
            rank = self._settle_rank(self.n_components, table, choose)
            solvers = {"closed_form": self._fit_closed_form, "em": self._fit_em}
            fit = solvers.get(self.method_, self._fit_posterior)(table, rank, rng, controls)
        self._record(fit, -table.log_scale)
        if is_auto(self.n_components):
            self._warn_of_totals()

    def _check_arguments(self, table: Table) -> str:
        """Return the method to run."""
        check_choice("method", self.method, ("auto", "closed_form", "em", *TFP_METHODS))
        check_choice("surrogate", self.surrogate, ("collapsed", "mean_field"))
        check_choice("init", self.init, ("spectral", "random"))
        if self.warm_start and self.method in TFP_METHODS:
            raise ValueError(
                f"method={self.method!r} always starts afresh. Use 'em' with warm_start."
            )
        if self.noise_variance is not None:
            check_between("noise_variance", self.noise_variance, 0)
        if self.method == "closed_form" and not table.complete:
            raise ValueError("method='closed_form' needs a table without gaps. Use 'em' or 'vi'.")
        if self.method == "auto":
            return "closed_form" if table.complete else "em"
        return self.method

    def _fit_closed_form(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Density]:
        fit = decompose(table, rank, choose_route(table, rank), rng, controls)
        spectrum = signed(fit.parameters)
        density = ppca_from_spectrum(spectrum, table.noise_floor, self.noise_variance)
        self._adopt_as_is(density, spectrum.axes, table)
        self._spectrum_ = spectrum.variances
        history = np.array([log_likelihood_per_cell(spectrum, density.noise[0, 0])])
        return Fit(density, history, fit.converged)

    def _fit_em(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Density]:
        start = self._warm_density(table)
        if start is None and self.init == "random":
            start = random_start(table, rank, rng)
        fit = em.search_ppca(table, rank, rng, controls, self.noise_variance, start)
        self._adopt(fit.parameters, table)
        return fit

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self._spectrum_ = None
        super()._adopt_step(em.with_noise(density, self.noise_variance), batch)

    def _fit_posterior(
        self, table: Table, rank: int, rng: np.random.Generator, controls: Controls
    ) -> Fit[Any]:
        if self.init == "random" and self.method_ == "vi":
            # The prior expects of each column's loadings that column's own variance.
            start = random_start(table, rank, rng)
            sizes = np.sqrt(table.variance / table.typical_variance)[:, None]
            start = replace(start, loadings=start.loadings * sizes)
        else:
            exact = self._fit_closed_form if table.complete else self._fit_em
            start = on_principal_axes(exact(table, rank, rng, PILOT).parameters)
        noise = "isotropic" if self.noise_variance is None else "known"
        start = em.with_noise(start, self.noise_variance)
        return self._fit_joint(table, start, noise, rng, controls, self.surrogate == "collapsed")

    def _n_noise_variances(self) -> int:
        return int(self.noise_variance is None)

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        from ppca_tfp.joints.ppca import collapsed_ppca, ppca

        program = ppca if "latent" in self._factors_ else collapsed_ppca
        known: Any = None if "noise_variance" in self._factors_ else self.noise_variance_
        return program(n_rows, len(self.mean_), self.n_components_, known, mask, units)
