"""Choose the size of a mixture by the Bayesian information criterion."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from ppca_tfp.data.rows import Block, some_rows
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.partial_table import kernel_for
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.inference.restarts import ROUGH
from ppca_tfp.mixture.covariance_family import count_parameters
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.restarts import Plan, fit_mixture, rows_to_shape, starting_rows
from ppca_tfp.mixture.samples import (
    FEWEST_SAMPLED_ROWS,
    GROWTH,
    MOST_SAMPLED_CELLS,
    growing_samples,
    sample_rows,
)
from ppca_tfp.mixture.separation import separate_groups
from ppca_tfp.mixture.small_clusters import with_small_clusters
from ppca_tfp.selection import criteria
from ppca_tfp.selection.size_search import Scores, best_size, close_in, walk
from ppca_tfp.typing import Array, Indices

#: The most clusters, or latent dimensions, that "auto" tries.
MOST_TRIED = 64

_TRIAL_STARTS = 3
# Starts race at no higher a rank than this, since a step's cost grows with its square.
_HIGHEST_RACED_RANK = 4
# The first sample of a long table leaves each of the most clusters a hundred rows.
_FEWEST_SEARCHED_ROWS = 100 * MOST_TRIED


class Trials:
    """Rough fits of one table, by size (K, M). `plan` says how to fit K clusters of rank M.

    Starts race only once for each K. Other ranks begin from the clusters of the best fit so far.
    Any plainly separate `groups` start a trial of their own number. No search tries fewer than
    `fewest` clusters, which is that number or 1.

    A long table is searched in growing samples, until two in a row choose the same size, or one
    chooses half of the most clusters that may be tried.
    """

    def __init__(
        self,
        table: Table,
        plan: Callable[[Table, int, int], Plan],
        rng: np.random.Generator,
        controls: Controls,
        groups: Groups | None,
        fewest: int,
    ) -> None:
        self._whole = self._table = dequantised(table, rng)
        self._plan, self._rng = plan, rng
        self._groups, self._fewest = groups, fewest
        self._controls = replace(ROUGH, report=controls.report)
        self._fits: dict[tuple[int, int], Density] = {}
        self._earlier_fits: dict[tuple[int, int], Density] = {}
        self.bic: dict[tuple[int, int], float] = {}

    @property
    def best(self) -> tuple[int, int]:
        """The size with the lowest BIC; the smallest, if several tie."""
        return min(sorted(self.bic), key=self.bic.__getitem__)

    def score(self, n_clusters: int, rank: int) -> float:
        """Return minus the BIC of this size, fitting it if it is new."""
        size = n_clusters, rank
        if size in self.bic:
            return -self.bic[size]
        plan = self._plan(self._table, *size)
        if size in self._earlier_fits:
            self._try(replace(plan, earlier=self._earlier_fits[size]))
            return -self.bic[size]
        if not self._keeps_groups(n_clusters):
            if others := [other for other in self.bic if other[0] == n_clusters]:
                guide = self._fits[min(others, key=self.bic.__getitem__)]
                plan = replace(plan, earlier=self._start_from(guide, plan))
            self._try(replace(plan, n_starts=plan.n_starts or _TRIAL_STARTS))
        if self._groups is not None and n_clusters == len(self._groups.sizes):
            start = plan.family.start(self._groups, plan.prior_rows, self._rng)
            self._try(replace(plan, earlier=start))
        return -self.bic[size]

    def with_best_fit(self, plan: Plan) -> Plan:
        """Enter the best trial in a plan's race; or let it replace the race, as at a high rank."""
        if self._table is self._whole and self._is_worth_a_race(plan):
            return replace(plan, rival=self._fits[self.best])
        return replace(plan, earlier=self._fits[self.best])

    def search(self, n_clusters: int | None, ranks: range) -> None:
        """Find the best size, with K as given unless it is None."""
        whole = self._whole
        # A complete row costs little more than its cells. With gaps, it has a system to solve.
        cheap_rows = MOST_SAMPLED_CELLS // whole.n_columns if whole.complete else 0
        fewest = max(cheap_rows, _FEWEST_SEARCHED_ROWS)
        samples = [] if whole.is_partly_known else growing_samples(whole, fewest, self._rng)
        if not samples:
            return self._search(n_clusters, ranks, None)
        guess = None
        for rows in samples:
            self._earlier_fits |= self._fits
            self._table, self._fits, self.bic = whole.of_rows(rows), {}, {}
            self._search(n_clusters, ranks, guess)
            # Clusters that tile a curve only multiply with more rows, so no two samples agree.
            is_near_limit = n_clusters is None and 2 * self.best[0] >= MOST_TRIED
            if guess == self.best or is_near_limit:
                break
            guess = self.best
        self._finish_sample(may_add_clusters=n_clusters is None)

    def _finish_sample(self, may_add_clusters: bool) -> None:
        """Hold the best size's race here, and look in the whole table for what the sample lacks."""
        n_clusters, rank = self.best
        plan = self._plan(self._table, n_clusters, rank)
        if self._is_worth_a_race(plan):
            self._try(replace(plan, rival=self._fits[self.best]))
        if may_add_clusters:
            larger = with_small_clusters(self._whole, self._fits[self.best], plan.family, self._rng)
            for density, fall in islice(larger, MOST_TRIED - n_clusters):
                size = density.n_clusters, rank
                self._fits[size], self.bic[size] = density, self.bic[self.best] - fall

    def _search(self, n_clusters: int | None, ranks: range, near: tuple[int, int] | None) -> None:
        """Try values of K, unless it is given, each at a rough best rank; then close in on M."""
        walks: dict[int, Scores] = {}
        first_k, first_rank = near or (None, 2)

        def score_at_own_rank(k: int) -> float:
            roomy = [rank for rank in ranks if k * rows_to_shape(rank) <= self._table.n_rows]
            most = max(roomy, default=ranks[0])
            nearest = min(walks, key=lambda other: abs(other - k), default=None)
            guess = first_rank if nearest is None else best_size(walks[nearest])
            if (k, guess) not in self._earlier_fits:
                self.score(k, max(min(guess, most, _HIGHEST_RACED_RANK), ranks[0]))
            walks[k] = walk(partial(self.score, k), ranks[0], most, guess)
            return max(walks[k].values())

        fewest = n_clusters or self._fewest
        most = n_clusters or max(most_clusters(self._table, ranks[0]), fewest)
        rungs = walk(score_at_own_rank, fewest, most, first_k)
        # At the limit there is no peak to close in on, and pruning comes down for far less.
        is_at_limit = best_size(rungs) == MOST_TRIED
        best = best_size(rungs if is_at_limit else close_in(score_at_own_rank, rungs))
        close_in(partial(self.score, best), walks[best])
        if near in self._earlier_fits:
            self.score(*near)
        self._prune(fewest)

    def _is_worth_a_race(self, plan: Plan) -> bool:
        is_costly = plan.family.seeks_subspaces and plan.family.rank > _HIGHEST_RACED_RANK
        return not (is_costly or self._keeps_groups(plan.n_clusters))

    def _keeps_groups(self, n_clusters: int) -> bool:
        """Tell whether the groups set this K. A race could then only trade them for an overfit."""
        return 1 < n_clusters == self._fewest

    def _try(self, plan: Plan) -> None:
        """Fit a plan, and keep the best fit of its size."""
        size, table = (plan.n_clusters, plan.family.rank), self._table
        fit = fit_mixture(table, plan, self._rng, self._controls).parameters
        score = self._criterion(fit, count_parameters(plan.family, size[0], table.n_columns))
        if size not in self.bic or score < self.bic[size]:
            self._fits[size], self.bic[size] = fit, score

    def _criterion(self, fit: Density, n_parameters: int) -> float:
        """Return the BIC; or from a sample, estimate that of one `GROWTH` times as long.

        A fit to n rows flatters them by p / 2 nats, whatever n is. A longer reach would leave too
        small a penalty to outweigh chance. The estimate is scaled up to the whole table's length.
        """
        table = self._table
        if table is self._whole:
            return bic(fit, n_parameters, table)
        n_rows = GROWTH * table.n_rows
        likelihood = GROWTH * log_likelihood(fit, table) - (GROWTH - 1) * n_parameters / 2
        return criteria.bic(likelihood, n_parameters, n_rows) * self._whole.n_rows / n_rows

    def _prune(self, fewest: int) -> None:
        """Drop the best fit's least needed cluster, and so on until that plainly harms.

        A trial of the true K that lands on a poor optimum makes a larger K look better.
        """
        # On a long table, a trial may stop further from its optimum than a cluster costs.
        slack = 2 * ROUGH.tol * self._whole.n_observed
        most, rank = self.best
        for n_clusters in range(most, fewest, -1):
            if self.bic[n_clusters, rank] > self.bic[self.best] + slack:
                return
            fit, each = self._fits[n_clusters, rank], np.arange(n_clusters)
            losses = removal_losses(fit, self._table)
            # Half of a large group costs much until the other half has spread, but little a row.
            for k in sorted({losses.argmin(), (losses / fit.weights).argmin()}):
                plan = self._plan(self._table, n_clusters - 1, rank)
                self._try(replace(plan, earlier=select_clusters(fit, np.delete(each, k))))

    def _start_from(self, guide: Density, plan: Plan) -> Density:
        """Fit the plan's family to the guide's clusters, with the gaps as the guide fills them."""
        rows = starting_rows(self._table, plan, self._rng).working_rows()
        origin = np.zeros(guide.n_columns)
        filled = Table(predict.impute(guide, rows)).in_units(
            origin, origin + 1, self._table.variance
        )
        groups = Groups(filled, predict.most_responsible(guide, rows), guide.n_clusters)
        return plan.family.start(groups, plan.prior_rows, self._rng)


