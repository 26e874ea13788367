"""The sources of rows with gaps or noise, by expectation propagation (Minka, 2001).

The model is x = A s + μ + noise, held as a `Density` whose loadings are A. Each source's prior is
replaced, row by row, by a Gaussian site exp(ν s - τ s² / 2), tuned until the posterior has the
mean and variance that it would have with the true prior in that site's place. The result is exact
for one source, for an empty row, and in the limit where a row's cells fix its sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linear.ica import sources
from ppca_tfp.typing import Array

#: The least noise variance, as a share of a column's. Sites lose as many digits as this has.
RELATIVE_NOISE_FLOOR = 1e-8

_MOST_SWEEPS = 40
_UNDAMPED_SWEEPS, _DAMPING = 3, 0.7
_TOLERANCE = 1e-4
_LEAST_SITE_PRECISION = 0.01


class _Tilted(NamedTuple):
    """Each source's posterior under its true prior, and the log of its normaliser: (M, n) each."""

    mean: Array
    variance: Array
    log_normaliser: Array


@dataclass(frozen=True, eq=False)
class Sources:
    """Independent sources, as the `LatentPrior` of a density with one component.

    Attributes
    ----------
    families : the density of each source.
    unmixing : (M, D) of a noiseless model, whose noise lies at right angles to its sources.
    sites : τ and ν (2, M, N) for a table's rows, from which each pass starts and in which it leaves
        the tuned ones. That saves a fit most of its sweeps.
    """

    families: Sequence[str]
    unmixing: Array | None = None
    sites: Array | None = None

    @property
    def width(self) -> int:
        """About how many numbers are held for each row of a block."""
        return len(self.families) * (len(self.families) + 20)

    def sample(self, noise: Array, rng: np.random.Generator) -> Array:
        """Draw sources (M, n), less any part of the noise (n, D) that would pass for them."""
        drawn = sources.sample(self.families, len(noise), rng).T
        return drawn if self.unmixing is None else drawn - self.unmixing @ noise.T

    def posterior(self, precision: Array, linear: Array, ids: Any) -> tuple[Array, Array, Array]:
        """Tune each row's sites, and return the Gaussian that they give and its evidence."""
        rank, _, n_rows = linear.shape
        sites = first_sites(rank, n_rows) if self.sites is None else self.sites[..., ids]
        mixtures = np.stack([sources.as_mixture(name) for name in self.families], axis=-1)
        gram = np.broadcast_to(precision[:, 0], (len(precision), n_rows))
        mean, root, evidence = _propagate(mixtures[..., None], gram, linear[:, 0], sites)
        if self.sites is not None:
            self.sites[..., ids] = sites
        return mean[:, None], root[:, :, None], evidence[None]


def first_sites(rank: int, n_rows: int) -> Array:
    """Return τ and ν (2, M, n) for sites that are standard normal."""
    return np.stack([np.ones((rank, n_rows)), np.zeros((rank, n_rows))])


def _propagate(mixtures: Array, gram: Array, linear: Array, sites: Array) -> tuple[Array, ...]:
    """Return the means (M, n), roots (M, M, n) and evidence (n,), and tune `sites` in place."""
    rank, n_rows = linear.shape
    means, roots, log_evidence = (
        np.empty(linear.shape),
        np.empty((rank, *linear.shape)),
        np.empty(n_rows),
    )
    rows, (precision, shift) = np.arange(n_rows), sites.copy()
    for sweep in range(_MOST_SWEEPS):
        packed = gram.copy()
        packed[small.packed_diagonal(rank)] += precision
        root = small.inverse_cholesky(packed)
        whitened = np.einsum("ijn,jn->in", root, linear + shift)
        mean, variance = np.einsum("jin,jn->in", root, whitened), (root**2).sum(axis=0)
        cavity = np.maximum(1 / variance - precision, 0), mean / variance - shift
        tilted = _tilt(mixtures, *cavity)
        new_precision = np.maximum(1 / tilted.variance - cavity[0], _LEAST_SITE_PRECISION)
        new_shift = tilted.mean * (cavity[0] + new_precision) - cavity[1]

        # A row stops on its own account, so that its answer does not depend on its company.
        change = np.abs(new_shift - shift) + np.abs(new_precision - precision)
        done = (change < _TOLERANCE * (1 + precision)).all(axis=0) | (sweep == _MOST_SWEEPS - 1)
        if done.any():
            excess = tilted.log_normaliser - (mean**2 / variance + np.log(variance)) / 2
            evidence = (whitened**2 / 2 + excess).sum(axis=0) - small.log_determinant(root) / 2
            settled = rows[done]
            means[:, settled] = mean.compress(done, 1)
            roots[..., settled] = root.compress(done, 2)
            sites[..., settled] = new_precision.compress(done, 1), new_shift.compress(done, 1)
            log_evidence[settled] = evidence[done]
        if done.all():
            break
        rate = 1 if sweep < _UNDAMPED_SWEEPS else _DAMPING
        precision += rate * (new_precision - precision)
        shift += rate * (new_shift - shift)
        if done.any():
            rows, gram, linear, precision, shift = (
                part.compress(~done, -1) for part in (rows, gram, linear, precision, shift)
            )
    return means, roots, log_evidence


def _tilt(mixtures: Array, precision: Array, shift: Array) -> _Tilted:
    """Multiply priors, given as mixtures (3, K, M, 1), by exp(shift s - precision s² / 2)."""
    weights, centres, variances = mixtures
    shrinkage = precision * variances
    np.reciprocal(np.add(shrinkage, 1, out=shrinkage), out=shrinkage)
    # A normal with centre c sees the pull g = shift - precision c, and its mean moves by v g.
    pulls = shift - precision * centres
    spreads = variances * shrinkage
    means = spreads * pulls
    shares = means * pulls
    shares += centres * np.add(pulls, shift, out=pulls)
    means += centres
    peak = shares.max(axis=0)
    shares -= peak
    shares *= 0.5
    np.exp(np.maximum(shares, -300, out=shares), out=shares)
    shares *= np.sqrt(shrinkage, out=shrinkage)
    shares *= weights
    total = shares.sum(axis=0)
    mean = np.einsum("kmn,kmn->mn", shares, means) / total
    means -= mean
    spreads += np.square(means, out=means)
    variance = np.einsum("kmn,kmn->mn", shares, spreads) / total
    return _Tilted(mean, variance, peak / 2 + np.log(total))
