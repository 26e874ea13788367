"""Models that can hold a posterior over their parameters."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ppca_tfp.arguments import is_auto
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.base.posterior_model import Draws, PosteriorModel, thinned
from ppca_tfp.data.measured import Measured
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.linear.copyable import Copyable
from ppca_tfp.linear.draws import Sampled, linear_draws, surrogate_values
from ppca_tfp.linear.model import LinearModel, axis_signs, check_rank
from ppca_tfp.selection.size_search import Choice
from ppca_tfp.typing import Array, Factor, Indices, TableLike

#: The methods that fit a model's TFP joint.
TFP_METHODS = "vi", "hmc"


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """A fitted surrogate posterior, in working units: [W, μ] = means + ε + W η.

    Attributes
    ----------
    density : the means, with the covariance of ε as its `uncertainty`.
    log_noise_std : standard deviation of the log noise variance, (K, 1) or (K, D); None if known.
    coupling : the variances of η, (K, M, M + 1), or None if there is no such term.
    latent : mean and standard deviation, each (N, M), of every row's z, if they were fitted.
    prior_shares : the Λ (K, M, M) of the prior on W that it was fitted under; see `Units`.
    precision : the arguments of Bayesian PCA's log-normal q(α), if they were trained.
    """

    density: Density
    log_noise_std: Array | None = None
    coupling: Array | None = None
    latent: tuple[Array, Array] | None = None
    prior_shares: Array | None = None
    precision: dict[str, Array] | None = None

    def select(self, density: Density, order: Indices) -> "LinearPosterior":
        """Put a mixture's clusters in this order, which `density` has already."""
        noise, coupling, shares = (
            None if part is None else part[order]
            for part in (self.log_noise_std, self.coupling, self.prior_shares)
        )
        return LinearPosterior(density, noise, coupling, prior_shares=shares)


class VariationalModel(DensityModel, PosteriorModel):
    """A model with a `method="vi"`.

    `_coupling_` holds the variances of η, (K, M, M + 1), and the maps (K, M, M) that took the
    fitted axes to those of `density_`. `_factors_` holds the posterior of all but W and μ, and
    `_prior_shares_` the Λ of the prior on W, on the axes of `density_`.
    """

    _factors_: dict[str, Factor]
    _coupling_: tuple[Array, Array]
    _prior_shares_: Array

    @property
    def surrogate_posterior_(self) -> Any:
        """A variational fit's posterior, as a TFP `JointDistributionNamed` in the data's units.

        It has "loadings", on the axes of `loadings_`, and "mean"; "noise_variance" if that was
        learned; "latent" (N, M) after a mean-field fit; and any other parameters of the model.
        """
        from ppca_tfp.joints import fitted

        self._require_surrogate()
        return fitted.surrogate(*self._coefficient_posterior(), self._other_factors())

    def pinned_joint(self, X: TableLike) -> Any:
        """Return the TFP joint that `surrogate_posterior_` approximates, pinned to the table `X`.

        `X` is the table that was fitted, which also sets the scale of the priors. The result's
        `unnormalized_log_prob` takes the surrogate's draws.
        """
        from ppca_tfp.joints.units import Units

        self._require_surrogate()
        self._require_gaussian_noise("pinned_joint")
        if isinstance(X, Measured):
            raise TypeError(
                "pinned_joint cannot use limits or errors. For a TFP joint that does, see "
                "joints.measured.measured_ppca."
            )
        data = self._new_rows(X)
        table, mask = Table(data, self._is_standardised()), ~np.isnan(data)
        units = Units.of(table, getattr(self, "_prior_shares_", None), self._fitted_priors())
        joint = self._joint(len(data), None if mask.all() else mask, units)
        return joint.experimental_pin(x=np.where(mask, data, 0))

    def _require_surrogate(self) -> None:
        if not hasattr(self, "_factors_"):
            raise AttributeError("Only a variational fit has a surrogate_posterior_.")

    def _posterior_draws(self, n_draws: int, rng: np.random.Generator) -> Draws:
        scale = self.scale_
        return linear_draws(self._parameter_values(n_draws, rng), self._density, scale)

    def _parameter_values(self, n_draws: int, rng: np.random.Generator) -> dict[str, Array]:
        """Return draws (C, S, ...) of the parameters of `density_`."""
        if not hasattr(self, "_factors_"):
            raise ValueError(
                f"This {type(self).__name__} has no posterior to draw from. Fit it with "
                "method='vi'."
            )
        return surrogate_values(self.surrogate_posterior_, n_draws, rng)

    def _fitted_priors(self) -> Mapping[str, Any]:
        """Return the user's priors that the fit was made under."""
        return {}

    def _is_standardised(self) -> bool:
        return self.scale

    def _joint(self, n_rows: int, mask: Any, units: Any) -> Any:
        """Return the model's TFP program, at the fitted size, in these `Units`."""
        raise NotImplementedError

    def _coefficient_posterior(self) -> tuple[Density, tuple[Array, Array] | None]:
        return self.density_, getattr(self, "_coupling_", None)

    def _other_factors(self) -> dict[str, Factor]:
        return self._factors_

    def _keep_surrogate(self, posterior: LinearPosterior, turn: Array) -> None:
        """Keep what `density_`, which is the posterior's with W times `turn`, does not hold."""
        self._factors_ = {}
        if posterior.coupling is not None:
            self._coupling_ = posterior.coupling, turn
        if posterior.prior_shares is not None:
            shares = turn.swapaxes(1, 2) @ posterior.prior_shares @ turn
            self._prior_shares_ = shares[0] if len(shares) == 1 else shares
        if (spread := posterior.log_noise_std) is not None:
            log_noise = np.log(self.noise_variance_)
            if self.density_.n_clusters == 1:
                log_noise, spread = np.squeeze(log_noise), np.squeeze(spread)
            elif log_noise.ndim == 1:
                spread = spread[:, 0]
            arguments = {"loc": np.asarray(log_noise), "scale": spread}
            self._factors_["noise_variance"] = ("LogNormal", arguments)


