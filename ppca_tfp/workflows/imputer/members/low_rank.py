"""The library's own `Density` as a member, whether one factor analyser or a mixture of them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian import small_systems as small
from ppca_tfp.gaussian.density import Density
from ppca_tfp.typing import Array, Mask


class _Saved(NamedTuple):
    point_estimate: Density
    uncertainty: np.ndarray | None


class LowRank(_Saved):
    """A density, with any uncertainty as packed triangles in single precision.

    On a wide table those D matrices are nearly all of a model file.
    """

    @classmethod
    def of(cls, density: Density) -> Self:
        """Take a fitted density."""
        if density.uncertainty is None:
            return cls(density, None)
        return cls(density.point_estimate(), small.pack(density.uncertainty).astype(np.float32))

    @cached_property
    def density(self) -> Density:
        """The density with its uncertainty."""
        if self.uncertainty is None:
            return self.point_estimate
        return replace(
            self.point_estimate, uncertainty=small.unpack(self.uncertainty.astype(float))
        )

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the chosen gaps in `data` (N, D), by rows."""
        return np.array(predict.gap_moments(self.density, data, chosen))

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        return sampling.sample_gaps(self.density, data, n_draws, rng)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        return sampling.sample(self.density, n_rows, rng)
