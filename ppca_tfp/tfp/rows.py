"""A Gaussian posterior for each row's own variables, improved by Newton's steps.

With v = m + R ε, the ELBO is highest where E[Rᵀ g] = 0 and H = -E[Rᵀ g εᵀ] = I, for the gradient g
of the row's log density (Opper and Archambeau, 2009). A few points ε estimate both expectations,
exactly if the posterior is Gaussian, and the step is the one that would then meet both conditions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from ppca_tfp.typing import Array, Indices, Mask

#: Takes points (J, n, L) to their rows' log densities (J, n) and gradients (J, n, L).
Evaluate = Callable[[Array], tuple[Array, Array]]

# A row with more variables than this has no covariances between them.
_MOST_CORRELATED = 32
# In one step a standard deviation at most doubles, and a mean moves by at most this many of them.
_LEAST_CURVATURE, _LONGEST_STEP = 0.25, 4.0
_MOST_STEPS, _TOLERANCE = 50, 0.02


def block_size(n_local: int) -> int:
    """Return b, the number of a row's variables that share a covariance: all, or one."""
    return max(n_local, 1) if n_local <= _MOST_CORRELATED else 1


def cubature(n_local: int, rng: np.random.Generator) -> Array:
    """Return points ε (J, L) of mean 0, whose covariance is I within each block.

    They are a simplex, turned at random, or else balanced random signs.
    """
    if n_local > _MOST_CORRELATED:
        return rng.permuted(np.repeat([1.0, -1], 4)[:, None].repeat(n_local, 1), axis=0)
    if n_local == 0:
        return np.empty((1, 0))
    turn, upper = np.linalg.qr(rng.standard_normal((n_local, n_local)))
    return np.sqrt(n_local + 1) * helmert(n_local + 1).T @ (turn * np.sign(upper.diagonal()))


class RowGaussians(NamedTuple):
    """v = mean + root ε for n rows, in G blocks of b variables: (n, G, b) and (n, G, b, b)."""

    mean: Array
    root: Array

    @classmethod
    def alike(cls, means: Array, root: Array) -> "RowGaussians":
        """Give rows with these means (n, L) one root (G, b, b)."""
        roots = np.broadcast_to(root, (len(means), *root.shape)).copy()
        return cls(means.reshape(roots.shape[:-1]).copy(), roots)

    @property
    def means(self) -> Array:
        """m, (n, L)."""
        return self.mean.reshape(len(self.mean), -1)

    def take(self, rows: Indices | slice) -> "RowGaussians":
        """Return the chosen rows."""
        return RowGaussians(self.mean[rows], self.root[rows])

    def put(self, rows: Indices | Mask, other: "RowGaussians") -> None:
        """Replace the chosen rows."""
        self.mean[rows], self.root[rows] = other

    def points(self, shocks: Array) -> Array:
        """Return v (J, n, L) for ε that the rows share, (J, L), or each have, (J, n, L)."""
        n_rows, *blocks = self.mean.shape
        shocks = shocks.reshape(len(shocks), n_rows if shocks.ndim == 3 else 1, *blocks)
        moves = (self.root @ np.moveaxis(shocks, 0, -1)).transpose(3, 0, 1, 2)
        return (self.mean + moves).reshape(len(shocks), n_rows, self.means.shape[1])

    def entropy(self) -> Array:
        """Return each row's, (n,)."""
        size = self.means.shape[1]
        return np.linalg.slogdet(self.root)[1].sum(axis=1) + size * np.log(2 * np.pi * np.e) / 2

    def improved(
        self, shocks: Array, gradients: Array, share: Array | float = 1.0
    ) -> "RowGaussians":
        """Take a `share` of Newton's step, from the gradients (J, n, L) at `points(shocks)`.

        A row whose gradients are not finite stays, and narrows.
        """
        n_points, blocks = len(shocks), self.mean.shape[1:]
        gradients = np.moveaxis(gradients.reshape(n_points, *self.mean.shape), 0, -1)
        is_sound = np.isfinite(gradients).all(axis=(1, 2, 3), keepdims=True)
        pulls = self.root.swapaxes(-1, -2) @ np.where(is_sound, gradients, 0)
        bends = pulls @ shocks.reshape(n_points, *blocks).swapaxes(0, 1) / -n_points
        curvatures, axes = np.linalg.eigh((bends + bends.swapaxes(-1, -2)) / 2)
        curvatures = np.where(is_sound[..., 0], curvatures, 1 / _LEAST_CURVATURE)
        curvatures, share = np.maximum(curvatures, _LEAST_CURVATURE), np.reshape(share, (-1, 1, 1))
        steps = (pulls.mean(axis=-1)[..., None, :] @ axes)[..., 0, :] / curvatures
        steps *= share / np.maximum(np.abs(steps).max(axis=-1, keepdims=True) / _LONGEST_STEP, 1)
        turned = self.root @ axes
        root = (turned * curvatures[..., None, :] ** (-share[..., None] / 2)) @ axes.swapaxes(
            -1, -2
        )
        return RowGaussians(self.mean + (turned @ steps[..., None])[..., 0], root)

    def solved(self, evaluate: Evaluate, shocks: Array) -> "RowGaussians":
        """Step until each row's ELBO settles, halving any step that lowers it.

        The points are `shocks` and their mirror images throughout, and a row stops on its own
        account, so its answer depends on nothing but its cells.
        """
        both = np.vstack([shocks, -shocks])

        def assess(rows: RowGaussians) -> tuple[Array, Array]:
            values, gradients = map(
                np.concatenate, zip(*map(evaluate, np.split(rows.points(both), 2)), strict=True)
            )
            return np.nan_to_num(values.mean(axis=0) + rows.entropy(), nan=-np.inf), gradients

        best, (level, gradients) = RowGaussians(*map(np.copy, self)), assess(self)
        share, is_open = np.ones(len(level)), np.full(len(level), self.mean.size > 0)
        for _ in range(_MOST_STEPS):
            if not is_open.any():
                break
            trial = best.improved(both, gradients, share)
            reached, slopes = assess(trial)
            is_taken = is_open & ((reached > level) | (level < -np.finfo(np.float32).max))
            is_open &= ~(np.abs(reached - level) < _TOLERANCE * share) & (share > _TOLERANCE)
            best.put(is_taken, trial.take(np.flatnonzero(is_taken)))
            level[is_taken], gradients[:, is_taken] = reached[is_taken], slopes[:, is_taken]
            share = np.where(is_taken, np.minimum(2 * share, 1), share / 2)
        return best
