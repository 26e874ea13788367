"""Bayesian PCA by Hamiltonian Monte Carlo, with z integrated out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppca_tfp.gaussian.table import Table
from ppca_tfp.inference.fit import Controls, Fit
from ppca_tfp.joints.bayesian_pca import collapsed_bayesian_pca
from ppca_tfp.linear.bayesian_pca.ard import stands_out
from ppca_tfp.linear.bayesian_pca.vb import fit_vb
from ppca_tfp.linear.charts import RelevanceChart
from ppca_tfp.linear.draws import Sampled
from ppca_tfp.linear.hmc import check_small_enough, sample_linear
from ppca_tfp.linear.setting import Setting, first_precisions
from ppca_tfp.linear.starts import PILOT
from ppca_tfp.typing import Indices


def fit_hmc(
    table: Table,
    places: Indices,
    rank: int,
    rng: np.random.Generator,
    controls: Controls,
    priors: Mapping[str, Any] | None = None,
) -> Fit[Sampled]:
    """Sample with `rank` columns in W. Those that the conjugate fit lacks start barely off."""
    check_small_enough(table, rank, "max_components")
    pilot = fit_vb(table, rank, rng, PILOT).parameters.point_estimate()
    pilot = replace(
        pilot, loadings=np.pad(pilot.loadings, [(0, 0), (0, 0), (0, rank - pilot.rank)])
    )
    squares = pilot.loadings[0] ** 2 + pilot.noise.T / table.counts[:, None]
    alpha, log_width = first_precisions(table, np.sqrt(squares.mean(axis=0)), priors)
    setting = Setting(table, pilot, "isotropic", priors, alpha**-0.5)
    return sample_linear(
        setting,
        lambda n, mask: collapsed_bayesian_pca(n, table.n_columns, rank, mask, setting.units),
        RelevanceChart(setting, log_width),
        rng,
        controls,
        places,
        partial(stands_out, table=table),
    )
