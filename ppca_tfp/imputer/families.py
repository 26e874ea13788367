"""The families of member: how each is fitted to a fold, what that costs, and which suit a table.

Runs are short on purpose, since an average gains more from many starts than from many steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.curves import Curve, find_curve
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.members import (
    FEW_COLUMNS,
    LocalGaussians,
    Member,
    PackedDensity,
    are_large,
    without_small_clusters,
)
from ppca_tfp.imputer.starts import Fold
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.mixture import full
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.nearest import membership, nearest
from ppca_tfp.mixture.prior import Prior
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.typing import Array, Indices, Mask

# Steps toward the linear fit of a fold, and the tolerance that ends them sooner.
_LINEAR_STEPS, _TOLERANCE = 15, 2e-3
# The share of the budget for a single Gaussian, or for one start of factor analysers.
_MODEL_SHARE = 0.1
#: The share of the remaining budget that a kind's first two starts may take.
FIRST_TRY_SHARE = 0.4
_MOST_CURVED_COLUMNS, _COMPLETIONS = 12, 2
_FEWEST_CLUSTER_ROWS, _MOST_CLUSTER_ROWS = 6, 1000

#: A first member, and the step of EM that takes a table and a member.
Start = tuple[Member, Callable[[Table, Any], tuple[float, Any]]]


class Trial(NamedTuple):
    """A member fitted to a fold.

    moments : (2, C), its warped mean and variance for the hidden cells.
    finish : lets it learn from the whole warped table too, and returns it.
    """

    member: Member
    moments: Array
    finish: Callable[[Table], Member]


class Linear(NamedTuple):
    """Bayesian factor analysis, or Bayesian PCA if `noise` is "isotropic"."""

    name: str
    noise: str

    def trial(self, data: Array, hidden: Mask, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit with as many factors as the data support and the budget allows."""
        rank = effort.highest_rank(1, _MODEL_SHARE / _LINEAR_STEPS, lowest=8)

        def fit(data: Array, n_steps: int, start: Density | None = None) -> PackedDensity:
            table = Table(data)
            start, controls = start and start.shifted(-table.mean), Controls(n_steps, _TOLERANCE)
            density = fit_vb(
                table, rank, rng, controls, self.noise, start, is_rough=True
            ).parameters
            return PackedDensity.of(density.shifted(table.mean))

        member, n_steps = fit(data, _LINEAR_STEPS), _LINEAR_STEPS // 3
        moments = member.gap_moments(data, hidden)

        def finish(whole: Table) -> Member:
            # With less noise, rounding the uncertainty to single precision would outweigh it.
            noise = member.density.noise.clip(np.finfo(np.float32).eps)
            return fit(whole.data, n_steps, replace(member.density, noise=noise))

        return Trial(member, moments, finish)


