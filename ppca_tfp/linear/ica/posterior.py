"""Noisy ICA by `tfp.vi` or by `tfp.mcmc`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppca_tfp.gaussian.table import RELATIVE_NOISE_FLOOR, Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.inference.minibatch import Minibatches
from ppca_tfp.inference.vi import run_vi
from ppca_tfp.joints.ica import collapsed_ica, ica
from ppca_tfp.linear.charts import SourcesChart
from ppca_tfp.linear.draws import Sampled
from ppca_tfp.linear.hmc import check_small_enough, sample_linear
from ppca_tfp.linear.ica.fitting import Mixing
from ppca_tfp.linear.setting import Setting
from ppca_tfp.linear.surrogate import LinearSurrogate
from ppca_tfp.linear.variational_model import LinearPosterior

# Above EM's floor, since each row's bound inverts a matrix whose least entries may be only 0.01.
_NOISE_FLOOR = 1e3 * RELATIVE_NOISE_FLOOR


def fit_variational(
    table: Table,
    start: Mixing,
    rng: np.random.Generator,
    controls: Controls,
    priors: Mapping[str, Any] | None = None,
) -> Fit[LinearPosterior]:
    """Fit q(A) q(μ) q(σ²) on minibatches of rows."""
    setting = Setting(table, start.density, "isotropic", priors, relative_floor=_NOISE_FLOOR)
    problem = LinearSurrogate(setting).problem(
        lambda n, mask: collapsed_ica(n, table.n_columns, start.families, mask, setting.units),
        Minibatches.of(table, setting.unit, rng),
    )
    return run_vi(problem, controls, rng)


def sample_posterior(
    table: Table,
    start: Mixing,
    rng: np.random.Generator,
    controls: Controls,
    priors: Mapping[str, Any] | None = None,
) -> Fit[Sampled]:
    """Sample A, μ and σ² together with every row's sources."""
    check_small_enough(table, start.density.rank, "n_components", is_collapsed=False)
    setting = Setting(table, start.density, "isotropic", priors, relative_floor=_NOISE_FLOOR)
    return sample_linear(
        setting,
        lambda n, mask: ica(n, table.n_columns, start.families, mask, setting.units),
        SourcesChart(setting),
        rng,
        controls,
    )