class VariationalLinearModel(LinearModel, VariationalModel):
    """A linear model with the methods "vi" and "hmc", which can take the user's `priors`.

    `_prior_names_` says which the fit had, since a model file cannot hold them.
    """

    _arguments_that_are_code = ("priors",)

    priors: Mapping[str, Any] | None
    method_: str
    draws_: dict[str, Array]
    diagnostics_: pd.DataFrame
    n_divergences_: int
    _prior_names_: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"priors": Copyable(self.priors)} if isinstance(self.priors, dict) else state

    def __sklearn_clone__(self) -> Self:
        # A shallow copy has gone through `__getstate__`.
        return super(VariationalLinearModel, copy.copy(self)).__sklearn_clone__()

    @property
    def _keeps_axes(self) -> bool:
        """Whether a prior tells the columns of W apart, so that they must stay as fitted."""
        return "loadings" in self._prior_names_ or "precision" in self._prior_names_

    def _check_priors(self, *names: str) -> None:
        """Accept priors for these variables alone, and only if `method_` will use them."""
        if self.priors is not None and not isinstance(self.priors, Mapping):
            raise TypeError(
                "priors must be a dict of TFP distributions, by the names of their variables; got "
                f"a {type(self.priors).__name__}."
            )
        if not self.priors:
            return
        if self.method_ not in TFP_METHODS:
            raise ValueError(
                f"method={self.method_!r} cannot use priors. Pass method='vi' or method='hmc'."
            )
        from ppca_tfp.linear.given_priors import check_priors

        check_priors(self.priors, names, type(self).__name__)
        self._prior_names_ = sorted(self.priors)

    def _fitted_priors(self) -> Mapping[str, Any]:
        priors = self.priors or {}
        if sorted(priors) != list(self._prior_names_):
            raise ValueError(
                f"This model was fitted with priors for {list(self._prior_names_)}, but now has "
                f"them for {sorted(priors)}. A model file holds none, so give the same ones to "
                "set_params(priors=...)."
            )
        return priors

    def _fit_joint(
        self,
        table: Table,
        start: Density,
        noise: str,
        rng: np.random.Generator,
        controls: Controls,
        is_collapsed: bool = True,
    ) -> Fit[Any]:
        """Fit PPCA's or factor analysis's joint by `method_`, from a start in working units."""
        from ppca_tfp.linear import given_priors, hmc, vi
        from ppca_tfp.linear.setting import Setting

        if self._keeps_axes:
            start = given_priors.facing_prior(table, start, self._fitted_priors())
        setting = Setting(table, start, noise, self.priors)
        if self.method_ == "hmc":
            hmc.check_small_enough(table, start.rank, "n_components")
            sampled = hmc.sample_gaussian(setting, rng, controls)
            self._adopt(sampled.parameters.density, table)
            self._keep_draws(sampled.parameters, table)
            return sampled
        fit = vi.fit_linear(setting, rng, controls, is_collapsed)
        self._adopt_surrogate(fit.parameters, table)
        return fit

    def _adopt(self, density: Density, table: Table) -> Array:
        if not self._keeps_axes:
            return super()._adopt(density, table)
        axes = np.linalg.svd(density.loadings[0], full_matrices=False)[0]
        self._adopt_as_is(density, axes * axis_signs(axes), table)
        return np.eye(density.rank)

    def _keep_draws(self, sampled: Sampled, table: Table) -> None:
        """Keep HMC's diagnostics, and its draws in the data's units."""
        draws, scale = sampled.draws, table.scale
        self.diagnostics_, self.n_divergences_ = sampled.diagnostics, sampled.n_divergences
        self.draws_ = {
            "loadings": draws["loadings"] * scale[:, None],
            "mean": draws["mean"] * scale + table.mean,
        }
        if (noise := draws.get("noise_variance")) is not None:
            by_column = np.atleast_3d(noise) * scale**2
            self.draws_["noise_variance"] = by_column if table.standardised else noise

    def _parameter_values(self, n_draws: int, rng: np.random.Generator) -> dict[str, Array]:
        if not hasattr(self, "draws_"):
            return super()._parameter_values(n_draws, rng)
        chosen = thinned(len(self.draws_["mean"]), n_draws)
        return {name: part[chosen].swapaxes(0, 1) for name, part in self.draws_.items()}

    def _adopt_surrogate(self, posterior: LinearPosterior, table: Table) -> None:
        """Take a variational fit, turned onto its principal axes."""
        # By symmetry a constant column's coefficients have mean 0, which Adam only hovers near.
        density, varies = posterior.density, (table.variance > 0) | bool(self._prior_names_)
        density = replace(
            density, means=density.means * varies, loadings=density.loadings * varies[:, None]
        )
        rotation = self._adopt(density, table)
        self._keep_surrogate(posterior, rotation[None])
        if posterior.precision is not None:
            self._factors_["precision"] = ("LogNormal", posterior.precision)
        if posterior.latent is not None:
            mean, std = posterior.latent
            root = np.linalg.cholesky((rotation.T * std[:, None] ** 2) @ rotation)
            self._factors_["latent"] = (
                "MultivariateNormalTriL",
                {"loc": mean @ rotation, "scale_tril": root},
            )


