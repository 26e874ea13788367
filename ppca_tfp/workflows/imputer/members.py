"""Fit one member of the average: without some cells, to test it, and later with them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppca_tfp.gaussian import predict, sampling
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Block, Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear.vb import fit_vb
from ppca_tfp.mixture import bayesian, bayesian_full
from ppca_tfp.mixture.bayesian_full import FullMixture
from ppca_tfp.mixture.bayesian_local import LocalGaussians, fit_to_filled
from ppca_tfp.mixture.partition import membership, nearest
from ppca_tfp.typing import Array, Indices, Mask

Member = Density | FullMixture | LocalGaussians

# Runs are short on purpose: an average gains more from many starts than from many steps.
LINEAR_STEPS, FINAL_LINEAR_STEPS = 15, 4
HARD_STEPS, SOFT_STEPS, FINAL_SOFT_STEPS = 2, 2, 1
LOCAL_STEPS, FINAL_LOCAL_STEPS = 2, 1
_LINEAR_TOLERANCE = 2e-3
_LLOYD_STEPS = 2
_FARTHEST_FEATURE = 4.0
# The strengths of `bayesian_full.Prior`.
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

        density = fit(self.table, LINEAR_STEPS)
        return self._trial(density, lambda table: fit(table, FINAL_LINEAR_STEPS, density))

    def low_rank(
        self, parent: "Parent", n_clusters: int, rank: int, rng: np.random.Generator
    ) -> Trial:
        """Fit a mixture of factor analysers."""

        def soften(
            mixture: bayesian.ShrunkMixture, table: Table, n_steps: int
        ) -> bayesian.ShrunkMixture:
            mixture = mixture.shifted(-table.mean)
            for _ in range(n_steps):
                mixture = bayesian.soft_step(mixture, table)
            return mixture.shifted(table.mean)

        start = bayesian.with_rank(parent.density, rank, rng).shifted(-self.table.mean)
        mixture, labels = bayesian.split(start, n_clusters), parent.partition(n_clusters, rng)
        for _ in range(HARD_STEPS):
            mixture = bayesian.hard_step(mixture, self.table, labels)
        mixture = soften(mixture.shifted(self.table.mean), self.table, SOFT_STEPS)
        return self._trial(
            mixture.density, lambda table: soften(mixture, table, FINAL_SOFT_STEPS).density
        )

    def full(
        self, parent: "Parent", n_clusters: int, is_firm: bool, rng: np.random.Generator
    ) -> Trial:
        """Fit a mixture of full-covariance Gaussians.

        Firm ones hardly differ from start to start, so each weighs the rows by its own Bayesian
        bootstrap (Rubin, 1981). Their spread is then the parameters' uncertainty.
        """
        (loadings,), (noise,) = parent.density.loadings, parent.density.noise
        strength = _ALONE if n_clusters == 1 else _FIRM if is_firm else _LOOSE
        prior = bayesian_full.Prior(loadings @ loadings.T + np.diag(noise), *strength)
        n_rows = self.table.n_rows
        row_weights = np.ones(n_rows)
        if is_firm:
            rng.standard_exponential(out=row_weights)

        def fit(mixture: FullMixture, table: Table, n_steps: int) -> FullMixture:
            for _ in range(n_steps):
                mixture = mixture.step(table.data, row_weights, prior)
            return mixture

        labels = parent.partition(n_clusters, rng)
        start = bayesian_full.from_partition(parent.filled, labels, n_clusters, prior)
        steps, final_steps = full_steps(n_clusters)
        mixture = fit(start, self.table, steps)
        return self._trial(mixture, lambda table: fit(mixture, table, final_steps))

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
        return Trial(member, gap_moments(member, self.table.data, self.hidden), finish)


class Parent(NamedTuple):
    """The linear fit that a fold's mixtures start from, and the fold (N, D) as it fills it."""

    density: Density
    filled: Array

    @classmethod
    def of(cls, fold: Fold, linear: Trial) -> "Parent":
        """Take a linear member's trial on a fold as the parent."""
        assert isinstance(linear.member, Density)
        return cls(linear.member, predict.impute(linear.member, fold.table.data))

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


def restored(form: str, member: Any) -> Member:
    """Give a member read from a model file its class, named `form`, again."""
    classes = {each.__name__: each for each in (FullMixture, LocalGaussians)}
    return member if form == Density.__name__ else classes[form](*member)


def full_steps(n_clusters: int) -> tuple[int, int]:
    """Return the EM steps on a fold and on the whole table. One Gaussian has one mode to reach."""
    return (6, 3) if n_clusters == 1 else (4, 2)


def gap_moments(member: Member, data: Array, chosen: Mask) -> Array:
    """Return the mean and variance (2, C) of the chosen gaps, by rows."""
    if isinstance(member, Density):
        return np.array(predict.gap_moments(member, data, chosen))
    return member.gap_moments(data).reshape(2, -1).compress(chosen.ravel(), axis=1)


def sample_gaps(member: Member, data: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Complete `data` (N, D) several times: (n_draws, N, D)."""
    if isinstance(member, Density):
        return sampling.sample_gaps(member, data, n_draws, rng)
    return member.sample_gaps(data, n_draws, rng)


def sample(member: Member, n_rows: int, rng: np.random.Generator) -> Array:
    """Draw independent rows, (n_rows, D)."""
    if isinstance(member, Density):
        return sampling.sample(member, n_rows, rng)
    return member.sample(n_rows, rng)
