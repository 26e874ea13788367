"""Merge neighbouring clusters, always taking the pair whose union looks most like one Gaussian."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ppca_tfp.mixture.samples import FEWEST_SAMPLED_ROWS
from ppca_tfp.mixture.whitening import FEWEST_IN_A_GROUP
from ppca_tfp.typing import Array, Indices, Mask

_DOUBTED_ROWS, _DOUBTED_ROWS_PER_COLUMN = 25, 2
# Until a cluster has grown by this factor, its old costs are good enough to queue its merges by.
_TRUSTED_GROWTH = 1.2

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
    is_seen : (D,), false where few rows have the column, so that its values are mostly guesses.
    sample : (n, D), the rows with the lowest `keys` (n,), which are drawn at random for all rows.
    """

    size: int
    mean: Array
    scatter: Array
    is_seen: Mask
    sample: Array
    keys: Array

    @classmethod
    def of(cls, rows: Array, rng: np.random.Generator, is_seen: Mask | bool = True) -> "Cluster":
        """Summarise rows (n, D)."""
        centred = rows - (mean := rows.mean(axis=0))
        is_seen = np.full(len(mean), is_seen)
        return cls(
            len(rows), mean, centred.T @ centred, is_seen, *_thinned(rows, rng.random(len(rows)))
        )

    def __or__(self, other: "Cluster") -> "Cluster":
        size, step = self.size + other.size, other.mean - self.mean
        between = np.outer(step, step) * (self.size * other.size / size)
        return Cluster(
            size,
            self.mean + step * (other.size / size),
            self.scatter + other.scatter + between,
            self.is_seen | other.is_seen,
            *_thinned(np.vstack([self.sample, other.sample]), np.append(self.keys, other.keys)),
        )


def merge_cost(first: Cluster, second: Cluster, guard: Array) -> float:
    """Return the negentropy of the union along the pair's Fisher direction, in columns both have.

    A few rows can be split perfectly by some direction, whatever their source. So the scatter
    within the pair is increased by `guard` (D, D), which matters only while the pair is small.
    Chance alone puts two means D (1/n₁ + 1/n₂) apart in squared Mahalanobis distance, so the
    clusters are moved that much closer. A small sample also looks far from Gaussian by chance,
    so n rows count n / (n + 25 + 2 D).
    """
    size, step, n_columns = first.size + second.size, first.mean - second.mean, len(guard)
    covariance = first.scatter + second.scatter + guard
    covariance /= size + FEWEST_IN_A_GROUP * n_columns
    if not (is_shared := first.is_seen & second.is_seen).all() and is_shared.any():
        step *= is_shared
        covariance *= np.outer(is_shared, is_shared) | np.eye(n_columns, dtype=bool)
    direction = lapack.dposv(covariance, step)[1]
    chance = min(n_columns * (1 / first.size + 1 / second.size), direction @ step)
    values = np.concatenate([first.sample @ direction - chance, second.sample @ direction])
    weights = np.empty(len(values))
    weights[: len(first.keys)] = first.size / size / len(first.keys)
    weights[len(first.keys) :] = second.size / size / len(second.keys)
    doubted = _DOUBTED_ROWS + _DOUBTED_ROWS_PER_COLUMN * n_columns
    return negentropy(values, weights) * size / (size + doubted)


def agglomerate(
    clusters: list[Cluster], hosts: Indices, pairs: Indices, report: Callable[[float], None]
) -> Array:
    """Merge clusters that `pairs` (E, 2) connect, and return a SciPy linkage (L - 1, 4).

    A merge's height is the highest cost so far: the threshold at which merging would pass it.
    First, each cluster joins its one of `hosts` (L,) at no cost, and leaves that one's shape alone.
    """
    linkage: list[tuple[int, int, float, int]] = []
    leaves = [1] * len(clusters)

    def record(first: int, second: int, height: float) -> int:
        leaves.append(leaves[first] + leaves[second])
        linkage.append((first, second, height, leaves[-1]))
        return len(leaves) - 1

    names = np.arange(len(clusters))
    for guest in np.flatnonzero(hosts != names):
        names[hosts[guest]] = record(names[hosts[guest]], int(guest), 0.0)
    queue = _MergeQueue({int(names[host]): clusters[host] for host in np.unique(hosts)})
    for first, second in names[hosts[pairs]].tolist():
        queue.connect(first, second)
    height = 0.0
    while len(queue.clusters) > 1:
        cost, first, second = queue.cheapest()
        height = max(height, cost)
        queue.merge(first, second, record(first, second, height))
        report(-height)
    return np.array(linkage, np.float64).reshape(-1, 4)


class _MergeQueue:
    """Numbered clusters, and what it would cost to merge each neighbouring pair.

    A large cluster that takes in a small one hardly changes. So its costs are carried over as
    estimates, and each is measured again only when it comes to the front.
    """

    def __init__(self, clusters: dict[int, Cluster]) -> None:
        self.clusters = clusters
        self._guard = _guard(list(clusters.values()))
        self._costs: dict[int, dict[int, float]] = {name: {} for name in clusters}
        self._measured_sizes = {name: cluster.size for name, cluster in clusters.items()}
        self._heap: list[tuple[float, int, int, bool]] = []

    def connect(self, first: int, second: int) -> None:
        """Make two clusters neighbours, unless they are already, or are one."""
        if first != second and second not in self._costs[first]:
            self._push(first, second)

    def cheapest(self) -> tuple[float, int, int]:
        """Take the next merge: its measured cost, and the two clusters."""
        while True:
            cost, first, second, is_measured = heapq.heappop(self._heap)
            if first in self.clusters and second in self.clusters:
                if is_measured:
                    return cost, first, second
                self._push(first, second)

    def merge(self, first: int, second: int, name: int) -> None:
        """Replace two clusters by their union."""
        larger = max(first, second, key=lambda each: self.clusters[each].size)
        union = self.clusters[name] = self.clusters.pop(first) | self.clusters.pop(second)
        is_trusted = union.size <= _TRUSTED_GROWTH * self._measured_sizes[larger]
        self._measured_sizes[name] = self._measured_sizes[larger] if is_trusted else union.size
        estimates, self._costs[name] = self._costs[larger] if is_trusted else {}, {}
        for other in (self._costs.pop(first) | self._costs.pop(second)).keys() & self.clusters:
            self._push(other, name, estimates.get(other))

    def _push(self, first: int, second: int, estimate: float | None = None) -> None:
        cost = estimate
        if cost is None:
            cost = merge_cost(self.clusters[first], self.clusters[second], self._guard)
        self._costs[first][second] = self._costs[second][first] = cost
        heapq.heappush(self._heap, (cost, first, second, estimate is None))


def _guard(clusters: list[Cluster]) -> Array:
    """The scatter of 5 D rows from a round cluster with the usual variance of these ones."""
    n_columns, n_rows = len(clusters[0].mean), sum(cluster.size for cluster in clusters)
    within = sum(np.trace(cluster.scatter) for cluster in clusters) / n_rows / n_columns
    between = np.var([cluster.mean for cluster in clusters], axis=0).mean()
    variance = max(within, 1e-6 * between) or 1.0
    return FEWEST_IN_A_GROUP * n_columns * variance * np.eye(n_columns)


def _thinned(rows: Array, keys: Array) -> tuple[Array, Array]:
    """Keep only enough rows to judge a shape by, which bounds the cost of a merge."""
    if len(keys) <= FEWEST_SAMPLED_ROWS:
        return rows, keys
    kept = np.argpartition(keys, FEWEST_SAMPLED_ROWS)[:FEWEST_SAMPLED_ROWS]
    return rows[kept], keys[kept]
