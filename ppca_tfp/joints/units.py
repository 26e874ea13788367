"""The priors of the joints, in units that make one program suit a table of any scale."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.minibatch import data_unit
from ppca_tfp.inference.tensorflow import tfd
from ppca_tfp.joints.factors import Restated, SharedVariance
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Units:
    """The default priors are those of (x - centre) / (widest · scale). By default, of x itself.

    Every standard deviation has a half-normal prior, which allows it to be tiny but not to dwarf
    the table. For the variance, that is a gamma distribution of shape ½.

    Attributes
    ----------
    centre : (D,), or one number.
    widest : the largest standard deviation among the columns, once divided by `scale`.
    scale : (D,) if the columns were standardised, and so one noise variance stands for D.
    column_std : s, (D,), in the units of x; by default the same for all, `unit`.
    shares : Λ, with w_d ~ N(0, s_d² Λ) for row d of W: how much of a column's variance each latent
        axis is expected to bear. It is (M, M), or (K, M, M) for a mixture; by default I / M.
    priors : distributions to use in place of the defaults, by name, in the units of x. A shared
        "noise_variance" and "precision" are those of x / scale.
    original : if x has been standardised, the units of the table that `priors` describe.
    """

    centre: Array | float = 0.0
    widest: float = 1.0
    scale: Array | None = None
    column_std: Array | None = None
    shares: Array | None = None
    priors: Mapping[str, Any] = field(default_factory=dict)
    original: "Units | None" = None

    @classmethod
    def of(
        cls, table: Table, shares: Array | None = None, priors: Mapping[str, Any] | None = None
    ) -> Self:
        """Return the units of a fit to this table, for rows as they were given."""
        variance = np.where(table.variance > 0, table.variance, table.typical_variance)
        scale, std = table.scale if table.standardised else None, np.sqrt(variance) * table.scale
        return cls(table.mean, data_unit(table), scale, std, shares, priors or {})

    def standardised(self) -> "Units":
        """Return the same priors for (x - centre) / (widest · scale), which is what a fit sees."""
        std = None if self.column_std is None else self.column_std / self.unit
        return Units(column_std=std, shares=self.shares, priors=self.priors, original=self)

    @property
    def unit(self) -> Array:
        """widest · scale, () or (D,)."""
        return np.asarray(self.widest * (1.0 if self.scale is None else self.scale))

    def loadings_prior(self, shape: list[int]) -> Any:
        """Return N(0, s_d² Λ) for each row of "loadings", of shape (..., D, M)."""
        if "loadings" in self.priors:
            return self._given("loadings", shape, self._stated.unit[..., None])
        std, rank = self._column_std[..., None], shape[-1]
        root = np.linalg.cholesky(np.eye(rank) / rank if self.shares is None else self.shares)
        root = root[..., None, :, :]
        if np.tril(root, -1).any():
            return tfd.MultivariateNormalTriL(
                np.zeros(shape), std[..., None] * root, name="loadings"
            )
        return tfd.Normal(np.zeros(shape), std * root.diagonal(0, -2, -1), name="loadings")

    def mean_prior(self, shape: list[int], width: float) -> Any:
        """Return N(centre, (width · unit)²) for "mean", of shape (..., D)."""
        if "mean" in self.priors:
            return self._given("mean", shape, self._stated.unit, self._stated.centre)
        return tfd.Normal(np.zeros(shape) + self.centre, width * self.unit, name="mean")

    def shared_noise_prior(self, shape: list[int]) -> Any:
        """Return σ ~ HalfNormal(unit), for σ². With a `scale`, it gains a last axis D."""
        name, first = "noise_variance", 1.0
        if self.scale is not None:
            shape, first = [*shape, 1], self.scale[0]
        if name in self.priors:
            prior = self._given(name, shape, (self._stated.widest / first) ** 2)
        else:
            prior = _half_normal_squared(np.full(shape, self.widest * first))
        if self.scale is None:
            return prior
        return SharedVariance(prior, np.ones(shape) * (self.scale / first) ** 2, name)

    def column_noise_prior(self, shape: list[int]) -> Any:
        """Return √ψ_d ~ HalfNormal(s_d), for ψ of shape (..., D)."""
        if "noise_variance" in self.priors:
            return self._given("noise_variance", shape, self._stated.unit**2)
        return _half_normal_squared(np.ones(shape) * self._column_std)

    def precision_prior(self, rank: int) -> Any:
        """Return α_m^-½ ~ HalfNormal(widest / √M), for α (M,)."""
        if "precision" in self.priors:
            return self._given("precision", [rank], self._stated.widest**-2)
        scale = np.full(rank, rank / self.widest**2 / 2)
        return tfd.InverseGamma(np.float64(0.5), scale, name="precision")

    @property
    def _column_std(self) -> Array:
        return self.unit if self.column_std is None else self.column_std

    @property
    def _stated(self) -> "Units":
        return self.original or UNIT_SCALE

    def _given(self, name: str, shape: list[int], scale: Any, shift: Any = 0.0) -> Restated:
        return Restated(self.priors[name], shape, shift, scale, name)


def _half_normal_squared(scale: Array) -> Any:
    return tfd.Gamma(np.float64(0.5), 0.5 / scale**2, name="noise_variance")


UNIT_SCALE = Units()
