"""A Gaussian posterior for each row's own variables, improved by Newton's steps.

With v = m + R ε, the ELBO is highest where E[Rᵀ g] = 0 and H = -E[Rᵀ g εᵀ] = I, for the gradient g
of the row's log density (Opper and Archambeau, 2009). A few points ε estimate both expectations,
exactly if the posterior is Gaussian, and the step is the one that would then meet both conditions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import helmert

from ppca_tfp.typing import Array, Indices

#: Takes the numbers of n rows, and points (J, n, L), to the gradients of their log densities.
Evaluate = Callable[[Indices, Array], Array]
#: Takes the same to the log densities themselves, (J, n).
Score = Callable[[Indices, Array], Array]

# A row with more variables than this has no covariances between them.
_MOST_CORRELATED = 32
# In one step a standard deviation at most doubles, and a mean moves by at most this many of them.
_LEAST_CURVATURE, _LONGEST_STEP = 0.25, 4.0
_MOST_STEPS, _TOLERANCE = 50, 0.05
# A posterior this many times narrower than its first guess may be one of several modes within it.
_RISKY_NARROWING, _MOST_RETRIES = 8, 4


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
    def size(self) -> int:
        """L."""
        return self.mean.shape[1] * self.mean.shape[2]

    @property
    def means(self) -> Array:
        """m, (n, L)."""
        return self.mean.reshape(len(self.mean), self.size)

    def take(self, rows: Indices | slice) -> "RowGaussians":
        """Return the chosen rows."""
        return RowGaussians(self.mean[rows], self.root[rows])

    def put(self, rows: Indices, other: "RowGaussians") -> None:
        """Replace the chosen rows."""
        self.mean[rows], self.root[rows] = other

    def points(self, shocks: Array) -> Array:
        """Return v (J, n, L) for ε that the rows share, (J, L), or each have, (J, n, L)."""
        n_rows, *blocks = self.mean.shape
        shocks = shocks.reshape(len(shocks), n_rows if shocks.ndim == 3 else 1, *blocks)
        moves = (self.root @ np.moveaxis(shocks, 0, -1)).transpose(3, 0, 1, 2)
        return (self.mean + moves).reshape(len(shocks), n_rows, self.size)

    def entropy(self) -> Array:
        """Return each row's, (n,)."""
        size = self.size
        return np.linalg.slogdet(self.root)[1].sum(axis=1) + size * np.log(2 * np.pi * np.e) / 2

    def improved(
        self, shocks: Array, gradients: Array, share: Array | float = 1.0
    ) -> "RowGaussians":
        """Take a `share` of Newton's step, from the gradients (J, n, L) at `points(shocks)`.

        A share above 1 only lets the mean move that many times further.

        In a heavy tail the curvature is negative, and its size gives the step of reweighted least
        squares. A row whose gradients are not finite stays, and narrows.
        """
        n_points, blocks = len(shocks), self.mean.shape[1:]
        gradients = np.moveaxis(gradients.reshape(n_points, *self.mean.shape), 0, -1)
        is_sound: Any = np.isfinite(gradients).all(axis=(1, 2, 3), keepdims=True)
        pulls = self.root.swapaxes(-1, -2) @ np.where(is_sound, gradients, 0)
        bends = pulls @ shocks.reshape(n_points, *blocks).swapaxes(0, 1) / -n_points
        curvatures, axes = np.linalg.eigh((bends + bends.swapaxes(-1, -2)) / 2)
        curvatures = np.where(is_sound[..., 0], curvatures, 1 / _LEAST_CURVATURE)
        curvatures, share = (
            np.maximum(np.abs(curvatures), _LEAST_CURVATURE),
            np.reshape(share, (-1, 1, 1)),
        )
        steps = (pulls.mean(axis=-1)[..., None, :] @ axes)[..., 0, :] / curvatures
        longest = _LONGEST_STEP * np.maximum(share, 1)
        share = np.minimum(share, 1)
        steps *= share / np.maximum(np.abs(steps).max(axis=-1, keepdims=True) / longest, 1)
        turned = self.root @ axes
        root = (turned * curvatures[..., None, :] ** (-share[..., None] / 2)) @ axes.swapaxes(
            -1, -2
        )
        return RowGaussians(self.mean + (turned @ steps[..., None])[..., 0], root)

    def expand(self, points: Array, gradients: Array) -> None:
        """Move and stretch all the rows alike, in place, as Newton's step would their aggregate.

        `points` (S, L) are drawn from them all, and `gradients` (S, L) are their prior's.
        """
        points = points.reshape(-1, *self.mean.shape[1:])
        centre = points.mean(axis=0)
        offsets = (points - centre).transpose(1, 2, 0)
        root = np.linalg.cholesky(offsets @ offsets.swapaxes(1, 2) / len(points))
        shocks = np.linalg.solve(root, offsets).reshape(self.size, -1).T
        moved = RowGaussians(centre[None], root[None]).improved(shocks, gradients[:, None])
        stretch = moved.root @ np.linalg.inv(root)
        self.mean[:] = moved.mean + (stretch @ (self.mean - centre)[..., None])[..., 0]
        self.root[:] = stretch @ self.root

    def solved(self, evaluate: Evaluate, score: Score) -> "RowGaussians":
        """Return the posteriors that these guesses lead to.

        Heavy tails and little noise give a row a mode wherever a few of its cells fit exactly. So a
        row that narrows far is widened and settled again, until that finds its best ELBO twice.
        """
        best = self.take(ids := np.arange(len(self.mean)))
        best.settle(evaluate, ids)
        ids = ids[self.entropy() - best.entropy() > self.size * np.log(_RISKY_NARROWING)]
        shocks = cubature(self.size, np.random.default_rng(0))

        def elbo(rows: RowGaussians) -> Array:
            points = rows.take(ids).points(shocks)
            return score(ids, points).mean(axis=0) + rows.take(ids).entropy()

        for retry in range(_MOST_RETRIES):
            if not len(ids):
                break
            other = RowGaussians(best.mean.copy(), self.root.copy())
            other.settle(evaluate, ids, seed=1 + retry)
            gain = elbo(other) - elbo(best)
            best.put(ids[gain > 1], other.take(ids[gain > 1]))
            ids = ids[np.abs(gain) > 1]
        return best

    def settle(self, evaluate: Evaluate, ids: Indices, seed: int = 0) -> None:
        """Step the chosen rows, in place, until each one's mean and entropy settle.

        The points turn from step to step, or a row would fit them. A row's steps shorten whenever
        it turns back (Kesten, 1958), and it stops on its own account, whatever its company.
        """
        n_local, rng = self.size, np.random.default_rng(seed)
        share, last = np.ones(len(ids)), np.zeros((len(ids), n_local))
        for _ in range(_MOST_STEPS):
            if not len(ids) * n_local:
                break
            rows, shocks = self.take(ids), cubature(n_local, rng)
            gradients = [evaluate(ids, rows.points(half)) for half in (shocks, -shocks)]
            better = rows.improved(np.vstack([shocks, -shocks]), np.vstack(gradients), share)
            self.put(ids, better)
            move = np.linalg.solve(better.root, (better.mean - rows.mean)[..., None]).reshape(
                last.shape
            )
            growth = (better.entropy() - rows.entropy()) / n_local
            is_open = np.mean(move**2, axis=1) + growth**2 > _TOLERANCE**2
            share = np.where(
                np.vecdot(move, last) < 0,
                np.minimum(share, 1) / 2,
                share * np.where(share < 1, 1.1, 2),
            )
            ids, share, last = ids[is_open], share[is_open], move[is_open]
