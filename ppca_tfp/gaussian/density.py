"""The density that every model ends as: a mixture of diagonal-plus-low-rank Gaussians."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.records import record
from ppca_tfp.typing import Array


class LatentPrior(Protocol):
    """A prior on z with mean 0 and covariance I, which need not be Gaussian."""

    @property
    def width(self) -> int:
        """About how many numbers `posterior` holds for a row."""

    def posterior(self, precision: Array, linear: Array, ids: Any) -> tuple[Array, Array, Array]:
        """Multiply the prior by exp(bᵀ z - zᵀ A z / 2), for packed A (T, K, n) and b (M, K, n).

        Returns a Gaussian's mean (M, K, n) and root (M, M, K, n), as in `Conditional`, and the
        product's log integral (K, n). `ids` are the `Block`'s.
        """

    def sample(self, noise: Array, rng: np.random.Generator) -> Array:
        """Draw z (M, n) for rows that will have this noise (n, D)."""


@record("density")
@dataclass(frozen=True, eq=False)
class Density:
    """p(x) = Σ_k π_k N(x | μ_k, diag(ψ_k) + s W_k W_kᵀ).

    With s = 1, component k is x = W_k z + μ_k + noise, where z ~ N(0, I).

    Attributes
    ----------
    weights : π, (K,).
    means : μ, (K, D).
    loadings : W, (K, D, M). M may be 0.
    noise : ψ, variances, (K, D), or (1, D) if the components share them.
    sign : s. With -1 the low-rank term removes variance, and z has no meaning of its own.
    uncertainty : (K, D, M + 1, M + 1), or None for a point estimate. The posterior covariance
        of each column's coefficients (w_d, μ_d), of which `loadings` and `means` are the mean.
    prior : of z, or None for N(0, I).
    tails : κ, (D,), or None. Where it is not 0, a column's noise is Student's t with 1 / κ degrees
        of freedom, and ψ is the square of its scale.
    """

    weights: Array
    means: Array
    loadings: Array
    noise: Array
    sign: int = 1
    uncertainty: Array | None = None
    prior: LatentPrior | None = None
    tails: Array | None = None

    @classmethod
    def gaussian(
        cls, mean: Array, loadings: Array, noise: Array | float, uncertainty: Array | None = None
    ) -> "Density":
        """Build one component from μ (D,), W (D, M), ψ (D,) or σ², and (D, M + 1, M + 1)."""
        return cls(
            weights=np.ones(1),
            means=mean[None],
            loadings=loadings[None],
            noise=np.full((1, len(mean)), noise, dtype=np.float64),
            uncertainty=None if uncertainty is None else uncertainty[None],
        )

    @property
    def n_clusters(self) -> int:
        """K."""
        return self.loadings.shape[0]

    @property
    def n_columns(self) -> int:
        """D."""
        return self.loadings.shape[1]

    @property
    def rank(self) -> int:
        """M."""
        return self.loadings.shape[2]

    @property
    def mean(self) -> Array:
        """E[x], (D,)."""
        if self.n_clusters == 1:
            return self.means[0].copy()
        return self.means[0] + self.weights @ (self.means - self.means[0])

    @property
    def variance(self) -> Array:
        """Var[x_d], (D,), at the mean of any uncertain coefficients."""
        within = self.noise + self.sign * np.einsum("kdm,kdm->kd", self.loadings, self.loadings)
        if self.n_clusters == 1:
            return within[0]
        return self.weights @ (within + (self.means - self.mean) ** 2)

    @property
    def coefficients(self) -> Array:
        """[W, μ], (K, D, M + 1), which takes (z, 1) to the mean of x."""
        return np.concatenate([self.loadings, self.means[..., None]], axis=-1)

    @property
    def stacked_coefficients(self) -> Array:
        """The same with the latent axis first, (M + 1, K, D), as the kernel lays them out."""
        stacked = np.empty((self.rank + 1, *self.means.shape))
        stacked[:-1], stacked[-1] = self.loadings.transpose(2, 0, 1), self.means
        return stacked

    @property
    def column_noise(self) -> Array:
        """ψ as (K, D), whether or not the components share it."""
        return np.broadcast_to(self.noise, self.means.shape)

    def point_estimate(self) -> "Density":
        """Drop the uncertainty in the coefficients."""
        return replace(self, uncertainty=None)

    def shifted(self, offset: Array) -> "Density":
        """Return the density of x + offset, for an offset (D,)."""
        return replace(self, means=self.means + offset)

    def scaled(self, factor: Array) -> "Density":
        """Return the density of x * factor, for positive factors (D,)."""
        uncertainty = self.uncertainty
        return replace(
            self,
            means=self.means * factor,
            loadings=self.loadings * factor[:, None],
            noise=self.noise * factor**2,
            uncertainty=None if uncertainty is None else uncertainty * factor[:, None, None] ** 2,
        )

    def with_latent_map(self, matrix: Array, offset: Array | None = None) -> "Density":
        """Substitute A z + b for z: W becomes W A and μ becomes μ + W b.

        A is (K, M, M') or (M, M'), and b is (K, M). An orthogonal A leaves the density as it is.
        """
        n_new = matrix.shape[-1]
        affine = np.zeros((self.n_clusters, self.rank + 1, n_new + 1))
        affine[:, :-1, :-1] = matrix
        affine[:, :-1, -1] = 0 if offset is None else offset
        affine[:, -1, -1] = 1
        coefficients = self.coefficients @ affine
        return replace(
            self,
            loadings=coefficients[..., :-1],
            means=coefficients[..., -1],
            uncertainty=None if self.uncertainty is None else _mapped(self.uncertainty, affine),
        )


def _mapped(covariances: Array, maps: Array) -> Array:
    """Return Aᵀ Σ A, for covariances (K, D, M, M) and maps (K, M, M').

    The columns go last in memory, as in `small_systems`, which makes a few long matrix products.
    """
    (n_clusters, n_columns, size, _), new = covariances.shape, maps.shape[-1]
    if n_columns > 1 and covariances.strides[1] == 0:  # The columns share a view of one matrix.
        return np.broadcast_to(_mapped(covariances[:, :1], maps), (n_clusters, n_columns, new, new))
    mapped = np.empty((n_clusters, new, new, n_columns))
    for old, left, out in zip(
        covariances.transpose(0, 2, 3, 1), maps.swapaxes(1, 2), mapped, strict=True
    ):
        for part in row_slices(0, n_columns, size**2):
            half = left @ old[..., part].reshape(size, -1)
            np.matmul(left, half.reshape(new, size, -1), out=out[..., part])
    return mapped.transpose(0, 3, 1, 2)
