"""Models that can hold a posterior over their parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_tfp.arguments import is_auto
from ppca_tfp.base.continuing import StreamingModel
from ppca_tfp.base.criticism import AnomalyModel
from ppca_tfp.base.density_model import DensityModel
from ppca_tfp.base.posterior_model import Draws, PosteriorModel
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linear.draws import linear_draws, surrogate_values
from ppca_tfp.linear.model import LinearModel, check_rank
from ppca_tfp.typing import Array, Factor, Indices, TableLike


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
    """

    density: Density
    log_noise_std: Array | None = None
    coupling: Array | None = None
    latent: tuple[Array, Array] | None = None
    prior_shares: Array | None = None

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
        data = self._new_rows(X)
        table, mask = Table(data, self._is_standardised()), ~np.isnan(data)
        units = Units.of(table, getattr(self, "_prior_shares_", None))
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
    """A linear model with a `method="vi"`."""

    def _adopt_surrogate(self, posterior: LinearPosterior, table: Table) -> None:
        """Take a variational fit, turned onto its principal axes."""
        # By symmetry a constant column's coefficients have mean 0, which Adam only hovers near.
        density, varies = posterior.density, table.variance > 0
        density = replace(
            density, means=density.means * varies, loadings=density.loadings * varies[:, None]
        )
        rotation = self._adopt(density, table)
        self._keep_surrogate(posterior, rotation[None])
        if posterior.latent is not None:
            mean, std = posterior.latent
            root = np.linalg.cholesky((rotation.T * std[:, None] ** 2) @ rotation)
            self._factors_["latent"] = (
                "MultivariateNormalTriL",
                {"loc": mean @ rotation, "scale_tril": root},
            )


class StreamingLinearModel(VariationalLinearModel, StreamingModel, AnomalyModel):
    """A linear model that is fitted by blocks, sparse ones too, and can carry on from a fit."""

    method_: str

    _fits_sparse_blocks = True

    def _settle_rank(self, wanted: object, table: Table, choose: Callable[[], int]) -> int:
        """Return the rank of a warm start, or the `wanted` one, or for "auto" `choose` one."""
        if earlier := self._warm_density(table, n_components=wanted):
            return earlier.rank
        if is_auto(wanted):
            return choose()
        return check_rank("n_components", wanted, table, others="'auto'")

    def _adopt_step(self, density: Density, batch: Table) -> None:
        self.method_ = "em"
        self._adopt(density, batch)


def latent_map(before: Density, after: Density, table: Table) -> Array:
    """Return the maps (K, M, M) that take W in working units to an adopted W in the data's."""
    return np.linalg.pinv(before.loadings) @ (after.loadings / table.scale[:, None])
