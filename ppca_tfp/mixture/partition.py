"""k-means over the observed cells of a table. Centres (K, D) are in its working units.

The objective is the inertia Σ_n min_k Σ_d (x_nd - c_kd)², with d over row n's observed columns.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppca_tfp.caching import cached_property
from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import race
from ppca_tfp.linalg.compiled import compiler
from ppca_tfp.linalg.threads import row_slices
from ppca_tfp.mixture.nearest import ClusterSums, cluster_sums, nearest_centres, scores
from ppca_tfp.mixture.samples import MOST_SAMPLED_CELLS, ROWS_PER_CENTRE, sample_rows
from ppca_tfp.typing import Array, Indices

#: The starts that race by default.
USUAL_STARTS = 4


@dataclass(frozen=True, eq=False)
class Partition:
    """A table's rows, each given to its nearest centre. Centres (S, K, D) make S partitions."""

    table: Table
    centres: Array

    @cached_property
    def sums(self) -> ClusterSums:
        """The sums of each cluster's rows."""
        return cluster_sums(self.table, self.centres)

    def improved(self) -> "Partition":
        """Move each centre to the mean of its rows, in the columns that any of them observes."""
        _, _, counts, cells = self.sums
        means = np.divide(cells, counts, out=self.centres.copy(), where=counts > 0)
        return self if (means == self.centres).all() else Partition(self.table, means)


def rough_labels(
    table: Table, n_clusters: int, rng: np.random.Generator, n_steps: int, n_tries: int = 1
) -> Indices:
    """Return a cluster for each row, (N,), to start another model from. One may be left empty."""
    centres = best_centres(table, n_clusters, n_tries, rng, Controls(n_steps))
    return nearest_centres(table, centres)[0]


def best_centres(
    table: Table, n_clusters: int, n_starts: int, rng: np.random.Generator, controls: Controls
) -> Array:
    """Race k-means++ starts side by side, and return the winner's centres (K, D)."""

    def advance(runners: list[Array], heat: Controls) -> list[Fit[Array]]:
        reached = run_lloyd(table, np.array(runners), heat).parameters
        ends = zip(reached.improved().centres, _objective(table, reached.sums.inertia), strict=True)
        return [Fit(centres, np.array([objective]), True) for centres, objective in ends]

    batches = row_slices(0, n_starts, table.n_rows)
    seeds = [seed_centres(table, n_clusters, rng, each.stop - each.start) for each in batches]
    return race(list(np.concatenate(seeds)), advance, controls)


def seed_centres(
    table: Table, n_clusters: int, rng: np.random.Generator, n_starts: int = 1
) -> Array:
    """Choose centres (S, K, D) by greedy k-means++ (Arthur and Vassilvitskii, 2007), on a sample.

    Each is the best of a few rows, drawn in proportion to their squared distance from the
    centres so far. Its gaps are set to the column means.
    """
    fewest = max(ROWS_PER_CENTRE * n_clusters, MOST_SAMPLED_CELLS // table.n_columns)
    block = sample_rows(table, fewest, rng).block()
    rows, starts = block.values, np.arange(n_starts)
    lengths = np.einsum("nd,nd->n", rows, rows)
    n_trials = 2 + int(np.log(n_clusters))
    chosen, closest = [], np.full((n_starts, len(rows)), np.inf)
    trials = rng.integers(len(rows), size=(n_starts, 1))
    for _ in range(n_clusters - 1):
        best = _take_best(scores(block, rows[trials]), lengths, closest)
        chosen.append(trials[starts, best])
        trials = _draw(closest, rng.random((n_starts, n_trials)))
    chosen.append(trials[starts, _take_best(scores(block, rows[trials]), lengths, closest)])
    return rows[np.transpose(chosen)]


@compiler(fastmath={"reassoc", "nsz", "nnan"})
def _take_best(trials: Array, lengths: Array, closest: Array) -> Indices:
    """Choose by their scores (S, T, n) the trials (S,) that most lower `closest`, and lower it."""
    best = np.zeros(len(trials), np.intp)
    for start in range(len(trials)):
        lowest, own = np.inf, closest[start]
        for trial in range(trials.shape[1]):
            total, line = 0.0, trials[start, trial]
            for row in range(len(own)):
                total += min(line[row] + lengths[row], own[row])
            if total < lowest:
                lowest, best[start] = total, trial
        line = trials[start, best[start]]
        for row in range(len(own)):
            own[row] = max(min(line[row] + lengths[row], own[row]), 0.0)
    return best


@compiler()
def _draw(shares: Array, uniforms: Array) -> Indices:
    """Turn uniform numbers (S, T) into rows, drawn in proportion to their shares (S, n)."""
    drawn, totals = np.zeros(uniforms.shape, np.intp), np.empty(shares.shape[1])
    for start in range(len(shares)):
        total = 0.0
        for row in range(len(totals)):
            total += shares[start, row]
            totals[row] = total
        for trial in range(uniforms.shape[1]):
            drawn[start, trial] = np.searchsorted(totals, uniforms[start, trial] * total)
    return drawn


def run_lloyd(table: Table, centres: Array, controls: Controls) -> Fit[Partition]:
    """Take Lloyd's steps. The history is minus the inertia, as a share of one cluster's."""
    n_sets = len(centres) if centres.ndim == 3 else 1

    def step(partition: Partition) -> tuple[float, Partition]:
        return _objective(table, partition.sums.inertia.sum() / n_sets), partition.improved()

    def report(objective: float) -> None:
        controls.report(-np.exp(-objective))

    fit = run_em(step, Partition(table, centres), replace(controls, report=report))
    return replace(fit, history=RELATIVE_NOISE_FLOOR - np.exp(-fit.history))


def _objective(table: Table, inertia: Any) -> Any:
    """Return -log of the inertia's share of one cluster's.

    A tolerance is then a share of the present inertia. That is far below one cluster's if groups
    lie far apart, and below the first if the start was poor.
    """
    return -np.log(inertia / (table.counts @ table.variance or 1.0) + RELATIVE_NOISE_FLOOR)
