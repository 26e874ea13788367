"""Independent component analysis: sources that are independent and not Gaussian."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ppca_tfp.arguments import check_choice, check_count, is_auto
from ppca_tfp.base.warning import warn
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.limits import check_size
from ppca_tfp.linear.dimension import MOST_COMPONENTS, choose_rank
from ppca_tfp.linear.ica import fitting
from ppca_tfp.linear.ica.calls import SourceModel
from ppca_tfp.linear.ica.fitting import Mixing
from ppca_tfp.linear.ica.sources import FAMILIES, MIRRORED
from ppca_tfp.linear.model import axis_signs, check_rank, largest_rank
from ppca_tfp.linear.variational_model import TFP_METHODS, latent_map
from ppca_tfp.typing import Array, Seed

_CELLS_A_SOURCE = 5
# With noise a step costs M³ a row. A fit of 35 sources takes seconds, and of 125 over ten minutes.
_MOST_UNCHOSEN = 32


class GaussianSourcesWarning(UserWarning):
    """Two or more sources look Gaussian, so any rotation of them fits as well."""


class ICA(SourceModel):
    """x = A s + μ + ε, with independent sources s of unit variance and ε ~ N(0, σ² I).

    Parameters
    ----------
    n_components : M, from 1 to min(N - 1, D). None takes the rank of the table. With gaps or noise
        it takes D if that is at most 32 and every column has 5 D observed values, and otherwise
        acts like "auto", which takes the dimension that PPCA chooses.
    method : "ml" (no noise, no gaps), "ep" (the noisy model, by expectation propagation), "vi"
        (the same by `tfp.vi`), "hmc" (the same by `tfp.mcmc`, for small tables), or "auto" for the
        first of these that applies.
    priors : for "vi" and "hmc", TFP distributions to use in place of the default priors of
        "loadings", "mean" and "noise_variance", in the data's units.
    scale : standardise the columns inside the model.
    max_iter : the maximum number of steps; by default 1,000, or 10,000 for "vi"; 2,000 draws a
        chain for "hmc".
    tol : stop when the estimated remaining gain is below this, in nats per observed cell. By
        default 1e-9 for "ml", 1e-6 for "ep" (or 0.01 in all, if that is more) and 1e-4 for "vi".
        For "hmc", how far R-hat may exceed 1: 0.02.

    Attributes
    ----------
    mixing_ : A, (D, M), also called `loadings_`. Each column's largest entry is positive.
    components_ : (M, D) the unmixing matrix, a left inverse of A.
    source_densities_ : for each source, "peaked" (1/cosh), "flat", "bimodal", "right_skewed" or
        "left_skewed".
    explained_variance_ : (M,) what each source adds to the columns' variances, in decreasing order.
    history_ : the log-likelihood ("ep": an approximation; "vi": a noisy estimate of the ELBO) per
        observed cell, by step, before the sources are rescaled to unit variance.
    method_ : the method that ran.
    draws_, diagnostics_, n_divergences_ : for "hmc", as in `BayesianPCA`.
    """

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        method: str = "auto",
        priors: Mapping[str, Any] | None = None,
        scale: bool = False,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Seed = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.priors = priors
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.progress = progress

    @classmethod
    def from_parameters(
        cls,
        mean: ArrayLike,
        mixing: ArrayLike,
        noise_variance: ArrayLike,
        source_densities: str | Sequence[str] = "peaked",
    ) -> Self:
        """Build a noisy model from μ (D,), A (D, M), σ², and one density or one a source."""
        model = cls()._set_parameters(mean, mixing, noise_variance)
        rank = check_count("The number of columns of mixing", model.n_components_, 1)
        names = [source_densities] * rank if isinstance(source_densities, str) else source_densities
        if len(names) != rank:
            raise ValueError(f"There are {rank} sources but {len(names)} source_densities.")
        for name in names:
            check_choice("source_densities", name, FAMILIES)
        model._describe_sources(list(names), None)
        return model.set_params(n_components=rank)

    @property
    def mixing_(self) -> Array:
        """A, (D, M)."""
        return self.loadings_

    def _fit(self, table: Table, rng: np.random.Generator) -> None:
        check_choice("method", self.method, ("auto", "ml", "ep", *TFP_METHODS))
        if self.method == "ml" and not table.complete:
            raise ValueError("method='ml' needs a table without gaps. Use 'ep' or 'vi'.")
        self.method_ = self.method if self.method != "auto" else "ml" if table.complete else "ep"
        self._check_priors("loadings", "mean", "noise_variance")
        with self._controls(*self._default_stopping(self.method_, table)) as controls:
            rank = self._count_sources(table, rng, controls)
            if self.method_ == "ml":
                fit = fitting.fit_noiseless(table, rank, rng, controls)
                self._adopt_mixing(fit.parameters, table)
            else:
                fit = self._fit_noisy(table, rank, rng, controls)
        self._record(fit, -table.log_scale)
        if (n_gaussian := fit.parameters.n_gaussian) > 1:
            warn(
                f"{n_gaussian} of the {self.n_components_} sources cannot be told from Gaussian "
                "ones, which can't be identified: any rotation of them fits as well. Use more "
                "rows, or fewer components.",
                GaussianSourcesWarning,
            )

    @staticmethod
    def _default_stopping(method: str, table: Table) -> tuple[int, float]:
        if method in TFP_METHODS:
            return SourceModel._default_stopping(method, table)
        return 1000, 1e-9 if method == "ml" else max(1e-6, 0.01 / table.n_observed)

    def _count_sources(
        self, table: Table, rng: np.random.Generator, controls: Controls
    ) -> int | None:
        # With noise, a source for every column would pass through every cell of a short table.
        is_short = table.counts.min() < _CELLS_A_SOURCE * table.n_columns
        is_unsuited = is_short or table.n_columns > _MOST_UNCHOSEN
        is_open = self.n_components is None and self.method_ != "ml" and is_unsuited
        if is_open or is_auto(self.n_components):
            return self._take_choice(choose_rank(table, rng, Controls(report=controls.report)))
        largest = min(table.n_rows - 1, table.n_columns)
        if self.n_components is None:
            check_size("So many sources", (largest, table.n_columns), "Set n_components.")
            return None
        return check_rank("n_components", self.n_components, table, largest, "'auto' or None")

    def _fit_noisy(
        self, table: Table, rank: int | None, rng: np.random.Generator, controls: Controls
    ) -> Fit[Mixing]:
        largest_rank(table)
        rank = rank or table.n_columns
        check_count("n_components", rank, 1, 2 * MOST_COMPONENTS, "with gaps or noise")
        start = self._noisy_start(table, rank, rng)
        if self.method_ in TFP_METHODS:
            return self._fit_posterior(table, start, rng, controls)
        fit = fitting.fit_noisy(table, start, controls)
        density = fitting.with_unit_sources(table, fit.parameters.density, start.families)
        self._adopt_mixing(replace(start, density=density), table)
        return fit

    def _fit_posterior(
        self, table: Table, start: Mixing, rng: np.random.Generator, controls: Controls
    ) -> Fit[Mixing]:
        from ppca_tfp.linear.given_priors import arrangement_for_prior
        from ppca_tfp.linear.ica import posterior

        if self._keeps_axes:
            priors = self._fitted_priors()
            start = _arranged(start, arrangement_for_prior(table, start.density, priors))
        if self.method_ == "hmc":
            fit = posterior.sample_posterior(table, start, rng, controls, self.priors)
            sampled = fit.parameters
            arrangement = self._adopt_mixing(replace(start, density=sampled.density), table)
            self._keep_draws(sampled, table)
            self.draws_["loadings"] @= arrangement
            return fit.with_parameters(start)
        varied = posterior.fit_variational(table, start, rng, controls, self.priors)
        density = found = varied.parameters.density
        if not self._keeps_axes:
            density = fitting.with_unit_sources(table, found, start.families)
        self._adopt_mixing(replace(start, density=density), table)
        self._keep_surrogate(varied.parameters, latent_map(found, self.density_, table))
        return varied.with_parameters(start)

    def _noisy_start(self, table: Table, rank: int, rng: np.random.Generator) -> Mixing:
        return fitting.gaussian_start(table, rank, rng)

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        from ppca_tfp.joints.ica import collapsed_ica

        return collapsed_ica(n_rows, self.n_features_in_, self.source_densities_, mask, units)

    def _adopt_mixing(self, mixing: Mixing, table: Table) -> Array:
        """Take a fit in working units, with the strongest source first and fixed signs.

        Returns the signed permutation (M, M) that was applied.
        """
        matrix = mixing.density.loadings[0]
        order = np.argsort(-np.square(matrix).sum(axis=0), kind="stable")
        signs = np.diag(axis_signs(matrix))
        arrangement = np.eye(len(order)) if self._keeps_axes else signs[:, order]
        mixing = _arranged(mixing, arrangement)
        self.scale_ = table.scale
        self.density_ = mixing.density.scaled(table.scale).shifted(table.mean)
        self._describe_sources(mixing.families, mixing.unmixing)
        return arrangement

    def _describe_sources(self, families: list[str], unmixing: Array | None) -> None:
        """`unmixing` is that of a noiseless model, in working units."""
        matrix = self.mixing_ / self.scale_[:, None]
        self.source_densities_, self._is_noiseless_ = families, unmixing is not None
        self.components_ = (np.linalg.pinv(matrix) if unmixing is None else unmixing) / self.scale_
        self.explained_variance_ = np.square(matrix).sum(axis=0)
        noise = self.density_.noise[0] / self.scale_**2
        n_noisy = len(noise) - len(families) * self._is_noiseless_
        total = self.explained_variance_.sum() + n_noisy * noise.mean()
        self.explained_variance_ratio_ = self.explained_variance_ / total


def _arranged(mixing: Mixing, arrangement: Array) -> Mixing:
    """Reorder and sign the sources, so that A becomes A times this signed permutation."""
    names = [mixing.families[index] for index in np.abs(arrangement).argmax(axis=0)]
    families = [
        name if sign > 0 else MIRRORED.get(name, name)
        for name, sign in zip(names, arrangement.sum(axis=0), strict=True)
    ]
    unmixing = None if mixing.unmixing is None else arrangement.T @ mixing.unmixing
    density = mixing.density.with_latent_map(arrangement)
    return replace(mixing, density=density, families=families, unmixing=unmixing)
