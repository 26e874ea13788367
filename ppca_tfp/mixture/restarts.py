"""Fit a mixture from several k-means starts, which race for a few steps on a sample of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.mixture.family import PLAIN_STEPS, Family, Groups, Prior
from ppca_tfp.mixture.partition import MOST_SAMPLED_CELLS, nearest_centres, partition, sample_rows
from ppca_tfp.typing import Array, Indices

_STARTS_ON_TABLE, _STARTS_ON_SAMPLE = 10, 4
_LLOYD_STEPS = 6
_FIELD_RATIO = 3
_HEAT_TOLERANCE = 1e-3
_SAMPLED_ROWS_PER_DIMENSION = 10
_SAME_PARTITION = 0.99


@dataclass(frozen=True, eq=False)
class Plan:
    """What to fit, and from where.

    Attributes
    ----------
    n_starts : None tries a few, and stops early if the first ones agree.
    prior_rows : the prior's imaginary rows in each cluster.
    centres : (K, D) in working units, whose nearest rows are the only start, if they are given.
    earlier : a fit in working units to carry on from, in place of any start.
    """

    family: Family
    n_clusters: int
    prior_rows: float
    n_starts: int | None = None
    centres: Array | None = None
    earlier: Density | None = None


class Winner(NamedTuple):
    """The best start, where EM has taken it so far, and the prior under which it won."""

    start: Density
    reached: Density
    prior: Prior


def fit_mixture(
    table: Table, plan: Plan, rng: np.random.Generator, controls: Controls
) -> Fit[Density]:
    """Run EM on the whole table from the best start."""
    winner = race(table, plan, rng, controls)
    return plan.family.run(table, winner.reached, winner.prior, controls)


def race(table: Table, plan: Plan, rng: np.random.Generator, controls: Controls) -> Winner:
    """Give every start a few steps, then the best third three times as many, until one is left."""
    family, (rows, starts) = plan.family, _starts(table, plan, rng)
    prior = Prior(plan.prior_rows, family.typical_spread(starts[0]))
    runners = [Winner(start, start, prior) for start in starts]
    heat = replace(controls, max_iter=PLAIN_STEPS, tol=_HEAT_TOLERANCE)
    while len(runners) > 1:
        heat = replace(heat, max_iter=min(heat.max_iter, controls.max_iter))
        fits = [family.run(rows, runner.reached, prior, heat) for runner in runners]
        order = np.argsort([-fit.history[-1] for fit in fits], kind="stable")
        order = order[: max(len(fits) // _FIELD_RATIO, 1)]
        runners = [runners[index]._replace(reached=fits[index].parameters) for index in order]
        heat = replace(heat, max_iter=_FIELD_RATIO * heat.max_iter)
    return runners[0]


def _starts(table: Table, plan: Plan, rng: np.random.Generator) -> tuple[Table, list[Density]]:
    """Return the rows to race on, and the densities that start the race."""
    if plan.earlier is not None:
        return table, [plan.earlier]
    family, n_clusters = plan.family, plan.n_clusters
    fewest = _SAMPLED_ROWS_PER_DIMENSION * n_clusters * (family.rank + 2)
    if plan.centres is not None:
        rows = sample_rows(table, max(fewest, MOST_SAMPLED_CELLS // table.n_columns), rng)
        groups = Groups(rows, nearest_centres(rows, plan.centres), n_clusters)
        groups.means = np.where(groups.counts > 0, groups.means, plan.centres)
        return rows, [family.start(groups, plan.prior_rows, rng)]
    rows = sample_rows(table, fewest, rng)
    usual = _STARTS_ON_TABLE if rows.n_rows == table.n_rows else _STARTS_ON_SAMPLE
    partitions = _partitions(rows, plan, plan.n_starts or usual, rng)
    each_grouping = (Groups(rows, labels, n_clusters) for labels in partitions)
    return rows, [family.start(groups, plan.prior_rows, rng) for groups in each_grouping]


def _partitions(
    table: Table, plan: Plan, n_starts: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Yield the different partitions among several of k-means.

    Every second one is of the standardised columns, since the widest may not hold the clusters.
    """
    if plan.n_clusters == 1:
        yield np.zeros(table.n_rows, np.intp)
        return
    views = [table, table if table.standardised else Table(table.data, standardise=True)]
    seen: list[Indices] = []
    for number in range(n_starts):
        labels = partition(views[number % 2], plan.n_clusters, rng, _LLOYD_STEPS).labels
        if not any(_is_same(labels, earlier, plan.n_clusters) for earlier in seen):
            seen.append(labels)
            yield labels
        elif plan.n_starts is None and len(seen) == 1:
            return


def _is_same(labels: Indices, others: Indices, n_clusters: int) -> bool:
    """Tell whether two partitions agree on nearly every row, whatever the clusters' numbers."""
    shared = np.bincount(labels * n_clusters + others, minlength=n_clusters**2)
    shared = shared.reshape(n_clusters, n_clusters)
    # A small cluster that only one of them found is a difference, however few its rows.
    is_one_to_one = len(set(shared.argmax(axis=1))) == len(set(shared.argmax(axis=0))) == n_clusters
    return is_one_to_one and shared.max(axis=1).sum() >= _SAME_PARTITION * len(labels)
