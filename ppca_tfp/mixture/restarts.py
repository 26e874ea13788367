"""Fit a mixture from several starts, which race for a few steps on a sample of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.restarts import ROUGH, race
from ppca_tfp.mixture.covariance_family import PLAIN_STEPS, Family
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.nearest import nearest_centres
from ppca_tfp.mixture.partition import USUAL_STARTS, rough_labels
from ppca_tfp.mixture.prior import Prior
from ppca_tfp.mixture.samples import MOST_SAMPLED_CELLS, sample_rows
from ppca_tfp.mixture.whitening import completed, whitened_scores
from ppca_tfp.typing import Array, Indices

_PIECES_PER_CLUSTER = 4
_SAMPLED_ROWS_PER_DIMENSION = 10
_SAME_PARTITION = 0.99


@dataclass(frozen=True, eq=False)
class Plan:
    """What to fit, and from where.

    Attributes
    ----------
    n_starts : None tries a few, and stops early if two views of the rows agree.
    prior_rows : the prior's imaginary rows in each cluster.
    centres : (K, D) in working units, whose nearest rows are the only start, if they are given.
    earlier : a fit in working units to carry on from, in place of any start.
    rival : a fit in working units that joins the race.
    """

    family: Family
    n_clusters: int
    prior_rows: float
    n_starts: int | None = None
    centres: Array | None = None
    earlier: Density | None = None
    rival: Density | None = None


class Winner(NamedTuple):
    """Where EM has taken the best start so far, and the prior under which it won."""

    reached: Density
    prior: Prior


def fit_mixture(
    table: Table, plan: Plan, rng: np.random.Generator, controls: Controls
) -> Fit[Density]:
    """Run EM on the whole table from the best start."""
    winner = best_start(table, plan, rng, controls)
    return plan.family.run(table, winner.reached, winner.prior, controls)


def best_start(table: Table, plan: Plan, rng: np.random.Generator, controls: Controls) -> Winner:
    """Race the plan's starts, unless there is only one."""
    family, (rows, starts) = plan.family, _starts(table, plan, rng)
    prior = Prior(plan.prior_rows, family.typical_spread(starts[0]))

    def advance(runners: list[Density], heat: Controls) -> list[Fit[Density]]:
        return [family.run(rows, runner, prior, heat) for runner in runners]

    n_steps = ROUGH.max_iter if family.seeks_subspaces else PLAIN_STEPS
    reached = race(starts, advance, controls, n_steps) if len(starts) > 1 else starts[0]
    fewest = rows_to_shape(family.rank)
    if rows.n_rows < table.n_rows and reached.weights.min() * rows.n_rows < fewest:
        # A cluster that is shaped to a few sampled rows is too thin to win the rest of its group.
        labels = predict.most_responsible(reached, rows.working_rows())
        reached = family.start(Groups(rows, labels, plan.n_clusters), fewest, rng)
    return Winner(reached, prior)


def rows_to_shape(rank: int) -> int:
    """Return twice the rows that fix a cluster's mean, its axes and its noise."""
    return 2 * (rank + 2)


def starting_rows(table: Table, plan: Plan, rng: np.random.Generator, fewest: int = 0) -> Table:
    """Return a sample with enough rows for each of the plan's clusters, and at least `fewest`."""
    needed = _SAMPLED_ROWS_PER_DIMENSION * plan.n_clusters * (plan.family.rank + 2)
    return sample_rows(table, max(needed, fewest), rng)


