"""The units in which a joint states its priors, so that one program suits a table of any scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.minibatch import data_unit
from ppca_tfp.inference.tensorflow import tfd
from ppca_tfp.joints.factors import SharedLogNormal
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Units:
    """The priors are those of (x - centre) / (widest · scale). By default, of x itself.

    Attributes
    ----------
    centre : (D,), or one number.
    widest : the largest standard deviation among the columns, once divided by `scale`.
    scale : (D,) if the columns were standardised, and so one noise variance stands for D.
    column_std : s, (D,), in the units of x; by default the same for all, `unit`.
    shares : Λ, with w_d ~ N(0, s_d² Λ) for row d of W: how much of a column's variance each latent
        axis is expected to bear. It is (M, M), or (K, M, M) for a mixture; by default I.
    """

    centre: Array | float = 0.0
    widest: float = 1.0
    scale: Array | None = None
    column_std: Array | None = None
    shares: Array | None = None

    @classmethod
    def of(cls, table: Table, shares: Array | None = None) -> Self:
        """Return the units of a fit to this table, for rows as they were given."""
        variance = np.where(table.variance > 0, table.variance, table.typical_variance)
        scale = table.scale if table.standardised else None
        return cls(table.mean, data_unit(table), scale, np.sqrt(variance) * table.scale, shares)

    def standardised(self) -> "Units":
        """Return the same priors for (x - centre) / (widest · scale), which is what a fit sees."""
        column_std = None if self.column_std is None else self.column_std / self.unit
        return Units(column_std=column_std, shares=self.shares)

    @property
    def unit(self) -> Array:
        """widest · scale, () or (D,)."""
        return np.asarray(self.widest * (1.0 if self.scale is None else self.scale))

    def loadings_prior(self, shape: list[int]) -> Any:
        """Return N(0, s_d² Λ) for each row of "loadings", of shape (..., D, M)."""
        std = (self.unit if self.column_std is None else self.column_std)[..., None]
        root = np.linalg.cholesky(np.eye(shape[-1]) if self.shares is None else self.shares)
        root = root[..., None, :, :]
        if np.tril(root, -1).any():
            return tfd.MultivariateNormalTriL(
                np.zeros(shape), std[..., None] * root, name="loadings"
            )
        return tfd.Normal(np.zeros(shape), std * root.diagonal(0, -2, -1), name="loadings")

    def mean_prior(self, shape: list[int], width: float) -> Any:
        """Return N(centre, (width · unit)²) for "mean", of shape (..., D)."""
        return tfd.Normal(np.zeros(shape) + self.centre, width * self.unit, name="mean")

    def shared_noise_prior(self, shape: list[int], width: float) -> Any:
        """Return log σ² ~ N(0, width²) in these units; with a `scale`, it gains a last axis D."""
        centre = 2 * np.log(self.unit)
        if self.scale is None:
            return tfd.LogNormal(np.zeros(shape) + centre, width, name="noise_variance")
        return SharedLogNormal(np.zeros([*shape, 1]) + centre, width, name="noise_variance")

    def column_noise_prior(self, shape: list[int], width: float) -> Any:
        """Return log ψ_d ~ N(0, width²) in these units, of shape (..., D)."""
        return tfd.LogNormal(np.zeros(shape) + 2 * np.log(self.unit), width, name="noise_variance")


UNIT_SCALE = Units()
