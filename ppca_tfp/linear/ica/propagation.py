"""The sources of rows with gaps or noise, by expectation propagation (Minka, 2001).

The model is x = A s + μ + noise, held as a `Density` whose loadings are A. Each source's prior is
replaced, row by row, by a Gaussian site exp(ν s - τ s² / 2), tuned until the posterior has the
mean and variance that it would have with the true prior in that site's place. The result is exact
for one source, for an empty row, and in the limit where a row's cells fix its sources.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block, centred_block
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, sum_over_columns
from ppca_tfp.linalg import small_systems as small
from ppca_tfp.linalg.threads import map_items, row_slices
from ppca_tfp.linear.ica.sources import as_mixture
from ppca_tfp.typing import Array

#: The least noise variance, as a share of a column's. Sites lose as many digits as this has.
RELATIVE_NOISE_FLOOR = 1e-8

_MOST_SWEEPS = 40
_UNDAMPED_SWEEPS = 3
_DAMPING = 0.7
_TOLERANCE = 1e-4
_LEAST_SITE_PRECISION = 0.01


class _Tilted(NamedTuple):
    """Each source's posterior under its true prior, and the log of its normaliser: (M, n) each."""

    mean: Array
    variance: Array
    log_normaliser: Array


def block_width(density: Density) -> int:
    """About how many numbers are held for each row of a block."""
    return max(density.n_columns, density.rank * (density.rank + 20))


def for_each_block(
    density: Density,
    families: Sequence[str],
    data: Array,
    visit: Callable[[slice, Conditional], None],
) -> None:
    """Call `visit(rows, conditional)` on blocks that cover `data` (N, D), from several threads."""

    def of_rows(rows: slice) -> None:
        visit(rows, condition(density, families, centred_block(data[rows], density.means[0])))

    map_items(of_rows, row_slices(0, len(data), block_width(density)))


def first_sites(rank: int, n_rows: int) -> Array:
    """Return τ and ν (2, M, n) for sites that are standard normal."""
    return np.stack([np.ones((rank, n_rows)), np.zeros((rank, n_rows))])


def condition(
    density: Density, families: Sequence[str], block: Block, sites: Array | None = None
) -> Conditional:
    """Approximate p(s | observed cells) and p(observed cells), for rows from which μ is taken.

    `sites` are where to start, and receive the tuned ones. A fit saves sweeps by keeping them.
    """
    mixing, noise, rank = density.loadings[0].T, density.noise[0], density.rank
    observed = np.ones(block.values.shape) if block.mask is None else block.mask
    gram = sum_over_columns(small.packed_outer(mixing) / noise, observed)
    linear = sum_over_columns(mixing / noise, block.values)
    mixtures = np.stack([as_mixture(name) for name in families], axis=-1)[..., None]

    n_rows, diagonal = len(observed), small.packed_diagonal(rank)
    latent, roots = np.ones((rank + 1, n_rows)), np.empty((rank, rank, n_rows))
    log_density = -(block.values**2 @ (1 / noise) + observed @ np.log(2 * np.pi * noise)) / 2
    sites = first_sites(rank, n_rows) if sites is None else sites
    rows, (precision, shift) = np.arange(n_rows), sites.copy()
    for sweep in range(_MOST_SWEEPS):
        packed = gram.copy()
        packed[diagonal] += precision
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
            latent[:-1, settled] = mean.compress(done, 1)
            roots[..., settled] = root.compress(done, 2)
            sites[..., settled] = new_precision.compress(done, 1), new_shift.compress(done, 1)
            log_density[settled] += evidence[done]
        if done.all():
            break
        rate = 1 if sweep < _UNDAMPED_SWEEPS else _DAMPING
        precision += rate * (new_precision - precision)
        shift += rate * (new_shift - shift)
        if done.any():
            rows, gram, linear, precision, shift = (
                part.compress(~done, -1) for part in (rows, gram, linear, precision, shift)
            )
    return Conditional(log_density, np.ones((1, n_rows)), latent[:, None], roots[:, :, None])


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
