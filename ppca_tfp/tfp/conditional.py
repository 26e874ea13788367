"""Some rows at one value of the shared variables: their own variables' posterior, and their sum."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import logsumexp, softmax

from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.tfp.compiled import Compiled
from ppca_tfp.tfp.posterior import Encoder
from ppca_tfp.tfp.rows import RowGaussians, cubature
from ppca_tfp.typing import Array, Indices

# The draws that sum out a row's own variables.
_IMPORTANCE_DRAWS = 96


@dataclass(frozen=True, eq=False)
class Rows:
    """`data` (N, D) with NaN in the gaps, at u (P,), taken in blocks of `size` rows.

    `is_reused` says that enough calls will follow to repay compiling for many points at once.
    """

    compiled: Compiled
    data: Array
    size: int
    shared: Array
    is_reused: bool = False

    def solved(self, encoder: Encoder) -> RowGaussians:
        """Return each row's posterior."""
        return encoder.guesses(self.data).solved(self.gradients, self.values)

    def values(self, ids: Indices, points: Array) -> Array:
        """Return the log densities (J, n) of the chosen rows at points (J, n, L)."""
        found = np.empty(points.shape[:2])
        for part in parts(len(ids), self.size):
            cells = self.compiled.cells(self.data[ids[part]])
            found[:, part] = self.compiled.values(self.shared, points[:, part], cells)[1]
        return np.where(np.isnan(found), -np.inf, found)

    def gradients(self, ids: Indices, points: Array) -> Array:
        """Return the gradients of `values` in the points, (J, n, L)."""
        found, weights = np.empty(points.shape), np.ones((len(points), self.size))
        for part in parts(len(ids), self.size):
            at = self.shared, points[:, part], self.compiled.cells(self.data[ids[part]])
            found[:, part] = self.compiled.gradients(*at, weights)[2]
        return found

    def log_weights(self, proposal: RowGaussians) -> Array:
        """Return log p(v, observed cells | u) - log q(v) at fixed draws from q, (S, N)."""
        shocks = _importance_shocks(proposal.size)
        n_cells = shocks[..., 0:1].size * self.size * self.data.shape[1]
        if self.is_reused and n_cells <= AFFORDABLE_CELLS:
            shocks = np.concatenate(shocks)[None]
        ids = np.arange(len(self.data))
        values = np.vstack([self.values(ids, proposal.points(own)) for own in shocks])
        lengths = np.square(shocks).sum(axis=2).reshape(-1, 1)
        return values + (lengths - proposal.size) / 2 + proposal.entropy()


def log_mean_exp(log_weights: Array) -> Array:
    """Return each row's log density with v summed out, (N,), by importance sampling."""
    return logsumexp(log_weights, axis=0, b=1 / len(log_weights))


def effective_size(log_weights: Array) -> Array:
    """Return how many even weights each row's are worth, (N,); NaN if they are all 0."""
    with np.errstate(invalid="ignore"):
        return 1 / np.square(softmax(log_weights, axis=0)).sum(axis=0)


def parts(n_rows: int, size: int) -> Iterator[Indices]:
    """Cover the rows with blocks of one size. The last is filled up with repeats."""
    return (
        np.resize(np.arange(first, min(first + size, n_rows)), size)
        for first in range(0, n_rows, size)
    )


@cache
def _importance_shocks(n_local: int) -> Array:
    """Return normal draws, in sets of the size that a fit has compiled for, (K, J, L).

    All rows share them, so a chance error in their mean or covariance would not average out.
    """
    rng = np.random.default_rng(0)
    n_points = len(cubature(n_local, rng))
    if not n_local:
        return np.empty((1, n_points, 0))
    count = -(-_IMPORTANCE_DRAWS // (2 * n_points)) * n_points
    left, _, right = np.linalg.svd(rng.standard_normal((count, n_local)), full_matrices=False)
    shocks = (np.sqrt(max(count, n_local)) * left @ right).reshape(-1, n_points, n_local)
    return np.vstack([shocks, -shocks])