class StreamingLinearModel(VariationalLinearModel, AnomalyModel):
    """A linear model that is fitted by blocks, sparse ones too, and can carry on from a fit."""

    _fits_sparse_blocks = True
    _takes_measured = True

    def partial_fit(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more batch of rows, by a step of stepwise EM.

        The first batch gets an ordinary `fit`, which settles the model's size and the units of
        `scale=True`. Early batches gradually lose weight, so supply the rows in random order.
        """
        if self.priors or self._prior_names_:
            raise ValueError("partial_fit takes steps of EM, which cannot use priors. Call fit.")
        super().partial_fit(X, y, sample_weight)
        if self.method_ != "hmc":
            for sampled in "draws_", "diagnostics_", "n_divergences_":
                self.__dict__.pop(sampled, None)
        return self

    def _settle_rank(self, wanted: object, table: Table, choose: Callable[[], Choice]) -> int:
        """Return the rank of a warm start, or the `wanted` one, or for "auto" `choose` one."""
        if earlier := self._warm_density(table, n_components=wanted):
            return earlier.rank
        if is_auto(wanted):
            return self._take_choice(choose())
        return check_rank("n_components", wanted, table, others="'auto'")

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self.method_ = "em"
        self._adopt(density, batch)


def latent_map(before: Density, after: Density, table: Table) -> Array:
    """Return the maps (K, M, M) that take W in working units to an adopted W in the data's."""
    return np.linalg.pinv(before.loadings) @ (after.loadings / table.scale[:, None])
