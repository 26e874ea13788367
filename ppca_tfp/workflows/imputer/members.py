"""Fit one member of the average: first without some cells, to test it, and then with them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppca_tfp.gaussian import predict
from ppca_tfp.gaussian.density import Density
from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls
from ppca_tfp.linear.vb import fit_vb
from ppca_tfp.mixture import bayesian
from ppca_tfp.mixture.partition import nearest_centres, run_lloyd
from ppca_tfp.typing import Array, Mask

LINEAR_STEPS, HARD_STEPS, SOFT_STEPS, FINAL_STEPS = 25, 2, 3, 1
FINAL_LINEAR_STEPS = 4
_LINEAR_TOLERANCE = 1e-3
_LLOYD_STEPS = 3
EXTRA_FACTORS = 2
_FARTHEST_FEATURE = 4.0


class Trial(NamedTuple):
    """A member fitted without the hidden cells, and its warped mean and variance (C,) for them."""

    fit: bayesian.ShrunkMixture
    mean: Array
    variance: Array


@dataclass(frozen=True, eq=False)
class Fold:
    """A warped table with some cells hidden. Densities here are in warped units."""

    table: Table
    hidden: Mask

    def linear_trial(self, max_rank: int, noise: str, rng: np.random.Generator) -> Trial:
        """Fit Bayesian factor analysis, or Bayesian PCA if `noise` is "isotropic"."""
        fit = fit_vb(self.table, max_rank, rng, Controls(LINEAR_STEPS, _LINEAR_TOLERANCE), noise)
        density = fit.parameters.shifted(self.table.mean)
        return self._tested(bayesian.ShrunkMixture(density, density))

    def mixture_trial(
        self, parent: Density, filled: Array, n_clusters: int, rank: int, rng: np.random.Generator
    ) -> Trial:
        """Split a linear fit into clusters, starting from a random partition of `filled` rows.

        The run is short on purpose: an average gains more from many starts than from many steps.
        """
        table = self.table
        parent = bayesian.with_rank(parent, min(rank, parent.rank + EXTRA_FACTORS), rng)
        mixture = bayesian.split(parent.shifted(-table.mean), n_clusters)
        emphasis = np.sqrt(rng.exponential(size=table.n_columns))
        features = Table(np.clip(filled, -_FARTHEST_FEATURE, _FARTHEST_FEATURE) * emphasis)
        seeds = features.working_rows(rng.choice(table.n_rows, n_clusters, replace=False))
        centres = run_lloyd(features, seeds, Controls(_LLOYD_STEPS)).parameters
        labels = nearest_centres(features, centres)
        for _ in range(HARD_STEPS):
            mixture = bayesian.hard_step(mixture, table, labels)
        for _ in range(SOFT_STEPS):
            mixture = bayesian.soft_step(mixture, table)
        return self._tested(mixture.shifted(table.mean))

    def _tested(self, fit: bayesian.ShrunkMixture) -> Trial:
        return Trial(fit, *predict.gap_moments(fit.density, self.table.data, self.hidden))


def finish_linear(start: Density, table: Table, noise: str, rng: np.random.Generator) -> Density:
    """Let a linear member that was fitted to a fold learn from the whole warped table."""
    controls = Controls(FINAL_LINEAR_STEPS, _LINEAR_TOLERANCE)
    fit = fit_vb(table, start.rank, rng, controls, noise, start.shifted(-table.mean))
    return fit.parameters.shifted(table.mean)


def finish_mixture(mixture: bayesian.ShrunkMixture, table: Table) -> Density:
    """Let a mixture that was fitted to a fold learn from the whole warped table."""
    mixture = mixture.shifted(-table.mean)
    for _ in range(FINAL_STEPS):
        mixture = bayesian.soft_step(mixture, table)
    return mixture.density.shifted(table.mean)
