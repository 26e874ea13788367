"""Linear models that can hold a posterior over their parameters."""

from dataclasses import dataclass, field, replace

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Fit
from ppca_tfp.linear.model import LinearModel
from ppca_tfp.typing import Array, Factor


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """A fitted surrogate posterior, in working units.

    Attributes
    ----------
    density : its means, with the covariance of (W, μ) as its `uncertainty`.
    log_noise_std : standard deviation of the log noise variance, () or (D,); None if it is known.
    latent : mean and standard deviation, each (N, M), of every row's z, if they were fitted.
    others : any further factors, by name.
    """

    density: Density
    log_noise_std: Array | None = None
    latent: tuple[Array, Array] | None = None
    others: dict[str, Factor] = field(default_factory=dict)


class VariationalLinearModel(LinearModel):
    """A linear model with a `method="vi"`."""

    @staticmethod
    def _default_stopping(method: str, table: Table) -> tuple[int, float]:
        """Return the `max_iter` and `tol` to use where the user gave none."""
        if method == "vi":
            return 10_000, 1e-4
        return 1000, 1e-10 if table.complete else 1e-5

    def _adopt_surrogate(self, fit: Fit[LinearPosterior], table: Table) -> None:
        """Take a variational fit, turned onto its principal axes."""
        posterior = fit.parameters
        # By symmetry a constant column's coefficients have mean 0, which Adam only hovers near.
        density, varies = posterior.density, table.variance > 0
        density = replace(
            density, means=density.means * varies, loadings=density.loadings * varies[:, None]
        )
        rotation = self._adopt(density, table)
        self._factors_ = dict(posterior.others)
        if posterior.log_noise_std is not None:
            log_noise = np.log(np.asarray(self.noise_variance_))
            self._factors_["noise_variance"] = (
                "LogNormal",
                {"loc": np.asarray(log_noise), "scale": posterior.log_noise_std},
            )
        if posterior.latent is not None:
            mean, std = posterior.latent
            root = np.linalg.cholesky((rotation.T * std[:, None] ** 2) @ rotation)
            self._factors_["latent"] = (
                "MultivariateNormalTriL",
                {"loc": mean @ rotation, "scale_tril": root},
            )
        self._record(fit, -table.log_scale)