def plain_groups(table: Table, most: int, rng: np.random.Generator) -> Groups | None:
    """Return up to `most` plainly separate groups in a sample of rows, or None for one group."""
    return separate_groups(dequantised(sample_rows(table, 0, rng), rng), most, rng)


def select_clusters(density: Density, chosen: Indices) -> Density:
    """Return the mixture of the chosen clusters alone, in that order."""
    return Density(
        weights=density.weights[chosen] / density.weights[chosen].sum(),
        means=density.means[chosen],
        loadings=density.loadings[chosen],
        noise=density.column_noise[chosen],
        uncertainty=None if density.uncertainty is None else density.uncertainty[chosen],
        tails=density.tails,
    )


def most_clusters(table: Table, rank: int) -> int:
    """Return how many clusters "auto" may try, leaving each enough rows."""
    return int(np.clip(table.n_rows // rows_to_shape(rank), 1, MOST_TRIED))


def bic(density: Density, n_parameters: int, table: Table) -> float:
    """Return the BIC in the data's units, for a density in working units."""
    return criteria.bic(log_likelihood(density, table), n_parameters, table.n_rows)


def log_likelihood(density: Density, table: Table) -> float:
    """Return Σ log p(observed cells) likewise."""
    kernel, width = kernel_for(table, density)
    total = table.expectation(lambda block: block.total(kernel.condition(block).log_density), width)
    return float(total) - table.n_observed * table.log_scale


def removal_losses(density: Density, table: Table) -> Array:
    """Return the log-likelihood (K,) that is lost if each cluster's weight goes to the others.

    Clusters are scored one by one, since a mixture rounds small responsibilities to 0. A few far
    rows would then seem impossible, or cheap, to abandon.
    """
    weights, each = density.weights, range(density.n_clusters)
    alone = [kernel_for(table, select_clusters(density, np.array([k]))) for k in each]

    def of_block(block: Block) -> Array:
        own = np.array([kernel.condition(block).log_density for kernel, _ in alone])
        joint = np.pad(own + np.log(weights)[:, None], [(1, 1), (0, 0)], constant_values=-np.inf)
        before, after = np.logaddexp.accumulate(joint), np.logaddexp.accumulate(joint[::-1])[::-1]
        return block.total(after[0] - np.logaddexp(before[:-2], after[2:]))

    losses = table.expectation(of_block, alone[0][1] + 4 * len(weights))
    return losses + table.n_rows * np.log((1 - np.eye(len(weights))) @ weights)


def dequantised(table: Table, rng: np.random.Generator) -> Table:
    """Spread the values of rounded columns evenly over their steps, in a bounded sample of rows.

    Otherwise a narrow cluster on each tied value has so high a density that BIC keeps them all.
    A table with no such column comes back as it is.
    """
    n_rows = min(table.n_rows, max(MOST_SAMPLED_CELLS // table.n_columns, FEWEST_SAMPLED_ROWS))
    searched = table.data[some_rows(table.n_rows, FEWEST_SAMPLED_ROWS, rng)]
    steps = np.array([_step(column) for column in searched.T])
    if not steps.any():
        return table
    # Not evenly spaced rows, which can all fall in one group if the groups take turns.
    rows = some_rows(table.n_rows, n_rows, rng)
    return table.of_rows(rows, steps * rng.uniform(-0.5, 0.5, (n_rows, table.n_columns)))


def _step(column: Array) -> float:
    """Return the usual distance between neighbouring values if most cells tie, or else 0."""
    cells = column[~np.isnan(column)]
    values = np.unique(cells)
    return float(np.median(np.diff(values))) if 1 < len(values) <= len(cells) / 2 else 0.0
