"""Merge neighbouring clusters, always taking the pair whose union looks most like one Gaussian."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ppca_tfp.typing import Array, Indices

#: A cluster's shape is judged on this many of its rows at most, which bounds the cost of a merge.
MOST_SAMPLED_ROWS = 2000

_DOUBTED_ROWS, _DOUBTED_ROWS_PER_COLUMN = 25, 2
_GUARD_ROWS_PER_COLUMN = 5

_ODD_WEIGHT = 36 / (8 * np.sqrt(3) - 9)
_EVEN_WEIGHT = 24 / (16 * np.sqrt(3) - 27)


def negentropy(values: Array, weights: Array) -> float:
    """Approximate the negentropy of a sample (n,), whose weights sum to 1 (Hyvärinen, 1998).

    With u standardised and g = exp(-u² / 2), J = k₁ E[u g]² + k₂ (E[g] - √½)². It is 0 for a
    Gaussian, 0.06 for a uniform, and 0.34 for two equal spikes.
    """
    centred = values - weights @ values
    variance = weights @ centred**2
    if not variance > 0:
        return 0.0
    bell = weights * np.exp(centred**2 / (-2 * variance))
    odd, even = (bell @ centred) ** 2 / variance, (bell.sum() - np.sqrt(0.5)) ** 2
    return float(_ODD_WEIGHT * odd + _EVEN_WEIGHT * even)


@dataclass(frozen=True, eq=False)
class Cluster:
    """Exact moments of some rows, and an even sample of them.

    Attributes
    ----------
    size : rows.
    mean : (D,).
    scatter : Σ (x - mean) (x - mean)ᵀ, (D, D).
    sample : (n, D), the rows with the lowest `keys` (n,), which are drawn at random for all rows.
    """

    size: int
    mean: Array
    scatter: Array
    sample: Array
    keys: Array

    @classmethod
    def of(cls, rows: Array, rng: np.random.Generator) -> "Cluster":
        """Summarise rows (n, D)."""
        centred = rows - (mean := rows.mean(axis=0))
        return cls(len(rows), mean, centred.T @ centred, *_thinned(rows, rng.random(len(rows))))

    def __or__(self, other: "Cluster") -> "Cluster":
        size, step = self.size + other.size, other.mean - self.mean
        between = np.outer(step, step) * (self.size * other.size / size)
        return Cluster(
            size,
            self.mean + step * (other.size / size),
            self.scatter + other.scatter + between,
            *_thinned(np.vstack([self.sample, other.sample]), np.append(self.keys, other.keys)),
        )


def merge_cost(first: Cluster, second: Cluster, guard: Array) -> float:
    """Return the negentropy of the union along the pair's Fisher direction.

    A few rows can be split perfectly by some direction, whatever their source. So the scatter
    within the pair is increased by `guard` (D, D), which matters only while the pair is small.
    A small sample also looks far from Gaussian by chance, so n rows count n / (n + 25 + 2 D).
    """
    direction = lapack.dposv(first.scatter + second.scatter + guard, first.mean - second.mean)[1]
    values = np.concatenate([first.sample @ direction, second.sample @ direction])
    size = first.size + second.size
    weights = np.empty(len(values))
    weights[: len(first.keys)] = first.size / size / len(first.keys)
    weights[len(first.keys) :] = second.size / size / len(second.keys)
    return (
        negentropy(values, weights)
        * size
        / (size + _DOUBTED_ROWS + _DOUBTED_ROWS_PER_COLUMN * len(guard))
    )


def agglomerate(clusters: list[Cluster], pairs: Indices, report: Callable[[float], None]) -> Array:
    """Merge clusters that `pairs` (E, 2) connect, and return a SciPy linkage (L - 1, 4).

    A merge's height is the highest cost so far: the threshold at which merging would pass it.
    """
    guard = _guard(clusters)
    live = dict(enumerate(clusters))
    leaves = dict.fromkeys(live, 1)
    neighbours: dict[int, set[int]] = {index: set() for index in live}
    queue: list[tuple[float, int, int]] = []

    def connect(first: int, second: int) -> None:
        neighbours[first].add(second)
        neighbours[second].add(first)
        heapq.heappush(queue, (merge_cost(live[first], live[second], guard), first, second))

    for first, second in pairs.tolist():
        connect(first, second)
    linkage, height = np.empty((len(clusters) - 1, 4)), 0.0
    for merged, row in enumerate(linkage, len(clusters)):
        cost, first, second = heapq.heappop(queue)
        while first not in live or second not in live:
            cost, first, second = heapq.heappop(queue)
        height = max(height, cost)
        live[merged] = live.pop(first) | live.pop(second)
        leaves[merged], neighbours[merged] = leaves[first] + leaves[second], set()
        row[:] = first, second, height, leaves[merged]
        for other in (neighbours.pop(first) | neighbours.pop(second)) & live.keys():
            connect(other, merged)
        report(-height)
    return linkage


def _guard(clusters: list[Cluster]) -> Array:
    """The scatter of 5 D rows from a round cluster with the usual variance of these ones."""
    n_columns, n_rows = len(clusters[0].mean), sum(cluster.size for cluster in clusters)
    within = sum(np.trace(cluster.scatter) for cluster in clusters) / n_rows / n_columns
    between = np.var([cluster.mean for cluster in clusters], axis=0).mean()
    return (
        _GUARD_ROWS_PER_COLUMN
        * n_columns
        * (max(within, 1e-6 * between) or 1.0)
        * np.eye(n_columns)
    )


def _thinned(rows: Array, keys: Array) -> tuple[Array, Array]:
    if len(keys) <= MOST_SAMPLED_ROWS:
        return rows, keys
    kept = np.argpartition(keys, MOST_SAMPLED_ROWS)[:MOST_SAMPLED_ROWS]
    return rows[kept], keys[kept]
