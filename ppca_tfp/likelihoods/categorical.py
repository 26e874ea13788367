"""Unordered levels, as nested dichotomies: the leaves of a binary tree, with a probit at each fork.

L levels take L - 1 underlying values. A cell turns right at fork j if y_j > 0, and says nothing of
the forks that are off its path. So P(level) = P(s_j y_j > 0 for each fork j on the path), and these
add up to 1.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import log_ndtr, ndtri

from ppca_tfp.data.readings import Readings
from ppca_tfp.likelihoods.column import Belief, Levelled, Margin
from ppca_tfp.records import record
from ppca_tfp.typing import Array, Indices


@record("categorical")
@dataclass(frozen=True, eq=False)
class Categorical(Levelled):
    """`turns` (L, L - 1) holds each level's s: -1 for left, 1 for right, and 0 off its path.

    Each fork is followed by all those to its left, and then by those to its right.
    """

    turns: Array

    @classmethod
    def of(cls, levels: Array, counts: Array, centres: Array) -> "Categorical":
        """Grow the tree from each level's mean of the other columns, (L, F).

        A fork can only tell its sides apart by a plane. So each cuts its levels across their
        principal axis, at the place that leaves the two sides furthest apart for their sizes.
        """
        forks = _forks(np.arange(len(levels)), counts, centres)
        return cls(levels, counts, np.reshape(forks, (-1, len(levels))).T)

    @property
    def width(self) -> int:
        """L - 1."""
        return len(self.levels) - 1

    @property
    def margin(self) -> Margin:
        """Each y has variance 1, and is positive for the share of its cells that turn right."""
        share = self.counts @ (self.turns > 0) / (self.counts @ np.abs(self.turns))
        every = np.ones(self.width, bool)
        return Margin(ndtri(share), np.ones(self.width), every, every)

    def read(self, cells: Array) -> Readings:
        """Each cell gives the signs of the values on its path."""
        low, high = np.where(self.turns > 0, 0, -np.inf), np.where(self.turns < 0, 0, np.inf)
        return self._between(cells, low, high)

    def draw(self, underlying: Array, rng: np.random.Generator) -> Array:
        """Follow the signs down the tree."""
        agreement = np.where(underlying > 0, 1.0, -1.0) @ self.turns.T
        return self.levels[(agreement == np.abs(self.turns).sum(axis=1)).argmax(axis=1)]

    def probabilities(self, belief: Belief) -> Array:
        """Return each level's, (C, L).

        After each turn, the values further down get the Gaussian that has their true moments.
        """
        found = np.empty((len(belief.mean), len(self.levels)))
        pending = [(0, np.arange(len(self.levels)), np.zeros(len(found)), belief)]
        while pending:
            fork, members, log_chance, given = pending.pop()
            if len(members) == 1:
                found[:, members[0]] = np.exp(log_chance)
                continue
            first = 1
            for side in -1, 1:
                own = members[self.turns[members, fork] == side]
                log_turn, rest = _turned(given, side, slice(first, first + len(own) - 1))
                pending.append((fork + first, own, log_chance + log_turn, rest))
                first += len(own) - 1
        return found

    def std(self, belief: Belief) -> Array:
        """Return the root of Gini's variance (1 - Σ p²) / 2, which is p (1 - p) for two levels."""
        shares = self.probabilities(belief)
        return np.sqrt(np.maximum(1 - np.vecdot(shares, shares), 0) / 2)

    def quantile(self, belief: Belief, level: float) -> Array:
        """Return NaN, since levels without an order have no quantiles."""
        return np.full(len(belief.mean), np.nan)


def _turned(belief: Belief, side: int, later: slice) -> tuple[Array, Belief]:
    """Return log P(side y_0 > 0), and the moments of the `later` values given that."""
    mean, covariance, _ = belief
    unit = side * np.sqrt(covariance[:, :1, 0])
    score, pull = mean[:, :1] / unit, covariance[:, later, 0] / unit
    log_chance = log_ndtr(score)
    shift = np.exp(-np.square(score) / 2 - log_chance) / np.sqrt(2 * np.pi)
    removed = (pull * np.clip(shift * (shift + score), 0, 1))[:, :, None] * pull[:, None]
    return log_chance[:, 0], Belief(
        mean[:, later] + shift * pull, covariance[:, later, later] - removed
    )


def _forks(members: Indices, counts: Array, centres: Array) -> list[Array]:
    """Return the turns (L,) of each fork that is needed to tell some levels apart."""
    if len(members) < 2:
        return []
    weights = counts[members]
    offsets = centres[members] - np.average(centres[members], 0, weights)
    scaled = offsets * np.sqrt(weights)[:, None]
    axis = np.linalg.eigh(scaled @ scaled.T)[1][:, -1] @ scaled
    order = np.argsort(offsets @ axis, kind="stable")
    sizes = weights[order].cumsum()[:-1]
    sums = (offsets * weights[:, None])[order].cumsum(axis=0)[:-1]
    cut = 1 + np.argmax(np.vecdot(sums, sums) / (sizes * (weights.sum() - sizes)))
    sides = (np.sort(members[order[first:last]]) for first, last in pairwise([0, cut, None]))
    left, right = sorted(sides, key=min)
    turns = np.zeros(len(counts))
    turns[left], turns[right] = -1, 1
    return [turns, *_forks(left, counts, centres), *_forks(right, counts, centres)]
