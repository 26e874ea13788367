"""Fit one member of the average: without some cells, to test it, and later with them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppca_tfp.data.rows import Block
from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.imputer.members import LowRank, Member, factor_analysers, gaussians
from ppca_tfp.imputer.members.factor_analysers import ShrunkMixture
from ppca_tfp.imputer.members.gaussians import Gaussians
from ppca_tfp.imputer.members.local_gaussians import LocalGaussians, fit_to_filled
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.mixture.full import covariances, full_density
from ppca_tfp.mixture.nearest import membership, nearest
from ppca_tfp.typing import Array, Indices, Mask

# Runs are short on purpose: an average gains more from many starts than from many steps.
LINEAR_STEPS, FINAL_LINEAR_STEPS = 15, 4
HARD_STEPS, SOFT_STEPS, FINAL_SOFT_STEPS = 2, 2, 1
LOCAL_STEPS, FINAL_LOCAL_STEPS = 2, 1
SETTLING_STEPS = 30
_LINEAR_TOLERANCE, _SETTLING_TOLERANCE = 2e-3, 5e-3
_LLOYD_STEPS = 2
_FARTHEST_FEATURE = 4.0
# The strengths of `gaussians.Prior`.
_FIRM, _LOOSE, _ALONE = (30.0, 10.0, 0.5), (4.0, 0.3, 0.5), (1.0, 1.0, 0.0)


class Trial(NamedTuple):
    """A member fitted to a fold.

    moments : (2, C), its warped mean and variance for the hidden cells.
    finish : lets it learn from the whole warped table too, and returns it.
    """

    member: Member
    moments: Array
    finish: Callable[[Table], Member]


@dataclass(frozen=True, eq=False)
class Fold:
    """A warped table with some cells hidden. Members are returned in warped units."""

    table: Table
    hidden: Mask

    def linear(self, max_rank: int, noise: str, rng: np.random.Generator) -> Trial:
        """Fit Bayesian factor analysis, or Bayesian PCA if `noise` is "isotropic"."""

        def fit(table: Table, n_steps: int, start: Density | None = None) -> Density:
            start = start and start.shifted(-table.mean)
            controls = Controls(n_steps, _LINEAR_TOLERANCE)
            return fit_vb(table, max_rank, rng, controls, noise, start).parameters.shifted(
                table.mean
            )

        member = LowRank.of(fit(self.table, LINEAR_STEPS))
        return self._trial(
            member, lambda table: LowRank.of(fit(table, FINAL_LINEAR_STEPS, member.density))
        )

    def low_rank(
        self, parent: "Parent", n_clusters: int, rank: int, rng: np.random.Generator
    ) -> Trial:
        """Fit a mixture of factor analysers."""

        def soften(mixture: ShrunkMixture, table: Table, n_steps: int) -> ShrunkMixture:
            mixture = mixture.shifted(-table.mean)
            for _ in range(n_steps):
                mixture = factor_analysers.soft_step(mixture, table)
            return mixture.shifted(table.mean)

        start = factor_analysers.with_rank(parent.density, rank, rng).shifted(-self.table.mean)
        mixture, labels = (
            factor_analysers.split(start, n_clusters),
            parent.partition(n_clusters, rng),
        )
        for _ in range(HARD_STEPS):
            mixture = factor_analysers.hard_step(mixture, self.table, labels)
        mixture = soften(mixture.shifted(self.table.mean), self.table, SOFT_STEPS)
        return self._trial(
            LowRank.of(mixture.density),
            lambda table: LowRank.of(soften(mixture, table, FINAL_SOFT_STEPS).density),
        )

    def full(
        self, parent: "Parent", n_clusters: int, is_firm: bool, rng: np.random.Generator
    ) -> Trial:
        """Fit a mixture of full-covariance Gaussians.

        Firm ones hardly differ from start to start, so each weighs the rows by its own Bayesian
        bootstrap (Rubin, 1981). Their spread is then the parameters' uncertainty.
        """
        strength = _ALONE if n_clusters == 1 else _FIRM if is_firm else _LOOSE
        prior = gaussians.Prior(covariances(parent.density)[0], *strength)
        n_rows = self.table.n_rows
        row_weights = np.ones(n_rows)
        if is_firm:
            rng.standard_exponential(out=row_weights)

        def fit(mixture: Gaussians, table: Table, n_steps: int) -> Gaussians:
            for _ in range(n_steps):
                mixture = mixture.step(table.data, row_weights, prior)
            return mixture

        labels = parent.partition(n_clusters, rng)
        start = gaussians.from_partition(parent.filled, labels, n_clusters, prior)
        steps, final_steps = full_steps(n_clusters)
        mixture = fit(start, self.table, steps)
        return self._trial(mixture, lambda table: fit(mixture, table, final_steps))

    def settled(self, parent: "Parent") -> "Parent":
        """Fit one full Gaussian, from a linear parent, until EM has all but converged."""
        prior = gaussians.Prior(covariances(parent.density)[0], *_ALONE)
        data, n_rows = self.table.data, self.table.n_rows
        model = gaussians.from_partition(parent.filled, np.zeros(n_rows, np.intp), 1, prior)
        for _ in range(SETTLING_STEPS):
            before, model = model, model.step(data, np.ones(n_rows), prior)
            if abs(model.log_peaks[0] - before.log_peaks[0]) < _SETTLING_TOLERANCE:
                break
        covariance = np.linalg.inv(model.precisions.T).astype(np.float64)
        return Parent(
            full_density(np.ones(1), model.means.T, covariance),
            model.completed(data, np.zeros((n_rows, 1)), np.zeros(data.shape)[:, None])[0],
        )

    def local(self, parent: "Parent", n_clusters: int, rng: np.random.Generator) -> Trial:
        """Fit a full-covariance Gaussian to each part of a partition of the rows."""
        noise = parent.density.noise[0]

        def fit(model: LocalGaussians, table: Table, n_steps: int) -> LocalGaussians:
            for _ in range(n_steps):
                model = fit_to_filled(table.data, model.impute(table.data), model.centres, noise)
            return model

        centres = _centres(parent.filled, parent.partition(n_clusters, rng), n_clusters)
        start = fit_to_filled(self.table.data, parent.filled, centres, noise)
        model = fit(start, self.table, LOCAL_STEPS)
        return self._trial(model, lambda table: fit(model, table, FINAL_LOCAL_STEPS))

    def _trial(self, member: Member, finish: Callable[[Table], Member]) -> Trial:
        return Trial(member, member.gap_moments(self.table.data, self.hidden), finish)


class Parent(NamedTuple):
    """The linear fit that a fold's mixtures start from, and the fold (N, D) as it fills it."""

    density: Density
    filled: Array

    @classmethod
    def of(cls, fold: Fold, linear: Trial) -> "Parent":
        """Take a linear member's trial on a fold as the parent."""
        assert isinstance(linear.member, LowRank)
        return cls(linear.member.density, predict.impute(linear.member.density, fold.table.data))

    def partition(self, n_clusters: int, rng: np.random.Generator) -> Indices:
        """Label the rows by a rough k-means, with random emphasis on the columns for variety."""
        emphasis = np.sqrt(rng.exponential(size=self.filled.shape[1]))
        rows = Block(self.filled.clip(-_FARTHEST_FEATURE, _FARTHEST_FEATURE) * emphasis, None)
        labels = nearest(rows, rng.choice(rows.values, n_clusters, replace=False))
        for _ in range(_LLOYD_STEPS):
            labels = nearest(rows, _centres(rows.values, labels, n_clusters))
        return labels


def _centres(rows: Array, labels: Indices, n_clusters: int) -> Array:
    belongs = membership(labels, n_clusters)
    return belongs @ rows / belongs.sum(axis=1)[:, None].clip(1)


def full_steps(n_clusters: int) -> tuple[int, int]:
    """Return the EM steps on a fold and on the whole table. One Gaussian has one mode to reach."""
    return (6, 3) if n_clusters == 1 else (4, 2)
