"""The sources of rows with gaps or noise, by expectation propagation (Minka, 2001).

The model is x = A s + μ + noise, held as a `Density` whose loadings are A. Each source's prior is
replaced, row by row, by a Gaussian site exp(ν s - τ s² / 2), tuned until the posterior has the
mean and variance that it would have with the true prior in that site's place. The result is exact
for one source, for an empty row, and in the limit where a row's cells fix its sources.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import small_systems as small
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.kernel import Conditional, sum_over_columns
from ppca_tfp.gaussian.rows import Block, centred_block
from ppca_tfp.gaussian.threads import map_items, row_slices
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


def condition(density: Density, families: Sequence[str], block: Block) -> Conditional:
    """Approximate p(s | observed cells) and p(observed cells), for rows from which μ is taken."""
    mixing, noise, rank = density.loadings[0].T, density.noise[0], density.rank
    observed = np.ones(block.values.shape) if block.mask is None else block.mask
    gram = sum_over_columns(small.packed_outer(mixing) / noise, observed)
    linear = sum_over_columns(mixing / noise, block.values)
    mixtures = np.stack([as_mixture(name) for name in families], axis=-1)[..., None]

    n_rows, diagonal = len(observed), small.packed_diagonal(rank)
    latent, roots = np.ones((rank + 1, n_rows)), np.empty((rank, rank, n_rows))
    log_density = -(block.values**2 @ (1 / noise) + observed @ np.log(2 * np.pi * noise)) / 2
    rows, precision, shift = np.arange(n_rows), np.ones((rank, n_rows)), np.zeros((rank, n_rows))
    for sweep in range(_MOST_SWEEPS):
        packed = gram[:, rows]
        packed[diagonal] += precision
        root = small.inverse_cholesky(packed)
        whitened = np.einsum("ijn,jn->in", root, linear[:, rows] + shift)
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
            latent[:-1, rows[done]], roots[..., rows[done]] = mean[:, done], root[..., done]
            log_density[rows[done]] += evidence[done]
        if done.all():
            break
        rate = 1 if sweep < _UNDAMPED_SWEEPS else _DAMPING
        precision = (precision + rate * (new_precision - precision))[:, ~done]
        shift = (shift + rate * (new_shift - shift))[:, ~done]
        rows = rows[~done]
    return Conditional(log_density, np.ones((1, n_rows)), latent[:, None], roots[:, :, None])


def _tilt(mixtures: Array, precision: Array, shift: Array) -> _Tilted:
    """Multiply priors, given as mixtures (3, K, M, 1), by exp(shift s - precision s² / 2)."""
    weights, centres, variances = mixtures
    shrinkage = 1 / (1 + precision * variances)
    means = (centres + variances * shift) * shrinkage
    exponents = (shift * means + centres * (shift - precision * centres) * shrinkage) / 2
    peak = exponents.max(axis=0)
    shares = np.exp(np.maximum(exponents - peak, -300)) * np.sqrt(shrinkage) * weights
    total = shares.sum(axis=0)
    mean = np.einsum("kmn,kmn->mn", shares, means) / total
    spread = variances * shrinkage + (means - mean) ** 2
    return _Tilted(mean, np.einsum("kmn,kmn->mn", shares, spread) / total, peak + np.log(total))
