"""The families of member: how each is fitted to a fold, what that costs, and which suit a table.

Runs are short on purpose, since an average gains more from many starts than from many steps.
Tables are warped and not centred again, so a member serves for every fold and for the whole table.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.full_moments import Gaussians, diagonals
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.effort import Effort
from ppca_tfp.imputer.members import FEW_COLUMNS, LocalGaussians, Member, PackedDensity
from ppca_tfp.imputer.scarcity import fluke_chance
from ppca_tfp.inference.em import run_em
from ppca_tfp.inference.fit import Controls
from ppca_tfp.limits import AFFORDABLE_CELLS
from ppca_tfp.linalg.threads import map_items
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.mixture import full
from ppca_tfp.mixture.groups import Groups
from ppca_tfp.mixture.low_rank import LowRank
from ppca_tfp.mixture.nearest import membership, nearest
from ppca_tfp.mixture.partition import Partition
from ppca_tfp.mixture.prior import Prior
from ppca_tfp.mixture.shrinkage import Shrinkage
from ppca_tfp.typing import Array, Indices, Mask

# Steps toward the linear fit of a fold, and the tolerance that ends them sooner.
_LINEAR_STEPS, _TOLERANCE = 15, 2e-3
# The share of the budget for a single Gaussian, or for one start of factor analysers.
_MODEL_SHARE = 0.1
#: The share of the remaining budget that a kind's first two starts may take.
FIRST_TRY_SHARE = 0.4
_FEWEST_CLUSTER_ROWS = 6
# To local Gaussians, the pooled covariance is worth this many rows for each column.
_LOCAL_ROWS = 0.3

#: Takes a table and a member, and returns what `run_em` needs.
Step = Callable[[Table, Any], tuple[float, Any]]


class Trial(NamedTuple):
    """A member fitted to a fold.

    moments : (2, C), its warped mean and variance for the hidden cells.
    finish : lets it learn from the whole warped table too, and returns it.
    """

    member: Member
    moments: Array
    finish: Callable[[Table], Member]


class Fold(NamedTuple):
    """A table with the cells `hidden` (N, D) turned into gaps, and what its mixtures start from.

    parent : a linear fit to it.
    filled : the table with its gaps at their means under that fit, or a better one.
    noise : (D,) the variance that those fills lack.
    """

    table: Table
    hidden: Mask
    parent: Density
    filled: Table
    noise: Array

    @classmethod
    def of(cls, data: Array, hidden: Mask, linear: Density) -> Self:
        """Start from a linear fit, but not from its claim to know a column of a few cells.

        EM would take as many steps as there are rows to recover from that.
        """
        table = uncentred(data)
        linear = replace(linear, noise=np.maximum(linear.noise, fluke_chance(table.counts)))
        filled = uncentred(predict.impute(linear, data))
        return cls(table, hidden, linear.point_estimate(), filled, linear.noise[0])

    def labels(self, n_clusters: int, rng: np.random.Generator) -> Indices:
        """Label the rows by a rough k-means, with random emphasis on the columns for variety."""
        if n_clusters == 1:
            return np.zeros(self.table.n_rows, np.intp)
        scale = 1 / np.sqrt(rng.exponential(size=self.table.n_columns))
        rows = self.filled.in_units(self.filled.mean, scale, self.filled.variance / scale**2)
        block = rows.block()
        seeds = Partition(rows, rng.choice(block.values, n_clusters, replace=False))
        return nearest(block, seeds.improved().improved().centres)


@dataclass(frozen=True)
class Linear:
    """Bayesian factor analysis, or Bayesian PCA if `noise` is "isotropic"."""

    name: str
    noise: str

    def trial(self, data: Array, hidden: Mask, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit with as many factors as the data support and the budget allows."""
        step_cost = _MODEL_SHARE * effort.budget / (_LINEAR_STEPS * effort.n_folds)
        rank = effort.highest_rank(1, step_cost, lowest=8)

        def fit(data: Array, n_steps: int, start: Density | None = None) -> PackedDensity:
            table = Table(data)
            start, controls = start and start.shifted(-table.mean), Controls(n_steps, _TOLERANCE)
            density = fit_vb(table, rank, rng, controls, self.noise, start).parameters
            return PackedDensity.of(density.shifted(table.mean))

        member = fit(data, _LINEAR_STEPS)
        moments = member.gap_moments(data, hidden)
        return Trial(
            member, moments, lambda whole: fit(whole.data, _LINEAR_STEPS // 3, member.density)
        )


@dataclass(frozen=True)
class Mixtures(ABC):
    """A family of mixtures, and the numbers of clusters to try in turn."""

    name: str
    sizes: tuple[int, ...]

    @abstractmethod
    def trial(self, fold: Fold, n_clusters: int, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit a member, starting from a partition of the fold's filled rows."""

    @abstractmethod
    def step_cost(self, fold: Fold, n_clusters: int, effort: Effort) -> float:
        """Count the operations in one step."""

    def n_steps(self, n_clusters: int) -> int:
        """Return the steps of EM on a fold. Half as many follow on the whole table."""
        return 2

    def n_passes(self, n_clusters: int) -> float:
        """Count all of a member's steps. To test it and to impute with it take about one each."""
        return 1.5 * self.n_steps(n_clusters) + 2

    def cost(self, folds: list[Fold], n_clusters: int, effort: Effort) -> float:
        """Count the operations for a member on each fold."""
        return self.n_passes(n_clusters) * sum(
            self.step_cost(fold, n_clusters, effort) for fold in folds
        )

    def _run(
        self, fold: Fold, n_clusters: int, step: Step, start: Any, weights: Array | None = None
    ) -> Trial:
        n_steps = self.n_steps(n_clusters)

        def fit(table: Table, start: Any, n_steps: int) -> Any:
            table = table if weights is None else table.reweighted(weights)
            controls = Controls(n_steps, tol=-np.inf)
            return run_em(partial(step, table), start, controls, is_monotone=False).parameters

        def finish(whole: Table) -> Member:
            finished = fit(whole, member, n_steps // 2)
            if isinstance(finished, Gaussians):
                _ = finished.precisions  # Spares the first call on the model from finding them.
            return finished

        member = fit(fold.table, start, n_steps)
        return Trial(member, member.gap_moments(fold.table.data, fold.hidden), finish)


@dataclass(frozen=True)
class FullMixtures(Mixtures):
    """Gaussians with full covariances, shrunk toward the shape that they share.

    is_bagged : whether each weighs the rows by its own Bayesian bootstrap (Rubin, 1981). Strongly
        shrunk fits hardly differ otherwise, and this way their spread is their uncertainty.
    """

    prior: Shrinkage
    is_bagged: bool = False

    def n_steps(self, n_clusters: int) -> int:
        """A single Gaussian has one mode, which is worth reaching."""
        return 6 if n_clusters == 1 else 4

    def trial(self, fold: Fold, n_clusters: int, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit a member. A single Gaussian has nothing to be shrunk toward."""
        prior = self.prior if n_clusters > 1 else Shrinkage()
        start = prior.maximise(_products(fold, fold.labels(n_clusters, rng), n_clusters))
        weights = effort.n_rows * rng.dirichlet(np.ones(effort.n_rows)) if self.is_bagged else None
        return self._run(fold, n_clusters, partial(full.step, prior=prior), start, weights)

    def step_cost(self, fold: Fold, n_clusters: int, effort: Effort) -> float:
        """Count the operations in one step."""
        return effort.full_step(n_clusters)


class LocalMixtures(Mixtures):
    """`LocalGaussians`, by classification EM. Gaps count as independent, so need no inverse."""

    def trial(self, fold: Fold, n_clusters: int, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit a member, which keeps the centres of its first partition."""
        members = membership(fold.labels(n_clusters, rng), n_clusters)
        centres = members @ fold.filled.data / members.sum(axis=1, keepdims=True).clip(1)
        prior = BAGGED.prior._replace(shape_rows=_LOCAL_ROWS * effort.n_columns)

        def maximise(fold: Fold) -> LocalGaussians:
            labels = nearest(fold.table.block(), centres)
            gaussians = prior.maximise(_products(fold, labels, n_clusters))
            roots = gaussians.packed_roots.astype(np.float32)
            return LocalGaussians(replace(gaussians, packed_roots=roots), centres)

        def step(table: Table, model: LocalGaussians) -> tuple[float, LocalGaussians]:
            return 0.0, maximise(fold._replace(table=table, filled=Table(model.filled(table.data))))

        return self._run(fold, n_clusters, step, maximise(fold))

    def step_cost(self, fold: Fold, n_clusters: int, effort: Effort) -> float:
        """Count the operations in one step."""
        return effort.full_step(n_clusters, is_local=True)


class FactorMixtures(Mixtures):
    """Mixtures of factor analysers, or of PPCA if the parent's noise is isotropic."""

    def trial(self, fold: Fold, n_clusters: int, effort: Effort, rng: np.random.Generator) -> Trial:
        """Fit a member, with one imaginary row in each cluster."""
        family = LowRank(self._rank(fold, n_clusters, effort), np.ptp(fold.parent.noise) == 0)
        start = family.start(Groups(fold.filled, fold.labels(n_clusters, rng), n_clusters), 1, rng)
        prior = Prior(1, family.typical_spread(start))

        def step(table: Table, member: PackedDensity) -> tuple[float, PackedDensity]:
            objective, density = family.step(table, member.density, prior)
            return objective, PackedDensity(density)

        return self._run(fold, n_clusters, step, PackedDensity(start))

    def step_cost(self, fold: Fold, n_clusters: int, effort: Effort) -> float:
        """Count the operations in one step."""
        return effort.low_rank_step(n_clusters, self._rank(fold, n_clusters, effort))

    def _rank(self, fold: Fold, n_clusters: int, effort: Effort) -> int:
        """Allow two factors more than the table supports, if time and memory do.

        A step holds a matrix for each cluster and column, and those may not outgrow a large table.
        """
        step_cost = _MODEL_SHARE * effort.budget / (self.n_passes(n_clusters) * effort.n_folds)
        room = isqrt(max(effort.n_rows, AFFORDABLE_CELLS // effort.n_columns) // n_clusters)
        affordable = min(effort.highest_rank(n_clusters, step_cost, lowest=4), max(room - 2, 1))
        return min(affordable, fold.parent.rank + 2)


FACTORS, PCA = Linear("Bayesian factor analysis", "diagonal"), Linear("Bayesian PCA", "isotropic")
BAGGED = FullMixtures("bagged Gaussians", (1, 6, 24), Shrinkage(30, 10, 0.5), is_bagged=True)
PLAIN = FullMixtures("Gaussians", (12, 36, 100, 300), Shrinkage(4, 0.3, 0.5))
LOCAL = LocalMixtures("local Gaussians", (1, 6, 16))
LOW_RANK = FactorMixtures("factor analysers", (3, 8, 20))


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


def ladders(folds: list[Fold], effort: Effort) -> dict[Mixtures, list[int]]:
    """Return the families of mixture that suit a table, each with the cluster counts to try."""
    n_rows, n_columns, _, gaps, budget = effort

    def is_affordable(family: Mixtures) -> bool:
        return 2 * family.cost(folds, family.sizes[0], effort) <= FIRST_TRY_SHARE * budget

    if n_columns >= max(2 * n_rows, 4 * FEW_COLUMNS):
        # It cannot fill a full covariance, which would cost D³ to fit and D² to keep.
        families: list[Mixtures] = [LOW_RANK]
    elif is_affordable(PLAIN):
        families = [BAGGED, PLAIN] + [LOW_RANK] * (effort.is_short and n_columns >= FEW_COLUMNS)
    else:
        needs_factors = effort.is_short or not is_affordable(LOCAL) or gaps > n_columns / 2
        families = [BAGGED, LOCAL] + [LOW_RANK] * needs_factors
    most = n_rows / _FEWEST_CLUSTER_ROWS
    return {family: [size for size in family.sizes if size <= most] for family in families}


def refilled(folds: list[Fold], effort: Effort) -> list[tuple[Fold, Gaussians]]:
    """Fill each fold by one full Gaussian, if the rows and the budget allow it to converge."""

    def refill(fold: Fold) -> tuple[Fold, Gaussians]:
        # Any more noise than this would blur an exact relation.
        fold = fold._replace(noise=fluke_chance(fold.table.counts))
        prior, controls = Shrinkage(), Controls(2 * _LINEAR_STEPS, _TOLERANCE)
        start = prior.maximise(_products(fold, np.zeros(effort.n_rows, np.intp), 1))
        fit = run_em(
            partial(full.step, fold.table, prior=prior), start, controls, is_monotone=False
        )
        return fold._replace(
            filled=uncentred(fit.parameters.filled(fold.table.data))
        ), fit.parameters

    is_affordable = _LINEAR_STEPS * len(folds) * effort.full_step(1) <= _MODEL_SHARE * effort.budget
    return map_items(refill, folds) if is_affordable and not effort.is_short else []


def uncentred(data: Array) -> Table:
    """Return a table whose working units are those of `data`."""
    table = Table(data)
    return table.in_units(np.zeros(table.n_columns), table.scale, table.variance)


def _products(fold: Fold, labels: Indices, n_clusters: int) -> Array:
    """Return `Moments.products` for the filled rows by cluster, with their noise put back."""
    rows = np.column_stack([np.ones(len(labels)), fold.filled.data])
    products = np.array([own.T @ own for own in (rows[labels == k] for k in range(n_clusters))])
    n_gaps = membership(labels, n_clusters) @ np.isnan(fold.table.data)
    diagonals(products)[:, 1:] += n_gaps * fold.noise
    return products