def _starts(table: Table, plan: Plan, rng: np.random.Generator) -> tuple[Table, list[Density]]:
    """Return the rows to race on, and the densities that start the race."""
    if plan.earlier is not None:
        return table, [plan.earlier]
    family, n_clusters = plan.family, plan.n_clusters
    if plan.centres is not None:
        rows = starting_rows(table, plan, rng, MOST_SAMPLED_CELLS // table.n_columns)
        groups = Groups(rows, nearest_centres(rows, plan.centres)[0], n_clusters)
        groups.means = np.where(groups.counts > 0, groups.means, plan.centres)
        return rows, [family.start(groups, plan.prior_rows, rng)]
    rows = starting_rows(table, plan, rng)
    if n_clusters == 1:
        partitions, filled = iter([np.zeros(rows.n_rows, np.intp)]), rows
    else:
        views, filled = _views(rows, plan, rng)
        partitions = _partitions(views, plan, rows.n_rows < table.n_rows, rng)
    each_grouping = (Groups(filled, labels, n_clusters) for labels in partitions)
    starts = [family.start(groups, plan.prior_rows, rng) for groups in each_grouping]
    return rows, starts if plan.rival is None else [*starts, plan.rival]


def _views(table: Table, plan: Plan, rng: np.random.Generator) -> tuple[list[Table], Table]:
    """Return the coordinates that k-means takes in turn, and the rows whose moments start EM.

    The widest columns may not hold the clusters, so they are also standardised. Nor may the widest
    directions, which a covariance can absorb unless it is diagonal. So the rows are then also
    whitened, much as in R's mclust. The gaps that are drawn for this stay
    filled, or else they would blur the thin directions in which such clusters differ.
    """
    standard = table if table.standardised else Table(table.data, standardise=True)
    if plan.family.rank == 0 or plan.n_starts == 1:
        return [table, standard], table
    # There are axes between the clusters, as well as within them.
    rows = completed(standard, plan.n_clusters + plan.family.rank, ROUGH.max_iter, rng)
    views = [table, Table(whitened_scores(rows, rng)), standard]
    if table.complete:
        return views, table
    filled = Table(rows * standard.scale + standard.mean)
    return views, filled.in_units(table.mean, table.scale, table.variance)


def _partitions(
    views: list[Table], plan: Plan, is_sample: bool, rng: np.random.Generator
) -> Iterator[Indices]:
    """Yield the different partitions among the plan's starts.

    Subspaces that cross are cut by any k-means, so half of their starts are scattered.

    With fewer rows than columns in a cluster, each row shapes its own too well for EM to move it.
    There it is k-means that races, which costs far less.
    """
    table, n_clusters = views[0], plan.n_clusters
    is_whitened = len(views) > 2
    # Three views twice over find more than two do four times. Subspaces need scattered starts too.
    is_thrifty = is_whitened and not plan.family.seeks_subspaces
    on_all_rows = 2 * (len(views) if is_thrifty else USUAL_STARTS)
    n_starts = plan.n_starts or (USUAL_STARTS if is_sample else on_all_rows)
    is_wide = table.n_rows < n_clusters * table.n_columns
    if leaves_it_to_kmeans := is_wide and not (plan.n_starts or plan.family.seeks_subspaces):
        n_starts = len(views)
    n_steps = ROUGH.max_iter if leaves_it_to_kmeans else PLAIN_STEPS
    n_scattered = n_starts // 2 if plan.family.seeks_subspaces else 0
    seen: list[Indices] = []
    for number in range(n_starts - n_scattered):
        view = views[number % len(views)]
        # A single seeding often passes over a small group of a sample, which has few starts. In
        # rescaled rows it often follows noise, which is as wide there as anything else.
        is_hard = (is_sample and number == 0) or (is_whitened and number in (1, 2))
        n_tries = USUAL_STARTS if leaves_it_to_kmeans or is_hard else 1
        labels = rough_labels(view, n_clusters, rng, n_steps, n_tries)
        if not any(_is_same(labels, earlier, n_clusters) for earlier in seen):
            seen.append(labels)
            yield labels
        elif (
            plan.n_starts is None and number < len(views) and _is_same(labels, seen[0], n_clusters)
        ):
            n_scattered = min(n_scattered, 1)
            break
    for number in range(n_scattered):
        # Deal single rows among the clusters, or else small neighbourhoods.
        n_pieces = _PIECES_PER_CLUSTER * n_clusters
        pieces = rough_labels(table, n_pieces, rng, 2) if number % 2 else np.arange(table.n_rows)
        yield rng.permutation(pieces.max() + 1)[pieces] % n_clusters


def _is_same(labels: Indices, others: Indices, n_clusters: int) -> bool:
    """Tell whether two partitions agree on nearly every row, whatever the clusters' numbers."""
    shared = np.bincount(labels * n_clusters + others, minlength=n_clusters**2)
    shared = shared.reshape(n_clusters, n_clusters)
    # A small cluster that only one of them found is a difference, however few its rows.
    is_one_to_one = len(set(shared.argmax(axis=1))) == len(set(shared.argmax(axis=0))) == n_clusters
    return is_one_to_one and shared.max(axis=1).sum() >= _SAME_PARTITION * len(labels)
