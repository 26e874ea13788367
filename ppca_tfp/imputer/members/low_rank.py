"""The library's own `Density` as a member, whether one factor analyser or a mixture of them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import normalise
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

# The kernel's tables of D x M x M products take longer to build than this many rows to answer.
_FEW_ROWS = 10


class _Saved(NamedTuple):
    point_estimate: Density
    uncertainty: np.ndarray | None


@record("low_rank_member")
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
        if 0 < len(data) <= _FEW_ROWS:
            rows = zip(data, chosen, strict=True)
            return np.hstack([_row_moments(self.density, *row) for row in rows])
        return np.array(predict.gap_moments(self.density, data, chosen))

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        return sampling.sample_gaps(self.density, data, n_draws, rng)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        return sampling.sample(self.density, n_rows, rng)


def _row_moments(density: Density, row: Array, chosen: Mask) -> Array:
    """Do for one row (D,) what `predict.gap_moments` does, by the formulas in `gaussian.kernel`."""
    is_seen, uncertainty = ~np.isnan(row), density.uncertainty
    precision = is_seen / density.noise
    terms = np.dstack([density.loadings, np.where(is_seen, density.means - row, 0)])
    sums = (terms * precision[..., None]).swapaxes(1, 2) @ terms
    if uncertainty is not None:
        sums += np.einsum("kd,kdij->kij", precision, uncertainty)
    inner = sums[:, :-1, :-1] + np.eye(density.rank)
    covariance, pull = np.linalg.inv(inner), -sums[:, :-1, -1:]
    latent = covariance @ pull
    deviance = sums[:, -1, -1] - (pull * latent).sum(axis=(1, 2))
    deviance += np.linalg.slogdet(inner)[1] + np.log(density.noise) @ is_seen
    shares = normalise((np.log(density.weights) - deviance / 2)[:, None])[1][:, 0]

    loadings = density.loadings[:, chosen]
    means = density.means[:, chosen] + (loadings @ latent)[..., 0]
    variances = density.noise[:, chosen] + ((loadings @ covariance) * loadings).sum(axis=2)
    if uncertainty is not None:
        extended = np.insert(latent, density.rank, 1, axis=1)
        second = extended * extended.swapaxes(1, 2)
        second[:, :-1, :-1] += covariance
        variances += np.einsum("kij,kdij->kd", second, uncertainty[:, chosen])
    mean = shares @ means
    return np.array([mean, shares @ (variances + (means - mean) ** 2)])
