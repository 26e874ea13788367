"""The fitted models that the Imputer averages: the library's densities, in forms that stay small.

Each has `gap_moments`, `sample_gaps` and `sample`, as `Gaussians` describes them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.data.rows import centred_block
from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, average_gap_moments
from ppca_tfp.limits import FEWEST_ROWS_BEHIND
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.mixture.nearest import nearest
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Mask

Moments = tuple[Array, Array]

#: With fewer columns than this, a full covariance is cheap, and predicts sooner than a density.
FEW_COLUMNS = 32


@record("low_rank_member")
@dataclass(frozen=True, eq=False)
class PackedDensity:
    """A density, with any uncertainty as packed triangles in single precision.

    On a wide table those D matrices are nearly all of a model file.
    """

    point_estimate: Density
    uncertainty: np.ndarray | None = None

    @classmethod
    def of(cls, density: Density) -> Self:
        """Take a fitted density."""
        if density.uncertainty is None:
            return cls(density)
        return cls(density.point_estimate(), small.pack(density.uncertainty).astype(np.float32))

    @cached_property
    def density(self) -> Density:
        """The density with its uncertainty."""
        if self.uncertainty is None:
            return self.point_estimate
        uncertainty = small.unpack(self.uncertainty.astype(np.float64))
        return replace(self.point_estimate, uncertainty=uncertainty)

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the chosen gaps in `data` (N, D), by rows."""
        return np.array(predict.gap_moments(self.density, data, chosen))

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        return sampling.sample_gaps(self.density, data, n_draws, rng)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        return sampling.sample(self.density, n_rows, rng)


@record("local_gaussians_member")
@dataclass(frozen=True, eq=False)
class LocalGaussians:
    """Gaussians of hundreds of columns, each of which takes the rows nearest its centre (K, D).

    Responsibilities would take a factorisation for every row and cluster, and with so many columns
    they are all but 0 or 1. This way a row takes one factorisation.
    """

    gaussians: Gaussians
    centres: Array

    def gap_moments(self, data: Array, chosen: Mask) -> Array:
        """Return the mean and variance (2, C) of the chosen gaps in `data` (N, D), by rows."""
        moments, owners = np.empty((2, chosen.sum())), np.nonzero(chosen)[0]
        for cluster, rows in self._claims(data):
            moments[:, rows[owners]] = cluster.gap_moments(data[rows], chosen[rows])
        return moments

    def sample_gaps(self, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Complete `data` (N, D) several times, each row's gaps jointly: (n_draws, N, D)."""
        draws = rng.standard_normal((len(data), n_draws, data.shape[1]))
        for cluster, rows in self._claims(data):
            picks = np.zeros((rows.sum(), n_draws))
            draws[rows] = cluster.completed(data[rows], picks, draws[rows]).swapaxes(0, 1)
        return draws.swapaxes(0, 1)

    def sample(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw independent rows, (n_rows, D)."""
        sizes = zip(self._clusters, rng.multinomial(n_rows, self.gaussians.weights), strict=True)
        return rng.permutation(np.vstack([cluster.sample(size, rng) for cluster, size in sizes]))

    def filled(self, data: Array) -> Array:
        """Return `data` (N, D) with each gap at its conditional mean."""
        filled = np.empty(data.shape)
        for cluster, rows in self._claims(data):
            filled[rows] = cluster.filled(data[rows])
        return filled

    def _claims(self, data: Array) -> Iterator[tuple[Gaussians, Mask]]:
        """Yield each cluster as a Gaussian of its own, and the rows (N,) that it takes."""
        labels = nearest(centred_block(data, np.zeros(data.shape[1])), self.centres)
        return ((cluster, labels == k) for k, cluster in enumerate(self._clusters) if k in labels)

    @cached_property
    def _clusters(self) -> list[Gaussians]:
        parts = zip(self.gaussians.means, self.gaussians.packed_roots.T, strict=True)
        return [Gaussians(np.ones(1), mean[None], root[:, None]) for mean, root in parts]


Member = PackedDensity | Gaussians | LocalGaussians


def are_large(sizes: Array) -> Mask:
    """Mark the clusters, of these many rows (K,), that give no row away; or else the largest."""
    return sizes >= min(FEWEST_ROWS_BEHIND, sizes.max())


def without_small_clusters(member: Member, n_rows: float, sizes: Array | None = None) -> Member:
    """Drop the clusters that rest on a handful of the rows, by their weights or their `sizes`."""
    if isinstance(member, PackedDensity):
        density = member.point_estimate
        kept = are_large(density.weights * n_rows)
        parts = {name: getattr(density, name)[kept] for name in ("weights", "means", "loadings")}
        parts["weights"] /= parts["weights"].sum()
        noise = density.noise[kept] if len(density.noise) > 1 else density.noise
        return member if kept.all() else PackedDensity(replace(density, noise=noise, **parts))
    if isinstance(member, LocalGaussians):
        return member  # It starts from large clusters, whose centres do not move.
    # The weights include half a row for each cluster.
    own = member.weights * (n_rows + len(member.weights) / 2) - 0.5
    if (kept := are_large(own if sizes is None else sizes)).all():
        return member
    weights = member.weights[kept] / member.weights[kept].sum()
    return Gaussians(weights, member.means[kept], member.packed_roots[:, kept], member.cutoff)


def gap_moments(members: list[Member], data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps, under members of one class."""
    if full := [member for member in members if isinstance(member, Gaussians)]:
        return average_gap_moments(full, data, chosen)
    return np.array(mixed(map_items(lambda member: member.gap_moments(data, chosen), members)))


def mixed(moments: Sequence[Moments | Array] | Array, weights: Array | None = None) -> Moments:
    """Return the moments of a mixture of J predictions of C cells. Weights are (J,) or (J, C)."""
    means, variances = np.swapaxes(moments, 0, 1)
    shares = np.full(len(means), 1 / len(means)) if weights is None else weights
    shares = shares[:, None] if shares.ndim == 1 else shares
    mean = (shares * means).sum(axis=0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(axis=0)