@dataclass(frozen=True)
class Mixtures:
    """Mixtures with full covariances. Subclasses replace the statistics and the M-step.

    sizes : the numbers of clusters to try, in turn.
    n_steps : of EM on a fold. Half as many follow on the whole table.
    is_bagged : whether each weighs the rows by its own Bayesian bootstrap (Rubin, 1981). Strongly
        shrunk fits hardly differ otherwise, and this way their spread is their uncertainty.
    """

    name: str
    sizes: tuple[int, ...]
    n_steps: int
    prior: Shrinkage = field(default_factory=Shrinkage)
    is_bagged: bool = False

    def trial(self, fold: Fold, n_clusters: int, rng: np.random.Generator) -> Trial:
        """Fit a member by EM, from a partition of the fold's filled rows."""
        start, step = self._start(fold, fold.labels(n_clusters, rng), n_clusters, rng)
        weights = fold.table.n_rows * rng.dirichlet(np.ones(fold.table.n_rows))

        def fit(table: Table, start: Any, n_steps: int) -> Any:
            weighted = table.reweighted(_for_rows(weights, table, rng)) if self.is_bagged else table

            def own(member: Member) -> tuple[float, Member]:
                objective, member = step(weighted, member)
                return objective, without_small_clusters(member, table.n_rows)

            return run_em(own, start, Controls(n_steps, -np.inf), is_monotone=False).parameters

        def finish(whole: Table) -> Member:
            finished = fit(whole, member, self.n_steps // 2)
            if self.is_bagged and n_clusters > 1:  # A few rows may have drawn heavy weights.
                sizes = finished.moments(whole).products[:, 0, 0]
                finished = without_small_clusters(finished, whole.n_rows, sizes)
            if isinstance(finished, Gaussians):
                _ = finished.for_loops  # Spares the first call on the model from finding them.
            return finished

        member = fit(fold.table, start, self.n_steps)
        return Trial(member, member.gap_moments(fold.table.data, fold.hidden), finish)

    def cost(self, folds: list[Fold], n_clusters: int) -> float:
        """Count the operations for a member on each fold. Testing it and using it are steps too."""
        return (1.5 * self.n_steps + 2) * sum(self._step_cost(fold, n_clusters) for fold in folds)

    def _start(self, fold: Fold, labels: Indices, size: int, rng: np.random.Generator) -> Start:
        return self.prior.maximise(fold.products(labels, size)), partial(
            full.step, prior=self.prior
        )

    def _step_cost(self, fold: Fold, n_clusters: int) -> float:
        return fold.effort.full_step(n_clusters)


class LocalMixtures(Mixtures):
    """`LocalGaussians`, by classification EM. Gaps count as independent, so need no inverse."""

    def _start(self, fold: Fold, labels: Indices, size: int, rng: np.random.Generator) -> Start:
        members = membership(labels, size)
        centres = members @ fold.filled.data / members.sum(axis=1, keepdims=True).clip(1)
        centres = centres[are_large(members.sum(axis=1))]
        # The pooled covariance is worth as many rows as it takes to estimate one.
        prior = self.prior._replace(shape_rows=fold.table.n_columns)

        def maximise(fold: Fold) -> LocalGaussians:
            labels = nearest(fold.table.block(), centres)
            gaussians = prior.maximise(fold.products(labels, len(centres)))
            roots = gaussians.packed_roots.astype(np.float32)
            return LocalGaussians(replace(gaussians, packed_roots=roots), centres)

        def step(table: Table, model: LocalGaussians) -> tuple[float, LocalGaussians]:
            return 0.0, maximise(fold._replace(table=table, filled=Table(model.filled(table.data))))

        return maximise(fold), step

    def _step_cost(self, fold: Fold, n_clusters: int) -> float:
        return fold.effort.full_step(n_clusters, is_local=True)


class FactorMixtures(Mixtures):
    """Factor analysers, or PPCA if the parent's noise is isotropic, with one imaginary row each."""

    def _start(self, fold: Fold, labels: Indices, size: int, rng: np.random.Generator) -> Start:
        family = LowRank(self._rank(fold, size), np.ptp(fold.parent.noise) == 0)
        start = family.start(Groups(fold.filled, labels, size), 1, rng)
        # The fills lack their noise, which a few steps would not win back if gaps are many.
        lacking = fold.parent.noise * (1 - fold.table.counts / fold.table.n_rows)
        start = family.conformed(replace(start, noise=start.noise + lacking))
        prior = Prior(1, family.typical_spread(start))

        def step(table: Table, member: PackedDensity) -> tuple[float, PackedDensity]:
            objective, density = family.step(table, member.density, prior)
            return objective, PackedDensity(density)

        return PackedDensity(start), step

    def _step_cost(self, fold: Fold, n_clusters: int) -> float:
        return fold.effort.low_rank_step(n_clusters, self._rank(fold, n_clusters))

    def _rank(self, fold: Fold, n_clusters: int) -> int:
        """Allow two factors more than the table supports, if time and memory do.

        A step holds a matrix for each cluster and column, and those may not outgrow a large table.
        """
        effort, share = fold.effort, _MODEL_SHARE / (1.5 * self.n_steps + 2)
        room = isqrt(max(effort.n_rows, AFFORDABLE_CELLS // effort.n_columns) // n_clusters)
        affordable = min(effort.highest_rank(n_clusters, share, lowest=4), max(room - 2, 1))
        return min(affordable, fold.parent.rank + 2)


@dataclass(frozen=True)
class CurvedMixtures(Mixtures):
    """The pieces of a `Curve`, by stochastic EM under a Bayesian bootstrap."""

    curve: Curve = Curve(0, ())  # noqa: RUF009

    def trial(self, fold: Fold, n_clusters: int, rng: np.random.Generator) -> Trial:
        """Fit a member, from the fold's filled rows."""
        drawn = rng.exponential(size=(fold.table.n_rows,))

        def fit(table: Table, member: Gaussians, n_steps: int) -> Gaussians:
            weights = np.tile(_for_rows(drawn, table, rng), _COMPLETIONS)
            for _ in range(n_steps):
                rows = member.sample_gaps(table.data, _COMPLETIONS, rng).reshape(len(weights), -1)
                member = self.curve.mixture(rows, weights, n_clusters, rng)
            return member

        start = Shrinkage().maximise(fold.products(np.zeros(fold.table.n_rows, np.intp), 1))
        member = fit(fold.table, start, self.n_steps)
        moments = member.gap_moments(fold.table.data, fold.hidden)
        return Trial(member, moments, lambda whole: fit(whole, member, self.n_steps // 2))


def _for_rows(weights: Array, table: Table, rng: np.random.Generator) -> Array:
    """Keep a fold's bootstrap weights, unless the table has more rows than the fold had."""
    return weights if len(weights) == table.n_rows else rng.exponential(size=(table.n_rows,))


FACTORS, PCA = Linear("Bayesian factor analysis", "diagonal"), Linear("Bayesian PCA", "isotropic")
# A single Gaussian has nothing to be shrunk toward, and one mode, which is worth reaching.
SINGLE = Mixtures("bagged Gaussians", (1,), 6, is_bagged=True)
BAGGED = Mixtures("bagged Gaussians", (6, 24), 4, Shrinkage(30, 10, 0.5), is_bagged=True)
PLAIN = Mixtures("Gaussians", (12, 36, 100, 300), 4, Shrinkage(4, 0.3, 0.5))
LOCAL = LocalMixtures("local Gaussians", (1, 6, 16), 2, BAGGED.prior)
LOW_RANK = FactorMixtures("factor analysers", (3, 8, 20), 2)


class Kind(NamedTuple):
    """A family, the warp that it sees the table through, and its clusters (0 if it is linear)."""

    family: Linear | Mixtures
    view: int
    n_clusters: int = 0

    @property
    def name(self) -> str:
        """Describe the kind for people."""
        counted = f"{self.n_clusters} {self.family.name}".removeprefix("0 ")
        return (counted[:-1] if self.n_clusters == 1 else counted) + ", warped" * self.view


def linear_kinds(n_views: int, n_columns: int) -> list[Kind]:
    """Return the linear kinds, which are always tried, and which the mixtures start from."""
    factors = [Kind(FACTORS, view) for view in range(n_views)]
    return factors + [Kind(PCA, 0)] * (n_columns >= FEW_COLUMNS)


def ladders(folds: list[Fold]) -> list[list[Kind]]:
    """Return the kinds of mixture that suit a table, in sequences of ever more clusters."""
    effort = folds[0].effort
    n_rows, n_columns, _, gaps, budget = effort

    def is_affordable(family: Mixtures) -> bool:
        return 2 * family.cost(folds, family.sizes[0]) <= FIRST_TRY_SHARE * budget

    def kinds(family: Mixtures) -> list[Kind]:
        """A long table cannot spare a costly family's first tries for its coarsest size."""
        is_too_coarse = (
            family in (LOCAL, LOW_RANK) and n_rows > _MOST_CLUSTER_ROWS * family.sizes[0]
        )
        sizes = family.sizes[is_too_coarse:]
        return [Kind(family, 0, size) for size in sizes if size <= n_rows / _FEWEST_CLUSTER_ROWS]

    if n_columns >= max(2 * n_rows, 4 * FEW_COLUMNS):
        # It cannot fill a full covariance, which would cost D³ to fit and D² to keep.
        return [kinds(LOW_RANK)]
    if is_affordable(PLAIN) or n_columns < 2 * FEW_COLUMNS:
        clustered, needs_factors = PLAIN, effort.is_short and n_columns >= FEW_COLUMNS
    else:
        clustered = LOCAL
        needs_factors = effort.is_short or not is_affordable(LOCAL) or gaps > n_columns / 2
    found = [kinds(SINGLE) + kinds(BAGGED), kinds(clustered)] + [kinds(LOW_RANK)] * needs_factors
    if 1 < n_columns <= _MOST_CURVED_COLUMNS and (curve := find_curve(folds[0].filled.data)):
        found.insert(1, kinds(CurvedMixtures("pieces of a curve", (32,), 6, curve=curve)))
    return found


def refilled(folds: list[Fold]) -> list[Fold]:
    """Fill each fold by one full Gaussian, if the rows and the budget allow it to converge."""
    effort, controls = folds[0].effort, Controls(2 * _LINEAR_STEPS, _TOLERANCE)
    cost = _LINEAR_STEPS * len(folds) * effort.full_step(1)
    if effort.is_short or cost > _MODEL_SHARE * effort.budget:
        return folds
    return map_items(lambda fold: fold.refilled(controls), folds)
