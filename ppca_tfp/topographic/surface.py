"""A surface y(z) = Wᵀ φ(z) through the data, with Gaussian noise about its nodes."""

from dataclasses import dataclass, replace

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian.density import Density
from ppca_tfp.typing import Array


@dataclass(frozen=True, eq=False)
class Design:
    """What is fixed before a surface is fitted.

    Attributes
    ----------
    values : φ at the nodes, (K, B).
    slopes : φ's derivatives along Q orthonormal latent directions at the nodes, (K, Q, B).
    alpha : the noise variance along the surface, as a multiple of its mean over all directions.
    """

    values: Array
    slopes: Array
    alpha: float = 1.0


@dataclass(frozen=True, eq=False)
class Surface:
    """Node k is N(y_k, σ² [α P_k + (D - α Q) / (D - Q) (I - P_k)]), in working units.

    P_k projects onto the surface's Q tangents at the node. With α = 1 this is N(y_k, σ² I).

    Attributes
    ----------
    weights : W, (B, D).
    variance : σ², which the papers call 1 / β.
    """

    design: Design
    weights: Array
    variance: float

    @cached_property
    def means(self) -> Array:
        """y at the nodes, (K, D)."""
        return self.design.values @ self.weights

    @cached_property
    def tangents(self) -> Array:
        """Orthonormal tangents at the nodes, (K, D, Q); none at all if the noise is round."""
        if self.design.alpha == 1:
            return np.empty((*self.means.shape, 0))
        n_nodes, rank, n_basis = self.design.slopes.shape
        jacobians = self.design.slopes.reshape(-1, n_basis) @ self.weights
        return np.linalg.qr(jacobians.reshape(n_nodes, rank, -1).swapaxes(1, 2))[0]

    @property
    def normal_variance(self) -> float:
        """ψ, the noise variance across the surface."""
        _, n_columns, rank = self.tangents.shape
        return self.variance * (n_columns - self.design.alpha * rank) / (n_columns - rank)

    @property
    def stretch(self) -> float:
        """c, above -1, for which a node's covariance is ψ (I + c P)."""
        return self.design.alpha * self.variance / self.normal_variance - 1

    def shifted(self, offset: Array) -> "Surface":
        """Move the surface by an offset (D,), through the weight of the constant basis."""
        return replace(self, weights=np.vstack([self.weights[:-1], self.weights[-1] + offset]))

    def density(self) -> Density:
        """Return the mixture of the nodes, which are equally likely."""
        n_nodes, n_columns = self.means.shape
        return Density(
            weights=np.full(n_nodes, 1 / n_nodes),
            means=self.means,
            loadings=self.tangents * np.sqrt(abs(self.stretch) * self.normal_variance),
            noise=np.full((1, n_columns), self.normal_variance),
            sign=-1 if self.stretch < 0 else 1,
        )
